"""Policies that return several actions at once."""

import gymnasium as gym
import numpy as np
import pytest

from raes_gym import evaluate
from raes_gym.core.errors import InputError
from tests.evaluation.support import WALK, Walk


class Planner:
    """Action k of a chunk that was chosen at step s is 0.1 s + 0.01 k."""

    chunked, policy_id = True, "planner"

    def __init__(self, **attributes):
        vars(self).update(attributes, asked_at=[])

    def __call__(self, observation):
        self.asked_at.append(observation[..., 1].tolist())
        return (observation[..., 1:] / 10 + np.arange(3) / 100)[..., None]


def actions(run):
    return [each.actions[:, 0].round(2).tolist() for each in run.episodes]


@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 3}])
@pytest.mark.parametrize(
    ("horizon", "due"),
    [
        (None, [0, 0.01, 0.02, 0.3, 0.31, 0.32]),
        (2, [0, 0.01, 0.2, 0.21, 0.4, 0.41]),
        (9, [0, 0.01, 0.02, 0.3, 0.31, 0.32]),
    ],
)
def test_each_action_is_a_step_and_the_rest_is_dropped(batching, horizon, due):
    run = evaluate(WALK, Planner(horizon=horizon, **batching), 12, shard_size=12)
    lengths = [2 + each.seed % 1000 % 5 for each in run.episodes]
    assert len(set(lengths)) > 3
    assert actions(run) == [due[:length] for length in lengths]
    assert run.verify(replay=True).ok


def test_the_policy_is_asked_once_for_each_chunk():
    policy = Planner()
    run = evaluate(WALK, policy, 6)
    assert policy.asked_at == [step for each in run.episodes for step in range(0, each.steps, 3)]


def chunked(function, **attributes):
    vars(function).update(attributes, chunked=True)
    return function


@pytest.mark.parametrize("chunk", [np.zeros((0, 1)), [], None, 0.5, np.zeros((2, 2)), {"a": 1}])
@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 2}])
def test_what_is_no_chunk_is_an_invalid_action(chunk, batching):
    run = evaluate(WALK, chunked(lambda observation: chunk, **batching), 2)
    assert [(each.ending, each.steps) for each in run.episodes] == [("invalid_action", 0)] * 2


def test_a_bad_action_ends_its_episode_where_it_stands_in_the_chunk():
    chunks = np.zeros((2, 6, 1))
    chunks[1, 1] = np.nan
    first, second = evaluate(WALK, chunked(lambda observations: chunks, batched=True, width=2), 2).episodes
    assert (first.ending, first.steps) == ("terminated", 2 + first.seed % 1000 % 5)
    assert (second.ending, second.steps) == ("invalid_action", 1)


class Keyed(Walk):
    action_space = gym.spaces.Dict(push=Walk.action_space, gear=gym.spaces.Discrete(3))

    def step(self, action):
        return super().step(action["push"] * action["gear"])


@pytest.mark.parametrize(
    "policy",
    [
        chunked(lambda _: {"push": np.array([[0.5], [0.25]]), "gear": [1, 2]}),
        chunked(lambda _: [{"push": [0.5], "gear": 1}, {"push": [0.25], "gear": 2}]),
        chunked(lambda _: {"push": np.array([[[0.5], [0.25]]]), "gear": [[1, 2]]}, batched=True, width=1),
    ],
)
def test_chunks_of_a_dict_space(policy):
    (episode,) = evaluate(Keyed, policy, 1, max_steps=2).episodes
    assert episode.rewards.tolist() == [0.5, 0.5]


def test_a_horizon_is_a_positive_number():
    with pytest.raises(InputError, match="horizon"):
        evaluate(WALK, Planner(horizon=0), 1)
