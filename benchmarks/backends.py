"""Steps a second of `BackendEnv`, governed and direct, in CPU time: `python benchmarks/backends.py`."""

import dataclasses
import runpy
import statistics
import time
from pathlib import Path

import gymnasium as gym
from raes_backend_stubs.stubs import create_stub_target
from timing import print_table

import raes_gym

CORRIDOR = runpy.run_path(str(Path(__file__).parents[1] / "examples/train_on_backend.py"))
ROUNDS = 7


def rate(governed, length, episodes):
    """Resets and endings are counted in."""
    corridor = CORRIDOR["Corridor"]()
    with raes_gym.BackendEnv(
        dataclasses.replace(create_stub_target(), participant_runtime=corridor),
        CORRIDOR["SCENARIO"],
        observation_space=gym.spaces.Discrete(2),
        observe=corridor.cell,
        reward=lambda snapshot: -1.0,
        max_steps=length,
        governed=governed,
    ) as env:
        start = time.process_time()
        for _ in range(episodes):
            env.reset()
            for step in range(length):
                env.step(step % 2)
        return episodes * length / (time.process_time() - start)


def main():
    governed = rate(True, 100, 1)
    rounds = [(rate(False, 100, 50), rate(False, 5000, 1)) for _ in range(ROUNDS)]
    short, long = map(statistics.median, zip(*rounds, strict=True))
    rows = [
        ("governed", 100, f"{governed:,.1f}", ""),
        ("direct", 100, f"{short:,.0f}", f"{short / governed:,.0f} times governed"),
        ("direct", "5,000", f"{long:,.0f}", f"{long / short:.0%} of the row above"),
    ]
    print_table("BackendEnv on the corridor", ("Mode", "Steps in an episode", "Steps a second", ""), rows)


if __name__ == "__main__":
    main()
