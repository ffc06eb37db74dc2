import copy
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

import raes_gym
from raes_gym import ActionRefused, RaesGymError, open_run
from raes_gym.episodes import recorder
from tests.toy import SPACES, Counter, Fragile, Sampler, assert_same, play_vector


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4"])
def test_the_plain_engine_gives_what_gymnasium_gives(name, mode):
    ours = raes_gym.make_vec(name, 3, "run", autoreset_mode=mode, max_episode_steps=12)
    theirs = gym.make_vec(name, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=12)
    assert ours.engine == "gymnasium"
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    found, expected = play_vector(ours, 50), play_vector(theirs, 50)
    for step in (
        *found,
        *expected,
    ):  # Gymnasium leaves these as each env gave them: ints, where ours are int64
        if "final_obs" in step[-1]:
            step[-1]["final_obs"] = [
                None if each is None else np.array(each) for each in step[-1]["final_obs"]
            ]
    assert_same(found, expected)
    ours.close()
    assert open_run("run").verify(replay=True).ok


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_batches_and_replays(kind):
    make_env = functools.partial(Sampler, SPACES[kind])
    ours = raes_gym.make_vec(make_env, 2, "run")
    assert_same(play_vector(ours, 9), play_vector(gym.vector.SyncVectorEnv([make_env] * 2), 9))
    ours.close()
    verification = open_run("run").verify(env=make_env)
    assert verification.ok, verification


def test_a_list_of_seeds_may_hold_none():
    envs, single = raes_gym.make_vec("Hopper-v5", 3), gym.make("Hopper-v5")
    envs.reset(seed=10)
    observations, _ = envs.reset(seed=[5, None, np.int64(5)])
    single.reset(seed=11)
    assert_same(observations[1], single.reset()[0])
    assert_same(observations[2], single.reset(seed=5)[0])


def test_the_call_that_opens_an_episode_is_neither_checked_nor_recorded():
    envs = raes_gym.make_vec(functools.partial(Counter, 1), 2, "run")
    envs.reset(seed=0)
    envs.step(np.ones((2, 1)))
    assert envs.step(np.full((2, 1), np.nan))[1].tolist() == [0, 0]
    envs.step(np.ones((2, 1)))
    envs.close()
    assert [episode.total_reward for episode in open_run("run").episodes] == [1] * 4


@pytest.mark.parametrize("actions", [[[0.0], [np.nan]], [[0.0]], [0.0, 0.0], None])
def test_one_bad_action_is_refused_before_any_slot_moves(actions):
    envs = raes_gym.make_vec(Counter, 2)
    envs.reset()
    with pytest.raises(ActionRefused):
        envs.step(actions)
    assert envs.step([[0.0], [0.0]])[0].tolist() == [[1], [1]]


def test_an_exception_in_one_slot_ends_that_episode_only():
    envs = raes_gym.make_vec(Fragile, 2, "run")
    envs.reset(seed=0)
    with pytest.raises(RuntimeError, match="gearbox"):
        envs.step(np.array([[1.0], [0.5]]))
    assert envs.step(np.zeros((2, 1)))[0].tolist() == [[0], [2]]
    envs.close()
    run = open_run("run")
    assert [(e.ending, e.steps) for e in run.episodes] == [
        ("simulator_fault", 0),
        ("interrupted", 0),
        ("interrupted", 2),
    ]
    assert run.verify(env=Fragile).ok


@pytest.mark.parametrize(
    "result",
    [
        (np.array([0.5]), 0.0, False, False, {}),
        (np.zeros(2, np.uint8), 0.0, False, False, {}),
        (np.zeros(1, np.uint8), None, False, False, {}),
        (np.zeros(1, np.uint8), np.zeros(2), False, False, {}),
        (np.zeros(1, np.uint8), 0.0, False, False, None),
        (np.zeros(1, np.uint8), 0.0, False, {}),
    ],
)
def test_a_result_that_does_not_fit_is_the_fault_of_its_slot_alone(result):
    class Odd(Counter):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Box(0, 255, (1,), np.uint8)

        def step(self, action):
            return result if action[0] else super().step(action)

    envs = raes_gym.make_vec(Odd, 2, "run")
    envs.reset()
    with pytest.raises(RaesGymError, match="env"):
        envs.step(np.array([[1.0], [0.0]]))
    envs.close()
    assert [(e.ending, e.steps) for e in open_run("run").episodes] == [
        ("simulator_fault", 0),
        ("interrupted", 1),
    ]


