"""Envs with no batched form: `make_vec` while it records, against Gymnasium's, which record nothing.

A task whose package is not installed is left out, and named.
"""

import argparse
import math
import tempfile
import warnings

import gymnasium as gym
from timing import print_table, timed
from turns import CORES, MOST_ASYNC, player, race

import raes_gym

NUM_ENVS = 64
TARGETS = {
    "CartPole-v1": 1.3,
    "FrozenLake-v1": 1.3,
    "Blackjack-v1": 1.3,
    "Taxi-v4": 1.3,
    "Acrobot-v1": 1.7,
    "Pendulum-v1": 1.7,
    "LunarLander-v3": 1.7,
    "minigrid:MiniGrid-DoorKey-8x8-v0": 1.7,
    "shimmy:dm_control/cheetah-run-v0": 1.7,
    "gymnasium_robotics:FetchReach-v4": 1.7,
}


def row(env_id, round_seconds):
    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            "async": gym.make_vec(env_id, MOST_ASYNC, "async", {"shared_memory": "minigrid" not in env_id}),
            "sync": gym.make_vec(env_id, NUM_ENVS, "sync"),
            "ours": raes_gym.make_vec(env_id, NUM_ENVS, record=folder),
        }
        steps = math.ceil(round_seconds / (timed(player(contenders["sync"], env_id, 3)) / 3))
        widths = {name: envs.num_envs for name, envs in contenders.items()}
        rates = {
            name: steps * widths[name] / taken for name, taken in race(env_id, contenders, steps).items()
        }
    gain = rates["ours"] / max(rates["sync"], rates["async"])
    figures = (f"{rates[name]:,.0f}" for name in ("ours", "sync", "async"))
    return env_id.rpartition(":")[2], *figures, f"{gain:.2f}x", f"{TARGETS.get(env_id, 1.7)}x"


def can_make(env_id):
    try:
        gym.make(env_id).close()
    except Exception as error:  # a package is missing, or does not fit this MuJoCo
        print(f"Left out: {env_id} ({type(error).__name__})")
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TARGETS), metavar="ID")
    parser.add_argument("--short", action="store_true", help="rounds of 0.2 s in place of 0.6 s")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = (row(env_id, 0.2 if options.short else 0.6) for env_id in list(filter(can_make, options.tasks)))
    title = f"Steps a second with {NUM_ENVS} envs on {CORES} cores, plain engine (async has {MOST_ASYNC})"
    print_table(title, ["Task", "ours", "sync", "async", "ours / the faster", "Target"], list(rows))


if __name__ == "__main__":
    main()
