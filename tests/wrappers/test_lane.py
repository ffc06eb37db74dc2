import contextlib
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import raes_gym
from raes_gym import ActionRefused, RaesWrapper
from raes_gym.episodes import recorder
from tests.toy import Fragile, act, assert_same

ACTIONS = st.one_of(
    arrays(np.float32, 1, elements=st.floats(-1, 0.5, width=32)),
    arrays(st.sampled_from([np.float32, np.float64, np.float16, np.int8]), st.sampled_from([1, 2])),
    st.sampled_from([act(np.nan), act(-np.inf), np.array([np.inf]), act(-3e38), [0.25]]),
)


def outcome(env, call):
    try:
        return env.step(call) if env.loop.running else env.reset(seed=0)
    except (ActionRefused, RuntimeError) as error:
        return str(error)


@given(st.lists(ACTIONS, max_size=30), st.integers(1, 4))
def test_the_lane_admits_returns_and_records_what_the_codecs_do(actions, capacity):
    quick, careful = RaesWrapper(Fragile(7)), RaesWrapper(Fragile(7))
    quick.loop.lane.capacity, careful.loop.lane.capacity = capacity, 0
    for action in [None, *actions]:
        assert_same(outcome(quick, action), outcome(careful, action))
        assert quick.loop.steps == careful.loop.steps
        if not quick.loop.running:
            assert quick.last_episode.digest == careful.last_episode.digest
    quick.close()
    careful.close()
    assert quick.last_episode.digest == careful.last_episode.digest


def test_ordinary_steps_take_the_lane_and_a_choice_out_of_range_does_not():
    env = raes_gym.make("CartPole-v1")
    env.reset(seed=0)
    for action in (0, np.int64(1), 2, -1):
        with contextlib.suppress(ActionRefused):
            env.step(action)
    assert env.loop.lane.actions == [0, 1]


def test_the_lane_packs_choices_as_the_codecs_do():
    quick, careful = raes_gym.make("Acrobot-v1"), raes_gym.make("Acrobot-v1")
    careful.loop.lane.capacity = 0
    for env in (quick, careful):
        env.reset(seed=0)
        for action in (2, np.int64(1), 0, 2):
            env.step(action)
        env.close()
    assert quick.last_episode.digest == careful.last_episode.digest


@pytest.mark.parametrize("kind", [int, np.float32])
def test_other_rewards_and_values_from_another_process_take_the_lane_too(kind):
    def sent(value):
        return pickle.loads(pickle.dumps(value))

    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), sent, None)
    env = RaesWrapper(gym.wrappers.TransformReward(env, kind))
    env.reset(seed=0)
    rewards = [env.step(sent(act(0.5)))[1] for _ in range(3)]
    assert len(env.loop.lane.actions) == 3
    env.close()
    assert env.last_episode.rewards.tolist() == rewards


def test_a_long_episode_whose_steps_all_miss_the_lane_is_written_as_it_goes(monkeypatch):
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 2000)
    widened = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), np.float64, None)
    env = RaesWrapper(widened)
    env.reset(seed=0)
    for _ in range(100):
        env.step(act(0.5))
    assert len(env.loop.recorder._log) < 20