class Overdriven(gym.Wrapper):
    """Blows the simulation up on an action above 5."""

    def step(self, action):
        if action[0] > 5:
            self.unwrapped.data.qvel[:] = 1e12
        return super().step(action)


def test_instability_in_one_slot_truncates_it_with_its_last_good_observation():
    envs = raes_gym.make_vec("HalfCheetah-v5", 2, autoreset_mode="same_step", wrappers=[Overdriven])
    before, _ = envs.reset(seed=0)
    _, rewards, terminated, truncated, infos = envs.step(np.array([[0.5] * 6, [9] * 6]))
    assert (rewards[1], terminated.tolist(), truncated.tolist()) == (0, [False, False], [False, True])
    assert_same(infos["final_obs"][1], before[1])
    assert infos["_x_velocity"].tolist() == [True, False]


def test_stepping_an_ended_slot_is_an_error_where_autoreset_is_disabled():
    envs = raes_gym.make_vec(functools.partial(Counter, 1), 2, autoreset_mode="disabled")
    envs.reset()
    envs.step(np.zeros((2, 1)))
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(RaesGymError, match="slot 1"):
        envs.step(np.zeros((2, 1)))


def test_changing_a_returned_observation_changes_nothing_kept():
    envs = raes_gym.make_vec(Counter, 2, "run", autoreset_mode="disabled")
    envs.reset()
    envs.step(np.zeros((2, 1)))[0][:] = 99
    assert envs.reset(options={"reset_mask": np.array([True, False])})[0].tolist() == [[0], [1]]
    envs.close()
    assert open_run("run").episodes[0].observations.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("wrapper", "modes"),
    [
        (wrappers.NormalizeObservation, ["NextStep"]),
        (wrappers.FlattenObservation, ["NextStep", "Disabled"]),
        (wrappers.NormalizeReward, ["NextStep", "SameStep", "Disabled"]),
        (wrappers.ClipAction, ["NextStep", "SameStep", "Disabled"]),
        (wrappers.DictInfoToList, ["NextStep", "SameStep", "Disabled"]),
        (wrappers.RecordEpisodeStatistics, ["NextStep", "SameStep", "Disabled"]),
    ],
)
def test_gymnasiums_vector_wrappers_work_on_top(wrapper, modes):
    for mode in map(AutoresetMode, modes):
        ours = wrapper(raes_gym.make_vec("Hopper-v5", 2, autoreset_mode=mode))
        theirs = wrapper(gym.make_vec("Hopper-v5", 2, "sync", {"autoreset_mode": mode}))
        found, expected = play_vector(ours, 50), play_vector(theirs, 50)
        for step in (*found, *expected):
            if "episode" in step[-1]:
                del step[-1]["episode"]["t"]
        assert_same(found, expected)


def test_it_renders_a_frame_for_each_slot():
    ours = raes_gym.make_vec("CartPole-v1", 2, render_mode="rgb_array")
    theirs = gym.make_vec("CartPole-v1", 2, "sync", render_mode="rgb_array")
    ours.reset(seed=0)
    theirs.reset(seed=0)
    assert_same(ours.render(), theirs.render())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: raes_gym.make_vec("Hopper-v5", 0), "num_envs"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2, threads=0), "threads"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2, autoreset_mode="later"), "same_step"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2, gravity=1), "gravity"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2).reset(seed=[1]), "list of 2"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2).reset(seed=-1), "from 0"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2).reset(options={"reset_mask": [1, 0]}), "2 booleans"),
        (lambda: raes_gym.make_vec("Hopper-v5", 2).step(np.zeros((2, 3))), "reset"),
    ],
)
def test_bad_arguments_name_the_remedy(call, message):
    with pytest.raises(RaesGymError, match=message):
        call()


def test_counts_may_be_numpy_integers():
    envs = raes_gym.make_vec("CartPole-v1", np.int64(2), "run", threads=np.int64(1))
    assert len(envs.reset(seed=0)[0]) == 2
    envs.close()


def test_resets_without_steps_are_written_as_they_come(monkeypatch):
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 2000)
    envs = raes_gym.make_vec("CartPole-v1", 2, "run")
    for _ in range(100):
        envs.reset()
    assert len(envs.slots.episodes.log.rows) < 30
    envs.close()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_copying_a_vector_env_is_refused_with_the_remedy(duplicate):
    wrapped = raes_gym.RaesVectorWrapper(gym.make_vec("CartPole-v1", 2, "sync"), "run")
    for envs in (raes_gym.make_vec("Hopper-v5", 2), wrapped):
        with pytest.raises(RaesGymError, match="Make another"):
            duplicate(envs)
