"""`evaluate` on a function that makes a vector env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import raes_gym
from raes_gym import evaluate
from raes_gym.core.errors import InputError
from tests.evaluation.test_evaluate import InBatches, digests, endings


class Countdown(gym.vector.VectorEnv):
    """Slot k's episodes last k + 1 steps. It resets in the same step, and shows no last observation."""

    def __init__(self, num_envs=3, arrays=np):
        self.num_envs, self.arrays = num_envs, arrays
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = gym.spaces.Box(0, 9, (1,), np.float32)
        self.single_action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        self.left = np.arange(self.num_envs) + 1
        return self._seen(), {}

    def step(self, actions):
        assert type(actions) is type(self._seen())
        self.left -= 1
        ended = self.left == 0
        self.left[ended] = np.flatnonzero(ended) + 1
        return self._seen(), actions[:, 0], ended, np.zeros_like(ended), {"success": ended}

    def _seen(self):
        return self.arrays.asarray(self.left[:, None].astype(np.float32))


def half(observation):
    return np.array([0.5])


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_gymnasiums_vector_env_plays_the_episodes_of_the_single_one(mode):
    def make():
        return gym.make_vec("CartPole-v1", 3, "sync", vector_kwargs={"autoreset_mode": mode})

    run = evaluate(make, "random", 8)
    assert digests(run) == digests(evaluate("CartPole-v1", "random", 8))
    assert run.verify(replay=True).ok


@pytest.mark.parametrize("policy", [half, InBatches(half)])
def test_each_slot_plays_its_share_however_short_its_episodes_are(policy):
    run = evaluate(Countdown, policy, 7)
    assert [each.total_reward for each in run.episodes] == [0.5, 1, 1.5, 0.5, 1, 1.5, 0.5]
    assert run.summary().tasks[0].success_rate.value == 1
    assert run.episodes[0].entry.last_observation_unknown
    assert run.verify().ok
    assert run.verify(replay=True).replay.status == "not checked"


def test_a_simulator_of_tensors_is_sent_tensors():
    import torch

    run = evaluate(lambda: Countdown(arrays=torch), half, 3)
    assert [each.total_reward for each in run.episodes] == [0.5, 1, 1.5]


def test_a_refused_action_ends_one_slots_episode_and_moves_no_other_twice():
    run = evaluate(
        Countdown, lambda seen: np.array([np.nan if seen[0] == 4 else seen[0]]), 4, env_kwargs={"num_envs": 4}
    )
    assert endings(run) == ["terminated"] * 3 + ["invalid_action"]
    assert [each.total_reward for each in run.episodes] == [1, 3, 6, 0]


def test_what_cannot_play_a_vector_env_says_so():
    with pytest.raises(InputError, match="Set its width to 5"):
        evaluate(lambda: Countdown(5), InBatches(half), 5)
    with pytest.raises(InputError, match="returned a vector env"):
        raes_gym.make(Countdown)
    with pytest.raises(InputError, match="one episode at a time"):
        raes_gym.serve(Countdown, 2, "run")
