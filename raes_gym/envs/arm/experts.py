"""Scripted experts. Each is a function of the observation alone, and takes one or a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from raes_gym.core.errors import InputError
from raes_gym.envs.arm import ARM_TASKS, MOVE_PER_STEP, TURN_PER_STEP
from raes_gym.envs.mujoco.data import Array

# Numbers keep a last axis of length one, so that they broadcast over vectors.
Observation: TypeAlias = Mapping[str, Array]

_GAIN = 0.6  # the share of an error to correct in one step; the hand trails its target a little
_UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class Expert:
    script: Callable[[Observation], Array]
    policy_id = "arm-expert-v0"  # one for all tasks, as a suite's request has one. New scripts need a new id.
    batched = True

    def __call__(self, observation: Observation) -> Array:
        try:
            return self.script(observation)
        except KeyError as error:
            raise InputError(
                f"The expert needs {error} in its observation. Where a scenario hides it, use another policy."
            ) from error


def expert_for(env_id: str) -> Expert | None:
    """The expert of one of the arm's tasks, or None for any other env."""
    if (task := ARM_TASKS.get(env_id)) is None:
        return None
    return Expert({"Reach": _reach, "Lift": _lift, "PickPlace": _pick_place}[task.name])


def _reach(seen: Observation) -> Array:
    return _action(seen, seen["goal_pos"] - seen["eef_pos"], close=False)


def _lift(seen: Observation) -> Array:
    return _fetch_then(seen, _action(seen, seen["goal_pos"] - seen["object_pos"], close=True))


def _pick_place(seen: Observation) -> Array:
    to_goal = seen["goal_pos"] - seen["object_pos"]
    is_above = _length(to_goal[..., :2]) < 0.01
    is_clear = to_goal[..., 2:] < -0.015
    carry = np.where(is_above, to_goal, np.where(is_clear, to_goal, to_goal * _UP) + 0.05 * _UP)
    is_seated = (_length(to_goal) < 0.015) & (np.abs(to_goal[..., 2:]) < 0.003)
    let_go = _action(seen, np.where(seen["gripper"] > 0.06, _UP, 0), close=False)
    return np.where(is_seated, let_go, _fetch_then(seen, _action(seen, carry, close=True)))


def _fetch_then(seen: Observation, carry: Array) -> Array:
    """Hover, line up with the cube's nearest faces, descend and grip. With the cube in hand, `carry`."""
    to_cube = seen["object_pos"] - seen["eef_pos"]
    turn = (_yaw(seen["object_quat"]) - _yaw(seen["eef_quat"]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    is_lined_up = (_length(to_cube[..., :2]) < 0.01) & (np.abs(turn) < 0.1)
    move = np.where(is_lined_up, to_cube, to_cube + 0.06 * _UP)
    fetch = _action(seen, move, close=_length(to_cube) < 0.008, turn=turn)
    is_held = (_length(to_cube) < 0.02) & (seen["gripper"] < 0.043)
    return np.where(is_held, carry, fetch)


def _action(seen: Observation, move: Array, close: Array | bool, turn: Array | float = 0.0) -> Array:
    """Go straight along `move` with the hand level, turning it by `turn` about the vertical."""
    action = np.empty((*move.shape[:-1], 7))
    action[..., :3] = move / np.maximum(_length(move), MOVE_PER_STEP / _GAIN)
    action[..., 3:5] = -2 * seen["eef_quat"][..., 1:3] * (_GAIN / TURN_PER_STEP)
    action[..., 5:6] = turn * (_GAIN / TURN_PER_STEP)
    action[..., 6:] = np.where(close, 1, -1)
    return np.clip(action, -1, 1).astype(np.float32)


def _length(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=-1, keepdims=True))


def _yaw(quat: Array) -> Array:
    return np.asarray(2 * np.arctan2(quat[..., 3:], quat[..., :1]))
