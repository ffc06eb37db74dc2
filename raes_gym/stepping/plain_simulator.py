"""The plain simulator: any list of Gymnasium envs, stepped in turn."""

import array
import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.batches import ARRAY_SPACES, Indices, Space, map_leaves, stack, unstack
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.recipe import step_seconds_of
from raes_gym.stepping.simulator import Opened, Stepped
from raes_gym.wrappers.faults import instability_counters, misfit, misfit_step, mujoco_part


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
        try:
            return Opened(self._batch(observations), infos, generators)
        except MALFORMED as error:
            raise misfit(error) from error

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
                results.append(self._filler(slot))
            else:
                if any(self._counters[slot]):
                    faults[row] = None
        try:
            return self._stepped(results, faults)
        except MALFORMED:  # some env's result does not fit, which is that slot's fault alone
            for row, slot in enumerate(slots.tolist()):
                try:
                    self._stepped(results[row : row + 1], faults)
                except MALFORMED as error:
                    faults[row], results[row] = misfit_step(results[row], error), self._filler(slot)
            return self._stepped(results, faults)

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self.envs)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _filler(self, slot: int) -> tuple[Any, ...]:
        return self._last[slot], 0.0, False, False, {}

    def _stepped(self, results: list[tuple[Any, ...]], faults: dict[int, Exception | None]) -> Stepped:
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        if not all(hasattr(info, "get") for info in infos):
            raise TypeError("an info is not a dict")
        flags = np.array(terminated, bool), np.array(truncated, bool)
        paid = np.frombuffer(array.array("d", rewards))  # NumPy would take None for NaN
        return Stepped(self._batch(observations), paid, *flags, list(infos), faults)

    def _batch(self, observations: Sequence[Any]) -> Any:
        batch = stack(self.observation_space, observations, cast=True)
        return map_leaves(_checked_and_owned, self.observation_space, batch)


def _checked_and_owned(space: Space, items: Any) -> Any:
    """Arrays were copied by stacking. Other values still belong to the env, which may reuse them."""
    if not isinstance(space, ARRAY_SPACES):
        return copy.deepcopy(items)
    if items.shape[1:] != space.shape:
        raise ValueError(f"observation has shape {items.shape[1:]}, where its space needs {space.shape}")
    return items
