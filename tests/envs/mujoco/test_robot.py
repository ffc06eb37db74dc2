import copy
import runpy
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from raes_gym.core.errors import InputError
from raes_gym.envs.mujoco.catalog import batched_simulator, batched_task
from raes_gym.envs.mujoco.robot import Robot
from tests.envs.mujoco.tasks import TASKS, assert_same, random_actions

EXAMPLE = Path(__file__).parents[3] / "examples" / "custom_robot.py"


class Chaser(Robot):
    """Uses all that a robot can: memory, a mocap body, a controller, options, the clock and Dict spaces."""

    reads = ("xpos", "sensordata", "cfrc_ext")
    memory = {"target": (1,), "steps": ()}  # noqa: RUF012
    reads_are_current = True
    frame_skip = 3

    def load_model(self):
        return mujoco.MjModel.from_xml_string(
            """<mujoco><worldbody><geom type="plane" size="1 1 1"/><body mocap="true"/>
            <body pos="0 0 0.09"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/>
            <geom size="0.1"/></body></worldbody><actuator><position joint="x" kp="500"/></actuator>
            <sensor><jointvel joint="x"/></sensor></mujoco>"""
        )

    def setup(self):
        self.action_space = spaces.Dict(move=spaces.Box(-1, 1), go=spaces.Discrete(2))

    def start(self, data):
        data.qpos[:, :1] = data.normal(1)
        data.forward()
        data.target = data.xpos[:, 2, :1]
        data.mocap_pos[:, 0, 0] = (data.options or {}).get("goal", 1.0)

    def start_info(self, data):
        return {"steps": data.steps}

    def control(self, data, actions):
        data.target += 0.1 * actions["move"] * actions["go"][:, None]
        data.ctrl = data.target

    def judge(self, data, actions):
        data.steps += 1
        return data.time, data.steps == 5, {"success": data.steps > 2, "force": data.cfrc_ext[:, 2]}

    def observe(self, data):
        lag = data.xpos[:, 2, :1] - data.qpos[:, :1]
        return {"body": {"lag": lag, "speed": data.sensordata.astype(np.float32)}, "goal": data.xpos[:, 1]}


class LightChaser(Chaser):
    """The same on a batch whose slots share their MjData."""

    reads = ("xpos", "sensordata")
    reads_are_current = False

    def judge(self, data, actions):
        data.steps += 1
        return data.time, data.steps == 5, {}


def row(batch, index):
    if isinstance(batch, dict):
        return {key: row(values, index) for key, values in batch.items()}
    return batch[index]


@pytest.mark.parametrize("robot", [Chaser, LightChaser])
def test_a_robot_gives_the_same_bits_alone_and_in_a_batch(robot):
    simulator, env, rng = (
        batched_simulator(EnvSpec("Chaser-v0", robot), 4, 2),
        robot(),
        np.random.default_rng(0),
    )
    for slots, seed in ((np.arange(4), 7), (np.array([1, 3]), None), (np.array([3]), 8)):
        opened = simulator.reset(slots, [seed] * len(slots), {"goal": 2.0})
        assert_same(
            (row(opened.observations, -1), row(opened.infos, -1)), env.reset(seed=seed, options={"goal": 2.0})
        )
        assert not opened.infos["steps"].any()
        for step in range(1, 6):
            actions = {"move": rng.normal(size=(len(slots), 1)), "go": rng.integers(2, size=len(slots))}
            ours = simulator.step(slots, actions)
            alone = env.step(row(actions, -1))
            assert_same(tuple(row(part, -1) for part in ours[:5]), alone)
            assert alone[0] in env.observation_space
            assert alone[0]["goal"][0] == 2.0
            assert alone[1:3] == (pytest.approx(step * env.dt), step == 5)


def test_computed_fields_are_current_only_when_asked():
    def lag(env):
        env.reset(seed=0)
        return env.step({"move": np.ones(1), "go": 1})[0]["body"]["lag"][0]

    assert lag(Chaser()) == 0
    assert lag(LightChaser()) != 0


@pytest.mark.parametrize("env_id", TASKS)
def test_the_single_env_of_a_task_is_gymnasiums(env_id):
    ours, theirs = batched_task(gym.spec(env_id))(), gym.make(env_id).unwrapped
    for name in ("observation_space", "action_space", "metadata", "dt"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    rng = np.random.default_rng(0)
    for _ in range(10):
        action = random_actions(ours.action_space, rng)
        observation, reward, *rest = theirs.step(action)
        assert_same(ours.step(action), (observation, float(reward), *rest))


@pytest.mark.filterwarnings("ignore:.*infinity", "ignore:.*Overriding environment")
def test_the_example_is_short_passes_gymnasiums_checks_and_replays(capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 50
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out == "mujoco.batch True\n"
    env = gym.make("Pointer-v0").unwrapped
    check_env(env, skip_render_check=True)
    assert env.step(np.zeros(1))[4]["success"] is False


def test_a_copy_is_a_working_env_with_the_same_arguments():
    env = Chaser(frame_skip=7)
    twin, action = copy.deepcopy(env), {"move": np.ones(1), "go": 1}
    assert_same(twin.reset(seed=0), env.reset(seed=0))
    assert_same(twin.step(action), env.step(action))


def test_a_wrong_argument_names_the_right_ones():
    with pytest.raises(InputError, match=r"no argument frameskip\. It takes .*frame_skip"):
        Chaser(frameskip=2)
    with pytest.raises(InputError, match="frame_skip must be"):
        Chaser(frame_skip=0)


def test_an_action_of_the_wrong_shape_is_not_broadcast():
    env = batched_task(gym.spec("Hopper-v5"))()
    env.reset()
    with pytest.raises(InputError, match=r"shape \(1,\)"):
        env.step(np.zeros(1))


def test_an_undeclared_field_says_where_to_declare_it():
    with pytest.raises(AttributeError, match=r"data\.xpos is not declared.*reads"):
        type("Blind", (Chaser,), {"reads": ()})()
    with pytest.raises(InputError, match=r"data\.target is not declared.*memory"):
        type("Forgetful", (Chaser,), {"memory": {"steps": ()}})()
    with pytest.raises(InputError, match="'xpso'"):
        type("Typo", (Chaser,), {"reads": ("xpso",)})()
