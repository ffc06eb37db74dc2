"""How much simulated time one step takes, where wrappers step the env beneath them several times."""

import copy
import dis
import functools
import inspect
import random
import types
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.batches import blank_value

# It reads an emulator, which a stand-in has not.
_STATED_SKIP = {gym.wrappers.AtariPreprocessing: "frame_skip"}
_TRIED_STEPS, _MOST_STEPS = 16, 16_000


def step_seconds_of(env: Any) -> float | None:
    """From the outermost `dt` (MuJoCo, Pendulum) or `tau` (CartPole). None if it is unstated, or varies."""
    if not isinstance(env, gym.Wrapper):
        return _seconds(getattr(env, "dt", None)) or _seconds(getattr(env, "tau", None))
    beneath = step_seconds_of(env.env)
    # A wrapper's own `dt` counts, unless it only hands on the one beneath.
    stated = _seconds(getattr(env, "dt", None)) if inspect.getattr_static(env, "dt", None) else None
    if stated and stated != beneath:
        return stated
    skip = beneath and frame_skip_of(env)
    return beneath * skip if beneath and skip else None


def _seconds(value: Any) -> float | None:
    return float(value) if isinstance(value, float) and 0 < value < float("inf") else None


def frame_skip_of(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> int | None:
    """Steps of the env beneath for each of the wrapper's, or None if that is not one number."""
    kind: type = type(wrapper)
    if kind in _STATED_SKIP:
        return int(getattr(wrapper, _STATED_SKIP[kind]))
    if "step" not in vars(wrapper) and _plainly_steps_once(kind):
        return 1
    states = random.getstate(), np.random.get_state(legacy=False)
    try:
        return _counted_skip(wrapper)
    except Exception:  # it cannot be copied, or needs more of the env than a stand-in has
        return None
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@functools.cache
def _plainly_steps_once(kind: type) -> bool:
    """Read from the code, so that a wrapper which logs or counts never meets a step that did not happen."""
    methods = [vars(base)["step"] for base in kind.__mro__ if base is not gym.Env and "step" in vars(base)]
    # Ours step once, and a copy of a recorder would write to its run.
    methods = [each for each in methods if not str(getattr(each, "__module__", "")).startswith("raes_gym.")]
    codes = [getattr(inspect.unwrap(each), "__code__", None) for each in methods]
    return all(code and _calls_step_once(code) and not _a_helper_steps(kind, code) for code in codes)


def _a_helper_steps(kind: type, step: types.CodeType) -> bool:
    """Whether `step` names a method of the wrapper that leads to another step."""
    waiting, seen = [step], {"step"}
    while waiting:
        for name in set(waiting.pop().co_names) - seen:
            seen.add(name)
            if code := getattr(inspect.getattr_static(kind, name, None), "__code__", None):
                if "step" in code.co_names:
                    return True
                waiting.append(code)
    return False


def _calls_step_once(code: types.CodeType) -> bool:
    if any("step" in getattr(inner, "co_names", ()) for inner in code.co_consts):
        return False
    instructions = list(dis.get_instructions(code))
    calls = [each.offset for each in instructions if each.opcode in dis.hasname and each.argval == "step"]
    loops = [(each.argval, each.offset) for each in instructions if "BACKWARD" in each.opname]
    return len(calls) == 1 and not any(start <= calls[0] <= end for start, end in loops)


def _counted_skip(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> int | None:
    """Steps a copy of the wrapper over a stand-in. The env itself never moves."""
    stand_in, layer = _StepCounter(wrapper.env), wrapper.env
    replaced = {id(layer): stand_in}
    while isinstance(layer, gym.Wrapper):
        layer = layer.env
        replaced[id(layer)] = stand_in
    twin = object.__new__(type(wrapper))
    vars(twin).update(copy.deepcopy(vars(wrapper), replaced | {id(wrapper): twin}))
    twin.reset(seed=0)
    counts = set()
    for _ in range(_TRIED_STEPS):
        before = stand_in.steps
        twin.step(twin.action_space.sample())
        counts.add(stand_in.steps - before)
    return counts.pop() if len(counts) == 1 else None


class _StepCounter(gym.Env[Any, Any]):
    """Has the spaces of an env, and counts steps."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.observation_space, self.action_space = copy.deepcopy((env.observation_space, env.action_space))
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        return blank_value(self.observation_space), {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise RuntimeError("The wrapper steps until something happens.")
        return blank_value(self.observation_space), 0.0, False, False, {}
