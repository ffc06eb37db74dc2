"""An env whose observation is the number of steps that its simulator has taken."""

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    observation_space = gym.spaces.Box(0, 1000, (1,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, length=3, breaks=None):
        self.length, self.breaks = length, breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.breaks == "reset":
            raise RuntimeError("the answer is 42")
        self.count = 0
        return np.float32([0]), {"seed": seed}

    def step(self, action):
        if self.breaks == "step" and self.count:
            raise RuntimeError("the answer is 42")
        self.count += 1
        return np.float32([self.count]), -1.0, self.count == self.length, False, {}


gym.register("Counter-v0", Counter)


def endings(run):
    return [(episode.ending, episode.steps) for episode in run.episodes]
