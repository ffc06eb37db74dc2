"""`make_vec` on the batched engine against Gymnasium's own vector env, with no tolerance."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.vector import AutoresetMode

import raes_gym
from tests.envs.mujoco.tasks import OTHER_ARGUMENTS, TASKS, assert_same, random_actions

SLOTS, STEPS, TIME_LIMIT = 3, 100, 27


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("other_arguments", [False, True])
@pytest.mark.parametrize("env_id", TASKS)
def test_make_vec_equals_gymnasiums_sync_env(env_id, other_arguments, mode):
    arguments = {"max_episode_steps": TIME_LIMIT} | (OTHER_ARGUMENTS[env_id] if other_arguments else {})
    assert_parity(env_id, mode, arguments)


@pytest.mark.parametrize(
    "addition",
    [
        '<option integrator="Euler" sleep_tolerance="10"><flag sleep="enable"/></option>',
        '<option integrator="implicit" timestep="0.003" cone="elliptic" noslip_iterations="2"/>',
        '<actuator><general joint="foot_joint" dyntype="filter" ctrlrange="-1 1" gear="50"/></actuator>',
        '<actuator><motor joint="foot_joint" ctrlrange="-1 1" gear="50" delay=".01" nsample="6"/></actuator>',
        '<equality><joint joint1="leg_joint" joint2="thigh_joint"/></equality>',
        '<contact><exclude body1="world" body2="foot"/></contact>',
        '<worldbody><body mocap="true" pos="0.1 0 1"><geom size="0.07"/></body></worldbody>',
        '<worldbody><body pos="0.1 0 1.5"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody>',
        '<extension><plugin plugin="mujoco.pid"><instance name="pid"><config key="kp" value="40"/>'
        '<config key="ki" value="90"/></instance></plugin></extension><actuator><plugin joint="foot_joint" '
        'plugin="mujoco.pid" instance="pid" actdim="1" ctrlrange="-1 1"/></actuator>',
    ],
    ids=["sleep", "solver", "activation", "delay", "equality", "exclude", "mocap", "box", "plugin"],
)
def test_parity_holds_for_a_model_of_ones_own(addition):
    hopper = Path(expand_model_path("hopper.xml")).read_text()
    Path("mine.xml").write_text(hopper.replace("</mujoco>", f"{addition}</mujoco>"))
    arguments = {"xml_file": "./mine.xml", "max_episode_steps": TIME_LIMIT, "terminate_when_unhealthy": False}
    assert_parity("Hopper-v5", AutoresetMode.NEXT_STEP, arguments)


def assert_parity(env_id, mode, arguments):
    theirs = gym.make_vec(env_id, SLOTS, "sync", vector_kwargs={"autoreset_mode": mode}, **arguments)
    ours = [
        raes_gym.make_vec(env_id, SLOTS, autoreset_mode=mode, threads=threads, record=record, **arguments)
        for threads, record in ((1, None), (2, "run"))
    ]
    for envs in ours:
        assert envs.engine == "mujoco.batch"
        for name in ("observation_space", "action_space", "single_observation_space", "metadata"):
            assert getattr(envs, name) == getattr(theirs, name)

    def agreed(call, where):
        expected = call(theirs)
        for envs in ours:
            assert_same(call(envs), expected, where)
        return expected

    agreed(lambda envs: envs.reset(seed=11), "reset")
    rng, episodes = np.random.default_rng(0), np.zeros(SLOTS, int)
    for step in range(STEPS):
        # An episode's actions keep one dtype, so the change comes with a reset.
        if step == STEPS * 2 // 3:
            agreed(lambda envs: envs.reset(seed=[None, 4, None]), "second reset")
        actions = random_actions(
            theirs.action_space, rng, np.float32 if step < STEPS * 2 // 3 else np.float64
        )
        _, _, terminated, truncated, _ = agreed(lambda envs, a=actions: envs.step(a), f"step {step}")
        ended = terminated | truncated
        episodes += ended
        if mode is AutoresetMode.DISABLED and ended.any():
            agreed(lambda envs, m=ended: envs.reset(options={"reset_mask": m}), f"reset after {step}")
    assert episodes.min() >= 3
    for envs in (theirs, *ours):
        envs.close()


@pytest.mark.parametrize("env_id", TASKS)
def test_episodes_of_the_batched_engine_replay_on_gymnasiums_env(env_id):
    arguments = {"max_episode_steps": 12, "frame_skip": 3}
    envs = raes_gym.make_vec(env_id, 2, record="run", **arguments)
    assert envs.engine == "mujoco.batch"
    envs.reset(seed=3)
    rng = np.random.default_rng(0)
    for _ in range(30):
        envs.step(random_actions(envs.action_space, rng))
    envs.close()
    run = raes_gym.open_run("run")
    assert len(run.episodes) >= 6
    assert run.verify(replay=True).ok
