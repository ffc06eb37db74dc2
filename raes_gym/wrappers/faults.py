"""Simulator faults. An unstable MuJoCo silently starts over, and its env reports a normal step."""

import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import InputError, describe

UNSTABLE = "MuJoCo went unstable and reset itself."


def misfit(error: Exception) -> InputError:
    reason = f"the observation lacks the key {error}" if isinstance(error, KeyError) else error
    return InputError(
        f"The env returned a value that does not fit its own spaces: {reason}. "
        "Correct its observation_space, or what it returns."
    )


def misfit_step(result: Any, error: Exception) -> InputError:
    """Why what `step` returned could not be noted."""
    if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], Mapping)):
        return InputError(
            "The env's step() must return observation, reward, terminated, truncated and an info dict."
        )
    if isinstance(error, struct.error):
        return InputError("The env returned a reward that is not one number. Make step() return a float.")
    return misfit(error)


def cut_by_failed_reset(error: BaseException) -> Outcome:
    """No episode follows, so RAES's reset cannot be the ending."""
    return Outcome(Ending.INTERRUPTED, detail=f"The next reset raised {describe(error)}")


def mujoco_part(env: gym.Env[Any, Any], name: str) -> Any:
    """The env's `model` or `data`, if it is MuJoCo's; else None."""
    mujoco = sys.modules.get("mujoco")  # an env that has loaded none has no use for it
    part = getattr(env.unwrapped, name, None) if mujoco else None
    return part if mujoco and isinstance(part, mujoco.MjModel | mujoco.MjData) else None


def instability_counters(env: gym.Env[Any, Any]) -> Sequence[int]:
    """Live counts of bad positions, velocities and accelerations. Call after each reset; it clears them.

    The self-reset zeroes the counters before it adds one, so only "not zero" shows a repeat.
    """
    data = mujoco_part(env, "data")
    if data is None:
        return 0, 0, 0
    first = int(sys.modules["mujoco"].mjtWarning.mjWARN_BADQPOS)
    counters = data.warning.number[first : first + 3]
    counters[:] = 0
    return memoryview(counters)  # much quicker to read than the array
