"""One scenario through every in-process interface. The same over HTTP is in tests/serving."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import raes_gym
from raes_gym.scenarios.scenario import example_scenarios
from tests.scenarios.support import secretive_text

BOUNDED = {
    "hopper": ("Hopper-v5", {"hide": "5:8", "action_limit": 0.5, "max_effort": 1.75, "max_seconds": 0.056}),
    "cartpole": ("CartPole-v1", {"hide": "1", "max_uses": {0: 3}, "max_steps": 6, "show_budgets": True}),
}


def erratic(space):
    """A policy whose action is a function of every bit that it sees."""

    def policy(observation):
        rng = np.random.default_rng(np.frombuffer(observation.tobytes(), np.uint8))
        return int(rng.integers(2)) if isinstance(space, gym.spaces.Discrete) else rng.uniform(-0.5, 0.5, 3)

    return policy


def evaluated(name, episodes=8):
    path = raes_gym.write_scenario(BOUNDED[name][0], "bounded.yaml", **BOUNDED[name][1])
    policy = erratic(raes_gym.make(path).action_space)
    return path, policy, raes_gym.evaluate(path, policy, episodes=episodes, seed=1, out="evaluated")


def play(env, policy, seed=None):
    observation, _ = env.reset(seed=seed)
    over = False
    while not over:
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        over = terminated or truncated


@pytest.mark.parametrize("name", BOUNDED)
def test_bounds_give_the_same_digests_everywhere(name):
    path, policy, run = evaluated(name)
    expected = {episode.seed: episode.digest for episode in run.episodes}
    assert len({episode.outcome.budget for episode in run.episodes}) >= 2

    for governed in (False, True):
        with raes_gym.make(path, governed=governed) as env:
            for seed, digest in list(expected.items())[: 4 if governed else None]:
                play(env, policy, seed)
                assert env.last_episode.digest == digest

    envs = raes_gym.make_vec(path, len(expected), record="vector")
    observations, _ = envs.reset(seed=list(expected))
    for _ in range(8):
        observations, *_ = envs.step(np.array([policy(row) for row in observations]))
    envs.close()
    episodes = raes_gym.open_run("vector").episodes
    assert {episode.seed: episode.digest for episode in episodes if episode.seed is not None} == expected

    path.unlink()
    assert run.verify(replay=True, full=True).ok


@pytest.mark.parametrize(
    "name",
    [pytest.param(each, marks=[pytest.mark.opengl] * ("pixels" in each)) for each in example_scenarios()],
)
@pytest.mark.filterwarnings("ignore:.*WARN")  # advice on infinite bounds and on checking a wrapper
def test_examples_are_proper_envs(name):
    check_env(raes_gym.make(name), skip_render_check=True)
    assert raes_gym.evaluate(name, "random", episodes=2, seed=0, out="run").verify(replay=True).ok


def secretive(secret):
    """The hidden effort limit differs too, though neither is reached."""
    path = Path(f"{secret}.yaml")
    path.write_text(secretive_text(secret, effort=50 + secret))
    return path


def refusal(env, action):
    with pytest.raises(raes_gym.ActionRefused) as refused:
        env.step(action)
    return str(refused.value)


def all_that_a_single_env_tells(path, governed):
    with raes_gym.make(path, governed=governed) as env:
        told = [repr(env.observation_space), repr(env.action_space)]
        for seed in (0, 1):
            told.append(env.reset(seed=seed))
            for _ in range(4):
                told += [env.decision_surface().model_dump_json(), env.context_view().model_dump_json()]
                told += [refusal(env, [0.9, 0]), refusal(env, [np.nan, 0]), env.action_masks()]
                told.append(env.step(np.float32([0.25, -0.5])))
        return [pickle.dumps(item) for item in told], env.last_episode


@pytest.mark.parametrize("governed", [False, True])
def test_a_single_env_leaks_nothing(governed):
    (told, episode), (other_told, other) = (
        all_that_a_single_env_tells(secretive(s), governed) for s in (1, 7)
    )
    assert told == other_told
    assert (episode.observations["key"][-1], other.observations["key"][-1]) == (1, 7)
    assert (episode.total_reward, other.total_reward) == (4, 28)
    assert other.infos == {"answer": [7] * 5, "steps": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_a_vector_env_leaks_nothing(mode):
    def told(path):
        envs = raes_gym.make_vec(path, 3, autoreset_mode=mode)
        items = [envs.reset(seed=0), refusal(envs, np.ones((3, 2)))]
        items += [envs.step(np.full((3, 2), 0.5)) for _ in range(9)]
        envs.close()
        assert ("final_obs" in items[5][-1]) == (mode == "same_step")
        return pickle.dumps(items)

    assert told(secretive(1)) == told(secretive(7))


def test_an_evaluated_policy_is_told_nothing_hidden():
    def told(secret):
        seen = []
        raes_gym.evaluate(
            secretive(secret),
            lambda obs: seen.append(obs) or np.zeros(2),
            episodes=2,
            seed=0,
            out=f"run{secret}",
        )
        assert len(seen) == 8
        return pickle.dumps(seen)

    assert told(1) == told(7)


def test_an_action_that_would_overspend_never_reaches_the_simulator():
    Path("a.yaml").write_text(secretive_text(1, effort=0.6))
    simulator = gym.make("Secretive-v0", answer=1).unwrapped
    env = raes_gym.RaesWrapper(simulator, scenario="a.yaml")
    env.reset(seed=0)
    before, *_ = env.step(np.full(2, 0.5))
    after, *rest = env.step(np.full(2, 0.5))
    np.testing.assert_equal(after, before)
    assert (rest[:3], simulator.steps) == ([0, False, True], 1)
    episode = env.last_episode
    assert (episode.ending, episode.outcome.budget, episode.steps) == ("budget_exhausted", "effort", 1)
    assert (episode.task.bounds.limits, episode.budget_used) == ({"effort": 0.6}, {"effort": 0.5})


def test_a_policy_that_misbehaves_loses_only_that_episode():
    actions = iter([None, [np.nan, 0], [0.6, 0], *[[0.0, 0.0]] * 4])

    def policy(observation):
        return np.array(next(actions) or 1 / 0)

    run = raes_gym.evaluate(secretive(1), policy, episodes=4, seed=0, out="run")
    endings = [episode.ending for episode in run.episodes]
    assert endings == ["participant_fault", "invalid_action", "invalid_action", "terminated"]
    assert run.verify(replay=True).ok


@pytest.mark.parametrize("build", [raes_gym.make, raes_gym.make_vec])
def test_a_scenario_that_does_not_fit_its_env_is_named(build):
    Path("mine.yaml").write_text(secretive_text(1).replace('"2:3"', '"2:9"'))
    with pytest.raises(raes_gym.RaesGymError, match=r"^mine\.yaml: x-raes-gym:channels\[1\]\.slice"):
        build("mine.yaml")
