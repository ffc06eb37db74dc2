"""How `run`, `serve` and `check` end."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.api.check import check
from raes_gym.envs.mujoco.robot import Robot
from tests.evaluation import test_seeding
from tests.evaluation.test_vector_envs import Countdown


def test_a_run_in_which_every_episode_faults_fails(cli):
    Path("policy.py").write_text("import sys\ndef act(seen): sys.exit()\n")
    status, printed = cli(
        "run", "CartPole-v1", "--policy", "policy.py:act", "--episodes", 2, "--fault-return", 0
    )
    assert (status, printed.splitlines()[-1]) == (1, "Every episode of CartPole-v1 faulted.")


def test_an_env_that_exits_fails_the_run(cli):
    Path("world.py").write_text("import sys\ndef make(): sys.exit(0)\n")
    assert cli("run", "world.py:make", "--policy", "random") == (
        1,
        "The env or policy called sys.exit(0) before the run was complete.\n",
    )


def test_tags_are_numbers_only_where_nothing_is_lost(cli):
    tags = [f"--tag={each}" for each in ("seed=3", "lr=0.1", "version=1.10", "name = a=b", "loss=NaN")]
    assert cli("run", "CartPole-v1", "--policy", "random", "--episodes", 1, "--out", "run", *tags)[0] == 0
    expected = {"seed": 3, "lr": 0.1, "version": "1.10", "name": "a=b", "loss": "NaN"}
    assert raes_gym.open_run("run").file.tags == expected
    assert cli("run", "CartPole-v1", "--policy", "random", "--tag", "seed")[0] == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_stops_a_run_as_ctrl_c_does(cli, name):
    Path("policy.py").write_text(
        "import os, pathlib, signal\n"
        "def act(seen):\n"
        f"    if pathlib.Path('stop').exists(): os.kill(os.getpid(), signal.{name})\n"
        "    return 0\n"
    )
    command = [
        "run",
        "CartPole-v1",
        "--policy",
        "policy.py:act",
        "--policy-id",
        "p",
        "--episodes",
        "3",
        "--out",
        "run",
        "--workers",
        "1",
    ]
    Path("stop").touch()
    status, printed = cli(*command)
    assert (status, "1 of 3 shards have a result" in printed) == (1, True)
    assert signal.getsignal(getattr(signal, name)) is not signal.default_int_handler
    Path("stop").unlink()
    assert cli(*command)[0] == 0


def test_sigterm_stops_a_server_as_ctrl_c_does():
    main = "from raes_gym.cli.main import main; main()"
    command = [sys.executable, "-c", main, "serve", "CartPole-v1", "--episodes", "2", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        assert server.stdout.readline().startswith("Serving")
        os.kill(server.pid, signal.SIGTERM)
        assert "0 of 2 shards have a result" in server.stdout.read()
    assert server.returncode == 1


def verdicts(env):
    return {name: each.verdict for name, each in check(env, video=False).findings.items()}


def test_check_says_what_works(cli):
    status, printed = cli("check", "CartPole-v1", "--no-video", "--json")
    found = json.loads(printed)
    assert (status, found.pop("ok"), found.pop("success")["verdict"]) == (0, True, "absent")
    assert {name: each["verdict"] for name, each in found.items()} == dict.fromkeys(
        ["recording", "evaluation", "seeding", "replay", "batching"], "works"
    )


def test_check_names_each_shortfall_with_a_remedy(cli):
    status, printed = cli("check", "tests.evaluation.test_seeding:Entropy", "--no-video")
    assert status == 1
    assert "seeding     falls short  the env starts otherwise" in printed
    assert "replay      falls short" in printed
    assert "Call super().reset(seed=seed)" in printed


def test_check_reports_an_env_that_raises():
    class Broken(test_seeding.Start):
        def pay(self):
            raise OSError("no licence")

    found = check(Broken).findings
    assert "no licence" in found["recording"].detail
    assert "no licence" in found["evaluation"].detail
    assert found["video"].verdict == "not checked"


def test_check_takes_a_vector_env():
    assert set(verdicts(Countdown).values()) == {"works", "absent"}


class Mixing(Robot):
    xml_file = "inverted_pendulum.xml"

    def observe(self, data):
        return data.qpos.copy()

    def judge(self, data, actions):
        return np.full(len(actions), -np.square(actions).sum()), None, {}


def test_check_finds_a_robot_that_mixes_rows():
    found = check(gym.envs.registration.EnvSpec("Mixing-v0", Mixing, max_episode_steps=20), video=False)
    assert found.findings["batching"].verdict == "falls short"
    assert "axis" in found.findings["batching"].remedy
