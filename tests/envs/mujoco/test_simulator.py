import dataclasses
import multiprocessing
import threading
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.errors import EpisodeNotRunning, InputError
from raes_gym.envs.mujoco.catalog import batched_simulator
from raes_gym.envs.mujoco.robot import Robot
from tests.envs.mujoco.tasks import TASKS, assert_same, random_actions

ALL = np.arange(3)


def started(env_id, max_episode_steps=None, **kwargs):
    spec = dataclasses.replace(gym.spec(env_id), kwargs=kwargs, max_episode_steps=max_episode_steps)
    simulator = batched_simulator(spec, 3, 2)
    simulator.reset(ALL, [0, 1, 2], None)
    return simulator


def row(batch, index):
    return {key: values[index] for key, values in batch.items()}


@pytest.mark.parametrize("env_id", TASKS)
def test_slots_stepped_and_reset_in_any_company_play_as_gymnasium_does(env_id):
    """Long enough for bodies to fall, touch themselves and lie on the floor."""
    simulator, rng = started(env_id), np.random.default_rng(0)
    envs = [gym.make(env_id).unwrapped for _ in ALL]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    for step in range(300):
        slots = np.sort(rng.permutation(3)[: rng.integers(1, 4)])
        if step % 140 == 139:
            before = [envs[slot].np_random.bit_generator.state for slot in slots]
            opened = simulator.reset(slots, [None] * len(slots), None)
            assert opened.generators == before
            for i, slot in enumerate(slots):
                assert_same((opened.observations[i], row(opened.infos, i)), envs[slot].reset())
        actions = np.asfortranarray([random_actions(simulator.action_space, rng) for _ in slots])
        ours = simulator.step(slots, actions)
        assert ours.faults == {}
        for i, slot in enumerate(slots):
            observation, reward, terminated, _, info = envs[slot].step(actions[i].copy())
            assert_same(
                (ours.observations[i], ours.rewards[i], ours.terminated[i], row(ours.infos, i)),
                (observation, float(reward), terminated, info),
                f"step {step}",
            )


def test_an_unseeded_first_reset_reports_the_generator_that_repeats_it():
    opened = batched_simulator(gym.spec("Ant-v5"), 2, 1).reset(np.arange(2), [None, 5], None)
    assert opened.generators[1] is None
    env = gym.make("Ant-v5")
    env.unwrapped.np_random.bit_generator.state = opened.generators[0]
    assert_same(opened.observations[0], env.reset()[0])


@pytest.mark.parametrize(
    ("limit", "truncations"), [(2, [False, True]), (-1, [False, False]), (None, [False, False])]
)
def test_the_time_limit_is_the_specs(limit, truncations):
    simulator = started("Swimmer-v5", limit)
    assert [simulator.step(ALL, np.zeros((3, 2))).truncated[0] for _ in range(2)] == truncations


def test_results_share_no_memory():
    simulator = started("Humanoid-v5")
    first, second = (simulator.step(ALL, np.zeros((3, 17))) for _ in range(2))
    arrays = [array for result in (first, second) for array in (*result[:4], *result.infos.values())]
    assert all(array.base is None for array in arrays)
    assert len({id(array) for array in arrays}) == len(arrays)


class Rocket(Robot):
    """Its motor has no limit, so an action can blow it up."""

    def load_model(self):
        return mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body><joint name="j" type="slide"/><geom size="0.01"/></body></worldbody>'
            '<actuator><motor joint="j" gear="1000"/></actuator></mujoco>'
        )

    def observe(self, data):
        return data.qpos

    def judge(self, data, actions):
        return np.zeros(len(data)), None, {}


class FeelingRocket(Rocket):
    reads = ("cfrc_ext",)  # gives each slot an MjData of its own


@pytest.mark.parametrize("robot", [Rocket, FeelingRocket])
def test_every_blow_up_is_a_fault_of_its_row_alone(robot):
    simulator = batched_simulator(EnvSpec("Rocket-v0", robot), 3, 2)
    simulator.reset(ALL, [0, 1, 2], None)
    for _ in range(2):  # MuJoCo's counter reads 1 after the second too
        assert simulator.step(np.array([0, 2]), np.array([[0.0], [1e9]])).faults == {1: None}
        assert simulator.step(np.array([0, 1]), np.zeros((2, 1))).faults == {}
        simulator.reset(np.array([2]), [None], None)
        assert simulator.step(ALL, np.zeros((3, 1))).faults == {}


def test_an_error_in_mujoco_is_a_fault_of_its_row_alone():
    class Cramped(Rocket):
        """Its stack is too small for the solver, which runs only once the joint is at its limit."""

        def load_model(self):
            return mujoco.MjModel.from_xml_string(
                '<mujoco><size memory="400"/><option gravity="0 0 0"/><worldbody><body><geom size="0.1"/>'
                '<joint name="j" type="slide" range="-1 1"/></body></worldbody>'
                '<actuator><motor joint="j"/></actuator></mujoco>'
            )

        def control(self, data, actions):
            data.qpos = actions

    simulator = batched_simulator(EnvSpec("Cramped-v0", Cramped), 3, 2)
    simulator.reset(ALL, [0, 1, 2], None)
    faults = simulator.step(np.array([1, 2]), np.array([[0.0], [2.0]])).faults
    assert list(faults) == [1]
    assert isinstance(faults[1], mujoco.FatalError)
    simulator.reset(np.array([2]), [None], None)
    assert simulator.step(ALL, np.zeros((3, 1))).faults == {}


@pytest.mark.opengl
@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("Hopper-v5", {"render_mode": "rgb_array", "camera_name": "track"}),
        ("Reacher-v5", {"render_mode": "rgbd_tuple"}),
    ],
)
def test_frames_are_gymnasiums(env_id, arguments):
    arguments |= {"width": 48, "height": 32}
    simulator = started(env_id, **arguments)
    actions = np.ones((3, *simulator.action_space.shape))
    simulator.step(ALL, actions)
    frames = simulator.render()
    simulator.close()
    for seed in (0, 2):
        with gym.make(env_id, **arguments) as env:
            env.reset(seed=seed)
            env.step(actions[seed])
            assert_same(frames[seed], env.render())
    assert not np.array_equal(frames[0][0], frames[2][0]) or not np.array_equal(frames[0][-1], frames[2][-1])


def test_the_profiler_still_runs_for_others_after_batches_stepped_at_once():
    def play(simulator):
        for _ in range(50):
            simulator.step(ALL, np.zeros((3, 2)))

    env = gym.make("Swimmer-v5").unwrapped
    threads = [threading.Thread(target=play, args=(started("Swimmer-v5"),)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    env.reset(seed=0)
    env.step(np.zeros(2))
    assert env.data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


def test_closing_ends_the_threads_and_may_be_repeated():
    def threads():
        return {path.name for path in Path("/proc/self/task").iterdir()}

    before = threads()
    simulator = started("Hopper-v5")
    pool = threads() - before
    assert len(pool) == 1
    simulator.close()
    simulator.close()
    with pytest.raises(EpisodeNotRunning, match="closed"):
        simulator.step(ALL, np.zeros((3, 3)))
    assert not pool & threads()


def test_a_forked_child_is_refused_and_does_not_hang():
    def child():
        with pytest.raises(InputError, match="forked"):
            simulator.step(ALL, np.zeros((3, 3)))
        simulator.close()

    simulator = started("Hopper-v5")
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
