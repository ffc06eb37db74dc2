"""No wrapper or argument moves a hidden value into view."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import raes_gym
from raes_gym import RaesWrapper, ScenarioError


class Pair(gym.Env):
    """Shows its step count and a secret."""

    observation_space = gym.spaces.Box(0, 100, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, swap=False, order=None, render_mode=None):
        self.swap, self.order = swap, order or (lambda values: values)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 1
        return self._observation(), {}

    def step(self, action):
        self.count += 1
        return self._observation(), 1.0, self.count == 4, False, {}

    def _observation(self):
        return self.order(np.float32([99, self.count] if self.swap else [self.count, 99]))


gym.register("Pair-v0", Pair)
gym.register("SwappedPair-v0", Pair, kwargs={"swap": True})


def reverse(env):
    return wrappers.TransformObservation(env, lambda values: values[::-1].copy(), env.observation_space)


def stack(env):
    return wrappers.FrameStackObservation(env, 2, padding_type="zero")


class Peek(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation[::-1].copy(), *rest


@pytest.fixture(params=["written now", "written by 0.1.0"])
def scenario(request):
    path = raes_gym.write_scenario("Pair-v0", "pair.yaml", hide="1")
    if request.param == "written by 0.1.0":
        text, changes = re.subn(r"x-raes-gym:env: .*", "x-raes-gym:env: {id: Pair-v0}", path.read_text())
        assert changes == 1
        path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda path: raes_gym.make(path, swap=True), "argument swap is true, not the default"),
        (lambda path: raes_gym.make(path, order=np.flip), "has the argument order"),
        (lambda path: raes_gym.make_vec(path, 2, swap=True), "argument swap"),
        (lambda path: raes_gym.make_vec(path, 2, wrappers=[Peek]), r"beneath the view are \[Peek\]"),
        (lambda path: raes_gym.evaluate(path, "random", 1, env_kwargs={"swap": True}), "argument swap"),
        (lambda path: raes_gym.evaluate(path, "random", 1, wrappers=[Peek]), "Peek"),
        (lambda path: RaesWrapper(reverse(gym.make("Pair-v0")), scenario=path), "TransformObservation"),
        (lambda path: RaesWrapper(stack(gym.make("Pair-v0")), scenario=path), "FrameStackObservation"),
        (lambda path: RaesWrapper(gym.make("SwappedPair-v0"), scenario=path), "SwappedPair-v0, not Pair-v0"),
        (lambda path: RaesWrapper(Pair(swap=True), scenario=path), "argument swap is true"),
    ],
)
def test_another_env_is_refused(scenario, build, message):
    with pytest.raises(ScenarioError, match=message):
        build(scenario)


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    "build",
    [
        lambda path: raes_gym.make(path, render_mode="rgb_array", max_episode_steps=2),
        lambda path: RaesWrapper(Pair(), scenario=path),
        lambda path: RaesWrapper(wrappers.ClipReward(gym.make("Pair-v0"), 0, 1), scenario=path),
        lambda path: RaesWrapper(wrappers.RecordEpisodeStatistics(gym.make("Pair-v0")), scenario=path),
    ],
)
def test_what_moves_no_value_is_accepted(scenario, build):
    assert build(scenario).reset()[0].tolist() == [1]


def test_a_file_for_a_wrapped_env_takes_that_env_only():
    path = raes_gym.write_scenario(reverse(Pair()), "reversed.yaml", hide="0")
    assert RaesWrapper(reverse(Pair()), scenario=path).reset()[0].tolist() == [1]
    for other in (Pair(), reverse(Pair(swap=True)), reverse(reverse(Pair()))):
        with pytest.raises(ScenarioError, match="written for another env"):
            RaesWrapper(other, scenario=path)


def test_a_file_can_leave_an_argument_to_the_caller(scenario):
    scenario.write_text(scenario.read_text().replace("{id: Pair-v0", "{free_kwargs: [order], id: Pair-v0"))
    assert raes_gym.make(scenario, order=np.copy).reset()[0].tolist() == [1]


def test_a_scenario_that_hides_nothing_is_bound_to_its_spaces_alone():
    path = raes_gym.write_scenario("Hopper-v5", "open.yaml", max_steps=3)
    raes_gym.make(path, reset_noise_scale=0.1).close()
    with pytest.raises(ScenarioError, match=r"observation_space is Box\(12\), not Box\(11\)"):
        raes_gym.make(path, exclude_current_positions_from_observation=False)


def test_the_hopper_keeps_its_velocity_hidden():
    raes_gym.make("example:hopper", width=64, camera_name="track").close()
    with pytest.raises(ScenarioError, match="exclude_current_positions_from_observation"):
        raes_gym.make("example:hopper", exclude_current_positions_from_observation=False)


@pytest.fixture
def pair():
    return Path(raes_gym.write_scenario("Pair-v0", "pair.yaml", hide="1"))


def flat(observations):
    return np.reshape(observations, (len(observations), -1)).tolist()


@pytest.mark.parametrize("batched", [False, True])
def test_an_evaluation_stacks_the_view_and_records_the_env(pair, batched):
    seen = []

    def policy(observation):
        seen.append(np.ravel(observation[0] if batched else observation).tolist())
        return np.zeros(1, int) if batched else 0

    policy.batched, policy.width = batched, 1
    run = raes_gym.evaluate(pair, policy, 2, workers=1, wrappers=[reverse, stack])
    assert seen == [[0, 1], [1, 2], [2, 3]] * 2
    assert run.episodes[0].observations.tolist() == [[1, 99], [2, 99], [3, 99], [4, 99]]
    assert run.verify(replay=True).ok


def test_a_time_limit_among_the_wrappers_stays_beneath_the_recorder(pair):
    run = raes_gym.evaluate(pair, "random", 1, wrappers=[stack, lambda env: wrappers.TimeLimit(env, 2)])
    assert (run.episodes[0].ending, run.episodes[0].steps) == ("truncated", 2)


def test_an_evaluation_refuses_a_normaliser_that_still_learns(pair):
    with pytest.raises(raes_gym.InputError, match="update_running_mean"):
        raes_gym.evaluate(pair, "random", 1, wrappers=[wrappers.NormalizeObservation])


@pytest.mark.parametrize(
    ("mode", "later"), [("next_step", [[3, 4], [0, 1], [1, 2]]), ("same_step", [[0, 1], [1, 2], [2, 3]])]
)
def test_a_vector_env_stacks_the_view(pair, mode, later):
    envs = raes_gym.make_vec(pair, 2, wrappers=[stack], autoreset_mode=mode)
    assert envs.single_observation_space.shape == (2, 1)
    assert flat(envs.reset(seed=0)[0]) == [[0, 1]] * 2
    steps = [envs.step(np.zeros(2, int)) for _ in range(5)]
    assert [flat(step[0])[1] for step in steps] == [[1, 2], [2, 3], *later]
    if mode == "same_step":
        assert steps[2][4]["final_obs"][1].tolist() == [[3], [4]]
    envs.close()


def test_a_model_that_trained_on_a_stacked_view_is_evaluated_on_one(pair):
    from stable_baselines3 import A2C

    envs = raes_gym.make_sb3_vec(pair, 2, wrappers=[stack])
    assert flat(envs.reset()) == [[0, 1]] * 2
    *_, (observations, _, _, infos) = (envs.step(np.zeros(2, int)) for _ in range(3))
    assert (flat(observations), infos[0]["terminal_observation"].tolist()) == ([[0, 1]] * 2, [[3], [4]])
    model = A2C("MlpPolicy", envs).learn(10)
    envs.close()
    run = raes_gym.evaluate(pair, model, 2, workers=1, wrappers=[stack])
    assert [episode.ending for episode in run.episodes] == ["terminated"] * 2
