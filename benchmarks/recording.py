"""What recording costs a single env: time per step beside Minari, disk, memory, and the import."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import minari
from timing import interleaved, print_table, timed

import raes_gym

STEPS = {"CartPole-v1": 10_000, "Hopper-v5": 5_000, "HalfCheetah-v5": 20_000, "Humanoid-v5": 3_000}
NAMES = itertools.count()


def play(env, actions):
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def step_costs(name, steps):
    """Microseconds per step. Each contender pays for opening, writing and finishing its files."""
    env = gym.make(name)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]

    def ours():
        wrapped = raes_gym.RaesWrapper(env, record=f"run{next(NAMES)}")
        play(wrapped, actions)
        wrapped.close()

    def collected(data_format):
        collector = minari.DataCollector(env, data_format=data_format)
        play(collector, actions)
        collector.create_dataset(f"set{next(NAMES)}-v0")

    def bare():
        play(env, actions)

    contenders = {"ours": ours, "arrow": lambda: collected("arrow"), "hdf5": lambda: collected("hdf5")}
    added = {name: [] for name in contenders}
    bare_seconds = [timed(bare)]
    # Each turn lies between two bare ones, as the machine drifts by more than recording costs.
    for name in (["ours"] * 8 + ["arrow", "hdf5"]) * 3:
        seconds = timed(contenders[name])
        bare_seconds.append(timed(bare))
        added[name].append(seconds - statistics.fmean(bare_seconds[-2:]))
    ours_adds, *minari_adds = map(statistics.median, added.values())
    costs = statistics.median(bare_seconds), ours_adds, min(minari_adds)
    return [seconds / steps * 1e6 for seconds in costs]


def stored_bytes_per_step(keep, num_envs=16, steps=2000):
    envs = raes_gym.make_vec("Humanoid-v5", num_envs, record=keep, keep=keep)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(steps):
        envs.step(envs.action_space.sample())
    envs.close()
    size = sum(path.stat().st_size for path in Path(keep).rglob("*") if path.is_file())
    return size / sum(episode.steps for episode in raes_gym.open_run(keep).episodes)


MEMORY = """
import sys, gymnasium as gym, numpy as np, raes_gym
from raes_gym.verification.integrity import integrity_problems
kind, steps, job = sys.argv[1], int(sys.argv[2]), sys.argv[3]
run = f"{kind}{steps}"
if job == "record":
    env = gym.make("Pendulum-v1", max_episode_steps=-1 if kind == "endless" else 200)
    if kind == "images":
        image = np.zeros((32, 32, 3), np.uint8)
        space = gym.spaces.Box(0, 255, image.shape, np.uint8)
        env = gym.wrappers.TransformObservation(env, lambda _: image, space)
    with raes_gym.RaesWrapper(env, record=run) as env:
        env.reset(seed=0)
        action = np.zeros(1, np.float32)
        for _ in range(steps):
            if env.step(action)[3]:
                env.reset()
elif job == "show":
    str(raes_gym.open_run(run).summary())
else:
    assert not list(integrity_problems(raes_gym.open_run(run)))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def python(*arguments):
    return subprocess.run(
        [sys.executable, "-c", *map(str, arguments)], stdout=subprocess.PIPE, check=True
    ).stdout


def main():
    rows = []
    for name, steps in STEPS.items():
        bare, ours, theirs = step_costs(name, steps)
        rows.append(
            [
                name,
                f"{bare:.1f}",
                f"{ours:.1f}",
                f"{theirs:.0f}",
                f"{ours / theirs:.3f}",
                f"{bare / (bare + ours):.0%}",
            ]
        )
    header = ["env", "bare, µs", "we add", "Minari adds", "ours / Minari's (target ≤ 0.1)", "speed kept"]
    print_table("Time per step of one env, recording on", header, rows)

    rows = [[keep, f"{stored_bytes_per_step(keep):,.0f}"] for keep in ("all", "actions", "digests")]
    print_table("Disk for Humanoid-v5 under random actions", ["keep", "bytes a step"], rows)

    rows = []
    for kind, job in itertools.product(("episodes", "endless", "images"), ("record", "show", "integrity")):
        small, large = (int(python(MEMORY, kind, steps, job)) / 1024 for steps in (100_000, 1_000_000))
        rows.append([kind, job, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}"])
    print_table("Peak memory, MB", ["run", "job", "100,000 steps", "1,000,000", "ratio (target ≤ 1.2)"], rows)

    seconds = interleaved(
        {name: lambda name=name: python(f"import {name}") for name in ("gymnasium", "raes_gym")}, 11
    )
    row = [*(f"{each:.3f}" for each in seconds.values()), f"{seconds['raes_gym'] / seconds['gymnasium']:.2f}"]
    print_table("Import, seconds", ["gymnasium", "raes_gym", "ratio (target ≤ 1.5)"], [row])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MINARI_DATASETS_PATH"] = scratch
        main()
