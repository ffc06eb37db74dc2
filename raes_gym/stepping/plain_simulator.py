"""The plain simulator: any list of Gymnasium envs, stepped in turn."""

import copy
import functools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.action_forms import array_form
from raes_gym.core.argument_json import generator_state
from raes_gym.core.batches import (
    ARRAY_SPACES,
    Indices,
    Space,
    as_array,
    blank_value,
    in_dtype,
    map_leaves,
    stack,
    unstack,
)
from raes_gym.core.errors import InputError
from raes_gym.core.opengl import keep_renderers_apart
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.entry import GeneratorState
from raes_gym.episodes.frame_skip import step_seconds_of
from raes_gym.episodes.recipe import Recipe, wrappers_of
from raes_gym.stepping.simulator import ResetResult, StepResult, misfit

Env: TypeAlias = gym.Env[Any, Any]

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64}
_FLAGS = {bool, np.bool_}
_STABLE = (0, 0, 0)


class PlainSimulator:
    engine = "gymnasium"
    repeats_resets = False

    def __init__(self, envs: Sequence[Env]) -> None:
        keep_renderers_apart()
        first = envs[0]
        self.envs = envs
        self.num_envs = len(envs)
        self.recipe = Recipe.of(first)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.metadata, self.render_mode = dict(first.metadata), first.render_mode
        self.step_seconds = step_seconds_of(first)
        self.model = mujoco_part(first, "model")
        self.has_masks = first.has_wrapper_attr("action_masks")
        self.array_form: str | None = None
        self.made_reset: tuple[Any, dict[str, Any], GeneratorState] | None = None  # stands for the next one
        self._was_reset = self._has_mujoco_data = False
        # An unstable MuJoCo silently starts over, and its env reports a normal step. These live counts of
        # bad positions, velocities and accelerations give it away.
        self.instabilities: list[Sequence[int]] = [_STABLE] * len(envs)

    @functools.cached_property
    def slot_recipes(self) -> dict[int, Recipe]:
        """Those that differ from the first slot's."""
        recipes = enumerate(map(Recipe.of, self.envs[1:]), start=1)
        return {slot: recipe for slot, recipe in recipes if recipe != self.recipe}

    @property
    def spec(self) -> EnvSpec | None:
        return self.envs[0].spec

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> ResetResult:
        results = [
            self.reset_one(slot, seed, options) for slot, seed in zip(slots.tolist(), seeds, strict=True)
        ]
        observations, infos, generators = zip(*results, strict=True)
        try:
            return ResetResult(self._batch(observations), list(infos), generators)
        except MALFORMED as error:
            raise misfit(error) from error

    def reset_one(
        self, slot: int, seed: int | None, options: dict[str, Any] | None
    ) -> tuple[Any, dict[str, Any], GeneratorState]:
        env = self.envs[slot]
        if (first := self.made_reset) is None:
            generator = generator_state(env.unwrapped.np_random) if seed is None else None
            observation, info = env.reset(seed=seed, options=options)
            first = observation, info, generator
        if self._has_mujoco_data or not self._was_reset:
            self.instabilities[slot] = _cleared_instabilities(env)
        if not self._was_reset:
            self._was_reset = True
            self._has_mujoco_data = self.instabilities[slot] is not _STABLE or self.model is not None
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.array_form = array_form(self.observation_space, first[0])
        return first

    def step(self, slots: Indices, actions: Any) -> StepResult:
        envs = self.envs
        results: list[Any] = []
        for slot, action in zip(slots.tolist(), unstack(self.action_space, actions), strict=True):
            try:
                results.append(envs[slot].step(action))
            except Exception as error:
                results.append(error)
        return self.collect(slots, results)

    def collect(self, slots: Indices, results: list[Any]) -> StepResult:
        """A batch of what each slot's `step` returned or raised."""
        faults: dict[int, Exception | None] = {}
        if self._has_mujoco_data:
            counts = self.instabilities
            faults = {row: None for row, slot in enumerate(slots.tolist()) if any(counts[slot])}
        try:
            return self._batched(results, faults)
        except MALFORMED:  # some env raised, or its result does not fit, which is that slot's fault alone
            filler = blank_value(self.observation_space), 0.0, False, False, dict[str, Any]()
            for row, result in enumerate(results):
                if error := self._fault_in(result):
                    faults[row], results[row] = error, filler
            return self._batched(results, faults)

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        return [self.envs[slot].get_wrapper_attr(name) for slot in slots]

    def set_attr(self, name: str, slots: Sequence[int], values: Sequence[Any]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.envs[slot].set_wrapper_attr(name, value)

    def wrappers(self, slot: int) -> list[Any]:
        return list(wrappers_of(self.envs[slot]))

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self.envs)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _fault_in(self, result: Any) -> Exception | None:
        if isinstance(result, Exception):
            return result
        if not (isinstance(result, tuple | list) and len(result) == 5 and hasattr(result[4], "get")):
            return InputError(
                "The env's step() must return observation, reward, terminated, truncated and an info dict."
            )
        try:
            self._batched([result], {})
        except InputError as error:
            return error
        except MALFORMED as error:
            return misfit(error)
        return None

    def _batched(self, results: list[Any], faults: dict[int, Exception | None]) -> StepResult:
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        if not ({*map(type, infos)} == {dict} or all(hasattr(info, "get") for info in infos)):
            raise TypeError("an info is not a dict")
        if not _NUMBERS.issuperset(map(type, rewards)):
            rewards = tuple(map(one_number, rewards))
        flags = terminated + truncated
        if not _FLAGS.issuperset(map(type, flags)):
            flags = tuple(bool(flag is not None and one_number(flag, "flag")) for flag in flags)
        ended, cut = np.array(flags, bool).reshape(2, -1)
        return StepResult(
            self._batch(observations), np.array(rewards, float), ended, cut, list(infos), faults
        )

    def _batch(self, observations: Sequence[Any]) -> Any:
        space = self.observation_space
        if isinstance(space, ARRAY_SPACES):
            return _checked_and_owned(space, in_dtype(observations, space.dtype))
        return map_leaves(_checked_and_owned, space, stack(space, observations, cast=True))


