"""Someone else's RAES backend as a Gymnasium env."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_processor.models import RuntimeModel, resolve_participant_action_arguments
from raes_runtime.registry import RuntimeTarget

from raes_gym.contracts.behavior import action_instance_id, admission_request, checked_copy, turn_digest
from raes_gym.contracts.direct import DirectPlane, StepCheck, record_violations
from raes_gym.contracts.growing_snapshot import GrowingSnapshot
from raes_gym.contracts.participant import participant_of
from raes_gym.contracts.plane import Plane
from raes_gym.contracts.surfaces import Decision, decision_surface
from raes_gym.core.batches import Space
from raes_gym.core.checks import whole_number
from raes_gym.core.codec import Codec, refusal
from raes_gym.core.endings import Ending
from raes_gym.core.errors import EpisodeNotRunning, InputError, OperationFailed
from raes_gym.core.facts import Turn
from raes_gym.episodes.backend import MISSING_RECORDS, Backend
from raes_gym.scenarios.actions import unbound_actions
from raes_gym.scenarios.for_backend import prepare, target_addresses

Reader: TypeAlias = Callable[[RuntimeSnapshot], Any]


class Selection(NamedTuple):
    """An action as the backend is sent it."""

    contract: str  # its address
    arguments: dict[str, Any]
    targets: tuple[str, ...]


class BackendEnv(gym.Env[Any, Any]):
    """Each reset and step is an operation on `target`'s participant runtime.

    RAES records carry no observed values, rewards or seeds, so these travel through callbacks.

    Args:
        target: a `RuntimeTarget` with a participant runtime.
        scenario: its SDL file, or the model compiled from it. Its action contracts give the action space.
        observation_space: the space of what `observe` returns.
        observe, reward: read the backend after an operation. Each is given the snapshot.
        finished: says whether the task has ended, if the backend does not terminate episodes itself.
        action_masks: says which actions are worth trying now, for maskable learners.
        info: gives a step's `info`, such as {"is_success": True}.
        seed: is given the seed of each `reset(seed=...)`, before the backend opens the episode.
        max_steps: the backend is told to terminate the episode here, as truncated. None for never.
        agent: the agent to play, if the scenario has several.
        variables: values for the scenario's variables.
        targets: for a contract's name, the nodes among which its actions choose.
        snapshot: the state to start from, if the backend needs to be provisioned first.
        governed: go through a real control plane, where each step costs more than the one before it.
    """

    def __init__(
        self,
        target: RuntimeTarget,
        scenario: str | os.PathLike[str] | RuntimeModel,
        *,
        observation_space: Space,
        observe: Reader,
        reward: Reader,
        finished: Reader | None = None,
        action_masks: Reader | None = None,
        info: Reader | None = None,
        seed: Callable[[int], object] | None = None,
        max_steps: int | None = 200,
        agent: str | None = None,
        variables: Mapping[str, Any] | None = None,
        targets: Mapping[str, Sequence[str | Sequence[str]]] | None = None,
        snapshot: RuntimeSnapshot | None = None,
        governed: bool = True,
    ) -> None:
        if target.participant_runtime is None:
            raise InputError(
                f"The target {target.name!r} has no participant runtime, so it cannot be played."
            )
        prepared = prepare(scenario, agent, variables or {})
        self._participant = participant = participant_of(prepared.model, prepared.agent)
        self.raes_backend = Backend(
            name=target.name,
            governed=governed,
            scenario=prepared.text,
            agent=prepared.agent,
            added=prepared.added,
            not_enforced=prepared.not_enforced,
        )
        self.observation_space = observation_space
        self.action_space, self._decode = unbound_actions(
            [prepared.model.action_contracts[address] for address in participant.actions],
            target_addresses(prepared.model, participant.address, targets or {}),
        )
        self._observations = Codec(observation_space, "observation")
        self._actions = Codec(self.action_space, "action", actions=True)
        self._observe, self._reward, self._finished, self._info = observe, reward, finished, info
        self._seed, self._masks = seed, action_masks
        if action_masks:  # an env without masks must lack the attribute
            self.action_masks = self._action_masks
        self._max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1)
        self._plane = (Plane if governed else DirectPlane)(target, participant, snapshot or RuntimeSnapshot())
        self._check = StepCheck(participant)
        self._episodes = self._steps = 0
        self._is_due = False  # whether the backend waits for an action
        self._information_state = ""
        self.missing_records: str | None = None  # of the latest episode

    @property
    def snapshot(self) -> RuntimeSnapshot:
        """The backend's own records: the lifecycle of this lineage and the behavior of this episode."""
        return GrowingSnapshot.of(self._plane.snapshot).plain()

    def validate(self) -> list[str]:
        """What upstream's validators find wrong in `snapshot`; empty if nothing."""
        return record_violations(self._participant, self.snapshot)

    def selection(self, action: Any) -> Selection:
        """What an action stands for. Raises `ActionRefused` if it is none."""
        return Selection(*self._decode(checked_copy(self._actions, action)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._is_due, self.missing_records = False, None
        if seed is not None and self._seed:
            self._seed(seed)
        self._episodes, self._steps = self._episodes + 1, 0
        self._plane.open(f"episode-{self._episodes}")
        turn = Turn(None, self._observe(self._plane.snapshot), 0.0)
        self._await_decision(turn)
        return turn.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_due:
            raise EpisodeNotRunning("No episode is running. Call reset() first.")
        plane, selection = self._plane, self.selection(action)
        info = (
            self._admit_directly(plane, selection)
            if isinstance(plane, DirectPlane)
            else self._admit(selection)
        )
        self._steps += 1
        turn = Turn(action, self._observe(plane.snapshot), float(self._reward(plane.snapshot)))
        if self._info:
            info = {**self._info(plane.snapshot), **info}
        # A TimeLimit above the env could not tell the backend, whose episode would then have no end.
        if plane.running and self._finished and self._finished(plane.snapshot):
            plane.terminate(Ending.TERMINATED)
        elif plane.running and self._steps == self._max_steps:
            plane.terminate(Ending.TRUNCATED)
        reason = (plane.state or {}).get("terminal_reason")
        if reason is None:
            self._await_decision(turn)
        terminated = reason == Ending.TERMINATED.terminal_reason
        return turn.observation, turn.reward, terminated, reason is not None and not terminated, info

    def close(self) -> None:
        self._is_due = False
        try:
            if self._plane.is_open and self._plane.running:
                self._plane.terminate(Ending.INTERRUPTED)
        finally:
            self._plane.close()

    def _action_masks(self) -> Any:
        return self._masks and self._masks(self._plane.snapshot)

    def _await_decision(self, turn: Turn) -> None:
        if self.raes_backend.governed:
            self._information_state = turn_digest(self._observations, self._actions, turn)
        self._is_due = True

    def _admit(self, selection: Selection) -> dict[str, Any]:
        self._validated(selection, "trial")  # a control plane does not say what is wrong with arguments
        try:
            surface = decision_surface(
                Decision(self._participant, self._plane.snapshot, self._information_state)
            )
        except ValueError as error:
            raise OperationFailed(
                f"RAES cannot project a surface from the backend's records: {error}. "
                "With governed=False it can be stepped all the same."
            ) from None
        self._is_due = False  # after a failure, nobody knows where the backend stands
        self._plane.admit(surface, *selection)
        return {}

    def _admit_directly(self, plane: DirectPlane, selection: Selection) -> dict[str, Any]:
        episode_id = (plane.state or {})["episode_id"]
        instance_id = action_instance_id(episode_id, self._steps)
        request = admission_request(
            self._participant,
            episode_id,
            self._steps,
            selection.contract,
            validated_selection=self._validated(selection, instance_id),
            target_addresses=selection.targets,
        )
        self._is_due = False
        plane.admit_request(request)
        if self.missing_records or not (problem := self._check.problem(plane.last_step(), instance_id)):
            return {}
        step = self._steps + 1
        self.missing_records = (
            f"a valid action result at step {step}, and so every later decision surface: {problem}"
        )
        return {MISSING_RECORDS: self.missing_records}

    def _validated(self, selection: Selection, proposal_ref: str) -> Any:
        contract = self._participant.model.action_contracts[selection.contract]
        try:
            return resolve_participant_action_arguments(
                contract,
                action_contract_address=selection.contract,
                argument_shape_ref=contract.argument_shape_ref,
                proposal_ref=proposal_ref,
                proposed_arguments=selection.arguments,
            )
        except ValueError as error:
            raise refusal(error) from None
