"""Someone else's RAES backend as a Gymnasium env."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import raes
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_processor.compiler import compile_runtime_model
from raes_processor.models import RuntimeModel, resolve_participant_action_arguments
from raes_runtime.registry import RuntimeTarget

from raes_gym.contracts.behavior import checked_copy, turn_digest
from raes_gym.contracts.participant import participant_of
from raes_gym.contracts.plane import Plane
from raes_gym.contracts.surfaces import Decision, decision_surface
from raes_gym.core.batches import Space
from raes_gym.core.checks import whole_number
from raes_gym.core.codec import Codec, refusal
from raes_gym.core.endings import Ending
from raes_gym.core.errors import EpisodeNotRunning, InputError, OperationFailed, ScenarioError
from raes_gym.core.facts import Turn
from raes_gym.scenarios.actions import unbound_actions

Reader: TypeAlias = Callable[[RuntimeSnapshot], Any]


class BackendEnv(gym.Env[Any, Any]):
    """Each reset and step is an operation of a real control plane on `target`.

    RAES records carry no observed values, rewards or seeds, so these travel through callbacks.

    Args:
        target: a `RuntimeTarget` with a participant runtime.
        scenario: its SDL file, or the model compiled from it. Its action contracts give the action space.
        observation_space: the space of what `observe` returns.
        observe, reward: read the backend after an operation. Each is given the snapshot.
        finished: says whether the task has ended, if the backend does not terminate episodes itself.
        seed: is given the seed of each `reset(seed=...)`, before the backend opens the episode.
        max_steps: episodes are truncated here. Each step costs more than the one before it.
        agent: the agent to play, if the scenario has several.
        snapshot: the state to start from, if the backend needs to be provisioned first.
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
        seed: Callable[[int], object] | None = None,
        max_steps: int = 200,
        agent: str | None = None,
        snapshot: RuntimeSnapshot | None = None,
    ) -> None:
        if target.participant_runtime is None:
            raise InputError(
                f"The target {target.name!r} has no participant runtime, so it cannot be played."
            )
        self._participant = participant_of(_compiled(scenario), agent)
        self.observation_space = observation_space
        contracts = [self._participant.model.action_contracts[each] for each in self._participant.actions]
        self.action_space, self._decode = unbound_actions(contracts)
        self._observations = Codec(observation_space, "observation")
        self._actions = Codec(self.action_space, "action", actions=True)
        self._observe, self._reward, self._finished, self._seed = observe, reward, finished, seed
        self._max_steps = whole_number("max_steps", max_steps, 1)
        self._plane = Plane(target, self._participant, snapshot or RuntimeSnapshot())
        self._episodes = self._steps = 0
        self._information_state: str | None = None  # None unless a decision is due

    @property
    def snapshot(self) -> RuntimeSnapshot:
        """The backend's own records: the lifecycle of this lineage and the behavior of this episode."""
        return self._plane.snapshot

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._information_state = None
        if seed is not None and self._seed:
            self._seed(seed)
        self._episodes, self._steps = self._episodes + 1, 0
        self._plane.open(f"episode-{self._episodes}")
        turn = Turn(None, self._observe(self.snapshot), 0.0)
        self._information_state = turn_digest(self._observations, self._actions, turn)
        return turn.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._information_state is None:
            raise EpisodeNotRunning("No episode is running. Call reset() first.")
        contract, arguments = self._selection(action)
        try:
            surface = decision_surface(Decision(self._participant, self.snapshot, self._information_state))
        except ValueError as error:
            raise OperationFailed(
                f"RAES cannot project a surface from the backend's records: {error}"
            ) from None
        self._information_state = None  # after a failure, nobody knows where the backend stands
        self._plane.admit(surface, contract, arguments)
        self._steps += 1
        turn = Turn(action, self._observe(self.snapshot), float(self._reward(self.snapshot)))
        if self._plane.running and self._finished and self._finished(self.snapshot):
            self._plane.terminate(Ending.TERMINATED)
        elif self._plane.running and self._steps >= self._max_steps:
            self._plane.terminate(Ending.TRUNCATED)
        reason = (self._plane.state or {}).get("terminal_reason")
        if reason is None:
            self._information_state = turn_digest(self._observations, self._actions, turn)
        terminated = reason == Ending.TERMINATED.terminal_reason
        return turn.observation, turn.reward, terminated, reason is not None and not terminated, {}

    def close(self) -> None:
        self._information_state = None
        try:
            if self._plane.is_open and self._plane.running:
                self._plane.terminate(Ending.INTERRUPTED)
        finally:
            self._plane.close()

    def _selection(self, action: Any) -> tuple[str, dict[str, Any]]:
        """Check the arguments here, because a control plane does not say what is wrong with them."""
        address, arguments = self._decode(checked_copy(self._actions, action))
        contract = self._participant.model.action_contracts[address]
        try:
            resolve_participant_action_arguments(
                contract,
                action_contract_address=address,
                argument_shape_ref=contract.argument_shape_ref,
                proposal_ref="trial",
                proposed_arguments=arguments,
            )
        except ValueError as error:
            raise refusal(error) from None
        return address, arguments


def _compiled(scenario: str | os.PathLike[str] | RuntimeModel) -> RuntimeModel:
    if not isinstance(scenario, str | os.PathLike):
        return scenario
    try:
        return compile_runtime_model(raes.parse_sdl_file(Path(scenario)))
    except (raes.SDLError, OSError) as error:
        raise ScenarioError(f"{scenario}: {error}") from None
