"""Two cameras: an evaluation against a bare loop that steps and draws, and memory as the frames add up."""

import argparse
import os
import resource
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import interleaved, print_table

import raes_gym
from raes_gym.core.workers import Worker

REACH, STEPS = "raes_gym/ArmReach-v0", 50  # a policy that holds still plays every step
SEEING = {"cameras": ["agentview", "wrist"], "image_size": 96}


def hold_still(observation):
    return np.zeros(7, np.float32)


def bare(env, episodes):
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        for _ in range(STEPS):
            observation = env.step(hold_still(observation))[0]


def evaluate(episodes, workers, scratch, **env_kwargs):
    out = Path(tempfile.mkdtemp(dir=scratch), "run")
    return raes_gym.evaluate(REACH, hold_still, episodes, workers=workers, out=out, env_kwargs=env_kwargs)


class Apart:
    """Each job gets a new process, whose peak memory is then the job's."""

    def peak_megabytes(self, job, episodes, scratch):
        run = evaluate(episodes, 1, scratch, **({} if job == "export --frames" else SEEING))
        if job != "evaluate":
            frames = SEEING["image_size"] if job == "export --frames" else None
            run.export(Path(tempfile.mkdtemp(dir=scratch), "set"), "lerobot", frames=frames)
        return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def peak_megabytes(*arguments):
    worker = Worker(Apart)
    try:
        worker.receive()
        return worker.ask("peak_megabytes", *arguments)
    finally:
        worker.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    env = gym.make(REACH, **SEEING)
    env.reset()
    with tempfile.TemporaryDirectory() as scratch:
        contenders = {
            "bare loop": partial(bare, env, args.episodes),
            "evaluate, 1 worker": partial(evaluate, args.episodes, 1, scratch, **SEEING),
            "evaluate, 2 workers": partial(evaluate, args.episodes, 2, scratch, **SEEING),
        }
        seconds = interleaved(contenders, args.rounds)
        print_table(
            f"{args.episodes} episodes, two cameras of 96 pixels, {os.environ.get('MUJOCO_GL', 'OpenGL')}",
            ["", "Steps per second", "Against the bare loop"],
            [
                (name, f"{args.episodes * STEPS / each:.0f}", f"{seconds['bare loop'] / each:.2f}x")
                for name, each in seconds.items()
            ],
        )
        sizes = (args.episodes // 5, args.episodes)
        print_table(
            "Peak memory of the process, MB",
            ["", *(f"{size * STEPS} steps" for size in sizes)],
            [
                (job, *(peak_megabytes(job, size, scratch) for size in sizes))
                for job in ("evaluate", "evaluate, then export", "export --frames")
            ],
        )


if __name__ == "__main__":
    main()
