"""A curve's steps are those that all envs had taken, whether or not their episodes had ended."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from tests.results.support import PAYS, Pays, recorded


def steps_of(run):
    return [point.steps for point in raes_gym.open_run(run).summary().tasks[0].curve]


def play(envs, mode, calls):
    """Returns the steps that were really taken by the call in which each episode ended."""
    envs.reset(seed=0)
    taken, at_endings, ended = 0, [], np.zeros(envs.num_envs, bool)
    for _ in range(calls):
        taken += envs.num_envs - (ended.sum() if mode == "NextStep" else 0)
        _, _, terminated, truncated, _ = envs.step(np.ones(envs.action_space.shape, envs.action_space.dtype))
        ended = terminated | truncated
        at_endings += [taken] * ended.sum()
        if mode == "Disabled" and ended.any():
            envs.reset(options={"reset_mask": ended})
    return at_endings


def uneven(mode, lengths=(2, 3, 7, 40)):
    makers = [lambda length=length: Pays(length) for length in lengths]
    return raes_gym.RaesVectorWrapper(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), "run")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("calls", [8, 31, 60])
def test_the_running_episodes_of_other_slots_count(mode, calls):
    envs = uneven(mode)
    expected = play(envs, mode, calls)
    envs.close()
    assert steps_of("run") == expected


def test_they_count_in_a_run_that_was_never_closed():
    envs = uneven("NextStep", (40, 2, 9, 3))
    expected = play(envs, "NextStep", 25)
    envs.close()
    run = raes_gym.open_run("run")
    whole = run.parts[0].table.filter(run.table()["ending"].to_numpy() == "terminated")
    Path("run/writers/0000/seal.json").unlink()
    run = raes_gym.open_run("run")
    run.parts[0].__dict__["table"] = whole  # as before close() stored the cut episodes
    assert [point.steps for point in run.summary().tasks[0].curve] == expected


def test_the_processes_of_one_vector_env_are_one_clock():
    envs = raes_gym.make_vec("CartPole-v1", 4, record="run", workers=2)
    expected = play(envs, "NextStep", 60)
    envs.close()
    run = raes_gym.open_run("run")
    assert (len(run.parts), steps_of("run")) == (2, expected)
    assert run.table()["digest"].to_pylist() == [each.digest for each in run.episodes]


def test_writers_that_follow_each_other_add_up():
    for _ in range(3):
        recorded([1] * 20, "run", gym.make(PAYS, length=10))
    assert steps_of("run") == [10, 20, 30, 40, 50, 60]


def test_a_writer_beside_another_counts_the_other_s_running_episode(monkeypatch):
    envs = [raes_gym.RaesWrapper(gym.make(PAYS, length=length), "run") for length in (100, 100)]
    for env in envs:
        env.reset(seed=0)
    start = time.time()
    for step in range(1, 101):
        monkeypatch.setattr(time, "time", lambda step=step: start + step)
        for env in envs:
            env.step(np.ones(1))
    for env in envs:
        env.close()
    assert steps_of("run") == [200, 200]
