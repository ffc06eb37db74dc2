"""Throughput of `make_vec` while it records, against peers that record nothing; and its memory.

Contenders take turns and play the same number of steps from a reset, under the same random actions. Each
of our turns lasts until all its steps have been hashed and written. Run it on an idle machine.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from mujoco.batch import Batch
from specialisation import TASKS, visited_states
from timing import interleaved, print_table

import raes_gym
from raes_gym.envs.mujoco.batch import untimed
from raes_gym.envs.mujoco.specialise import specialised

CORES = len(os.sched_getaffinity(0))
ROUNDS = 5
# More envs make neither of Gymnasium's faster, and 1,024 processes would not fit.
MOST_SYNC, MOST_ASYNC = 64, max(8, CORES)
TARGETS_AT_64 = {"EnvPool": 1.3, "Gymnasium": 3.0, "stock engine": 0.88}


def make_envpool(env_id, num_envs):
    import envpool  # not in the process whose memory is measured

    return envpool.make_gymnasium(env_id, num_envs=num_envs, num_threads=CORES, seed=0)


def take_turn(envs, actions):
    for batch in actions:
        envs.step(batch)
    # Or else the recorder's thread would hash and write during a peer's turn.
    if recorder := getattr(getattr(envs, "slots", envs), "recorder", getattr(envs, "_recorder", None)):
        recorder.flush()


def player(envs, env_id, steps):
    """Reset `envs`, and return a function that plays a further `steps` steps."""
    space = gym.make(env_id).action_space
    shape = (steps, envs.num_envs, *space.shape)
    actions = np.random.default_rng(0).uniform(space.low, space.high, shape).astype(space.dtype)
    envs.reset()
    return partial(take_turn, envs, actions)


def race(env_id, contenders, steps, **other_work):
    """Median seconds for a round of `steps` steps, after one round to warm up. It closes the contenders."""
    work = {name: player(envs, env_id, steps) for name, envs in contenders.items()} | other_work
    interleaved(work, 1)
    seconds = interleaved(work, ROUNDS)
    for envs in contenders.values():
        envs.close()
    return seconds


def bare_engine(model, frame_skip, states, steps):
    """A function that steps the same states again and again: no observations, rewards, resets or records."""
    batch = Batch(model, len(states), CORES)

    def play():
        for _ in range(steps):
            batch.state[:] = states
            batch.step(nstep=frame_skip)

    return play


@cache
def seconds_per_step(env_id):
    env, states = visited_states(env_id, 64)
    return interleaved({"engine": bare_engine(env.model, env.frame_skip, states, 1)}, 3)["engine"] / 64


def steps_per_round(env_id, num_envs, seconds):
    return max(3, math.ceil(seconds / (seconds_per_step(env_id) * num_envs)))


def throughput(env_id, num_envs, round_seconds):
    """Steps a second of each contender."""
    steps = steps_per_round(env_id, num_envs, round_seconds)
    env, states = visited_states(
        env_id, num_envs, min(steps * (ROUNDS + 1), gym.spec(env_id).max_episode_steps)
    )
    fast = specialised(env.model, env.fullpath)
    engines = {
        "stock engine": bare_engine(env.model, env.frame_skip, states, steps),
        "specialised engine": partial(untimed, bare_engine(fast, env.frame_skip, states, steps)),
    }
    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            "async": gym.make_vec(env_id, min(num_envs, MOST_ASYNC), "async"),
            "sync": gym.make_vec(env_id, min(num_envs, MOST_SYNC), "sync"),
            "EnvPool": make_envpool(env_id, num_envs),
            "ours": raes_gym.make_vec(env_id, num_envs, record=folder),
        }
        assert contenders["ours"].engine == "mujoco.batch"
        widths = dict.fromkeys(engines, num_envs) | {name: envs.num_envs for name, envs in contenders.items()}
        seconds = race(env_id, contenders, steps, **engines)
    rates = {name: steps * widths[name] / seconds[name] for name in seconds}
    return rates | {"Gymnasium": max(rates["sync"], rates["async"])}


def print_throughput(tasks, num_envs, round_seconds):
    rates = {env_id: throughput(env_id, num_envs, round_seconds) for env_id in tasks}
    names = ("ours", "EnvPool", "sync", "async", "stock engine", "specialised engine")
    peers = ("EnvPool", "Gymnasium", "stock engine", "specialised engine")
    means = {
        name: statistics.geometric_mean(r[name] for r in rates.values()) for name in (*names, "Gymnasium")
    }
    rows = [
        [task, *(f"{r[name]:,.0f}" for name in names), *(f"{r['ours'] / r[peer]:.2f}x" for peer in peers)]
        for task, r in (rates | {"Geometric mean": means}).items()
    ]
    targets = TARGETS_AT_64 if num_envs == 64 else {"Gymnasium": 1.0}
    rows.append(["Target", *[""] * len(names), *(f"{targets[p]}x" if p in targets else "" for p in peers)])
    widths = f"sync has {min(num_envs, MOST_SYNC)}, async {min(num_envs, MOST_ASYNC)}; the faster counts"
    title = f"Steps a second with {num_envs:,} envs on {CORES} threads (Gymnasium's {widths})"
    print_table(title, ["Task", *names, *(f"ours / {peer}" for peer in peers)], rows)


def print_wrapper_cost(round_seconds):
    makers = {
        "Gymnasium sync, 64": lambda env_id: gym.make_vec(env_id, 64, "sync"),
        f"Gymnasium async, {MOST_ASYNC}": lambda env_id: gym.make_vec(env_id, MOST_ASYNC, "async"),
        "EnvPool, 64": lambda env_id: make_envpool(env_id, 64),
    }
    rows = []
    for env_id in ("Hopper-v5", "HalfCheetah-v5"):
        for name, make in makers.items():
            with tempfile.TemporaryDirectory() as folder:
                bare = make(env_id)
                contenders = {"bare": bare, "ours": raes_gym.RaesVectorWrapper(make(env_id), record=folder)}
                seconds = race(env_id, contenders, steps_per_round(env_id, 64, round_seconds))
            rows.append([env_id, name, f"{seconds['bare'] / seconds['ours']:.0%}", "90%"])
    print_table("Speed kept under RaesVectorWrapper, recording", ["Task", "Beneath", "Kept", "Target"], rows)


def memory_over_time(steps):
    """Resident and peak megabytes after each quarter of the steps. Run it in a fresh process."""
    mujoco.set_mju_user_warning(lambda _: None)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        envs = raes_gym.make_vec("Humanoid-v5", 1024, record=folder)
        play = player(envs, "Humanoid-v5", steps // 4)
        for quarter in range(1, 5):
            play()
            status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
            megabytes = (int(status[key].split()[0]) * 1024 / 1e6 for key in ("VmRSS", "VmHWM"))
            rows.append([f"{quarter * (steps // 4) * 1024:,}", *(f"{size:.0f}" for size in megabytes)])
        envs.close()
    return rows


def print_memory(steps):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rows = pool.submit(memory_over_time, steps).result()
    title = "Memory with 1,024 Humanoids, recording (target: under 1,000 MB, and flat)"
    print_table(title, ["Steps", "Resident MB", "Peak MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[8, 64, 1024], help="numbers of envs")
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS, metavar="ID")
    parser.add_argument("--also", nargs="*", default=["wrapper", "memory"], choices=["wrapper", "memory"])
    parser.add_argument(
        "--round-seconds", type=float, default=0.06, help="the stock engine's time in a round"
    )
    parser.add_argument("--memory-steps", type=int, default=120)
    arguments = parser.parse_args()
    mujoco.set_mju_user_warning(lambda _: None)
    start = time.perf_counter()
    for num_envs in arguments.sizes:
        print_throughput(arguments.tasks, num_envs, arguments.round_seconds)
    if "wrapper" in arguments.also:
        print_wrapper_cost(3 * arguments.round_seconds)
    if "memory" in arguments.also:
        print_memory(arguments.memory_steps)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
