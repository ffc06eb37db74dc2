"""Small scenarios and envs for the tests of bounds."""

import gymnasium as gym
import numpy as np
import yaml
from gymnasium.spaces import Box, Discrete

from raes_gym.scenarios.authoring import Draft, sdl_text
from raes_gym.scenarios.scenario import example_scenarios, parse_scenario

VECTOR = Box(-10, 10, (4,), np.float32)
FORCE = Box(-1, 1, (2,), np.float32)
CHOICE = Discrete(4)
WHOLE = {"ref": "all"}


def numbers(count, low=None, high=None):
    bounds = {word: x for word, x in (("minimum", low), ("maximum", high)) if x is not None}
    sizes = {"cardinality": "many", "min_items": count, "max_items": count, "unique_items": False}
    return {"value_type": "number", **bounds, **sizes}


def text_of(contracts=None, bindings=(), shown=(WHOLE,), hidden=(), budgets=None, env=None):
    contracts = contracts or {"push": {"force": numbers(2, -1, 1)}}
    return sdl_text(Draft("test", "A test.", contracts, bindings, shown, hidden, env or {}, budgets or {}))


def rules_of(observations=VECTOR, actions=FORCE, step_seconds=0.1, **parts):
    return parse_scenario(text_of(**parts), "test.yaml").bind(observations, actions, step_seconds)


def unused(ledger, count):
    """The use of a batch of episodes that have just begun."""
    return np.zeros((len(ledger.unused), count))


def edited(example, path, value):
    """An example's text with one value replaced. A path that starts "@x" leads to x-raes-gym:x."""
    document = yaml.safe_load(example_scenarios()[f"example:{example}"].read_text())
    place = document
    if path[0].startswith("@"):
        place = document["behavior_specifications"]["episode"]["extensions"]
        path = [path[0].replace("@", "x-raes-gym:"), *path[1:]]
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return yaml.safe_dump(document, sort_keys=False)


class Secretive(gym.Env):
    """All that depends on `secret` is hidden by `secretive_text`: two values, an info key and the reward."""

    observation_space = gym.spaces.Dict(state=Box(-100, 100, (4,), np.float64), key=Box(-100, 100, (1,)))
    action_space = FORCE

    def __init__(self, answer=0.0):
        self.secret = answer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self._observation(), self._info()

    def step(self, action):
        self.position = self.position + action
        self.steps += 1
        return self._observation(), self.secret, self.steps == 4, False, self._info()

    def _observation(self):
        state = np.array([self.position[0], self.secret, self.position[1], self.secret + self.steps])
        return {"state": state, "key": np.float32([self.secret])}

    def _info(self):
        return {
            "steps": self.steps,
            "answer": self.secret,
            "undeclared": self.secret,
            "success": self.secret > 1,
        }


gym.register("Secretive-v0", Secretive)


def secretive_text(secret, effort=50):
    return text_of(
        env={"id": "Secretive-v0", "kwargs": {"answer": secret}},
        contracts={"push": {"force": numbers(2, -0.5, 0.5)}},
        shown=[
            {"ref": "x", "key": "state", "slice": "0:1"},
            {"ref": "y", "key": "state", "slice": "2:3"},
            {"ref": "clock", "of": "info", "key": "steps"},
        ],
        hidden=[{"ref": "key", "key": "key"}, {"ref": "answer", "of": "info", "key": "answer"}],
        budgets={"effort": effort},
    )
