"""The arm: its speed against the bare engine, and how long a standard agent takes to learn ArmReach."""

import argparse
import os
import tempfile
import time
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
from mujoco.batch import Batch
from timing import interleaved, print_table

import raes_gym
from raes_gym.envs.arm.experts import expert_for
from raes_gym.envs.mujoco.batch import untimed

REACH, LIFT = "raes_gym/ArmReach-v0", "raes_gym/ArmLift-v0"
CORES = len(os.sched_getaffinity(0))
NUM_ENVS = 64


def rehearse(policy):
    """Start states, actions, controls and cube paths of one episode a slot, cut to the shortest."""
    env = gym.make(LIFT)
    model, data, full_state = env.unwrapped.model, env.unwrapped.data, mujoco.mjtState.mjSTATE_INTEGRATION
    starts, episodes = np.empty((NUM_ENVS, mujoco.mj_stateSize(model, full_state))), []
    for seed, start in enumerate(starts):
        observation, _ = env.reset(seed=seed)
        mujoco.mj_getState(model, data, start, full_state)
        episodes.append([])
        ended = False
        while not ended:
            observation, _, terminated, truncated, _ = env.step(action := policy(observation))
            episodes[-1].append((action, data.ctrl.copy(), observation["object_pos"]))
            ended = terminated or truncated
    steps = list(zip(*episodes, strict=False))
    return env.unwrapped, starts, *(np.array([[row[k] for row in step] for step in steps]) for k in range(3))


def speed_row(name, policy):
    """Both sides simulate the very same motions. Only ours also resets, observes, rewards and records."""
    robot, starts, actions, controls, cubes = rehearse(policy)
    batch = Batch(robot.model, NUM_ENVS, CORES)

    def engine():
        batch.state[:] = starts
        for control in controls:
            batch.ctrl = control
            batch.step(nstep=robot.frame_skip)
        assert np.array_equal(batch.joint("cube").qpos[:, :3], cubes[-1])

    def ours():
        envs.reset(seed=0)
        for action in actions:
            observations, *_ = envs.step(action)
        envs.shares.flush()  # or else its thread would write during the engine's turn
        assert np.array_equal(observations["object_pos"], cubes[-1])

    with tempfile.TemporaryDirectory() as folder:
        envs = raes_gym.make_vec(LIFT, NUM_ENVS, record=folder)
        contenders = {"ours": ours, "engine": engine, "engine, profiler off": partial(untimed, engine)}
        interleaved(contenders, 1)
        seconds = interleaved(contenders, 7)
        envs.close()
    rates = [len(actions) * NUM_ENVS / each for each in seconds.values()]
    return name, *(f"{rate:,.0f}" for rate in rates), *(f"{rates[0] / rate:.0%}" for rate in rates[1:]), "80%"


def speed():
    rng = np.random.default_rng(0)
    policies = {"random": lambda _: rng.uniform(-1, 1, 7).astype(np.float32), "expert": expert_for(LIFT)}
    print_table(
        f"ArmLift steps a second, {NUM_ENVS} envs on {CORES} threads, recording",
        (
            "Actions",
            "Ours",
            "Engine",
            "Engine, profiler off",
            "Ours / engine",
            "Ours / profiler off",
            "Target",
        ),
        [speed_row(*each) for each in policies.items()],
    )


def learning():
    """Train until 90% of 200 new seeds succeed, or for ten minutes. The clock includes these checks."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    from raes_gym.evaluation.policies.sb3_policy import SB3Policy

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        start, rate = time.perf_counter(), 0.0
        envs = VecNormalize(raes_gym.make_sb3_vec(REACH, NUM_ENVS, record=f"{folder}/training"))
        model = PPO(
            "MultiInputPolicy", envs, n_steps=64, batch_size=512, learning_rate=1e-3, gamma=0.95, seed=0
        )
        while rate < 0.9 and time.perf_counter() - start < 600:
            model.learn(8 * 64 * NUM_ENVS, reset_num_timesteps=False)
            steps = model.num_timesteps
            run = raes_gym.evaluate(REACH, SB3Policy(model, envs), 200, seed=steps, out=f"{folder}/{steps}")
            rate = np.mean([episode.success for episode in run.episodes])
        seconds = time.perf_counter() - start
        envs.close()
    print_table(
        "Stable-Baselines3 PPO on ArmReach, recording",
        ("Steps", "Success", "Seconds", "Target"),
        [(f"{steps:,}", f"{rate:.1%}", f"{seconds:.0f}", "90% in under 600 s")],
    )


PARTS = {"speed": speed, "learning": learning}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
for part in parser.parse_args().parts:
    PARTS[part]()
