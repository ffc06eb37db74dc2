"""A single env's fast path against the machine's batch path, which shares none of its checks."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import raes_gym
from raes_gym import ActionRefused, RaesWrapper
from raes_gym.episodes import recorder
from raes_gym.stepping import single_slot
from tests.toy import Fragile, act

ACTIONS = st.one_of(
    arrays(np.float32, 1, elements=st.floats(-1, 0.5, width=32)),
    arrays(st.sampled_from([np.float32, np.float64, np.float16, np.int8]), st.sampled_from([1, 2])),
    st.sampled_from([act(np.nan), act(-np.inf), np.array([np.inf]), act(-3e38), [0.25]]),
)


def play(reset, step, actions):
    """What each step paid, or the type of its error."""
    results, is_over = [], True
    for action in actions:
        if is_over:
            reset(seed=0)
        try:
            _, reward, terminated, truncated, _ = step(action)
            results.append(float(np.ravel(reward)[0]))
            is_over = bool(terminated or truncated)
        except (ActionRefused, RuntimeError) as error:
            results.append(type(error))
            is_over = isinstance(error, RuntimeError)
    return results


@given(st.lists(ACTIONS, min_size=1, max_size=30), st.sampled_from([1, 700, 2**18]))
def test_it_admits_pays_and_records_what_a_batch_does(tmp_path_factory, actions, buffer_bytes):
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(single_slot, "_BUFFER_BYTES", buffer_bytes)
        env = RaesWrapper(Fragile(7), folder / "single")
    envs = raes_gym.make_vec(lambda: Fragile(7), 1, folder / "batch", autoreset_mode="disabled")
    batched = play(envs.reset, lambda action: envs.step(np.asarray(action)[None]), actions)
    assert play(env.reset, env.step, actions) == batched
    env.close()
    envs.close()
    assert raes_gym.open_run(folder / "single").digest == raes_gym.open_run(folder / "batch").digest


def test_a_choice_out_of_range_is_refused_between_known_ones():
    with raes_gym.make("CartPole-v1") as env:
        env.reset(seed=0)
        assert play(lambda seed: None, env.step, [0, 1, 0, 2, -1, np.int64(2), 1]).count(ActionRefused) == 3
    assert env.last_episode.actions.tolist() == [0, 1, 0, 1]


def test_a_long_episode_is_written_as_it_goes(monkeypatch):
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(single_slot, "_BUFFER_BYTES", 1000)
    env = RaesWrapper(gym.make("Pendulum-v1"))
    env.reset(seed=0)
    for _ in range(190):
        env.step(act(0.5))
    assert len(env.slot.episodes.log.rows) < 10
