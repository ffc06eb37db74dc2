import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import typer

import raes_gym

EXAMPLES = Path(__file__).parents[1] / "examples"


def mean_return(run):
    return np.mean([episode.total_reward for episode in run.episodes])


@pytest.mark.parametrize(("name", "steps"), [("train_ppo.py", 25_000), ("train_torch.py", 15_000)])
def test_an_example_learns_and_records_what_it_played(name, steps):
    main = runpy.run_path(EXAMPLES / name)["main"]
    main(steps=steps, episodes=4, out=Path("out"))
    training, evaluation = raes_gym.open_run("out/training"), raes_gym.open_run("out/evaluation")
    assert not training.unsealed
    assert 0.8 * steps < sum(episode.steps for episode in training.episodes) <= steps
    # An untrained network's mean action is about zero.
    idle = raes_gym.evaluate("InvertedPendulum-v5", lambda _: np.zeros(1, np.float32), episodes=4)
    assert mean_return(evaluation) > 2 * mean_return(idle)
    # Weights do not pin a module that has code of its own.
    assert evaluation.request.policy.startswith("sb3:" if name == "train_ppo.py" else "unpinned:torch:")
    with pytest.raises(typer.BadParameter, match="exists already"):
        main(out=Path("out"))


class TwoSteps(gym.Env):
    """It observes 1, 2, 3 and pays 1 a step. Its episodes are terminated and truncated in turn."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes, self.count = self.episodes + 1, 1
        return np.float32([1]), {}

    def step(self, action):
        self.count += 1
        over, odd = self.count == 3, self.episodes % 2 == 1
        return np.float32([self.count]), 1.0, over and odd, over and not odd, {}


def test_the_torch_loop_skips_opening_calls_and_bootstraps_truncations_alone():
    example = runpy.run_path(EXAMPLES / "train_torch.py")
    envs, agent = raes_gym.make_vec(TwoSteps), example["Agent"](1, 1)
    state = envs.reset()[0], np.zeros(1, bool)
    gamma, trace = example["GAMMA"], example["GAMMA"] * example["LAMBDA"]
    for last_errors in (
        [1 - 2, 1 + gamma * 3 - 2],
        [1 + gamma * 3 - 2, 1 - 2],
    ):  # the second begins at a reset
        rollout, *state = example["collect"](envs, agent, *state)
        batch = example["transitions_of"](rollout, value=lambda observations: observations[..., 0])
        assert batch["observations"][:4, 0].tolist() == [1, 2, 1, 2]
        expected = [each for error in last_errors for each in (1 + gamma * 2 - 1 + trace * error, error)]
        torch.testing.assert_close(batch["advantages"][:4], torch.tensor(expected))
