import warnings

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import raes_gym
from raes_gym.core.errors import InputError
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.arm.experts import expert_for
from raes_gym.envs.mujoco.catalog import batched_simulator

REACH, LIFT, PICK_PLACE = ARM_TASKS
HELD_OUT_SEEDS = range(770_000, 770_200)  # the experts were developed on seeds below 100
each_task = pytest.mark.parametrize("env_id", ARM_TASKS)


def play(env_id, policy, seeds):
    """Step a batch until every episode has ended, yielding the slots, actions and result of each step."""
    simulator = batched_simulator(gym.spec(env_id), len(seeds), threads=2)
    slots = np.arange(len(seeds))
    observations = simulator.reset(slots, list(seeds), None).observations
    while len(slots):
        stepped = simulator.step(slots, actions := policy(observations))
        assert not stepped.faults
        yield slots, actions, stepped
        running = ~(stepped.terminated | stepped.truncated)
        slots = slots[running]
        observations = {name: values[running] for name, values in stepped.observations.items()}


def success_rate(env_id, policy):
    successes = 0
    for _, _, stepped in play(env_id, policy, HELD_OUT_SEEDS):
        assert np.array_equal(stepped.terminated, stepped.infos["success"])
        assert (stepped.rewards[~stepped.terminated] <= 0).all()  # so lingering never pays
        assert (stepped.rewards[stepped.terminated] > 0.9).all()
        successes += stepped.terminated.sum()
    return successes / len(HELD_OUT_SEEDS)


def noisy(policy, scale):
    rng = np.random.default_rng(0)
    return lambda seen: policy(seen) + rng.normal(0, scale, (len(seen["eef_pos"]), 7))


def hold(env, action, steps):
    return [env.step(np.array(action, np.float32))[0] for _ in range(steps)][-1]


@each_task
def test_the_expert_succeeds(env_id):
    assert success_rate(env_id, expert_for(env_id)) >= 0.95


@each_task
def test_a_random_policy_fails(env_id):
    rng = np.random.default_rng(0)
    assert success_rate(env_id, lambda seen: rng.uniform(-1, 1, (len(seen["eef_pos"]), 7))) < 0.05


