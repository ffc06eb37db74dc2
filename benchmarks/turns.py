"""How vector envs take turns. It needs no MuJoCo, as some peers need another release of it."""

import os
from functools import partial

import gymnasium as gym
from timing import interleaved

import raes_gym

CORES = len(os.sched_getaffinity(0))
ROUNDS = 5
# More envs make neither of Gymnasium's faster, and 1,024 processes would not fit.
MOST_SYNC, MOST_ASYNC = 64, max(8, CORES)


def take_turn(envs, actions):
    for batch in actions:
        envs.step(batch)
    # Or else a recorder's thread would hash and write during a peer's turn.
    if shares := getattr(envs, "shares", None):
        shares.flush()
    elif slots := getattr(envs, "slots", getattr(envs, "_slots", None)):  # a wrapper, or an earlier checkout
        (slots.recorder if hasattr(slots, "recorder") else slots.episodes.log).flush()


def player(envs, env_id, steps):
    """Reset `envs`, and return a function that plays a further `steps` steps."""
    space = gym.vector.utils.batch_space(gym.make(env_id).action_space, envs.num_envs)
    space.seed(0)
    drawn = [space.sample() for _ in range(min(steps, 101))]
    envs.reset()
    return partial(take_turn, envs, [drawn[step % len(drawn)] for step in range(steps)])


def recording_player(env_id, num_envs, steps, folder):
    return player(raes_gym.make_vec(env_id, num_envs, record=folder), env_id, steps)


def race(env_id, contenders, steps, **other_work):
    """Median seconds for a round of `steps` steps, after one round to warm up. It closes the contenders."""
    work = {name: player(envs, env_id, steps) for name, envs in contenders.items()} | other_work
    interleaved(work, 1)
    seconds = interleaved(work, ROUNDS)
    for envs in contenders.values():
        envs.close()
    return seconds
