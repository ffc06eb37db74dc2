import pytest
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import raes_gym


def test_a_call_of_make_vec_env_works_as_it_is():
    keywords = {
        "n_envs": 3,
        "seed": 1,
        "env_kwargs": {"sutton_barto_reward": True},
        "wrapper_class": FrameStackObservation,
        "wrapper_kwargs": {"stack_size": 2},
    }
    ours, theirs = (make("CartPole-v1", **keywords) for make in (raes_gym.make_sb3_vec, make_vec_env))
    first = ours.reset()
    assert first.shape == (3, 2, 4)
    assert first.tolist() == theirs.reset().tolist()
    assert ours.step([0, 0, 0])[1].tolist() == [0, 0, 0]  # the plain env pays 1
    ours.close()


@pytest.mark.parametrize(
    ("keywords", "remedy"),
    [
        ({"monitor_dir": "logs"}, "VecMonitor"),
        ({"vec_env_cls": SubprocVecEnv}, "workers="),
        ({"num_envs": 2, "n_envs": 4}, "Give one of them"),
    ],
)
def test_what_has_no_meaning_here_is_refused_with_a_remedy(keywords, remedy):
    with pytest.raises(raes_gym.InputError, match=remedy):
        raes_gym.make_sb3_vec("CartPole-v1", **keywords)
