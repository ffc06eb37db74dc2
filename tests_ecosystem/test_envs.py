"""Each env through each feature, with no wrapper of the user's."""

import contextlib
import functools

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest

import raes_gym
from raes_gym.episodes.recipe import Seeding
from tests_ecosystem.envs import CASES, each_env, gymnax_cart_poles

EPISODES, STEPS = 4, 12


def make(name):
    env, kwargs = CASES[name][:2]
    return env() if callable(env) else gym.make(env, **kwargs)


def evaluate(name, workers):
    env, kwargs = CASES[name][:2]
    options = {"env_kwargs": kwargs, "max_steps": STEPS, "shard_size": 2, "workers": workers}
    return raes_gym.evaluate(env, "random", EPISODES, **options)


@functools.cache
def evaluated(name):
    return evaluate(name, 1)


def maker(name):
    """What replay must be given: nothing for a registered id."""
    return CASES[name].env if callable(CASES[name].env) else None


def check_replay(name, run):
    result = run.verify(replay=True, env=maker(name))
    assert (result.integrity.status, result.conformance.status) == ("passed", "passed"), result
    if name == "pusht":  # its reward varies in the last bit
        assert result.replay.status != "failed", result
        result = run.verify(replay=True, tolerance=1e-9)
    if name == "nasim" and run.request is None:  # a recording leaves NumPy's global generator to the user
        assert result.replay.status != "failed", result
    else:
        assert result.ok, result


@each_env
def test_recording_changes_nothing_and_replays(name):
    def play(env):
        np.random.seed(0)
        space, paid = env.action_space, []
        space.seed(0)
        with contextlib.closing(env):
            for seed in (0, None):
                env.reset(seed=seed)
                for _ in range(STEPS):
                    action = space.sample()
                    _, reward, *flags, _ = env.step(int(action) if name == "nasim" else action)
                    paid.append(float(reward))
                    if any(flags):
                        break
        return paid

    paid = play(raes_gym.RaesWrapper(make(name), "run"))
    run = raes_gym.open_run("run")
    assert [reward for each in run.episodes for reward in each.rewards] == paid
    assert paid == pytest.approx(play(make(name)), rel=1e-12)
    check_replay(name, run)


@each_env
def test_two_slots_record_and_replay(name):
    env, kwargs = CASES[name][:2]
    with contextlib.closing(raes_gym.make_vec(env, 2, "run", **kwargs)) as envs:
        envs.action_space.seed(0)
        for seed in (0, None):
            envs.reset(seed=seed)
            for _ in range(STEPS):
                envs.step(envs.action_space.sample())
    run = raes_gym.open_run("run")
    assert len(run.episodes) >= 4
    assert "simulator_fault" not in {each.ending for each in run.episodes}
    check_replay(name, run)


@each_env
def test_trials_are_varied_and_replay(name):
    run = evaluated(name)
    assert {each.ending for each in run.episodes} <= {"terminated", "truncated"}
    assert len({each.digest for each in run.episodes}) == EPISODES
    seeding = run.request.tasks[0].task.env.seeding or Seeding()
    assert (seeding.by, seeding.bits) == CASES[name][2:]
    check_replay(name, run)


@each_env
def test_two_workers_play_the_episodes_of_one(name):
    one, two = evaluated(name), evaluate(name, 2)
    if name == "pusht":
        assert [x.total_reward for x in two.episodes] == pytest.approx([x.total_reward for x in one.episodes])
    else:
        assert two.digest == one.digest


@each_env
def test_a_video_shows_the_episode(name):
    if name in ("nasim", "gymnax"):  # they draw no arrays
        with pytest.raises(raes_gym.RaesGymError, match="No video"):
            evaluated(name).video(0, "episode.mp4", maker(name))
        return
    frames = imageio_ffmpeg.read_frames(str(evaluated(name).video(0, "episode.mp4")))
    next(frames)  # the header
    pictures = [np.frombuffer(each, np.uint8) for each in frames]
    assert min(each.std() for each in pictures) > 5
    assert not np.array_equal(pictures[0], pictures[-1])


def test_nasim_takes_a_policys_numpy_integers():
    run = raes_gym.evaluate(CASES["nasim"].env, lambda seen: np.int64(3), 2, max_steps=3)
    assert [each.ending for each in run.episodes] == ["truncated"] * 2


def test_gymnaxs_vector_env_records_and_is_scored():
    with contextlib.closing(raes_gym.RaesVectorWrapper(gymnax_cart_poles(), "run")) as envs:
        envs.reset(seed=0)
        for _ in range(25):
            envs.step(np.ones(2, int))
    recorded = raes_gym.open_run("run")
    assert recorded.verify().ok
    # Pushing one way topples the pole in 8 to 11 steps.
    assert [8 <= each.steps <= 11 for each in recorded.episodes if each.ending == "terminated"] == [True] * 4
    run = raes_gym.evaluate(gymnax_cart_poles, lambda seen: 1, 6)
    assert [(each.ending, 8 <= each.total_reward <= 11) for each in run.episodes] == [
        ("terminated", True)
    ] * 6
    assert len({each.digest for each in run.episodes}) == 6
