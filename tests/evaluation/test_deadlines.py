"""A policy in a process of its own. Deadlines are generous, and what is late sleeps far past them."""

import math
import os
import sys
import threading
import time
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from raes_gym import evaluate
from raes_gym.core.errors import InputError
from raes_gym.evaluation.policies import apart
from tests.evaluation.support import WALK, Noisy, Recurrent


def names(episodes):
    return [each.seed % 1000 for each in evaluate(WALK, "random", episodes).episodes]


def digests(run):
    return [each.digest for each in run.episodes]


def failing(mark, how):
    """Does `how` at the second step of the episode named `mark`, and notes its process in a file."""

    def policy(observation):
        Path(f"process-{os.getpid()}").touch()
        if observation.tolist() == [mark, 1]:
            how()
        return np.array([0.5])

    return policy


def is_gone(file):
    return not Path("/proc", file.name.removeprefix("process-")).exists()


@pytest.mark.parametrize(
    ("how", "detail", "processes"),
    [
        (lambda: time.sleep(3600), "missed its deadline of 0.5 s", 2),
        (lambda: time.sleep(0.6), "missed its deadline of 0.5 s", 2),
        (lambda: os.kill(os.getpid(), 9), "ended with signal 9", 2),
        (lambda: os._exit(3), "ended with exit status 3", 2),
        (lambda: sys.exit(), "called sys.exit()", 2),
        (lambda: 1 / 0, "ZeroDivisionError", 1),
    ],
)
def test_a_failure_costs_one_episode(how, detail, processes):
    run = evaluate(WALK, failing(names(3)[1], how), 3, deadline=0.5, shard_size=3)
    assert [each.ending for each in run.episodes] == ["terminated", "participant_fault", "terminated"]
    assert run.episodes[1].steps == 1
    assert detail in run.episodes[1].outcome.detail
    assert run.request.rules.place == "apart"
    files = list(Path().glob("process-*"))
    assert len(files) == processes
    assert all(map(is_gone, files))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_deadline_that_is_kept_changes_no_episode(workers):
    def global_noise(observation):
        return np.random.uniform(-1, 1, 1).astype(np.float32)

    for policy in (Noisy(), Recurrent(2), global_noise)[: 3 if workers == 1 else 2]:
        limited = evaluate(WALK, policy, 9, deadline=30, workers=workers, shard_size=4)
        assert digests(limited) == digests(evaluate(WALK, policy, 9, shard_size=4))


def test_loading_and_the_warm_up_are_free():
    class Slow:
        is_warm = False

        def __reduce__(self):
            return load, ()

        def __call__(self, observation):
            time.sleep(0 if self.is_warm else 0.6)
            self.is_warm = True
            return [0.0]

    def load():
        time.sleep(0.6)
        policy = Slow()
        return lambda observation: policy(observation)

    run = evaluate(WALK, Slow(), 3, deadline=0.5)
    assert [each.ending for each in run.episodes] == ["terminated"] * 3


def test_a_policy_that_always_hangs_gets_one_warm_up_and_no_free_step(monkeypatch):
    monkeypatch.setattr(apart, "WARM_UP_SECONDS", 0.1)
    run = evaluate(WALK, lambda observation: time.sleep(3600), 2, deadline=0.01)
    assert [(each.ending, each.steps) for each in run.episodes] == [("participant_fault", 0)] * 2
    assert "warm-up" in run.episodes[0].outcome.detail


@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 2}])
def test_the_episode_deadline_counts_decisions_and_not_steps(batching):
    def policy(observation):
        time.sleep(0.4)
        return np.zeros((*observation.shape[:-1], 3, 1), np.float32)

    vars(policy).update(batching, chunked=True)
    (episode,) = evaluate("Pendulum-v1", policy, 1, episode_deadline=1.15).episodes
    assert (episode.ending, episode.steps) == ("participant_fault", 6)
    assert "episode's deadline of 1.15 s" in episode.outcome.detail
    assert episode.entry.decision_seconds > 1.15 > episode.entry.longest_decision_seconds >= 0.4


def test_a_batched_policy_that_hangs_loses_the_running_episodes_and_is_reset_whole():
    mark = names(8)[0]

    class Hanging(Recurrent):
        def __call__(self, observations):
            if observations[0].tolist() == [mark, 1]:
                time.sleep(3600)
            return super().__call__(observations)

    run = evaluate(WALK, Hanging(2), 6, deadline=0.5, shard_size=8)
    assert [each.ending for each in run.episodes] == ["participant_fault"] * 4 + ["terminated"] * 2
    assert digests(run)[4:] == digests(evaluate(WALK, Recurrent(2), 6, shard_size=8))[4:]


def test_values_of_any_size_and_form_cross_unchanged():
    def policy(observation):
        assert observation["frame"].shape == (700, 700, 3)
        assert observation["frame"].flags.writeable
        return np.float32(observation["frame"][-1, -1, :1] / 8), np.int64(1)

    class Large(gym.Env):
        observation_space = gym.spaces.Dict(frame=gym.spaces.Box(0, 255, (700, 700, 3), np.uint8))
        action_space = gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)])

        def reset(self, *, seed=None, options=None):
            return {"frame": np.full((700, 700, 3), 4, np.uint8)}, {}

        def step(self, action):
            assert (action[0].dtype, type(action[1])) == (np.float32, np.int64)
            return self.reset()[0], float(action[0][0] + action[1]), True, False, {}

    assert evaluate(Large, policy, 1, deadline=30).episodes[0].total_reward == 1.5


def test_what_cannot_reach_the_process_is_refused_before_the_run_begins():
    lock = threading.Lock()
    with pytest.raises(InputError, match="it cannot be sent there"):
        evaluate(WALK, lambda observation: lock, 1, deadline=1)

    class Unloadable:
        def __reduce__(self):
            return math.sqrt, (-1,)

        def __call__(self, observation): ...

    with pytest.raises(InputError, match="cannot be loaded in a process of its own: ValueError"):
        evaluate(WALK, Unloadable(), 1, deadline=1)


@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 2}])
def test_every_evaluation_notes_its_decision_times(batching):
    def policy(observation):
        time.sleep(0.01)
        return np.zeros((*observation.shape[:-1], 1))

    vars(policy).update(batching)
    began = time.perf_counter()
    run = evaluate(WALK, policy, 4, shard_size=4)
    for entry in (each.entry for each in run.episodes):
        assert 0.01 * entry.steps <= entry.decision_seconds < time.perf_counter() - began
        assert 0.01 <= entry.longest_decision_seconds <= entry.decision_seconds - 0.01 * (entry.steps - 1)


def test_a_policy_from_a_module_that_no_import_finds(monkeypatch):
    monkeypatch.setitem(sys.modules, "entrant_7", module := types.ModuleType("entrant_7"))
    exec("def act(observation):\n    return [0.5]", vars(module))
    assert evaluate(WALK, module.act, 1, deadline=30).episodes[0].rewards[0] == 0.5
