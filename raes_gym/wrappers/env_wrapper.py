"""`RaesWrapper`: any Gymnasium env, with each episode a RAES episode."""

import copy
import os
import weakref
from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from raes_gym.core.errors import EpisodeNotRunning, InputError
from raes_gym.core.facts import Lineage, Turn
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recent import Recent
from raes_gym.episodes.recipe import Recipe, step_seconds_of
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.scenarios.scenario import Scenario, load_scenario
from raes_gym.wrappers.faults import mujoco_part
from raes_gym.wrappers.loop import EnvLoop, Step


def task_of(env: gym.Env[Any, Any], scenario: Scenario | None = None, info_keys: Iterable[str] = ()) -> Task:
    spaces = env.observation_space, env.action_space
    return Task.of(Recipe.of(env), *spaces, step_seconds_of(env), scenario, info_keys)


class RaesWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Turns each episode of `env` into an `Episode`, with its RAES records.

    Without a scenario it changes no observation, reward, flag or random stream, except on a simulator fault.
    Wrap last: a time limit or any other wrapper outside it is not recorded. For vector envs, see
    `RaesVectorWrapper` and `make_vec`.

    Args:
        env: Any `gym.Env`.
        record: A run directory, created at the first reset. Many envs and processes may share one.
        scenario: A scenario file, whose view, action and budget bounds are enforced.
        keep: "all"; "actions", which hashes later observations without storing them; or "digests".
        info_keys: Values of `info` to record with each step.
        governed: Send each reset and step through a real RAES control plane. Slow.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        record: Location | None = None,
        scenario: Location | None = None,
        *,
        keep: Keep = "all",
        info_keys: Iterable[str] = (),
        governed: bool = False,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise InputError(
                f"RaesWrapper takes a gym.Env, not a {type(env).__name__}. "
                "Use raes_gym.make for an id, and RaesVectorWrapper for a vector env."
            )
        destination = Destination.of(record, keep)
        task = task_of(env, None if scenario is None else load_scenario(scenario), info_keys)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            record=None if record is None else os.fspath(record),
            scenario=None if scenario is None else os.fspath(scenario),
            keep=keep,
            info_keys=task.info_keys,
            governed=governed,
        )
        gym.Wrapper.__init__(self, env)
        self._settings = task, destination, governed
        self._start()
        if self.loop.rules:
            self.observation_space = self.loop.rules.observation_space
            self.action_space = copy.deepcopy(self.loop.rules.action_space)  # it has a generator of its own

    def _start(self) -> None:
        env, (task, destination, governed) = self.env, self._settings
        self._recent = recent = Recent(task)

        def open_recorder() -> Recorder:
            if destination is None:
                return Recorder(task, "w0", [recent], timely=False)
            return destination.recorder(task, "gymnasium", mujoco_part(env, "model"), 1, recent)

        if governed:
            from raes_gym.wrappers.governed import GovernedLoop

            self.loop: EnvLoop = GovernedLoop(env, task, open_recorder, recent)
        else:
            self.loop = EnvLoop(env, task, open_recorder)
        # Runs when the wrapper is collected or the interpreter exits.
        weakref.finalize(self, self.loop.close)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same settings, and records its own episodes as a new writer."""
        if self.loop.running:
            raise InputError(
                "An env cannot be copied or pickled during an episode, which would then have two endings. "
                "Copy it before reset() or after an ending. To look ahead, copy the env beneath the recorder."
            )
        return {name: value for name, value in vars(self).items() if name not in ("loop", "_recent")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self.loop.reset(seed, options)

    def step(self, action: Any) -> Step:
        return self.loop.step(action)

    def close(self) -> None:
        """Ends a running episode as interrupted, and seals what was recorded."""
        try:
            self.loop.close()
        finally:
            super().close()

    @property
    def last_episode(self) -> Episode | None:
        """The last episode that ended, or None."""
        self.loop.flush()
        return self._recent.last_episode()

    def decision_surface(self) -> Any:
        """D(p,e,k) after k steps of the running episode: raes's `ParticipantDecisionSurfaceV2Model`."""
        return self.loop.task.records.decision_surface(*self._so_far())

    def context_view(self) -> Any:
        """raes's `ParticipantContextViewModel` that the current decision surface names."""
        return self.loop.task.records.context_view(*self._so_far())

    def action_masks(self) -> Any:
        """Which discrete choices are eligible now, in the form that maskable learners take."""
        return (self.loop.ledger or self.loop.task.rules.ledger(1)).action_masks(0)

    def _so_far(self) -> tuple[Lineage, list[Turn]]:
        if not self.loop.running:
            raise EpisodeNotRunning(
                "Only a running episode offers a decision. Call reset(), or ask last_episode for one."
            )
        self.loop.flush()
        return self._recent.so_far(self.loop.recorder)
