import dataclasses
import inspect
import subprocess
import sys

import gymnasium as gym
import mujoco
import pytest
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raes_gym.envs.mujoco.batch import interface_is_known
from raes_gym.envs.mujoco.catalog import batched_simulator, batched_task
from raes_gym.envs.mujoco.locomotion import Hopper
from tests.envs.mujoco.tasks import TASKS

HOPPER = gym.spec("Hopper-v5")


def hopper(**changes):
    return dataclasses.replace(HOPPER, **changes)


@pytest.mark.parametrize("env_id", TASKS)
def test_a_task_has_exactly_gymnasiums_arguments_and_defaults(env_id):
    original, task = load_env_creator(gym.spec(env_id).entry_point), batched_task(gym.spec(env_id))
    parameters = {
        **inspect.signature(original.__mro__[1]).parameters,
        **inspect.signature(original).parameters,
    }
    for name in ("kwargs", "model_path", "observation_space"):
        del parameters[name]
    assert task.keywords() == parameters.keys()
    for name, parameter in parameters.items():
        assert getattr(task, name) is parameter.default or getattr(task, name) == parameter.default, name


def test_the_entry_point_decides_and_the_id_does_not():
    assert batched_simulator(hopper(entry_point=gym.spec("Hopper-v4").entry_point), 2, 1) is None
    renamed = EnvSpec("MyHopper-v0", HOPPER.entry_point, kwargs={"frame_skip": 2})
    assert batched_simulator(renamed, 2, 1).step_seconds == 0.004


@pytest.mark.parametrize(
    "spec",
    [
        gym.spec("CartPole-v1"),
        hopper(kwargs={"no_such_argument": 1}),
        hopper(kwargs={"render_mode": "human"}),
        hopper(kwargs={"render_mode": "rgb_array_list"}),
        hopper(max_episode_steps=0),
        hopper(entry_point=lambda: Hopper()),
        gym.wrappers.ClipAction(gym.make("Hopper-v5")).spec,
    ],
)
def test_what_the_batch_would_play_differently_is_declined(spec):
    assert batched_simulator(spec, 2, 1) is None


def test_a_robot_that_overrides_step_is_declined():
    class Lazy(Hopper):
        def step(self, action):
            return super().step(0 * action)

    assert batched_simulator(hopper(entry_point=Lazy), 2, 1) is None


def test_a_python_callback_is_declined():
    mujoco.set_mjcb_control(lambda model, data: None)
    try:
        assert batched_simulator(HOPPER, 2, 1) is None
    finally:
        mujoco.set_mjcb_control(None)


@pytest.mark.parametrize("release", ["3.11.0", "5.0.0"])
def test_a_release_without_the_known_batch_interface_is_declined(monkeypatch, release):
    monkeypatch.setattr(mujoco, "mj_versionString", lambda: release)
    assert batched_simulator(HOPPER, 2, 1) is None


def test_the_c_functions_are_called_as_mujoco_declares_them():
    assert interface_is_known()


def test_asking_about_another_env_loads_no_mujoco():
    code = (
        "import sys, gymnasium; from raes_gym.envs.mujoco.catalog import batched_simulator;"
        "assert batched_simulator(gymnasium.spec('CartPole-v1'), 2, 1) is None;"
        "assert 'mujoco' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
