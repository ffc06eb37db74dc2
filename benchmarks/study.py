"""A study of 5 algorithms x 10 seeds x 26 tasks: beside rliable, from runs on disk, and its coverage.

rliable needs pandas<3, so run this with the Python that `make test-rliable` sets up:
.venv-rliable/bin/python benchmarks/study.py
"""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np
import typer
from timing import print_table

import raes_gym
from raes_gym.results.studies import statistics

ALGORITHMS, SEEDS, TASKS = 5, 10, 26


class Pays(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-99, 99, (1,), np.float64)

    def reset(self, **how):
        super().reset(**how)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def population(rng, tasks):
    """Draws score matrices: on each task log-normal about a level of its own, so skewed as real ones are."""
    levels = rng.normal(-0.7, 0.5, tasks)
    return lambda seeds: rng.lognormal(levels, 0.5, (seeds, tasks))


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def beside_rliable(resamples):
    from rliable import library, metrics

    draw = population(np.random.default_rng(0), TASKS)
    scores = {str(number): draw(SEEDS) for number in range(ALGORITHMS)}

    def four(matrix):
        return np.array([getattr(metrics, f"aggregate_{name}")(matrix) for name in statistics.AGGREGATES])

    ours = cpu_seconds(lambda: [statistics.aggregates(each, resamples) for each in scores.values()])
    theirs = cpu_seconds(lambda: library.get_interval_estimates(scores, four, reps=resamples))
    row = [f"{resamples:,}", f"{theirs:.2f}", f"{ours:.3f}", f"1/{theirs / ours:.0f}"]
    print_table("Four aggregates, CPU seconds", ["Resamples", "rliable", "raes_gym", "Ratio"], [row])


def write_runs(home, episodes, shard_size):
    tasks = [f"Pays{number}-v0" for number in range(TASKS)]
    for task in tasks:
        gym.register(task, Pays, reward_threshold=1, disable_env_checker=True)
    draw = population(np.random.default_rng(0), TASKS)
    for algorithm in range(ALGORITHMS):
        for seed, row in enumerate(draw(SEEDS)):
            policies = {
                task: lambda seen, x=x: x + seen.astype(float) for task, x in zip(tasks, row, strict=True)
            }
            out = home / f"{algorithm}-{seed}"
            if not out.exists():
                raes_gym.evaluate(tasks, policies, episodes, out=out, workers=1, shard_size=shard_size)


def from_disk(home, episodes, shard_size):
    write_runs(home, episodes, shard_size)
    groups = {str(number): str(home / f"{number}-*") for number in range(ALGORITHMS)}
    ranges = {f"Pays{number}-v0": (0, 1) for number in range(TASKS)}
    code = f"import os, raes_gym; str(raes_gym.study({groups}, {ranges})); print(sum(os.times()[:4]))"
    start = time.perf_counter()
    cpu = float(subprocess.check_output([sys.executable, "-c", code]))
    wall = time.perf_counter() - start
    shards = sum(1 for _ in home.glob("*/shards/*"))
    heading = ["Episodes of a task", "Shards in all", "Wall seconds", "CPU seconds"]
    print_table(
        "From 50 suites on disk, in a new process", heading, [[episodes, shards, f"{wall:.1f}", f"{cpu:.1f}"]]
    )


def coverage(studies):
    """How often a 95% interval holds the value that 20,000 seeds give."""
    rng, rows = np.random.default_rng(0), []
    for tasks in (2, 26):
        draw, draw_other = population(rng, tasks), population(rng, tasks)
        many, others = draw(20_000), draw_other(20_000)
        truths = [*statistics._aggregates(many.T[None])[:, 0], (many > others).mean()]
        for seeds in (3, 5, 10):
            hits = np.zeros(len(truths))
            for _ in range(studies):
                scores = draw(seeds)
                found = [*statistics.aggregates(scores, 1000).values()]
                found.append(statistics.probability_of_improvement(scores, draw_other(seeds), 1000))
                hits += [each.low <= truth <= each.high for each, truth in zip(found, truths, strict=True)]
            rows.append([tasks, seeds, *(f"{each / studies:.0%}" for each in hits)])
    heading = ["Tasks", "Seeds", "IQM", "Mean", "Median", "Optimality gap", "Improvement"]
    print_table(f"Coverage in {studies:,} simulated studies", heading, rows)


def main(
    resamples: int = 50_000,
    studies: int = 1000,
    episodes: int = 10,
    shard_size: int | None = None,
    runs: Path | None = None,
):
    """0 passes over a part. RUNS keeps the runs for another time."""
    if resamples and find_spec("rliable"):
        beside_rliable(resamples)
    if episodes:
        with tempfile.TemporaryDirectory() as scratch:
            from_disk(runs or Path(scratch), episodes, shard_size)
    if studies:
        coverage(studies)


if __name__ == "__main__":
    typer.run(main)
