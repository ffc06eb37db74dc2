"""Values as other people's envs give them."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import raes_gym
from raes_gym import RaesVectorWrapper, RaesWrapper, open_run


class Missions(gym.Space):
    def sample(self, mask=None):
        return "wait"

    def contains(self, x):
        return isinstance(x, str)

    def __eq__(self, other):
        return isinstance(other, Missions)


class Errand(gym.Env):
    observation_space = gym.spaces.Dict(mission=Missions(), left=gym.spaces.Discrete(3))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 2
        return {"mission": "fetch the key", "left": 2}, {}

    def step(self, action):
        self.left -= 1
        return {"mission": f"{self.left} to go", "left": self.left}, self.reward, self.left == 0, False, {}


def played_alone(make, actions):
    with RaesWrapper(make(), "alone") as env:
        env.reset(seed=0)
        for action in actions:
            env.step(action)
    return open_run("alone")


def played_in_slots(make, actions):
    envs = raes_gym.make_vec(make, 2, "slots")
    envs.reset(seed=0)
    for action in actions:
        envs.step(np.array([action] * 2))
    envs.close()
    return open_run("slots")


def evaluated(make, actions):
    return raes_gym.evaluate(make, lambda _: actions[0], 1, workers=1)


EVERY_WAY = pytest.mark.parametrize("play", [played_alone, played_in_slots, evaluated])


@EVERY_WAY
def test_a_custom_space_of_strings_is_recorded(play):
    run = play(Errand, [0, 0])
    assert run.episodes[0].observations["mission"] == ("fetch the key", "1 to go", "0 to go")
    assert run.verify(env=Errand).ok


@EVERY_WAY
@pytest.mark.parametrize(
    "reward", [np.array([0.5]), np.float16(0.5), torch.tensor([0.5], dtype=torch.bfloat16)], ids=str
)
def test_any_reward_that_is_one_number_counts(play, reward):
    assert play(lambda: Errand(reward), [0, 0]).episodes[0].rewards.tolist() == [0.5, 0.5]


class Slider(gym.Env):
    """It takes nothing but tensors, and gives them with gradients and in bfloat16."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return torch.zeros(2, dtype=torch.bfloat16), {}

    def step(self, action):
        self.place = torch.clamp(action, -1, 1) * torch.ones(2, requires_grad=True)
        return (
            self.place,
            self.place.sum(),
            torch.tensor(True),
            torch.tensor(False),
            {"gap": self.place.max()},
        )


def test_tensors_pass_through_the_wrapper_unchanged():
    with RaesWrapper(Slider(), "run", info_keys=["gap"]) as env:
        env.reset(seed=0)
        assert env.step(torch.tensor([0.5, 3], dtype=torch.bfloat16))[0] is env.unwrapped.place
    (episode,) = open_run("run").episodes
    assert (episode.observations.tolist(), episode.infos) == ([[0, 0], [0.5, 1]], {"gap": [None, 1.0]})
    assert open_run("run").verify(env=Slider).ok


@pytest.mark.parametrize("play", [played_in_slots, evaluated])
def test_an_env_that_gives_tensors_is_sent_tensors(play):
    run = play(Slider, [np.float32([0.5, 3])])
    assert (run.episodes[0].ending, run.episodes[0].total_reward) == ("terminated", 1.5)
    assert run.verify(env=Slider).ok


class Road(gym.Env):
    observation_space, action_space, cells = gym.spaces.Box(0, 1, (5,)), gym.spaces.Discrete(2), 16

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets = getattr(self, "resets", 0) + 1
        self.observation_space = gym.spaces.Box(0, 1, (self.cells,))
        return np.zeros(self.cells, np.float32), {}

    def step(self, action):
        return np.ones(self.cells, np.float32), 1.0, True, False, {}


def test_spaces_are_those_after_the_first_reset():
    with RaesWrapper(Road(), "run") as env:
        env.reset(seed=0)
        env.step(0)
    assert (env.observation_space.shape, env.unwrapped.resets) == ((16,), 1)
    assert open_run("run").episodes[0].observations.shape == (2, 16)
    assert open_run("run").verify(env=Road).ok


class Legacy(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (1,), np.float64), gym.spaces.Discrete(2)

    def __init__(self):
        self.np_random = np.random.RandomState()

    def reset(self, *, seed=None, options=None):
        return self.np_random.normal(size=1), {}

    def step(self, action):
        return self.np_random.normal(size=2)[:1], 1.0, True, False, {}


def test_unseeded_episodes_of_a_legacy_generator_replay():
    with RaesWrapper(Legacy(), "run") as env:
        for _ in range(2):
            env.reset()
            env.step(0)
    assert open_run("run").verify(env=Legacy).ok


class NoFinalObservation(gym.vector.VectorWrapper):
    def step(self, actions):
        return *map(torch.as_tensor, self.env.step(actions)[:4]), {}


def test_a_last_observation_that_the_env_withholds_is_not_invented():
    mode = {"autoreset_mode": AutoresetMode.SAME_STEP}
    inner = gym.make_vec("CartPole-v1", 1, "sync", vector_kwargs=mode, max_episode_steps=2)
    envs = RaesVectorWrapper(NoFinalObservation(inner), "run")
    envs.reset(seed=0)
    for _ in range(3):
        envs.step(np.ones(1, int))
    envs.close()
    ended, cut = open_run("run").episodes
    assert (ended.entry.last_observation_unknown, cut.entry.last_observation_unknown) == (True, None)
    assert np.isnan(ended.observations).all(axis=1).tolist() == [False, False, True]
    assert not np.isnan(cut.observations).any()
    assert open_run("run").verify().ok


def test_each_slot_keeps_its_own_arguments():
    gravities = iter([10.0, 2.0])
    task = played_in_slots(lambda: gym.make("Pendulum-v1", g=next(gravities)), []).episodes[0].task
    assert [task.recipe_of(slot).kwargs for slot in (0, 1)] == [{"g": 10.0}, {"g": 2.0}]


class OwnChoices(gym.spaces.Discrete):
    pass


class OnlyInts(Errand):
    action_space = OwnChoices(2)

    def step(self, action):
        assert type(action) is int
        return super().step(action)


@pytest.mark.parametrize("play", [played_in_slots, evaluated])
def test_an_env_with_its_own_kind_of_discrete_space_is_sent_python_ints(play):
    run = play(OnlyInts, [np.int64(1)] * 2)
    assert (run.episodes[0].ending, run.verify(env=OnlyInts).ok) == ("terminated", True)


def test_a_vector_env_that_names_no_mode_must_show_its_final_observations():
    for mode in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP):
        inner = gym.make_vec(
            "CartPole-v1", 1, "sync", vector_kwargs={"autoreset_mode": mode}, max_episode_steps=1
        )
        silent = Silent(inner)
        envs = RaesVectorWrapper(silent, mode.name)
        envs.reset(seed=0)
        with (
            contextlib.nullcontext()
            if mode is AutoresetMode.SAME_STEP
            else pytest.raises(raes_gym.InputError)
        ):
            envs.step(np.ones(1, int))
        envs.close()
    assert open_run("SAME_STEP").episodes[0].ending == "truncated"


class Silent(gym.vector.VectorEnv):
    def __init__(self, envs):
        self.reset, self.step, self.num_envs = envs.reset, envs.step, 1
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space
