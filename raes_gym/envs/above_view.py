"""Observation wrappers above a scenario's view, where they meet only what the participant may see.

They wrap a stand-in that hands them the view's observations, so the env, the machine and the run know
nothing of them.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from raes_gym.core.batches import Space, stack, unstack
from raes_gym.envs.source import Env, EnvSource
from raes_gym.episodes.frame_skip import step_seconds_of
from raes_gym.episodes.recipe import wrappers_of
from raes_gym.scenarios.rules import Rules
from raes_gym.stepping.reset_arguments import seeds_of, slots_to_reset

Wrap: TypeAlias = Callable[[Env], Env]


class _StandIn(gym.Env[Any, Any]):
    """Returns the observation that it was last given."""

    observation: Any = None

    def __init__(self, observation_space: Space, action_space: Space, max_steps: int | None) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.spec = EnvSpec("View-v0", max_episode_steps=max_steps)  # TimeAwareObservation reads the limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, 0.0, False, False, {}


@dataclasses.dataclass(frozen=True)
class AboveView:
    """The wrappers that go above the view. It can be sent to a worker."""

    bare: _StandIn
    wrappers: Sequence[Wrap]

    @classmethod
    def of(cls, rules: Rules, max_steps: int | None, wrappers: Sequence[Wrap]) -> "AboveView":
        """`max_steps` is the env's own time limit."""
        return cls(_StandIn(rules.observation_space, rules.action_space, max_steps), wrappers)

    def wrapped(self) -> Env:
        env: Env = copy.deepcopy(self.bare)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    @property
    def space(self) -> Space:
        """Of what the policy gets."""
        return self.wrapped().observation_space


class WrappedRows:
    """A chain of wrappers for each row. Each observation goes through `start` or `advance` once."""

    def __init__(self, above: AboveView, rows: int) -> None:
        self._envs = [above.wrapped() for _ in range(rows)]
        self.view_space, self.space = above.bare.observation_space, self._envs[0].observation_space
        self.latest: list[Any] = [None] * rows

    def start(self, row: int, observation: Any, seed: int | None = None) -> Any:
        self._envs[row].unwrapped.observation = observation  # type: ignore[attr-defined]
        self.latest[row] = self._envs[row].reset(seed=seed)[0]
        return self.latest[row]

    def advance(self, row: int, observation: Any) -> Any:
        self._envs[row].unwrapped.observation = observation  # type: ignore[attr-defined]
        self.latest[row] = self._envs[row].step(None)[0]
        return self.latest[row]

    def batch(self, rows: Iterable[int] | None = None) -> Any:
        return stack(self.space, self.latest if rows is None else [self.latest[row] for row in rows])


def lift_wrappers(source: EnvSource) -> tuple[EnvSource, AboveView | None]:
    """Under a scenario, take out the wrappers that change the observation and nothing else."""
    scenario = source.scenario
    if scenario is None or not source.wrappers:
        return source, None
    stated = len(scenario.extensions.env.wrappers)
    beneath, above = list(source.wrappers[:stated]), []
    with dataclasses.replace(source, wrappers=beneath).env() as env:
        rules = scenario.bind(env.observation_space, env.action_space, step_seconds_of(env))
        bare = _StandIn(
            rules.observation_space, rules.action_space, getattr(env.spec, "max_episode_steps", None)
        )
    top: Env = copy.deepcopy(bare)
    for wrapper in source.wrappers[stated:]:
        if (wrapped := _observing(wrapper, top)) is None:
            beneath.append(wrapper)
        else:
            above.append(wrapper)
            top = wrapped
    return dataclasses.replace(source, wrappers=tuple(beneath)), AboveView(bare, above) if above else None


def _observing(wrapper: Wrap, env: Env) -> Env | None:
    """`wrapper(env)`, if all that it adds changes only observations."""
    try:
        wrapped = wrapper(env)
    except Exception:  # it needs the real env. Beneath the view, the scenario decides whether it may stay.
        return None
    added = list(wrappers_of(wrapped))[: -len(list(wrappers_of(env))) or None]
    return wrapped if added and all(map(_only_observes, added)) else None


def _only_observes(wrapper: Any) -> bool:
    step = type(wrapper).step
    own = (gym.ObservationWrapper, gym.wrappers.FrameStackObservation, gym.wrappers.TimeAwareObservation)
    return any(step is kind.step for kind in own)


class ViewVectorEnv(VectorWrapper):
    """What `make_vec` returns with wrappers above the view. All else is that of the env beneath."""

    def __init__(self, env: VectorEnv[Any, Any, Any], above: AboveView) -> None:
        super().__init__(env)
        self._rows = WrappedRows(above, env.num_envs)
        self.single_observation_space = self._rows.space
        self.observation_space = batch_space(self._rows.space, env.num_envs)
        self._ended = np.zeros(env.num_envs, bool)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        chosen, _ = slots_to_reset(options, self.num_envs)
        batch, infos = self.env.reset(seed=seed, options=options)
        observations = list(unstack(self._rows.view_space, batch))
        for row, own in zip(chosen.tolist(), seeds_of(seed, chosen, self.num_envs), strict=True):
            self._rows.start(row, observations[row], own)
        self._ended[chosen] = False
        return self._rows.batch(), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        batch, rewards, terminated, truncated, infos = self.env.step(actions)
        ended = terminated | truncated
        at_once = self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        for row, observation in enumerate(unstack(self._rows.view_space, batch)):
            if at_once and ended[row]:
                infos["final_obs"][row] = self._rows.advance(row, infos["final_obs"][row])
            opened = ended[row] if at_once else self._ended[row]
            (self._rows.start if opened else self._rows.advance)(row, observation)
        self._ended = ended
        return self._rows.batch(), rewards, terminated, truncated, infos
