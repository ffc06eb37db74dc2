import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import InputError
from raes_gym.envs.arm.experts import expert_for
from raes_gym.envs.mujoco.robot import Robot

LIFT = "raes_gym/ArmLift-v0"
SEEING = {"cameras": ["agentview", "wrist"], "image_size": 48}
FILMED = {"render_mode": "rgb_array", "width": 32, "height": 32}


class Ball(Robot):
    """A red ball that slides across the view, one body's width at each step."""

    def load_model(self):
        return mujoco.MjModel.from_xml_string(
            """<mujoco><worldbody><camera name="top" pos="0 0 2" fovy="53.13"/>
            <body pos="0 0.5 0"><joint name="x" type="slide" axis="1 0 0"/><geom size=".1" rgba="1 0 0 1"/>
            </body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""
        )

    def control(self, data, actions):
        data.qvel[:] = 0.25 / self.dt

    def observe(self, data):
        return data.qpos

    def judge(self, data, actions):
        return data.time, None, {}


@pytest.mark.opengl
def test_a_picture_is_upright_and_shows_the_state_that_comes_with_it():
    env = Ball(cameras=["top"], image_size=40)
    seen = [env.reset()[0], env.step(np.zeros(1))[0], env.step(np.zeros(1))[0]]
    assert [list(each) for each in seen] == [["state", "images"]] * 3
    centres = [np.argwhere(each["images"]["top"][..., 0] > 20).mean(axis=0) + 0.5 for each in seen]
    assert np.allclose(centres, [[10, 20], [10, 25], [10, 30]], atol=0.6)


@pytest.mark.opengl
def test_cameras_add_images_and_an_instruction_and_change_nothing_else():
    env, blind = gym.make(LIFT, **SEEING), gym.make(LIFT)
    seen, state = env.reset(seed=0)[0], blind.reset(seed=0)[0]
    assert seen in env.observation_space
    assert seen.keys() - state.keys() == {"images", "instruction"}
    assert seen["instruction"] == "Lift the red cube to the green marker."
    assert all((seen[key] == value).all() for key, value in state.items())
    for image in seen["images"].values():
        assert (image.shape, image.dtype) == ((48, 48, 3), np.uint8)
    red, green, _ = seen["images"]["agentview"].astype(int).T
    assert (red - green > 120).any()


@pytest.mark.opengl
def test_make_vec_gives_the_same_pixels_and_its_run_replays():
    envs, alone = raes_gym.make_vec(LIFT, 2, record="run", **SEEING), gym.make(LIFT, **SEEING)
    assert envs.engine == "mujoco.batch"
    many, one = envs.reset(seed=4)[0], alone.reset(seed=5)[0]
    for _ in range(3):
        assert many["instruction"] == (one["instruction"],) * 2
        for name in SEEING["cameras"]:
            assert (many["images"][name][1] == one["images"][name]).all()
            assert (many["images"][name][0] != one["images"][name]).any()
        actions = expert_for(LIFT)(many)
        many, one = envs.step(actions)[0], alone.step(actions[1])[0]
    envs.close()
    assert raes_gym.open_run("run").verify(replay=True).ok


@pytest.mark.opengl
def test_the_scenario_shows_pictures_and_the_arms_own_sensors():
    shown = set()
    run = raes_gym.evaluate(
        "example:arm-pixels", lambda seen: shown.update(seen) or np.zeros(7), 1, max_steps=2, workers=1
    )
    assert shown == {"images", "instruction", "eef_pos", "eef_quat", "gripper", "gripper_qpos"}
    assert run.episodes[0].observations["object_pos"].shape == (3, 3)
    assert run.verify(replay=True).ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cameras": ["top"]}, r"no camera 'top'.*\['agentview', 'wrist'\]"),
        ({"cameras": "wrist"}, "a list of names"),
        ({"cameras": ["wrist"], "image_size": 0}, "image_size must be"),
    ],
)
def test_a_wrong_camera_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        raes_gym.make_vec(LIFT, 2, **arguments)


def test_gymnasiums_own_tasks_take_no_cameras_here_either():
    with pytest.raises(InputError, match="cameras"):
        raes_gym.make_vec("Hopper-v5", 2, cameras=["track"])


@pytest.mark.opengl
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("env_id", ["Reacher-v5", LIFT])
def test_no_frame_changes_when_other_envs_are_made_closed_or_collected(env_id, closed):
    env, seeing = raes_gym.make(env_id, **FILMED), gym.make(LIFT, **SEEING)
    env.reset(seed=0)
    frame, picture = env.render(), seeing.reset(seed=0)[0]["images"]["wrist"]
    other = gym.make("Hopper-v5", **FILMED)
    other.unwrapped.itself = other  # so that only the collector frees it
    other.reset()
    other.render()
    assert (env.render() == frame).all()
    if closed:
        other.close()
    del other
    assert (env.render() == frame).all()
    gc.collect()
    assert frame.mean() > 20
    assert (env.render() == frame).all()
    assert (seeing.reset(seed=0)[0]["images"]["wrist"] == picture).all()
    env.close()


@pytest.mark.opengl
def test_another_thread_draws_the_same():
    env = gym.make(LIFT, **SEEING)
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(env.reset, seed=0).result()[0]
    assert (env.reset(seed=0)[0]["images"]["wrist"] == theirs["images"]["wrist"]).all()


@pytest.mark.opengl
def test_it_draws_with_no_display_and_no_setting():
    code = f"""
import raes_gym
env = raes_gym.make({LIFT!r}, **{SEEING}, **{FILMED})
assert env.reset(seed=0)[0]["images"]["wrist"].mean() > 100 < env.render().mean()
"""
    unset = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    ended = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
