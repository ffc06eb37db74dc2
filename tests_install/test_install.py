"""Installs the package as a stranger would, outside the checkout and without extras: `make test-install`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHONS = os.environ.get("PYTHONS", sys.executable).split()

pytestmark = pytest.mark.timeout(1500)


def call(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def into_a_new_environment(python, *requirements):
        call(python, "-m", "venv", "venv")
        call("venv/bin/pip", "install", "--quiet", *requirements)

    yield into_a_new_environment
    call("rm", "-rf", tmp_path / "venv")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def raes_gym(line, status=0):
    return call("venv/bin/raes-gym", *line.split(), status=status)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_the_main_job_runs_and_a_missing_extra_names_its_command(install, wheel, python, source):
    install(python, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert "bit for bit" in call("venv/bin/python", ROOT / "examples/demo.py")
    assert "success" in raes_gym("run raes_gym/ArmPickPlace-v0 --policy expert --episodes 3 --out arm")
    raes_gym("run example:hopper --policy random --episodes 3 --out bounded")
    for run in ("arm", "bounded"):
        assert "bit for bit" in raes_gym(f"verify {run} --replay")
    raes_gym("export arm --format archetype --out payloads")
    Path("model.zip").touch()
    for extra, line in {
        "report": "report arm --out arm.html",
        "minari": "export arm --format minari --out arm-v0",
        "ray": "run CartPole-v1 --policy random --out ray --on ray",
        "s3": "show s3://bucket/run",
        "sb3": "run CartPole-v1 --policy model.zip --out sb3",
    }.items():
        assert f'pip install ".[{extra}]"' in raes_gym(line, status=2)


FETCH = """
import gymnasium as gym, gymnasium_robotics, mujoco, raes_gym
assert mujoco.__version__.startswith("3.11")
with raes_gym.RaesWrapper(gym.make("FetchPickAndPlace-v4"), record="fetch") as env:
    for seed in (0, None):
        env.reset(seed=seed)
        while not env.step(env.action_space.sample())[3]:
            pass
        assert env.last_episode.success is not None
verification = raes_gym.open_run("fetch").verify(replay=True)
assert verification.ok, verification
assert raes_gym.make_vec("Hopper-v5", 2).engine == "gymnasium"
assert raes_gym.evaluate("raes_gym/ArmLift-v0", "expert", 2).verify(replay=True).ok
"""


def test_a_fetch_task_records_and_replays_beside_mujoco_3(install, wheel):
    install(PYTHONS[0], wheel, "mujoco==3.11.*", "gymnasium-robotics==1.4.2")
    call("venv/bin/python", "-c", FETCH)
    assert "bit for bit" in raes_gym("verify fetch --env gymnasium_robotics:FetchPickAndPlace-v4")
