"""What a policy must not be able to do to a score: inherit it, share randomness, remember, or exit."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from raes_gym import evaluate
from raes_gym.core.errors import InputError
from raes_gym.evaluation.policies.loading import policy_for
from raes_gym.evaluation.policies.preparation import may_spread
from tests.evaluation.support import WALK, Noisy


@pytest.fixture(scope="module")
def task():
    return evaluate(WALK, "random", 1).request.tasks[0].task


def network(*more):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 1), *more)


def altered(change):
    change(module := network())
    return module


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = torch.tensor(scale)

    def forward(self, observation):
        return self.scale.reshape(1)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Scaled(1.0),
        lambda: network(Scaled(1.0)),
        lambda: altered(lambda module: module[0].register_forward_hook(lambda *_: None)),
        lambda: altered(lambda module: module.register_forward_pre_hook(lambda *_: None)),
        lambda: altered(lambda module: setattr(module[0], "forward", abs)),
        lambda: altered(lambda module: setattr(module, "mean", np.zeros(2))),
        lambda: torch.jit.script(network()),
    ],
)
def test_a_module_with_code_or_values_of_its_own_is_not_pinned(task, make):
    assert not policy_for(make(), task, None).pinned


def test_a_stock_module_is_pinned_with_its_plain_settings(task):
    modules = [
        network(),
        network().eval(),
        altered(lambda module: setattr(module, "horizon", 2)),
        *(network(torch.nn.LeakyReLU(x)) for x in (0.1, 0.2)),
    ]
    loaded = [policy_for(each, task, None) for each in modules]
    assert all(each.pinned for each in loaded)
    assert len({each.identity for each in loaded}) == len(modules)
    assert policy_for(network(), task, None).identity == loaded[0].identity


def test_a_changed_attribute_inherits_no_scores():
    evaluate(WALK, Scaled(1.0), 1, out="run")
    with pytest.raises(InputError, match="resume"):
        evaluate(WALK, Scaled(-1.0), 1, out="run")


def test_evaluations_in_two_threads_do_not_change_each_other():
    def coin(observation):
        time.sleep(0)
        return int(np.random.rand() < 0.5)

    def digest(seed):
        return evaluate("CartPole-v1", coin, 32, seed, policy_id="coin").digest

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(digest, (0, 1))) == [digest(0), digest(1)]


class Drifting:
    """It has a generator of its own, and no reset."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, observation):
        return self.rng.uniform(-1, 1, 1)


class Logging:
    def __init__(self):
        self.seen = []

    def __call__(self, observation):
        self.seen.append(observation)
        return [0.5]


CALLS = []


def with_a_module_variable(observation):
    CALLS.append(None)
    return [len(CALLS) % 2]


def steady(observation):
    return np.tanh(observation[:1])


def test_only_a_policy_that_cannot_remember_spreads_by_default(task):
    spreading = [Noisy(), "random", network(), steady, lambda observation: [np.random.rand()]]
    staying = [Drifting(), Logging(), with_a_module_variable]
    found = [may_spread(policy_for(each, task, None), task, None) for each in spreading + staying]
    assert found == [True] * len(spreading) + [False] * len(staying)


def test_a_large_job_stays_put_for_a_policy_that_remembers():
    run = evaluate(WALK, Drifting(), 300, max_steps=1000)
    played = np.concatenate([each.actions[:, 0] for each in run.episodes])
    assert played.tolist() == np.random.default_rng(0).uniform(-1, 1, len(played)).tolist()


def test_workers_refuse_a_policy_whose_memory_shows_and_no_other():
    with pytest.raises(InputError, match=r"remembers earlier episodes.*reset\(seed\).*workers=1"):
        evaluate(WALK, Drifting(), 4, out="run", workers=2)
    assert not list(Path("run").glob("shards/*/result.json"))
    assert evaluate(WALK, Logging(), 4, workers=2).digest == evaluate(WALK, Logging(), 4).digest


def test_under_a_deadline_each_shard_gets_the_policy_as_it_was():
    run = evaluate(WALK, Drifting(), 4, deadline=30, shard_size=2)
    first = np.random.default_rng(0).uniform(-1, 1)
    assert [each.actions[0, 0] == first for each in run.episodes] == [True, False, True, False]


@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 3}])
def test_a_policy_that_exits_loses_its_episode(batching):
    mark = evaluate(WALK, "random", 2).episodes[1].seed % 1000

    def policy(observation):
        if mark in observation[..., 0]:
            sys.exit()
        return observation[..., :1] * 0

    vars(policy).update(batching)
    run = evaluate(WALK, policy, 3)
    assert [each.ending for each in run.episodes] == ["terminated", "participant_fault", "terminated"]
    assert "sys.exit()" in run.episodes[1].outcome.detail


def test_an_exit_that_a_signal_handler_asks_for_is_not_the_policys():
    def policy(observation):
        signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
    try:
        with pytest.raises(SystemExit, match="7"):
            evaluate(WALK, policy, 2)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_policy_file_that_exits_as_it_loads_is_named():
    Path("script.py").write_text("import sys\nsys.exit()\n")
    with pytest.raises(InputError, match=r"Cannot load script\.py:act.*sys\.exit"):
        evaluate(WALK, "script.py:act", 1)


class Picky(gym.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, mask):
        self.action_space, self.action_masks = action_space, lambda: mask

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert type(action) is (int if isinstance(self.action_space, spaces.Discrete) else np.ndarray)
        return 0, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("space", "mask", "due"),
    [
        (spaces.Discrete(3, start=1), [1, 0, 1], {(1,), (3,)}),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [0, 1, 1, 0, 1], {(1, 5), (1, 7)}),
        (spaces.MultiDiscrete([[2], [2]]), [[1, 1], [0, 1]], {(0, 1), (1, 1)}),
        (spaces.MultiBinary(3), [0, 1, 1, 0, 1, 1], {(1, 0, 0), (1, 0, 1)}),
        (spaces.MultiBinary(2), [0, 1], {(0, 0), (0, 1)}),
    ],
)
def test_random_obeys_masks_and_sends_python_integers(space, mask, due):
    (episode,) = evaluate(lambda: Picky(space, mask), "random", 1, max_steps=40).episodes
    assert episode.ending == "truncated"
    assert {tuple(np.ravel(each).tolist()) for each in episode.actions} == due
