"""A quick comparison of the batched engine with `gym.make`, for whatever the tests have not compared."""

import copy
import dataclasses
import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.batches import Indices, pick, stack
from raes_gym.core.compiled_model import digest_of_model
from raes_gym.core.errors import describe
from raes_gym.envs.mujoco.batched_simulator import BatchedSimulator
from raes_gym.envs.mujoco.robot import Robot

_SLOTS, _STEPS = 3, 24

_differences: dict[tuple[Any, ...], str | None] = {}


def difference(task: type[Robot], spec: EnvSpec, model: Any) -> str | None:
    """How the batch departs from `gym.make(spec)` in a few random steps, or None. It is found once."""
    key = (task, spec.entry_point, repr(spec.kwargs), digest_of_model(model), gym.__version__)
    if key not in _differences:
        _differences[key] = found = _quietly(lambda: _compare(task, spec))
        if found:
            logging.getLogger("raes_gym").warning(
                "%s is stepped one env at a time. When the batched engine was compared with it, %s.",
                spec.id,
                found,
            )
    return _differences[key]


def _quietly(compare: Callable[[], str | None]) -> str | None:
    """These steps are not the user's, so they show no warning and leave NumPy's global generator alone."""
    handler, random_state = mujoco.get_mju_user_warning(), np.random.get_state()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        with warnings.catch_warnings(action="ignore"):
            return compare()
    except Exception as error:
        return f"one of them raised {describe(error)}"
    finally:
        mujoco.set_mju_user_warning(handler)
        np.random.set_state(random_state)


def _compare(task: type[Robot], spec: EnvSpec) -> str | None:
    # Pictures follow from the pose by the same code on both engines.
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "cameras"}
    spec = dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=None, disable_env_checker=True)
    envs = [gym.make(spec).unwrapped for _ in range(_SLOTS)]
    with closing(BatchedSimulator(task(**kwargs), spec, _SLOTS, 1)) as batch:
        for name in ("observation_space", "action_space", "metadata"):
            if getattr(batch, name) != getattr(envs[0], name):
                return f"its {name} differed"
        return _play_side_by_side(batch, envs)


def _play_side_by_side(batch: BatchedSimulator, envs: list[gym.Env[Any, Any]]) -> str | None:
    actions = copy.deepcopy(batch.action_space)
    actions.seed(0)
    everyone: Indices = np.arange(_SLOTS)
    starting = everyone
    for step in range(_STEPS):
        if len(starting):
            seeds = [None if step else slot for slot in starting.tolist()]
            first = batch.reset(starting, seeds, None)
            for row, slot in enumerate(starting):
                ours = pick(batch.observation_space, first.observations, row), _info(first.infos, row)
                if not _same(ours, envs[slot].reset(seed=seeds[row])):
                    return "a reset differed"
        chosen = [actions.sample() for _ in envs]
        result = batch.step(everyone, stack(actions, chosen))
        for slot, env in enumerate(envs):
            if slot in result.faults:  # its values mean nothing, and the single env might raise
                continue
            observation, reward, terminated, truncated, info = env.step(chosen[slot])
            ours_stepped = (
                pick(batch.observation_space, result.observations, slot),
                *(column[slot] for column in (result.rewards, result.terminated, result.truncated)),
                _info(result.infos, slot),
            )
            if not _same(ours_stepped, (observation, float(reward), terminated, truncated, info)):
                return "a step differed"
        if result.faults:
            return None
        # One slot starts again early, so that the slots are at different points of their episodes.
        starting = np.flatnonzero(result.terminated | ((everyone == 1) & (step == 2)))
    return None


def _info(infos: Any, row: int) -> dict[str, Any]:
    return {key: values[row] for key, values in infos.items()}


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, Mapping):
        return bool(ours.keys() == theirs.keys()) and all(_same(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return bool(ours.dtype == theirs.dtype) and np.array_equal(ours, theirs, ours.dtype.kind == "f")
