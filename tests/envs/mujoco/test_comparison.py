"""What the tests cannot compare beforehand is compared when it is made."""

import shutil
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco import hopper_v5
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.envs.registration import EnvSpec

import raes_gym
from raes_gym.envs.mujoco import batch, catalog, parity
from raes_gym.envs.mujoco.catalog import batched_simulator
from raes_gym.envs.mujoco.parts import norm
from raes_gym.envs.mujoco.robot import Robot
from tests.envs.mujoco.tasks import OTHER_ARGUMENTS, TASKS


class Slide(Robot):
    """It reads a field that MuJoCo computes only at the steps at which a sensor is due."""

    reads = ("subtree_linvel",)

    def load_model(self):
        return mujoco.MjModel.from_xml_string(
            """<mujoco><worldbody><body name="a"><joint name="j" type="slide" axis="1 0 0"/><geom size=".1"/>
            </body></worldbody><actuator><motor joint="j"/><motor joint="j" ctrlrange="0 2"/></actuator>
            <sensor><subtreelinvel body="a" interval=".02" nsample="2"/></sensor></mujoco>"""
        )

    def start(self, data):
        data.qvel = [[rng.integers(100)] for rng in data.rngs]

    def observe(self, data):
        return data.subtree_linvel[:, 1, :1]

    def judge(self, data, actions):
        return data.qpos[:, 0], None, {}


def test_a_field_that_a_step_leaves_alone_stays_with_its_slot():
    envs = raes_gym.make_vec(EnvSpec("Slide-v0", Slide), 3, threads=1)
    assert envs.engine == "mujoco.batch"
    envs.reset(seed=0)
    assert [envs.step(np.zeros((3, 2)))[0].ravel().round().tolist() for _ in range(3)] == [[85, 47, 83]] * 3


def test_a_motor_without_a_range_is_unlimited():
    assert (Slide().action_space.low.tolist(), Slide().action_space.high.tolist()) == (
        [-np.inf, 0],
        [np.inf, 2],
    )


def test_a_robot_that_mixes_rows_is_stepped_plainly(caplog):
    class Mixer(Slide):
        def observe(self, data):
            return data.qvel - data.qvel.mean()

    assert raes_gym.make_vec(EnvSpec("Mixer-v0", Mixer), 3).engine == "gymnasium"
    assert "Mixer-v0 is stepped one env at a time" in caplog.text


@pytest.mark.parametrize("name", ["hopper.mjcf", "hopper", "HOPPER.XML", "hop per.urdf"])
def test_a_model_file_may_have_any_name(name):
    shutil.copy(expand_model_path("hopper.xml"), name)
    assert raes_gym.make_vec("Hopper-v5", 2, xml_file=f"./{name}").engine == "mujoco.batch"


def test_a_model_for_which_gymnasium_states_another_space_is_stepped_plainly():
    text = Path(expand_model_path("reacher.xml")).read_text()
    extra = '<body pos="0 0 1"><joint limited="false"/><geom size=".01"/></body></worldbody>'
    Path("mine.xml").write_text(text.replace("</worldbody>", extra))
    envs = raes_gym.make_vec("Reacher-v5", 2, xml_file="./mine.xml")
    assert (envs.engine, envs.single_observation_space.shape) == ("gymnasium", (10,))


@pytest.mark.parametrize("env_id", TASKS)
def test_an_untested_gymnasium_that_changed_nothing_is_batched(monkeypatch, env_id):
    monkeypatch.setattr(catalog, "TESTED_GYMNASIUM", set())
    assert raes_gym.make_vec(env_id, 1, **OTHER_ARGUMENTS[env_id]).engine == "mujoco.batch"


def test_an_untested_gymnasium_that_changed_a_task_is_obeyed_and_compared_once(monkeypatch):
    monkeypatch.setattr(gym, "__version__", "1.99.0")
    monkeypatch.setattr(hopper_v5.HopperEnv, "control_cost", lambda self, action: 7.0)
    envs = raes_gym.make_vec("Hopper-v5", 1)
    envs.reset(seed=0)
    assert envs.step(np.zeros((1, 3)))[4]["reward_ctrl"].tolist() == [-7]
    monkeypatch.setattr(parity, "_compare", lambda *_: None)
    assert batched_simulator(gym.spec("Hopper-v5"), 2, 1) is None


def test_an_untested_mujoco_is_called_only_if_its_header_agrees(monkeypatch):
    monkeypatch.setattr(mujoco, "mj_versionString", lambda: "4.99.0")
    assert batched_simulator(gym.spec("Hopper-v5"), 2, 1)
    monkeypatch.setattr(batch, "DECLARATIONS", ["int mjb_step(mjBatch* b, const int* ids, int nid)"])
    assert batched_simulator(gym.spec("Hopper-v5"), 2, 1) is None


def test_a_row_has_the_same_norm_wherever_it_lies():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    assert norm(rows).tolist() == [np.linalg.norm(row.copy()) for row in rows]
