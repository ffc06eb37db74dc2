"""Tiny envs with literal answers, and ways to play them."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes its step count in a buffer that it reuses, pays the action, and ends after `length` steps."""

    def __init__(self, length=3, flags=(True, False), info=None):
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.length, self.flags, self.info = length, flags, info or (lambda count: {})
        self.count = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, self.info(0)

    def step(self, action):
        self.count += 1
        flags = self.flags if self.count[0] == self.length else (False, False)
        return self.count, float(action[0]), *flags, self.info(int(self.count[0]))


class Fragile(Counter):
    """Raises on an action above 0.9."""

    def step(self, action):
        if action[0] > 0.9:
            raise RuntimeError("the gearbox broke")
        return super().step(action)


class Sampler(gym.Env):
    """Observes seeded samples of any space, and ends after three steps."""

    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.count += 1
        return self.observation_space.sample(), 0.5, self.count == 3, False, {}


_BOX = spaces.Box(-1, 1, (2,), np.float32)
SPACES = {
    "box": spaces.Box(np.array([[-np.inf, 0], [1, 2]]), np.inf, (2, 2), np.float64),
    "scalar": spaces.Box(-1, 1, (), np.float32),
    "image": spaces.Box(0, 255, (4, 3, 3), np.uint8),
    "whole": spaces.Box(-(2**62), 2**62, (2,), np.int64),
    "flags": spaces.Box(0, 1, (3,), bool),
    "discrete": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -1]]),
    "multi_binary": spaces.MultiBinary([2, 3]),
    "text": spaces.Text(6, min_length=0, charset='aé"\\\n😀'),
    "dict": spaces.Dict([("z/#", _BOX), ("a", spaces.Discrete(3))]),
    "tuple": spaces.Tuple([spaces.Discrete(3), _BOX]),
    "sequence": spaces.Sequence(_BOX),
    "stacked": spaces.Sequence(spaces.Dict(a=_BOX, b=spaces.Discrete(2)), stack=True),
    "graph": spaces.Graph(_BOX, spaces.Discrete(3)),
    "edgeless": spaces.Graph(spaces.Discrete(4), None),
    "one_of": spaces.OneOf([spaces.Discrete(2), _BOX]),
    "nested": spaces.Dict(
        seen=spaces.Tuple([_BOX, spaces.Dict(word=spaces.Text(3))]),
        heard=spaces.Sequence(spaces.OneOf([spaces.Text(2), spaces.Tuple([spaces.MultiBinary(2), _BOX])])),
    ),
}


def act(value):
    return np.array([value], np.float32)


def play(env, episodes=1, seed=0):
    """Random episodes, of which only the first is given a seed. Returns copies of all that came back."""
    env.action_space.seed(seed)
    seen = []
    for episode in range(episodes):
        seen.append(copy.deepcopy(env.reset(seed=seed if episode == 0 else None)))
        while True:
            seen.append(copy.deepcopy(env.step(env.action_space.sample())))
            if seen[-1][2] or seen[-1][3]:
                break
    return seen


def play_vector(envs, steps, seed=0):
    """Seeded random steps in any autoreset mode. Returns copies of all that came back."""
    envs.action_space.seed(seed)
    seen = [copy.deepcopy(envs.reset(seed=seed))]
    for _ in range(steps):
        seen.append(copy.deepcopy(envs.step(envs.action_space.sample())))
        ended = seen[-1][2] | seen[-1][3]
        if envs.unwrapped.autoreset_mode is gym.vector.AutoresetMode.DISABLED and ended.any():
            seen.append(copy.deepcopy(envs.reset(options={"reset_mask": ended})))
    return seen


def assert_same(found, expected):
    """Equal in type, dtype and every bit, at any depth."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype != object:
            assert found.tobytes() == expected.tobytes()
            return
    elif not isinstance(expected, list | tuple):
        assert found == expected
        return
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)
