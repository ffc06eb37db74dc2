"""Evaluation against SB3's evaluate_policy, on workers and Ray, at scale, and when small.

python benchmarks/evaluation.py [batched] [workers] [scale] [small] [probing]
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from unittest import mock

import numpy as np
from timing import interleaved, print_table, timed

import raes_gym


def evaluate(*arguments, **options):
    with tempfile.TemporaryDirectory() as out:
        run = raes_gym.evaluate(*arguments, out=out, **options)
        assert {*run.table()["ending"].to_pylist()} <= {"terminated", "truncated"}


def batched():
    """One untrained MLP for both. SB3 gets its best env class and n_envs, and its envs built ahead."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(1)
    rows = []
    for env_id, episodes, target in [("Hopper-v5", 512, 3), ("HalfCheetah-v5", 128, 2)]:
        model = PPO("MlpPolicy", env_id, seed=0, device="cpu")
        with contextlib.ExitStack() as stack:
            peers = {}
            for kind, n_envs in [
                (DummyVecEnv, 16),
                (DummyVecEnv, 64),
                (SubprocVecEnv, 8),
                (SubprocVecEnv, 16),
            ]:
                options = {"start_method": "fork"} if kind is SubprocVecEnv else None
                envs = make_vec_env(env_id, n_envs, seed=0, vec_env_cls=kind, vec_env_kwargs=options)
                stack.callback(envs.close)
                # Enough for each env to play a few, or one of HalfCheetah's, which are all as long.
                count = n_envs * (4 if env_id == "Hopper-v5" else 1)
                speed = count / timed(evaluate_policy, model, envs, count)
                peers[speed] = (f"{kind.__name__}({n_envs})", envs)
            name, envs = peers[max(peers)]
            contenders = {
                "ours": lambda: evaluate(env_id, model, episodes),  # noqa: B023
                "sb3": lambda: evaluate_policy(model, envs, episodes),  # noqa: B023
            }
            ours, theirs = (episodes / each for each in interleaved(contenders, 2).values())
        rows.append([env_id, f"{ours:,.1f}", f"{theirs:,.1f}", name, f"{ours / theirs:.2f}x", f"{target}x"])
    header = ["Task", "evaluate, recording", "evaluate_policy", "its best setting", "Ratio", "Target"]
    print_table("Episodes a second with a batched MLP", header, rows)


def thinking(observation):
    """About a millisecond of Python."""
    return np.array([sum(k * k for k in range(20_000)) % 2], np.float32)


def workers(episodes=64):
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from raes_gym.hosting.ray import private_cluster

    def on(**where):
        return lambda: evaluate("Pendulum-v1", thinking, episodes, **where)

    seconds = interleaved({"1 worker": on(workers=1), "2 workers": on(workers=2)}, 1)
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home), private_cluster(2):
        evaluate("Pendulum-v1", thinking, 4, on="ray")  # starts its workers
        seconds |= interleaved({"Ray": on(on="ray")}, 1)
    one, two, ray = seconds.values()
    rows = [
        ["1 worker", f"{one:.1f}", "", ""],
        ["2 workers, their start included", f"{two:.1f}", f"{one / two:.2f}x one worker", "1.7x"],
        ["Ray with 2 CPUs, once started", f"{ray:.1f}", f"{two / ray:.0%} of 2 workers", "90%"],
    ]
    print_table("A policy-bound job", ["Launcher", "Seconds", "Speed", "Target"], rows)


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


AT_SCALE = """
import pathlib, tempfile, time
from raes_gym import evaluate
with tempfile.TemporaryDirectory() as out:
    start = time.perf_counter()
    evaluate("CartPole-v1", lambda observation: 0, {episodes}, out=out, workers=1)
    print(time.perf_counter() - start)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def scale():
    """In one process, so that the driver's memory includes the worker's."""
    figures = {}
    for episodes in (10_000, 100_000):
        seconds, peak = map(float, python(AT_SCALE.format(episodes=episodes)).split())
        figures[episodes] = seconds / episodes * 1e6, peak / 1024
    names = ["Microseconds an episode", "Peak memory, MiB"]
    rows = [
        [name, f"{few:.0f}", f"{many:.0f}", f"{many / few - 1:+.0%}", "at most +20%"]
        for name, few, many in zip(names, *figures.values(), strict=True)
    ]
    print_table("CartPole episodes at scale", ["", "10,000", "100,000", "Change", "Target"], rows)


PLAIN = """
import gymnasium as gym
env = gym.make({env_id!r})
for seed in range(5):
    env.reset(seed=seed)
    while not any(env.step(env.action_space.sample())[2:4]):
        pass
"""
OURS = """
import tempfile, raes_gym
with tempfile.TemporaryDirectory() as out:
    raes_gym.evaluate({env_id!r}, "random", 5, out=out)
"""


def small():
    rows = []
    for env_id in ("CartPole-v1", "Hopper-v5"):
        scripts = {
            code: lambda code=code, env_id=env_id: python(code.format(env_id=env_id))
            for code in (PLAIN, OURS)
        }
        plain, ours = interleaved(scripts, 3).values()
        rows.append([env_id, f"{plain:.2f}", f"{ours:.2f}", f"{ours - plain:+.2f}", "at most +1"])
    header = ["Task", "Plain script", "evaluate", "Difference", "Target"]
    print_table("Seconds for 5 episodes, interpreter start included", header, rows)


def probing(rounds=9):
    from raes_gym.evaluation import env_description

    def cpu_seconds(work):
        start = time.process_time()
        work()
        return time.process_time() - start

    def probed(*arguments):
        start = time.process_time()
        found = probe(*arguments)
        in_probe.append(time.process_time() - start)
        return found

    probe, in_probe = env_description.probe, []
    with mock.patch.object(env_description, "probe", probed):
        whole = [cpu_seconds(lambda: evaluate("Hopper-v5", "random", 100)) for _ in range(rounds)]
    probing, whole = np.median(in_probe), np.median(whole)
    row = [
        f"{whole * 1000:.0f}",
        f"{probing * 1000:.1f}",
        f"{probing / (whole - probing):+.1%}",
        "at most +10%",
    ]
    print_table("CPU milliseconds for 100 random Hopper episodes", ["All", "Probe", "Added", "Target"], [row])


if __name__ == "__main__":
    sections = {each.__name__: each for each in (small, probing, scale, workers, batched)}
    for chosen in sys.argv[1:] or sections:
        sections[chosen]()
