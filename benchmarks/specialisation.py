"""What each way of making a MuJoCo step cheaper gives, and whether it leaves every bit as it was.

One thread steps states that Gymnasium's envs visited under random actions.
"""

import copy
import statistics
import time
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
from mujoco.batch import Batch
from timing import print_table

from raes_gym.envs.mujoco.batch import untimed
from raes_gym.envs.mujoco.specialise import specialised

TASKS = [
    f"{name}-v5"
    for name in (
        *("InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Pusher", "Swimmer", "Hopper"),
        *("Walker2d", "HalfCheetah", "Ant", "Humanoid", "HumanoidStandup"),
    )
]


def visited_states(env_id, count, horizon=None):
    """Gymnasium's env, and `count` of its states from the first `horizon` steps of random episodes."""
    env = gym.make(env_id, max_episode_steps=horizon)
    model, data = env.unwrapped.model, env.unwrapped.data
    whole = mujoco.mjtState.mjSTATE_INTEGRATION
    states = np.empty((512, mujoco.mj_stateSize(model, whole)))
    env.action_space.seed(0)
    env.reset(seed=0)
    for state in states:
        data.ctrl = action = env.action_space.sample()
        mujoco.mj_getState(model, data, state, whole)
        if any(env.step(action)[2:4]):
            env.reset()
    return env.unwrapped, states[np.linspace(0, len(states) - 1, count).astype(int)]


def without(model, feature):
    model = copy.copy(model)
    model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{feature}"))
    return model


def without_unused_frames(model, stock):
    model = copy.copy(model)
    unused = (stock.geom_contype | stock.geom_conaffinity == 0) | bool(model.opt.disableflags)
    model.geom_sameframe[unused] = int(mujoco.mjtSameFrame.mjSAMEFRAME_BODY)
    model.cam_mode[:] = model.light_mode[:] = int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED)
    return model


def measure(env_id):
    """For each attempt, its speed over that of what it builds on, and whether the states stayed equal."""
    env, states = visited_states(env_id, 128)
    fast = specialised(env.model, env.fullpath)
    attempts = {  # the model, and the attempt that it builds on
        "stock": (env.model, "stock"),
        "profiler paused": (env.model, "stock"),
        "then contacts off, or listed": (fast, "profiler paused"),
        "both (used)": (fast, "stock"),
        "then islands off": (without(fast, "ISLAND"), "both (used)"),
        "then mid-phase off": (without(fast, "MIDPHASE"), "both (used)"),
        "then sensors off": (without(fast, "SENSOR"), "both (used)"),
        "then no unused frames": (without_unused_frames(fast, env.model), "both (used)"),
    }
    batches = {name: Batch(model, len(states), 1) for name, (model, _) in attempts.items()}
    seconds = dict.fromkeys(attempts, np.inf)
    for _ in range(11):
        for name, batch in batches.items():
            batch.state[:] = states
            step = partial(batch.step, nstep=env.frame_skip)
            start = time.thread_time()
            step() if name == "stock" else untimed(step)
            seconds[name] = min(seconds[name], time.thread_time() - start)
    return {
        name: (
            seconds[base] / seconds[name],
            batches[name].state.tobytes() == batches["stock"].state.tobytes(),
        )
        for name, (_, base) in attempts.items()
        if name != "stock"
    }


def main():
    results = {env_id: measure(env_id) for env_id in TASKS}
    names = list(results[TASKS[0]])
    rows = [
        [env_id, *(f"{gain:.2f}x{'' if same else ', other bits'}" for gain, same in result.values())]
        for env_id, result in results.items()
    ]
    means = (statistics.geometric_mean(result[name][0] for result in results.values()) for name in names)
    rows.append(["Geometric mean", *(f"{mean:.2f}x" for mean in means)])
    print_table("Speed of the bare engine after each attempt (best of 11, CPU time)", ["Task", *names], rows)


if __name__ == "__main__":
    mujoco.set_mju_user_warning(lambda _: None)
    main()
