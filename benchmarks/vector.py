"""Throughput of `make_vec` while it records, against peers that record nothing; and its memory.

Contenders take turns and play the same number of steps from a reset, under the same random actions. Each
of our turns lasts until all its steps have been hashed and written. Run it on an idle machine.
`--short` leaves out Gymnasium, the bare engines, the vector wrapper and memory.
"""

import argparse
import contextlib
import math
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import mujoco
from earlier import Earlier
from mujoco.batch import Batch
from specialisation import TASKS, visited_states
from timing import interleaved, print_table, timed
from turns import CORES, MOST_ASYNC, MOST_SYNC, ROUNDS, player, race

import raes_gym
from raes_gym.envs.mujoco.batch import untimed
from raes_gym.envs.mujoco.specialise import specialised

TARGETS_AT_64 = {"EnvPool": "2x, each 1.3x", "Gymnasium": "3x"}
PROJECTED_CORES = (8, 16, 64)


def make_envpool(env_id, num_envs):
    import envpool  # not in the process whose memory is measured

    return envpool.make_gymnasium(env_id, num_envs=num_envs, num_threads=CORES, seed=0)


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


def throughput(env_id, num_envs, options):
    """Steps a second of each contender."""
    steps = steps_per_round(env_id, num_envs, options.round_seconds)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        contenders, others = {}, {}
        if not options.short:
            contenders["async"] = gym.make_vec(env_id, min(num_envs, MOST_ASYNC), "async")
            contenders["sync"] = gym.make_vec(env_id, min(num_envs, MOST_SYNC), "sync")
            others = engines(env_id, num_envs, steps)
        if options.earlier:
            arguments = env_id, num_envs, steps, f"{folder}/earlier"
            others["earlier"] = stack.enter_context(
                Earlier(options.earlier, "turns:recording_player", *arguments)
            )
        contenders["EnvPool"] = make_envpool(env_id, num_envs)
        contenders["ours"] = raes_gym.make_vec(env_id, num_envs, record=f"{folder}/ours")
        assert contenders["ours"].engine == "mujoco.batch"
        widths = dict.fromkeys(others, num_envs) | {name: envs.num_envs for name, envs in contenders.items()}
        seconds = race(env_id, contenders, steps, **others)
    rates = {name: steps * widths[name] / seconds[name] for name in ("ours", "EnvPool", *seconds)}
    if not options.short:
        rates["Gymnasium"] = max(rates.pop("sync"), rates.pop("async"))
    return rates


def engines(env_id, num_envs, steps):
    env, states = visited_states(
        env_id, num_envs, min(steps * (ROUNDS + 1), gym.spec(env_id).max_episode_steps)
    )
    fast = specialised(env.model, env.fullpath)
    return {
        "stock engine": bare_engine(env.model, env.frame_skip, states, steps),
        "specialised engine": partial(untimed, bare_engine(fast, env.frame_skip, states, steps)),
    }


def print_throughput(num_envs, options):
    """Returns each task's rates."""
    rates = {env_id: throughput(env_id, num_envs, options) for env_id in options.tasks}
    _, *peers = names = list(rates[options.tasks[0]])
    means = {name: statistics.geometric_mean(r[name] for r in rates.values()) for name in names}
    rows = [
        [task, *(f"{r[name]:,.0f}" for name in names), *(f"{r['ours'] / r[peer]:.2f}x" for peer in peers)]
        for task, r in (rates | {"Geometric mean": means}).items()
    ]
    targets = {"earlier": "1x", **(TARGETS_AT_64 if num_envs == 64 else {"Gymnasium": "1x"})}
    rows.append(["Target", *[""] * len(names), *(targets.get(peer, "") for peer in peers)])
    title = f"Steps a second with {num_envs:,} envs on {CORES} cores"
    if not options.short:
        title += f" (Gymnasium: the faster of {min(num_envs, MOST_SYNC)} sync"
        title += f" and {min(num_envs, MOST_ASYNC)} async)"
    print_table(title, ["Task", *names, *(f"ours / {peer}" for peer in peers)], rows)
    return rates


def callers_share(env_id, num_envs, round_seconds):
    """The part of a step from its call until the caller's own slots move, and from the last reply on."""
    with tempfile.TemporaryDirectory() as folder:
        envs = raes_gym.make_vec(env_id, num_envs, record=folder)
        play = player(envs, env_id, steps_per_round(env_id, num_envs, 2 * round_seconds))
        play()
        processes, together = envs.shares.processes, []
        collect = processes.collect

        def timed_collect(orders):
            start = time.perf_counter()
            results = collect(orders)
            together.append(time.perf_counter() - start)
            return results

        processes.collect = timed_collect
        whole = timed(play)
        share = 1 - sum(together) / whole
        envs.close()
    return share


def print_callers_share(rates, num_envs, round_seconds):
    """Amdahl's law for us, against an EnvPool that scales perfectly."""
    figures = {}
    for env_id, rate in rates.items():
        share, lead = callers_share(env_id, num_envs, round_seconds), rate["ours"] / rate["EnvPool"]
        figures[env_id] = [share, lead, *(lead / (1 - share + share * n / CORES) for n in PROJECTED_CORES)]
    figures["Geometric mean"] = [
        statistics.geometric_mean(column) for column in zip(*figures.values(), strict=True)
    ]
    rows = [
        [name, f"{share:.1%}", *(f"{lead:.2f}x" for lead in leads)]
        for name, (share, *leads) in figures.items()
    ]
    header = [
        "Task",
        "Caller alone",
        f"ours / EnvPool on {CORES}",
        *(f"{n}, projected" for n in PROJECTED_CORES),
    ]
    title = f"Work that only the caller can do, with {num_envs:,} envs on {CORES} cores (target: 2% on two)"
    print_table(title, header, rows)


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
        envs = raes_gym.make_vec("Humanoid-v5", 1024, record=folder, workers=1)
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
    title = "Memory with 1,024 Humanoids in one process, recording (target: under 1,000 MB, and flat)"
    print_table(title, ["Steps", "Resident MB", "Peak MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[8, 64, 1024], help="numbers of envs")
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS, metavar="ID")
    parser.add_argument("--also", nargs="*", default=["wrapper", "memory"], choices=["wrapper", "memory"])
    parser.add_argument(
        "--round-seconds", type=float, default=0.15, help="the stock engine's time in a round"
    )
    parser.add_argument("--memory-steps", type=int, default=120)
    parser.add_argument(
        "--earlier", metavar="CHECKOUT", help="another checkout of raes_gym, as a further peer"
    )
    parser.add_argument("--short", action="store_true")
    arguments = parser.parse_args()
    arguments.also = [] if arguments.short else arguments.also
    mujoco.set_mju_user_warning(lambda _: None)
    start = time.perf_counter()
    for num_envs in arguments.sizes:
        rates = print_throughput(num_envs, arguments)
        if num_envs == 1024 and CORES > 1:
            print_callers_share(rates, num_envs, arguments.round_seconds)
    if "wrapper" in arguments.also:
        print_wrapper_cost(arguments.round_seconds)
    if "memory" in arguments.also:
        print_memory(arguments.memory_steps)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
