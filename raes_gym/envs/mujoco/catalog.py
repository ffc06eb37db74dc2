"""Which registered envs can run on `mujoco.batch`. Importing this loads no MuJoCo."""

import dataclasses
import logging
import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raes_gym.core.cores import usable_cores
from raes_gym.stepping.simulator import Simulator

# Keyed by entry point, because anyone may register another env under one of Gymnasium's ids.
_GYMNASIUM_TASKS = {
    f"gymnasium.envs.mujoco.{module}_v5:{name}Env": f"raes_gym.envs.mujoco.{family}:{name}"
    for family, module, name in [
        ("pendulums", "inverted_pendulum", "InvertedPendulum"),
        ("pendulums", "inverted_double_pendulum", "InvertedDoublePendulum"),
        ("reaching", "reacher", "Reacher"),
        ("reaching", "pusher", "Pusher"),
        ("locomotion", "swimmer", "Swimmer"),
        ("locomotion", "half_cheetah", "HalfCheetah"),
        ("locomotion", "hopper", "Hopper"),
        ("locomotion", "walker2d", "Walker2d"),
        ("locomotion", "ant", "Ant"),
        ("humanoids", "humanoid", "Humanoid"),
        ("humanoids", "humanoidstandup", "HumanoidStandup"),
    ]
}
# The releases on which the tests compare every packaged task with `gym.make`. Others are compared when used.
TESTED_MUJOCO, TESTED_GYMNASIUM = {"4.2.0"}, {"1.4.0"}
_OLDEST_MUJOCO, _FIRST_UNKNOWN_MUJOCO = (4, 2), (5, 0)
_CALLBACKS = ("control", "passive", "sensor", "contactfilter", "act_dyn", "act_gain", "act_bias")
_BATCHED_RENDER_MODES = (None, "rgb_array", "depth_array", "rgbd_tuple")


def batched_simulator(spec: EnvSpec, num_envs: int, threads: int | None) -> Simulator | None:
    """`num_envs` slots of `gym.make(spec)` on `mujoco.batch`, or None where that would be another env."""
    if spec.additional_wrappers or spec.kwargs.get("render_mode") not in _BATCHED_RENDER_MODES:
        return None
    limit = spec.max_episode_steps
    if not (limit is None or (isinstance(limit, int) and (limit > 0 or limit == -1))):
        return None  # for Gymnasium to refuse
    task = batched_task(spec)
    if task is None or not spec.kwargs.keys() <= task.keywords() or not _mujoco_can_batch():
        return None
    from raes_gym.envs.mujoco.batched_simulator import BatchedSimulator
    from raes_gym.envs.mujoco.parity import difference

    if limit == -1:  # Gymnasium's way to ask for no time limit
        spec = dataclasses.replace(spec, max_episode_steps=None)
    try:
        robot = task(**spec.kwargs)
        if not _is_tested(task, spec) and difference(task, spec, robot.model):
            return None
        return BatchedSimulator(robot, spec, num_envs, threads or usable_cores())
    except Exception as error:  # `gym.make` either builds it, or refuses it in its own words
        logging.getLogger("raes_gym").info("%s cannot be batched: %r", spec.id, error)
        return None


def _is_tested(task: Any, spec: EnvSpec) -> bool:
    """Whether it is a packaged task with its own model, on releases that the tests have run on."""
    import mujoco

    return (
        task.__module__.startswith("raes_gym.")
        and "xml_file" not in spec.kwargs
        and mujoco.mj_versionString() in TESTED_MUJOCO
        and gym.__version__ in TESTED_GYMNASIUM
    )


def batched_task(spec: EnvSpec) -> Any:
    """The `Robot` class that plays this env, or None."""
    task: Any = spec.entry_point
    if isinstance(task, str):
        task = load_env_creator(_GYMNASIUM_TASKS.get(task, task))
    # No class derives from Robot until its module is loaded, so other envs need not load MuJoCo to find out.
    module = sys.modules.get("raes_gym.envs.mujoco.robot")
    if module is None or not (isinstance(task, type) and issubclass(task, module.Robot)):
        return None
    # The batch never calls these, so it would miss whatever an override does.
    inherited = all(
        getattr(task, name) is getattr(module.Robot, name) for name in ("reset", "step", "render")
    )
    return task if inherited and not hasattr(task, "action_masks") else None


def _mujoco_can_batch() -> bool:
    import mujoco

    release = tuple(map(int, mujoco.mj_versionString().split(".")[:2]))
    if not _OLDEST_MUJOCO <= release < _FIRST_UNKNOWN_MUJOCO:
        return False
    from raes_gym.envs.mujoco.batch import interface_is_known

    if mujoco.mj_versionString() not in TESTED_MUJOCO and not interface_is_known():
        return False
    # The batch's threads cannot call back into Python.
    return all(getattr(mujoco, f"get_mjcb_{name}")() is None for name in _CALLBACKS)
