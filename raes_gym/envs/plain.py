"""The plain simulator: any list of Gymnasium envs, stepped in turn."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.batches import ARRAY_SPACES, Indices, Space, map_leaves, stack, unstack
from raes_gym.core.space_json import MALFORMED
from raes_gym.envs.simulator import Opened, Stepped
from raes_gym.episodes.recipe import step_seconds_of
from raes_gym.wrappers.faults import instability_counters, misfit, mujoco_part


class PlainSimulator:
    engine = "gymnasium"

    def __init__(self, make_env: Callable[[], gym.Env[Any, Any]], num_envs: int) -> None:
        self.envs = [make_env() for _ in range(num_envs)]
        first = self.envs[0]
        self.num_envs = num_envs
        self.spec = first.spec
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.metadata, self.render_mode = dict(first.metadata), first.render_mode
        self.step_seconds = step_seconds_of(first)
        self.model = mujoco_part(first, "model")
        self._counters: list[Any] = [None] * num_envs
        self._last: list[Any] = [None] * num_envs  # fills the row of a slot that raises

    def reset(self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None) -> Opened:
        observations, infos, generators = [], [], []
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            env = self.envs[slot]
            generators.append(env.unwrapped.np_random.bit_generator.state if seed is None else None)
            self._last[slot], info = env.reset(seed=seed, options=options)
            self._counters[slot] = instability_counters(env)
            observations.append(self._last[slot])
            infos.append(info)
        return Opened(self._batch(observations), infos, generators)

    def step(self, slots: Indices, actions: Any) -> Stepped:
        results: list[tuple[Any, ...]] = []
        faults: dict[int, Exception | None] = {}
        for row, (slot, action) in enumerate(
            zip(slots.tolist(), unstack(self.action_space, actions), strict=True)
        ):
            try:
                results.append(self.envs[slot].step(action))
            except Exception as error:
                faults[row] = error
                results.append((self._last[slot], 0.0, False, False, {}))
            else:
                if any(self._counters[slot]):
                    faults[row] = None
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return Stepped(self._batch(observations), np.array(rewards, np.float64), *flags, list(infos), faults)

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self.envs)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _batch(self, observations: Sequence[Any]) -> Any:
        try:
            batch = stack(self.observation_space, observations, cast=True)
        except MALFORMED as error:
            raise misfit(error) from error
        return map_leaves(_own, self.observation_space, batch)


def _own(space: Space, items: Any) -> Any:
    """Arrays were copied by stacking. Other values still belong to the env, which may reuse them."""
    return items if isinstance(space, ARRAY_SPACES) else copy.deepcopy(items)
