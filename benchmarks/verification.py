"""Does verification keep up with recording? An argument scales the sizes, as in `verification.py 0.1`."""

import sys
import tempfile
import time
import tracemalloc

import gymnasium as gym
import numpy as np
from timing import print_table, timed

import raes_gym

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
CASES = [  # env, slots, steps in all
    ("InvertedPendulum-v5", 64, 2_000_000),
    ("InvertedPendulum-v5", 4096, 2_000_000),
    ("Hopper-v5", 64, 500_000),
    ("Hopper-v5", 4096, 500_000),
    ("HalfCheetah-v5", 64, 1_000_000),
    ("HalfCheetah-v5", 4096, 1_000_000),
    ("CartPole-v1", 64, 1_000_000),
    ("CartPole-v1", 4096, 1_000_000),
]


def record(out, name, slots, steps, **options):
    """From making the env to its seal, on the cores that `make_vec` takes by default."""
    envs = raes_gym.make_vec(name, slots, out, autoreset_mode="same_step", **options)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(31)]
    envs.reset(seed=0)
    for step in range(max(1, int(steps * SCALE) // slots)):
        envs.step(actions[step % len(actions)])
    envs.close()


def verify(out, replay=False):
    verification = raes_gym.open_run(out).verify(replay)
    assert verification.ok, verification


def replay_row(name, slots, steps):
    with tempfile.TemporaryDirectory() as out:
        recording = timed(record, out, name, slots, steps)
        plain = timed(verify, out)
        added = timed(verify, out, True) - plain
    return name, slots, f"{recording:.1f}", f"{plain:.1f}", f"{added:.1f}", f"{added / recording:.2f}"


def short_episodes_row(name):
    with tempfile.TemporaryDirectory() as out:
        recording = timed(lambda: record(out, name, 64, 1_000_000, max_episode_steps=1))
        checking = timed(verify, out)
        count = len(raes_gym.open_run(out).episodes)
    return name, f"{count:,}", f"{recording:.1f}", f"{checking:.1f}", f"{checking / recording:.2f}"


def export_row(steps):
    with tempfile.TemporaryDirectory() as out:
        with raes_gym.RaesWrapper(gym.make("Pendulum-v1", max_episode_steps=steps), f"{out}/run") as env:
            env.reset(seed=0)
            for _ in range(steps):
                env.step(np.zeros(1, np.float32))
        tracemalloc.start()
        raes_gym.open_run(f"{out}/run").export(f"{out}/export", "raes")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return f"{steps:,}", f"{peak / 2**20:.1f}"


if __name__ == "__main__":
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as warm:
        record(warm, "CartPole-v1", 1, 1)
        verify(warm)
    print(
        f"A first verify, which loads raes and is left out of the rows: {time.perf_counter() - start:.1f} s"
    )
    print_table(
        "Replay, in seconds of wall time",
        ["Env", "Slots", "Recording", "verify", "--replay adds", "Added over recording"],
        [replay_row(*case) for case in CASES],
    )
    print_table(
        "Episodes of one step, in seconds of wall time",
        ["Env", "Episodes", "Recording", "verify", "verify over recording"],
        map(short_episodes_row, ["CartPole-v1", "InvertedPendulum-v5"]),
    )
    export_row(1)  # loads what the export needs
    print_table(
        "The RAES export of one long episode",
        ["Steps", "Peak of Python's memory, MB"],
        (export_row(max(1, int(steps * SCALE))) for steps in (5_000, 50_000)),
    )