@each_task
def test_it_passes_gymnasiums_checks(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*infinity")  # positions have no bounds
        check_env(gym.make(env_id).unwrapped, skip_render_check=True)


@each_task
def test_single_and_batched_give_the_same_bits(env_id):
    seeds = range(5)
    envs = [gym.make(env_id) for _ in seeds]
    for seed in seeds:
        envs[seed].reset(seed=seed)
    successes = 0
    for slots, actions, stepped in play(env_id, noisy(expert_for(env_id), 0.1), seeds):
        for row, slot in enumerate(slots):
            observation, *rest, info = envs[slot].step(actions[row])
            assert rest == [stepped.rewards[row], stepped.terminated[row], stepped.truncated[row]]
            for name, value in observation.items():
                assert value.tobytes() == stepped.observations[name][row].tobytes()
            successes += info["success"]
    assert successes  # so the comparison went through grasping


@each_task
def test_an_expert_acts_alike_on_one_observation_and_on_a_batch(env_id):
    expert = expert_for(env_id)
    for _, _, stepped in play(env_id, expert, range(9)):
        seen = stepped.observations
        single = expert({name: values[-1] for name, values in seen.items()})
        assert single.tobytes() == expert(seen)[-1].tobytes()


def test_seeds_set_the_arm_the_cube_and_the_goal():
    env = gym.make(PICK_PLACE)
    first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    assert set(first) == {
        "eef_pos",
        "eef_quat",
        "gripper",
        "gripper_qpos",
        "object_pos",
        "object_quat",
        "goal_pos",
    }
    for name in ("eef_pos", "object_pos", "object_quat", "goal_pos"):
        assert np.array_equal(first[name], again[name])
        assert not np.array_equal(first[name], other[name])


@pytest.mark.parametrize("axis", range(6))
def test_each_action_number_moves_the_hand_along_its_own_world_axis(axis):
    env = gym.make(REACH)

    def pose(seen):  # the quaternion is w, x, y, z; a small turn is twice its vector part
        return np.concatenate([seen["eef_pos"], 2 * seen["eef_quat"][1:]])

    start = pose(env.reset(seed=0)[0])
    hold(env, np.eye(7)[axis], 3)
    expected = np.eye(6)[axis] * 3 * (0.025 if axis < 3 else 0.1)
    moved = pose(hold(env, np.zeros(7), 10)) - start
    assert moved[:3] == pytest.approx(expected[:3], abs=0.002)
    assert moved[3:] == pytest.approx(expected[3:], abs=0.02)


def test_the_gripper_reports_its_opening():
    env = gym.make(REACH)
    env.reset(seed=0)
    for command, opening in (1, 0), (0, 0.04), (-1, 0.08):
        seen = hold(env, [0] * 6 + [command], 10)
        assert [*seen["gripper"], *seen["gripper_qpos"]] == pytest.approx(
            [opening, *[opening / 2] * 2], abs=1e-3
        )


@pytest.mark.parametrize("corner", [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])
def test_the_hand_stops_calmly_at_the_edge_of_its_workspace(corner):
    env = gym.make(REACH).unwrapped
    env.reset(seed=0)
    seen = hold(env, [*(100 * np.array(corner)), 0, 0, 0, 0], 40)
    edge = np.where(np.array(corner) > 0, (0.6, 0.25, 0.33), (0.32, -0.25, 0.014))
    assert seen["eef_pos"] == pytest.approx(edge, abs=0.002)
    assert np.abs(env.data.qvel).max() < 0.05


def test_wild_actions_leave_the_arm_upright_and_able_to_finish():
    rng, slots = np.random.default_rng(0), np.arange(30)
    simulator = batched_simulator(gym.spec(REACH), len(slots), threads=2)
    simulator.reset(slots, slots.tolist(), None)
    for actions in rng.choice([-1.0, 1.0], (10, len(slots), 7)).repeat(15, axis=0):
        stepped = simulator.step(slots, actions)
        assert not stepped.faults
    for _ in range(40):
        stepped = simulator.step(slots, expert_for(REACH)(stepped.observations))
    assert stepped.terminated.all()
    assert np.abs(stepped.observations["eef_quat"][:, 1:3]).max() < 0.01


def lifted(env):
    seen, _ = env.reset(seed=0)
    while seen["object_pos"][2] < 0.08:
        seen, *_ = env.step(expert_for(LIFT)(seen))
    return seen


def test_the_cube_stays_in_a_closed_hand_and_falls_from_an_open_one():
    env = gym.make(LIFT).unwrapped
    assert (env.model.neq, env.model.nu, env.model.njnt) == (0, 8, 7 + 2 + 1)
    height = lifted(env)["object_pos"][2]
    assert hold(env, [0] * 6 + [1], 200)["object_pos"][2] == pytest.approx(height, abs=0.01)
    assert hold(env, [0] * 6 + [-1], 10)["object_pos"][2] == pytest.approx(0.02, abs=0.002)


def test_without_friction_nothing_can_be_lifted():
    env = gym.make(LIFT).unwrapped
    env.model.geom_condim[:] = 1
    seen, _ = env.reset(seed=0)
    heights = []
    for _ in range(60):
        seen, *_ = env.step(expert_for(LIFT)(seen))
        heights.append(seen["object_pos"][2])
    assert max(heights) < 0.05


def test_a_cube_that_is_still_held_is_not_placed():
    def never_lets_go(seen):
        actions = expert_for(PICK_PLACE)(seen)
        actions[seen["object_pos"][:, 2] > 0.05, 6] = 1
        return actions

    *_, (_, _, last) = play(PICK_PLACE, never_lets_go, [0])
    assert last.observations["object_pos"] == pytest.approx(last.observations["goal_pos"], abs=0.01)
    assert last.truncated[0]


@pytest.mark.opengl
@pytest.mark.parametrize("camera", ["agentview", "wrist"])
def test_both_cameras_see_the_red_cube(camera):
    with gym.make(LIFT, render_mode="rgb_array", camera_name=camera, width=128, height=96) as env:
        lifted(env)
        assert env.unwrapped.mujoco_renderer.camera_id == env.unwrapped.model.camera(camera).id
        red, green, blue = env.render().astype(int).transpose(2, 0, 1)
    assert red.shape == (96, 128)
    assert np.count_nonzero((red > 3 * green) & (red > 3 * blue) & (red > 80)) > 3


def test_the_model_is_made_of_primitive_shapes():
    assert mujoco.mjtGeom.mjGEOM_MESH.value not in gym.make(PICK_PLACE).unwrapped.model.geom_type


def test_the_suites_episodes_replay():
    run = raes_gym.evaluate("arm", "expert", episodes=2, out="run")
    assert [episode.success for episode in run.episodes] == [True] * 6
    assert run.verify(replay=True).ok


def test_the_bounded_scenario_shows_the_cube_to_the_evaluator_alone():
    env, views, cubes = raes_gym.make("example:arm"), [], []
    for spread in 0.0, 0.015:
        env.unwrapped.cube_spread = spread
        env.reset(seed=0)
        seen, *rest = env.step(np.zeros(7, np.float32))
        views.append(({name: values.tolist() for name, values in seen.items()}, rest))
        env.reset()
        cubes.append(env.last_episode.observations["object_pos"][0].tolist())
    assert set(views[0][0]) == {"eef_pos", "eef_quat", "gripper", "gripper_qpos", "goal_pos"}
    assert views[0] == views[1]
    assert cubes[0] != cubes[1]


def test_mistakes_are_explained():
    with pytest.raises(InputError, match=r"cube_spread must be a number from 0 to 0\.1"):
        gym.make(LIFT, cube_spread=3)
    with pytest.raises(InputError, match="cameras are 'agentview' and 'wrist'"):
        gym.make(LIFT, camera_name="top")
    with pytest.raises(InputError, match="needs 'goal_pos'"):
        expert_for(REACH)({"eef_pos": np.zeros(3)})
    assert expert_for("Hopper-v5") is None
