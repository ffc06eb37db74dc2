"""Envs that a package of the user's registers, and suites in which only some tasks need it."""

import sys
from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym

PACKAGE = """
import gymnasium as gym

gym.register("Theirs-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=3)
"""


@pytest.fixture
def forget(monkeypatch, tmp_path):
    """Writes the package `theirs`. Calling it leaves this process as a new one would be."""
    Path("theirs.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        sys.modules.pop("theirs", None)
        gym.registry.pop("Theirs-v0", None)

    yield forget
    forget()


@pytest.fixture
def suite(forget):
    raes_gym.evaluate(["theirs:Theirs-v0", "CartPole-v1"], "random", 2, out="suite")
    forget()
    return raes_gym.open_run("suite")


@pytest.mark.parametrize("option", [("--import", "theirs"), ("--env", "theirs:Theirs-v0")])
def test_a_suite_replays_once_the_package_of_one_task_is_named(suite, cli, option):
    status, printed = cli("verify", "suite", "--replay")
    assert (status, "2 of 4 episodes cannot" in printed, "--import MODULE" in printed) == (1, True, True)
    status, printed = cli("verify", "suite", "--replay", *option)
    assert (status, "passed       4 episodes" in printed) == (0, True)


def test_a_function_or_an_env_stands_only_for_its_own_task_of_a_suite(suite):
    def make():
        return gym.make("theirs:Theirs-v0")

    assert suite.verify(replay=True, env=make).replay.status == "passed"
    assert suite.verify(replay=True, env=make()).replay.status == "passed"


def test_a_function_for_a_task_of_a_suite_is_still_what_replays_it(suite):
    other_gravity = suite.verify(replay=True, env=lambda: gym.make("theirs:Theirs-v0", g=1.0)).replay
    assert (other_gravity.status, len(other_gravity.problems)) == ("failed", 2)


def test_a_scenario_of_their_env_is_played_and_ranked_by_the_command(forget, cli):
    raes_gym.write_scenario("theirs:Theirs-v0", "rules.sdl.yaml", hide="0")
    play = ("run", "rules.sdl.yaml", "--policy", "random", "--episodes", 2, "--out")
    forget()
    status, printed = cli(*play, "a")
    assert (status, "--import MODULE" in printed) == (2, True)
    assert cli(*play, "a", "--import", "theirs")[0] == 0
    assert cli(*play, "b", "--policy-id", "another")[0] == 0
    forget()
    rank = ("study", "--group", "A=a", "--group", "B=b", "--replay")
    assert cli(*rank)[0] == 1
    assert cli(*rank, "--import", "theirs")[0] == 0


def test_a_module_that_is_not_there_is_named(cli):
    status, printed = cli("check", "CartPole-v1", "--import", "not_installed")
    assert (status, "Cannot import not_installed: ModuleNotFoundError" in printed) == (2, True)
