"""The slips and habits of a first day's use."""

import copy
import importlib.metadata
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import raes_gym
from raes_gym.cli.main import main


def play(env, seed=0):
    env.reset(seed=seed)
    while not any(env.step(0)[2:4]):
        pass


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("name", ["CartPole-v1", "example:cartpole"])
def test_a_copy_between_episodes_records_as_a_writer_of_its_own(duplicate, name):
    env = raes_gym.make(name, record="run")
    play(env)
    twin = duplicate(env)
    play(twin, seed=1)
    assert (env.last_episode.seed, twin.last_episode.seed) == (0, 1)
    assert twin.reset()[0] in twin.observation_space == env.observation_space
    with pytest.raises(raes_gym.RaesGymError, match="during an episode"):
        duplicate(twin)
    twin.close()
    env.close()
    run = raes_gym.open_run("run")
    assert len(run.episodes) == 3
    assert run.verify(replay=True).ok


@pytest.mark.parametrize("closes_late", [False, True])
def test_an_env_whose_directory_was_removed_leaves_the_next_run_there_alone(closes_late):
    old = raes_gym.make("CartPole-v1", record="run")
    play(old)
    shutil.rmtree("run")
    new = raes_gym.make("CartPole-v1", record="run")
    if closes_late:
        play(new, seed=1)
    with pytest.warns(UserWarning, match="moved or removed"):
        old.close()
    play(new, seed=2)
    new.close()
    assert raes_gym.open_run("run").verify().ok


def test_a_time_limit_above_the_recorder_is_pointed_out():
    for limit, name in ((3, "cut"), (100, "whole")):
        with gym.wrappers.TimeLimit(raes_gym.make("CartPole-v1", record=name), limit) as env:
            for _ in range(3):
                play(env)
    assert "beneath the recorder" in raes_gym.open_run("cut").summary().notes[0]
    assert not raes_gym.open_run("whole").summary().notes


class Returns(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (2,), np.uint8), gym.spaces.Discrete(2)

    def __init__(self, result):
        self.result = result

    def reset(self, *, seed=None, options=None):
        return np.array([0.0, 255.0]), {}  # whole numbers fit, whatever their dtype

    def step(self, action):
        return self.result


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (([1, 2], np.ones(2), True, False, {}), "reward that is not one number"),
        (([1, 2], 1.0, True, {}), "terminated, truncated and an info dict"),
        (([1, 2], 1.0, True, False, None), "an info dict"),
        ((np.array([0.2, 0.9]), 1.0, True, False, {}), "dtype uint8 cannot"),
        ((np.array([1, 256]), 1.0, True, False, {}), "dtype uint8 cannot"),
    ],
)
def test_a_step_that_cannot_be_recorded_truly_is_named_and_is_the_envs_fault(result, message):
    with pytest.raises(raes_gym.RaesGymError, match=message):
        play(raes_gym.RaesWrapper(Returns(result)))
    outcome = raes_gym.evaluate(lambda: Returns(result), lambda seen: 0, 1).episodes[0].outcome
    assert outcome.ending == "simulator_fault"
    assert message in outcome.detail


def test_a_fault_says_where_the_policy_raised_and_what_it_returned():
    Path("mine.py").write_text(
        "import json\ndef buggy(seen):\n    json.loads('')\ndef pair(seen):\n    return 0, None"
    )
    raised, returned = (
        raes_gym.evaluate("CartPole-v1", f"mine.py:{name}", 1).episodes[0].outcome.detail
        for name in ("buggy", "pair")
    )
    assert raised.startswith("JSONDecodeError")
    assert raised.endswith("(mine.py, line 3)")
    assert returned.startswith("The policy returned (0, None). Action refused")


@pytest.mark.parametrize(
    ("policy", "message"),
    [("mine.py:act", r"'numpyy' \(mine.py, line 2\)"), ("mine.py", "as in mine.py:act")],
)
def test_a_policy_that_cannot_be_loaded_says_what_to_mend(policy, message):
    Path("mine.py").write_text("\nimport numpyy")
    with pytest.raises(raes_gym.RaesGymError, match=message):
        raes_gym.evaluate("CartPole-v1", policy, 1)


def test_results_read_well_in_a_notebook_and_name_no_directory_that_is_not_kept():
    run = raes_gym.evaluate("CartPole-v1", "random", 2)
    assert repr(run.summary()).startswith("Evaluation of random, seed 0: 2 episodes\n")
    assert repr(run.verify()).startswith("integrity    passed")
    assert repr(run.compare(run)).startswith("A  Evaluation")


def test_an_extension_with_too_little_indentation_is_sent_to_its_section():
    path = raes_gym.write_scenario("CartPole-v1", "mine.yaml", max_steps=5)
    path.write_text(path.read_text().replace("  x-raes-gym:budgets", "x-raes-gym:budgets"))
    with pytest.raises(raes_gym.RaesGymError, match="belongs under `extensions:`"):
        raes_gym.make(path)


def test_the_command_tells_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"raes-gym {importlib.metadata.version('raes_gym')}\n"


def test_a_model_that_every_shard_compiles_warns_once_and_leaves_no_log():
    program = """
import raes_gym
run = raes_gym.evaluate("HalfCheetah-v5", "random", 4, max_steps=2, workers=1)
assert len(run.parts) == 4 and run.verify(replay=True).ok
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    assert said.count("settotalmass") == 1
    assert not Path("MUJOCO_LOG.TXT").exists()


def test_a_warning_handler_of_the_users_keeps_its_place():
    heard = []
    handler, before = heard.append, mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(handler)
    try:
        raes_gym.make("HalfCheetah-v5")
        assert (len(heard), mujoco.get_mju_user_warning()) == (1, handler)
    finally:
        mujoco.set_mju_user_warning(before)
