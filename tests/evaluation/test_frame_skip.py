import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.episodes.frame_skip import step_seconds_of


class Repeat(gym.Wrapper):
    def __init__(self, env, times):
        super().__init__(env)
        self.times = times

    def step(self, action):
        for _ in range(self.times()):
            result = self.env.step(action)
        return result


class Twice(gym.Wrapper):
    def step(self, action):
        super().step(action)
        return super().step(action)


class ByAHelper(gym.Wrapper):
    def _hold(self, action):
        self.env.step(action)

    def step(self, action):
        self._hold(action)
        return self.env.step(action)


class Stated(Repeat):
    dt = 0.125


class Logging(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        for key in result[4]:
            print(key)
        print("stepped")
        return result


@pytest.mark.parametrize(
    ("wrap", "seconds"),
    [
        (lambda env: gym.wrappers.RepeatAction(env, 4), 0.2),
        (lambda env: gym.wrappers.MaxAndSkipObservation(Twice(env), 2), 0.2),
        (lambda env: Repeat(env, lambda: 8), 0.4),
        (ByAHelper, 0.1),
        (lambda env: Repeat(env, lambda: np.random.randint(2, 6)), None),
        (lambda env: Stated(env, lambda: np.random.randint(2, 4)), 0.125),
        (lambda env: Logging(gym.wrappers.FrameStackObservation(env, 3)), 0.05),
    ],
)
def test_a_step_lasts_as_long_as_all_that_it_makes_beneath(wrap, seconds, capsys):
    env = wrap(gym.make("Pendulum-v1"))
    np.random.seed(0)
    assert step_seconds_of(env) == seconds
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert not env.get_wrapper_attr("has_reset")
    assert capsys.readouterr().out == ""


def test_a_budget_of_seconds_holds_beneath_a_frame_skip():
    scenario = raes_gym.write_scenario("HalfCheetah-v5", "second.sdl.yaml", max_seconds=1)
    env = raes_gym.RaesWrapper(gym.wrappers.RepeatAction(gym.make("HalfCheetah-v5"), 4), scenario=scenario)
    env.reset(seed=0)
    while not any(env.step(np.zeros(6))[2:4]):
        pass
    assert env.unwrapped.data.time == pytest.approx(1)


def test_a_recorder_beneath_another_is_never_copied():
    with raes_gym.RaesWrapper(raes_gym.make("CartPole-v1", record="run")) as env:
        env.reset(seed=0)
        assert env.slot.task.step_seconds == 0.02
    assert raes_gym.open_run("run").verify().ok
