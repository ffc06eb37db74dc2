"""Governed mode: each reset and step is an operation of a real RAES control plane."""

from collections.abc import Callable, Mapping
from typing import Any

from raes_contracts.contracts import ParticipantDecisionSurfaceV2Model
from raes_contracts.runtime_state import RuntimeSnapshot

from raes_gym.contracts.behavior import checked_copy
from raes_gym.contracts.plane import Plane
from raes_gym.contracts.runtime import simulation_target
from raes_gym.contracts.surfaces import Decision, decision_surface
from raes_gym.core.endings import LINEAGE_LENGTH, Ending, fault
from raes_gym.core.errors import ActionRefused, EpisodeNotRunning, OperationFailed, RaesGymError, describe
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.episodes.task import ACTIONS
from raes_gym.stepping.machine import INTERRUPTED
from raes_gym.stepping.recorded_slot import RecordedSlot
from raes_gym.stepping.single_slot import Transition


class SlotSimulation:
    """The machine as a backend moves it. Values pass through its attributes, since RAES carries none.

    The digests come from what the machine returns, not from what it records, so that each checks the other.
    """

    def __init__(self, slot: RecordedSlot) -> None:
        self._slot = slot
        self._records = slot.task.records
        self.seed: int | None = None  # this and the next two are used once, by the next operation
        self.options: dict[str, Any] | None = None
        self.action: Any = None  # replaces a selection's arguments, which have lost their form
        self.returned: Transition = (None, 0.0, False, False, {})
        self.raised: Exception | None = None
        self.problem: str | None = None
        self.exhausted: frozenset[str] = frozenset()
        self._information_state = ""

    def decision(self, snapshot: RuntimeSnapshot) -> Decision:
        if not self._slot.is_running:
            raise EpisodeNotRunning("Only a running episode offers a decision. Open one first.")
        return Decision(self._records.participant, snapshot, self._information_state, self.exhausted)

    def begin(self) -> str | None:
        seed, options, self.seed, self.options, self.raised = self.seed, self.options, None, None, None
        try:
            observation, info = self._slot.reset_env(seed, options)
        except Exception as error:
            self.raised, self.problem = error, describe(error)
            return None
        self.returned = (observation, 0.0, False, False, info)
        self._note_turn(None)
        return self._slot.so_far()[0][-1].episode_id

    def act(self, contract: str, arguments: Mapping[str, Any]) -> str | None:
        action, self.action, self.raised, steps = self.action, None, None, self._slot.steps
        try:
            if action is None:
                action = self._records.rules.action_of(contract, arguments)
            kept = checked_copy(self._slot.task.codecs[ACTIONS], action)  # an env may change it in place
            self.returned = self._slot.step_env(action)
        except Exception as error:
            self.raised, self.problem = error, describe(error)
            return None
        if self._slot.steps == steps:
            facts = self.ended()
            self.problem = f"the episode ended as {facts and facts.ending}"
            return None
        self._note_turn(kept)
        return self._information_state

    def ended(self) -> EpisodeFacts | None:
        episode = None if self._slot.is_running else self._slot.last_episode()
        return episode.entry.facts if episode else None

    def interrupt(self) -> None:
        self._slot.abort(self._slot.all, INTERRUPTED)

    def _note_turn(self, action: Any) -> None:
        observation, reward, *_ = self.returned
        self._information_state = self._records.digest(Turn(action, observation, float(reward)))
        self.exhausted = self._slot.exhausted


class GovernedSlot:
    """A gate between the machine's checks and the simulator. `plane.snapshot` holds its own records."""

    def __init__(self, slot: RecordedSlot) -> None:
        self._slot = slot
        self._records = slot.task.records
        self._simulation = SlotSimulation(slot)
        self.plane = self._plane_after(())

    def reset_env(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        self._slot.abort_unrecorded()
        lineage = self._slot.open_lineage()
        self.plane.close()
        self.plane = self._plane_after(lineage if len(lineage) < LINEAGE_LENGTH else ())
        self._simulation.seed, self._simulation.options = seed, options
        self._operate(self.plane.open)
        observation, *_, info = self._simulation.returned
        return observation, info

    def step_env(self, action: Any) -> Transition:
        slot = self._slot
        if not (slot.is_running and self.plane.is_open):
            raise EpisodeNotRunning("No episode is running in this process. Call reset() first.")
        # A control plane does not say what is wrong with an argument, so the machine's checks come first.
        kept = checked_copy(slot.task.codecs[ACTIONS], action)
        if slot.ledger:
            slot.ledger.check(kept)
        contract, arguments = slot.task.rules.selection(kept)
        if contract in self._simulation.exhausted:  # no surface offers it, and it ends the episode unmoved
            try:
                return slot.step_env(action)
            finally:
                self._follow_the_machine()
        surface = self.decision_surface()
        if surface != self._records.decision_surface(*slot.so_far()):
            raise RaesGymError(
                "The control plane's surface is not the one that the recorded episode gives. "
                "Check that the env returns values of its observation_space, then reset()."
            )
        self._simulation.action = action
        try:
            self._operate(lambda: self.plane.admit(surface, contract, arguments))
        except OperationFailed as failure:
            if slot.is_running:
                raise ActionRefused(f"{failure} Nothing has moved.") from None
            if self._simulation.problem is None:
                raise
        return self._simulation.returned

    def decision_surface(self) -> ParticipantDecisionSurfaceV2Model:
        """The surface from which the next step selects, projected from the control plane's snapshot."""
        return decision_surface(self._simulation.decision(self.plane.snapshot))

    def close(self) -> None:
        try:
            self._simulation.interrupt()
            self._follow_the_machine()
        finally:
            self._slot.close()

    def _follow_the_machine(self) -> None:
        """Terminate in the control plane what has ended outside any of its operations."""
        try:
            if self.plane.is_open and self.plane.running and (facts := self._simulation.ended()):
                self.plane.terminate(facts.ending or Ending.INTERRUPTED)
        finally:
            self.plane.close()

    def _operate(self, operation: Callable[[], None]) -> None:
        slot, simulation, steps = self._slot, self._simulation, self._slot.steps
        simulation.problem = simulation.raised = None
        try:
            operation()
        except BaseException as error:
            if not isinstance(error, OperationFailed) or slot.steps != steps:
                # Cut off half way, as by Ctrl-C: the plane may no longer know where the simulator stands.
                slot.abort(slot.all, fault(Ending.INTERRUPTED, error))
            if simulation.raised is None:
                raise
        finally:
            if not slot.is_running:
                self.plane.close()
        if simulation.raised is not None:
            raise simulation.raised

    def _plane_after(self, lineage: Lineage) -> Plane:
        """On a new target, since upstream never releases one whose operation was cut off."""
        participant = self._records.participant
        seed = self._records.snapshot(lineage, None) if lineage else RuntimeSnapshot()
        return Plane(simulation_target(participant, self._simulation), participant, seed)
