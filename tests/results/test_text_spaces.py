"""An env's own space of texts, as MiniGrid has, in a Minari dataset."""

import gymnasium as gym
import minari
import pytest
from gymnasium import spaces

import raes_gym


class Missions(gym.Space):
    def contains(self, x):
        return True


class Errands(gym.Env):
    observation_space = spaces.Dict(door=spaces.Discrete(2), mission=Missions())
    action_space = spaces.Discrete(2)

    def __init__(self, last):
        self.last = last

    def reset(self, *, seed=None, options=None):
        return {"door": 0, "mission": "go"}, {}

    def step(self, action):
        return {"door": 1, "mission": self.last}, 1.0, True, False, {}


def exported(last, **bounds):
    scenario = raes_gym.write_scenario(Errands(last), "rules.sdl.yaml", **bounds) if bounds else None
    with raes_gym.RaesWrapper(Errands(last), "run", scenario) as env:
        env.reset(seed=0)
        env.step(0)
    raes_gym.open_run("run").export("errands-v0", "minari")
    return minari.MinariDataset("errands-v0/data")


def test_texts_get_the_text_space_that_holds_them():
    dataset = exported("à la porte")
    assert dataset[0].observations["mission"] == ["go", "à la porte"]
    assert dataset.observation_space["mission"] == spaces.Text(10, min_length=0, charset=" aegloprtà")


def test_so_they_do_in_a_participants_view():
    episode = exported("stop", hide=["door", "reward"])[0]
    assert (episode.observations, episode.rewards.tolist()) == ({"mission": ["go", "stop"]}, [0])


def test_other_values_are_refused_by_the_name_of_their_space():
    with pytest.raises(raes_gym.InputError, match="has a Missions space, which Minari cannot hold"):
        exported([1, 2])
