import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from raes_gym import evaluate
from raes_gym.core.cores import _quota
from raes_gym.core.errors import InputError
from raes_gym.hosting import local
from tests.evaluation.support import WALK, Noisy, evidence, neural, stochastic


@pytest.mark.parametrize("request_of", [stochastic, neural])
def test_one_request_gives_one_result_on_any_number_of_workers(request_of):
    alone = evidence(request_of(workers=1))
    assert evidence(request_of(workers=2)) == alone
    assert evidence(request_of(workers=3)) == alone


SCRIPT = """
import sys
import gymnasium as gym, raes_gym
from gymnasium.envs.classic_control import CartPoleEnv

print("script", file=sys.stderr)

class Heavy(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.gravity = 20

gym.register("Heavy-v0", "__main__:Heavy", max_episode_steps=20)
column = 3
def policy(observation):
    return int(observation[column] > 0)

print(raes_gym.evaluate("Heavy-v0", policy, 5).digest)
print({"raes", "torch", "mujoco", "ray", "scipy"} & set(sys.modules))
print(raes_gym.evaluate("Heavy-v0", policy, 5, workers=2).digest)
print(raes_gym.evaluate(lambda: gym.make("Heavy-v0"), policy, 5, workers=2).digest)
"""


def test_a_script_with_no_main_guard_ships_its_own_env_and_policy():
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    here, loaded, by_id, by_factory = done.stdout.split()
    assert here == by_id == by_factory
    assert loaded == "set()"
    assert done.stderr.count("script\n") == 1


class Slow(Noisy):
    """Acts with the id of the process that plays it."""

    def __call__(self, observation):
        time.sleep(0.005)
        return np.array([float(os.getpid())])


def players(run):
    return [int(episode.actions[0, 0]) for episode in run.episodes]


@pytest.fixture
def large_from_12_episodes(monkeypatch):
    monkeypatch.setattr(local, "_FEWEST_CALLS", 12 * 3)
    monkeypatch.setattr(local, "usable_cores", lambda: 2)


def test_by_default_a_small_job_starts_no_process():
    assert set(players(evaluate(WALK, Slow(), 5))) == {os.getpid()}


@pytest.mark.usefixtures("large_from_12_episodes")
def test_by_default_the_planned_size_alone_decides_whether_a_job_spreads():
    assert set(players(evaluate(WALK, Slow(), 11, max_steps=3))) == {os.getpid()}
    assert os.getpid() not in players(evaluate(WALK, Slow(), 12, max_steps=3))


@pytest.mark.usefixtures("large_from_12_episodes")
def test_by_default_a_policy_that_cannot_be_copied_stays_here():
    locked = Slow()
    locked.lock = threading.Lock()
    assert set(players(evaluate(WALK, locked, 12))) == {os.getpid()}
    with pytest.raises(InputError, match=r"cannot be sent to a worker.*lock"):
        evaluate(WALK, locked, 12, workers=2)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/out/of/view", {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, math.inf),
    ],
)
def test_a_cgroups_quota_limits_the_cores(membership, files, cores):
    for name, text in {"own": membership, "cpu,cpuacct/cpu.cfs_period_us": "100000", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert _quota(Path(), Path("own")) == cores


def test_a_policy_that_workers_cannot_load_leaves_nothing_behind():
    class Homebound(Noisy):
        def __reduce__(self):
            return __import__, ("absent_module",)

    with pytest.raises(InputError, match=r"cannot load.*absent_module"):
        evaluate(WALK, Homebound(), 2, out="run", workers=2)
    assert not Path("run").exists()
