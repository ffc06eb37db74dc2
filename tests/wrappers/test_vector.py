import functools

import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import raes_gym
from raes_gym import ActionRefused, RaesGymError, RaesVectorWrapper, open_run
from tests.toy import Counter, assert_same, play_vector


def fresh_counter(length, **kwargs):
    return gym.wrappers.TransformObservation(Counter(length, **kwargs), np.copy, None)


def counters(mode, **kwargs):
    makers = [functools.partial(fresh_counter, length, **kwargs) for length in (2, 3)]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_mode_gives_whole_episodes_of_unequal_length(mode):
    info = lambda count: {"count": count, "success": count == 3}  # noqa: E731
    envs = RaesVectorWrapper(counters(mode, info=info), "run", info_keys=["count"])
    assert_same(play_vector(envs, 12), play_vector(counters(mode, info=info), 12))
    envs.close()
    for slot, length in enumerate((2, 3)):
        whole = [e for e in open_run("run").episodes if e.entry.slot == slot and e.ending == "terminated"]
        assert len(whole) == 12 // (length + (mode is AutoresetMode.NEXT_STEP))
        for episode in whole:
            assert episode.observations[:, 0].tolist() == episode.infos["count"] == [*range(length + 1)]
            assert episode.success is (length == 3)


@pytest.mark.parametrize("vectorization", ["sync", "async"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_episodes_replay_and_have_the_digests_of_make_vec_and_the_single_wrapper(vectorization, mode):
    beneath = gym.make_vec("Hopper-v5", 2, vectorization, {"autoreset_mode": mode})
    for envs in (
        RaesVectorWrapper(beneath, "wrapped"),
        raes_gym.make_vec("Hopper-v5", 2, "own", autoreset_mode=mode),
    ):
        play_vector(envs, 150)
        envs.close()
    wrapped = open_run("wrapped")
    assert wrapped.digest == open_run("own").digest
    assert wrapped.verify(replay=True).ok
    single = raes_gym.make("Hopper-v5")
    second_slot = [episode for episode in wrapped.episodes if episode.entry.slot == 1][:-1]
    assert len(second_slot) > 1
    for episode in second_slot:
        single.reset(seed=episode.seed)
        for action in episode.actions:
            single.step(action)
        assert single.last_episode.digest == episode.digest


def test_replay_finds_a_final_observation_that_the_vector_env_beneath_let_reset_overwrite():
    envs = RaesVectorWrapper(
        gym.vector.SyncVectorEnv([Counter], autoreset_mode=AutoresetMode.SAME_STEP), "run"
    )
    play_vector(envs, 3)
    envs.close()
    assert "at step 3: the observation" in open_run("run").verify(env=Counter).replay.problems[0]


def test_an_unseeded_vector_env_replays_and_a_later_episode_is_restored():
    envs = RaesVectorWrapper(gym.make_vec("CartPole-v1", 2, "sync"), "run", keep="actions")
    envs.reset()
    for _ in range(50):
        envs.step(np.zeros(2, int))
    envs.close()
    run = open_run("run")
    assert run.verify(replay=True).ok
    assert len(run.restore(6).observations) == run.episodes[6].steps + 1


def test_the_action_that_opens_an_episode_is_not_checked_and_any_other_is():
    envs = RaesVectorWrapper(counters(AutoresetMode.NEXT_STEP), "run")
    envs.reset(seed=0)
    for _ in range(2):
        envs.step(np.zeros((2, 1)))
    with pytest.raises(ActionRefused):
        envs.step(np.array([[0], [np.nan]]))
    assert envs.step(np.array([[np.nan], [0]]))[0].tolist() == [[0], [3]]


def test_the_callers_reset_mask_is_left_in_its_dict_and_other_slots_go_on():
    envs = RaesVectorWrapper(counters(AutoresetMode.DISABLED), "run")
    envs.reset(seed=0)
    envs.step(np.zeros((2, 1)))
    options = {"reset_mask": np.array([True, False])}
    envs.reset(options=options)
    envs.close()
    assert "reset_mask" in options
    assert [(e.entry.slot, e.ending, e.steps) for e in open_run("run").episodes] == [
        (0, "reset", 1),
        (0, "interrupted", 0),
        (1, "interrupted", 1),
    ]


def test_envpool_is_recorded_and_its_replay_is_not_checked():
    envs = RaesVectorWrapper(envpool.make_gymnasium("Hopper-v5", num_envs=3), "run")
    envs.reset()
    returns, ended = np.zeros(3), []
    for _ in range(80):
        _, rewards, terminated, _, _ = envs.step(np.ones((3, 3)))
        returns += rewards
        ended += returns[terminated].tolist()
        returns[terminated] = 0
    envs.reset(options={"reset_mask": np.array([False, True, False])})
    envs.close()
    run = open_run("run")
    assert [episode.total_reward for episode in run.episodes if episode.ending == "terminated"] == ended != []
    assert run.verify().ok
    for env in (None, "Hopper-v5"):
        verification = run.verify(replay=True, env=env)
        assert (verification.ok, verification.replay.status) == (False, "not checked")
        assert "hides its seeds" in verification.replay.reason


def test_a_vector_env_that_does_not_say_when_it_resets_is_refused_at_its_first_ending():
    envs = gym.make_vec("CartPole-v1", 2)
    envs.metadata = {}
    wrapped = RaesVectorWrapper(envs, "run")
    wrapped.reset(seed=0)
    with pytest.raises(RaesGymError, match="autoreset_mode"):
        list(map(wrapped.step, np.zeros((100, 2), int)))


def test_its_recording_compares_as_identical_to_that_of_make_vec():
    wrapped = raes_gym.RaesVectorWrapper(gym.make_vec("CartPole-v1", 2, "sync"), "wrapped")
    for envs in (wrapped, raes_gym.make_vec("CartPole-v1", 2, "made")):
        envs.reset(seed=0)
        envs.step(np.ones(2, int))
        envs.close()
    assert raes_gym.open_run("wrapped").compare("made").identical
