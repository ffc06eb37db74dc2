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
from earlier import Earlier
from plain import can_make
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from timing import interleaved, print_table, timed

import raes_gym

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "examples" / "train_ppo.py")
# Against the faster of SB3's own: while collecting, and end to end.
SPEED_TARGETS = {"Hopper-v5": ("2.5x", ""), "HalfCheetah-v5": ("2x", ""), "LunarLander-v3": ("", "1x")}
LEARNING_TARGETS = {"InvertedPendulum-v5": (100_000, 950), "Hopper-v5": (1_000_000, 2000)}
SEEDS = (0, 1, 2)
ROLLOUT_STEPS = EXAMPLE["NUM_ENVS"] * EXAMPLE["SETTINGS"]["n_steps"]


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


def learner(envs):
    """A function that collects and learns from one rollout, and returns the seconds of the collection."""
    model, clock = EXAMPLE["make_model"](envs, seed=0), RolloutClock()

    def learn():
        model.learn(ROLLOUT_STEPS, clock, reset_num_timesteps=False)
        return clock.seconds[-1]

    return learn


def recording_learner(env_id, folder, threads):
    return learner(raes_gym.make_sb3_vec(env_id, EXAMPLE["NUM_ENVS"], record=folder, threads=threads))


def speeds(env_id, options):
    """Steps a second of each contender: while collecting, and over collection and update together."""
    num_envs, make_env = EXAMPLE["NUM_ENVS"], functools.partial(gym.make, env_id)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        contenders = {
            # Forked, and first, so that 64 processes share one copy of PyTorch and inherit no threads.
            "SubprocVecEnv": make_vec_env(
                make_env, num_envs, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
            ),
            "DummyVecEnv": make_vec_env(make_env, num_envs, vec_env_cls=DummyVecEnv),
            "ours": raes_gym.make_sb3_vec(env_id, num_envs, f"{folder}/ours", threads=options.threads),
        }
        learners = {name: learner(envs) for name, envs in contenders.items()}
        if options.earlier:
            arguments = "training:recording_learner", env_id, f"{folder}/earlier", options.threads
            learners["earlier"] = stack.enter_context(Earlier(options.earlier, *arguments))
        collections = {name: [] for name in learners}
        work = {name: lambda name=name: collections[name].append(learners[name]()) for name in learners}
        interleaved(work, 1)
        whole = interleaved(work, options.rounds)
        # What is still to be hashed and written at the end counts against us.
        closing = timed(contenders["ours"].shares.flush) / (options.rounds + 1)
        for envs in contenders.values():
            envs.close()
    collecting = {name: statistics.median(seconds[1:]) for name, seconds in collections.items()}
    return [
        {name: ROLLOUT_STEPS / (taken + closing * (name == "ours")) for name, taken in seconds.items()}
        for seconds in (collecting, whole)
    ]


def print_collection(options):
    rows, names = [], ("ours", "DummyVecEnv", "SubprocVecEnv")
    for env_id in filter(can_make, options.tasks):
        phases = ("collection", "end to end"), SPEED_TARGETS.get(env_id, ("", "")), speeds(env_id, options)
        for phase, goal, rates in zip(*phases, strict=True):
            gain = rates["ours"] / max(rates["DummyVecEnv"], rates["SubprocVecEnv"])
            since = f"{rates['ours'] / rates['earlier']:.2f}x" if options.earlier else ""
            rows.append(
                [env_id, phase, *(f"{rates[name]:,.0f}" for name in names), f"{gain:.2f}x", goal, since]
            )
    title = f"PPO's steps a second with {EXAMPLE['NUM_ENVS']} envs under VecNormalize"
    print_table(title, ["Task", "Phase", *names, "ours / the faster", "Target", "ours / earlier"], rows)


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
    parser.add_argument(
        "--tasks", nargs="+", default=list(SPEED_TARGETS), metavar="ID", help="for collection"
    )
    parser.add_argument(
        "--earlier", metavar="CHECKOUT", help="another checkout of raes_gym, as a further peer"
    )
    parser.add_argument("--short", action="store_true", help="collection alone, 3 rounds, no HalfCheetah")
    arguments = parser.parse_args()
    if arguments.short:
        arguments.part, arguments.rounds = "collection", 3
        arguments.tasks = [each for each in arguments.tasks if each != "HalfCheetah-v5"]
    mujoco.set_mju_user_warning(lambda _: None)
    start = time.perf_counter()
    if arguments.part != "learning":
        print_collection(arguments)
    if arguments.part != "collection":
        print_learning(arguments.threads)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
