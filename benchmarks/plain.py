"""Envs with no batched form: `make_vec` while it records, against peers that record nothing."""

import tempfile
import warnings

import gymnasium as gym
import numpy as np
from timing import interleaved, print_table
from vector import make_envpool, take_turn

import raes_gym

TASKS = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake-v1", "Blackjack-v1")
NUM_ENVS, STEPS = 64, 200


def row(env_id):
    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            "ours": raes_gym.make_vec(env_id, NUM_ENVS, record=folder),
            "sync": gym.make_vec(env_id, NUM_ENVS, "sync"),
            "EnvPool": make_envpool(env_id, NUM_ENVS),
        }
        space = contenders["sync"].action_space
        space.seed(0)
        actions = np.array([space.sample() for _ in range(STEPS)])

        def play(envs):
            envs.reset()
            take_turn(envs, actions)

        seconds = interleaved({name: lambda envs=envs: play(envs) for name, envs in contenders.items()}, 9)
        for envs in contenders.values():
            envs.close()
    ours, *peers = seconds.values()
    return env_id, f"{NUM_ENVS * STEPS / ours:,.0f}", *(f"{peer / ours:.2f}x" for peer in peers)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # on the dtypes of EnvPool's spaces
    header = "Task", "ours", "ours / Gymnasium's sync", "ours / EnvPool"
    print_table(f"Steps a second with {NUM_ENVS} envs on the plain engine", header, map(row, TASKS))