def one_number(value: Any, what: str = "reward") -> float:
    """A reward or flag, also where it is an array or a tensor of one element."""
    if type(value) in _NUMBERS:
        return float(value)
    try:
        number = as_array(value).item()
        if not isinstance(number, str | bytes):
            return float(number)
    except MALFORMED:
        pass
    raise InputError(f"The env returned a {what} that is not one number. Make step() return a float or bool.")


def _checked_and_owned(space: Space, items: Any) -> Any:
    """Arrays were copied by stacking. Other values still belong to the env, which may reuse them."""
    if not isinstance(space, ARRAY_SPACES):
        return copy.deepcopy(items)
    if items.shape[1:] != space.shape:
        raise ValueError(f"observation has shape {items.shape[1:]}, where its space needs {space.shape}")
    return items


def mujoco_part(env: Env, name: str) -> Any:
    """The env's `model` or `data`, if it is MuJoCo's; else None."""
    mujoco = sys.modules.get("mujoco")  # an env that has loaded none has no use for it
    part = getattr(env.unwrapped, name, None) if mujoco else None
    return part if part is not None and mujoco and isinstance(part, mujoco.MjModel | mujoco.MjData) else None


def _cleared_instabilities(env: Env) -> Sequence[int]:
    """MuJoCo's self-reset zeroes the counts before it adds one, so only "not zero" shows a repeat."""
    data = mujoco_part(env, "data")
    if data is None:
        return _STABLE
    first = int(sys.modules["mujoco"].mjtWarning.mjWARN_BADQPOS)
    counters = data.warning.number[first : first + 3]
    counters[:] = 0
    return memoryview(counters)  # much quicker to read than the array
