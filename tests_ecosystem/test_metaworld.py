"""Meta-World's scripted experts, scored by its own evaluation code and by ours."""

import gymnasium as gym
import numpy as np
import pytest

import raes_gym

pytestmark = [pytest.mark.mujoco3, pytest.mark.filterwarnings("ignore::UserWarning")]
EPISODES = 10


def by_its_own_code(task, expert, max_steps):
    from metaworld import make_mt_envs
    from metaworld.evaluation import evaluation

    class Agent:
        def eval_action(self, observations):
            return np.array([expert(each) for each in observations])

        def reset(self, env_mask):
            pass

    def make():
        return make_mt_envs(task, seed=0, max_episode_steps=max_steps)

    return evaluation(Agent(), gym.vector.SyncVectorEnv([make], autoreset_mode="SameStep"), EPISODES)[0]


# push-v3's expert pushes on past its goal, so its success is gone at the last step.
@pytest.mark.parametrize(
    ("task", "max_steps", "rate"),
    [("push-v3", 150, 1), ("reach-v3", 150, 1), ("pick-place-v3", 150, 1), ("push-v3", 20, 0)],
)
def test_an_expert_scores_as_by_the_benchmarks_own_code(task, max_steps, rate):
    from metaworld.policies import ENV_POLICY_MAP

    def expert(observation):
        return ENV_POLICY_MAP[task]().get_action(observation.copy())

    options = {"env_kwargs": {"env_name": task, "seed": 0}, "max_steps": max_steps, "shard_size": EPISODES}
    run = raes_gym.evaluate("Meta-World/MT1", expert, EPISODES, success="any", **options)
    assert run.summary().tasks[0].success_rate.value == by_its_own_code(task, expert, max_steps) == rate
    assert len({each.observations[0].tobytes() for each in run.episodes}) >= 8  # of 50 goals, with repeats
