"""Governed mode: each reset and step is an operation of a real RAES control plane."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from raes_contracts.contracts import ParticipantDecisionSurfaceV2Model
from raes_contracts.runtime_state import RuntimeSnapshot

from raes_gym.contracts.behavior import checked_copy
from raes_gym.contracts.plane import Plane
from raes_gym.contracts.runtime import simulation_target
from raes_gym.contracts.surfaces import Decision, decision_surface
from raes_gym.core.endings import LINEAGE_LENGTH, Ending, Outcome
from raes_gym.core.errors import ActionRefused, EpisodeNotRunning, OperationFailed, RaesGymError, describe
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recent import Recent
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import ACTIONS, Task
from raes_gym.wrappers.loop import EnvLoop, Step


class LoopSimulation:
    """An `EnvLoop` as a backend moves it. Values pass through its attributes, since RAES carries none.

    The digests come from what the loop returns, not from what it records, so that each checks the other.
    """

    def __init__(self, loop: EnvLoop, last_episode: Callable[[], Episode | None]) -> None:
        self._loop = loop
        self._last_episode = last_episode
        self._records = loop.task.records
        self.seed: int | None = None  # this and the next two are used once, by the next operation
        self.options: dict[str, Any] | None = None
        self.action: Any = None  # replaces a selection's arguments, which have lost their dtype
        self.returned: Step = (None, 0.0, False, False, {})
        self.raised: Exception | None = None
        self.problem: str | None = None
        self._information_state = ""
        self._exhausted: frozenset[str] = frozenset()

    def decision(self, snapshot: RuntimeSnapshot) -> Decision:
        if not self._loop.running:
            raise EpisodeNotRunning("Only a running episode offers a decision. Open one first.")
        return Decision(self._records.participant, snapshot, self._information_state, self._exhausted)

    def begin(self) -> str | None:
        seed, options, self.seed, self.options, self.raised = self.seed, self.options, None, None, None
        try:
            observation, info = EnvLoop.reset(self._loop, seed, options)
        except Exception as error:
            self._failed(error)
            return None
        self.returned = (observation, 0.0, False, False, info)
        self._note(None)
        return self._loop.recorder.position(0)[1]

    def act(self, contract: str, arguments: Mapping[str, Any]) -> str | None:
        action, self.action, self.raised, steps = self.action, None, None, self._loop.steps
        try:
            if action is None:
                action = self._records.rules.action_of(contract, arguments)
            kept = checked_copy(self._loop.task.codecs[ACTIONS], action)  # an env may change it in place
            self.returned = EnvLoop.step(self._loop, action)
        except Exception as error:
            self._failed(error)
            return None
        if self._loop.steps == steps:
            facts = self.ended()
            self.problem = f"the episode ended as {facts and facts.ending}"
            return None
        self._note(kept)
        return self._information_state

    def ended(self) -> EpisodeFacts | None:
        if self._loop.running:
            return None
        self._loop.flush()
        episode = self._last_episode()
        return episode.entry.facts if episode else None

    def interrupt(self) -> None:
        EnvLoop.end(self._loop, Outcome(Ending.INTERRUPTED))

    def _note(self, action: Any) -> None:
        observation, reward, *_ = self.returned
        self._information_state = self._records.digest(Turn(action, observation, float(reward)))
        self._exhausted = self._loop.ledger.exhausted(0) if self._loop.ledger else frozenset()

    def _failed(self, error: Exception) -> None:
        self.raised, self.problem = error, describe(error)


class GovernedLoop(EnvLoop):
    """`plane.snapshot` holds the control plane's own records of the latest episode."""

    def __init__(
        self, env: gym.Env[Any, Any], task: Task, open_recorder: Callable[[], Recorder], recent: Recent
    ) -> None:
        super().__init__(env, task, open_recorder)
        self.lane.capacity = 0  # each step is read back at once
        self._recent = recent
        self._simulation = LoopSimulation(self, recent.last_episode)
        self.plane = self._plane_after(())
        self._operating = False  # inside an operation, where the runtime reports an ending by itself

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, trial: int | None = None
    ) -> tuple[Any, dict[str, Any]]:
        lineage = self._lineage()
        self.plane.close()
        self.plane = self._plane_after(lineage if len(lineage) < LINEAGE_LENGTH else ())
        self._simulation.seed, self._simulation.options = seed, options
        self._operate(self.plane.open)
        observation, *_, info = self._simulation.returned
        return observation, info

    def step(self, action: Any) -> Step:
        if not (self.running and self.plane.is_open):
            raise EpisodeNotRunning("No episode is running in this process. Call reset() first.")
        # A control plane does not say what is wrong with an argument, so the loop's own checks come first.
        kept = checked_copy(self.task.codecs[ACTIONS], action)
        if self.ledger:
            self.ledger.check(0, kept)
        contract, arguments = self.task.rules.selection(kept)
        if self.ledger and contract in self.ledger.exhausted(0):
            return super().step(action)  # no surface offers it, and the loop ends the episode unmoved
        surface = self.decision_surface()
        if surface != self.task.records.decision_surface(*self._recent.so_far(self.recorder)):
            raise RaesGymError(
                "The control plane's surface is not the one that the recorded episode gives. "
                "Check that the env returns values of its observation_space, then reset()."
            )
        self._simulation.action = action
        try:
            self._operate(lambda: self.plane.admit(surface, contract, arguments))
        except OperationFailed as failure:
            if self.running:
                raise ActionRefused(f"{failure} Nothing has moved.") from None
            if self._simulation.problem is None:
                raise
        return self._simulation.returned

    def decision_surface(self) -> ParticipantDecisionSurfaceV2Model:
        """The surface from which the next step selects, projected from the control plane's snapshot."""
        return decision_surface(self._simulation.decision(self.plane.snapshot))

    def end(self, outcome: Outcome) -> None:
        super().end(outcome)
        if not self._operating:
            try:
                if self.plane.is_open and self.plane.running:
                    self.plane.terminate(outcome.ending)
            finally:
                self.plane.close()

    def close(self) -> None:
        try:
            self.end(Outcome(Ending.INTERRUPTED))
        finally:
            super().close()

    def _operate(self, operation: Callable[[], None]) -> None:
        simulation, steps = self._simulation, self.steps
        self._operating, simulation.problem, simulation.raised = True, None, None
        try:
            operation()
        except BaseException as error:
            if not isinstance(error, OperationFailed) or self.steps != steps:
                # Cut off half way, as by Ctrl-C: the plane may no longer know where the simulator stands.
                super().end(Outcome(Ending.INTERRUPTED, detail=describe(error)))
            if simulation.raised is None:
                raise
        finally:
            self._operating = False
            if not self.running:
                self.plane.close()
        if simulation.raised is not None:
            raise simulation.raised

    def _plane_after(self, lineage: Lineage) -> Plane:
        """On a new target, since upstream never releases one whose operation was cut off."""
        records = self.task.records
        seed = records.snapshot(lineage, None) if lineage else RuntimeSnapshot()
        return Plane(simulation_target(records.participant, self._simulation), records.participant, seed)

    def _lineage(self) -> Lineage:
        if self.running:
            return self._recent.so_far(self.recorder)[0]
        if self.plane.state is None or "recorder" not in vars(self):
            return ()
        self.flush()
        episode = self._recent.last_episode()
        return episode.lineage if episode else ()
