"""Stable-Baselines3's PPO on `make_sb3_vec` while it records, with the settings of examples/train_ppo.py.

collection: its speed against SB3's own vector envs, which record nothing. Contenders take turns.
learning: what the example scores in a deterministic evaluation. It takes about ten minutes.
"""

import argparse
import contextlib
import functools
import io
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import mujoco
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from timing import interleaved, print_table

import raes_gym

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "examples" / "train_ppo.py")
COLLECTION_TARGETS = {"Hopper-v5": 2.5, "HalfCheetah-v5": 2.0}
LEARNING_TARGETS = {"InvertedPendulum-v5": (100_000, 950), "Hopper-v5": (1_000_000, 2000)}
SEEDS = (0, 1, 2)


class RolloutClock(BaseCallback):
    def __init__(self):
        super().__init__()
        self.seconds = []

    def _on_rollout_start(self):
        self.start = time.perf_counter()

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.seconds.append(time.perf_counter() - self.start)


def speeds(env_id, rounds, threads):
    """Steps a second of each contender: while collecting, and over collection and update together."""
    num_envs, make_env = EXAMPLE["NUM_ENVS"], functools.partial(gym.make, env_id)
    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            # Forked, and first, so that 64 processes share one copy of PyTorch and inherit no threads.
            "SubprocVecEnv": make_vec_env(
                make_env, num_envs, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
            ),
            "DummyVecEnv": make_vec_env(make_env, num_envs, vec_env_cls=DummyVecEnv),
            "ours": raes_gym.make_sb3_vec(env_id, num_envs, record=folder, threads=threads),
        }
        steps = num_envs * EXAMPLE["SETTINGS"]["n_steps"]
        clocks = {name: RolloutClock() for name in contenders}
        models = {name: EXAMPLE["make_model"](envs, seed=0) for name, envs in contenders.items()}
        work = {
            name: functools.partial(model.learn, steps, clocks[name], reset_num_timesteps=False)
            for name, model in models.items()
        }
        interleaved(work, 1)
        whole = interleaved(work, rounds)
        # What is still to be hashed and written at the end counts against us.
        closing = interleaved({"ours": contenders.pop("ours").close}, 1)["ours"] / (rounds + 1)
        for envs in contenders.values():
            envs.close()
    collecting = {name: statistics.median(clock.seconds[1:]) for name, clock in clocks.items()}
    return [
        {name: steps / (taken + closing * (name == "ours")) for name, taken in seconds.items()}
        for seconds in (collecting, whole)
    ]


def print_collection(rounds, threads):
    rows, names = [], ("ours", "DummyVecEnv", "SubprocVecEnv")
    for env_id, target in COLLECTION_TARGETS.items():
        phases = ("collection", f"{target}x"), ("end to end", "")
        for (phase, goal), rates in zip(phases, speeds(env_id, rounds, threads), strict=True):
            gain = rates["ours"] / max(rates["DummyVecEnv"], rates["SubprocVecEnv"])
            rows.append([env_id, phase, *(f"{rates[name]:,.0f}" for name in names), f"{gain:.2f}x", goal])
    title = f"PPO's steps a second with {EXAMPLE['NUM_ENVS']} envs under VecNormalize"
    print_table(title, ["Task", "Phase", *names, "ours / the faster", "Target"], rows)


def trained_score(env_id, steps, seed, threads):
    """The mean return of the example's evaluation. The example fails unless both of its runs verify."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        out = Path(folder) / "ppo"
        EXAMPLE["main"](env_id, steps, seed, out=out, threads=threads)
        return statistics.fmean(each.total_reward for each in raes_gym.open_run(out / "evaluation").episodes)


def print_learning(threads):
    rows = []
    for env_id, (steps, target) in LEARNING_TARGETS.items():
        scores = [trained_score(env_id, steps, seed, threads) for seed in SEEDS]
        figures = (f"{score:,.0f}" for score in (*scores, statistics.median(scores), target))
        rows.append([env_id, f"{steps:,}", *figures])
    header = ["Task", "Steps, at most", *(f"Seed {seed}" for seed in SEEDS), "Median", "Target"]
    print_table("PPO's mean return in a deterministic evaluation", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["collection", "learning"], help="both by default")
    parser.add_argument("--rounds", type=int, default=7, help="timed rollouts of each contender")
    parser.add_argument("--threads", type=int, help="of our engine; all cores by default")
    arguments = parser.parse_args()
    mujoco.set_mju_user_warning(lambda _: None)
    start = time.perf_counter()
    if arguments.part != "learning":
        print_collection(arguments.rounds, arguments.threads)
    if arguments.part != "collection":
        print_learning(arguments.threads)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
