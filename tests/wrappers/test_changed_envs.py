"""A curriculum that changes the env through the wrapper is noted, so that its honest run does not fail."""

import gymnasium as gym
import pytest

import raes_gym


class Curriculum(gym.Wrapper):
    def harden(self):
        self.unwrapped.gravity = 20.0


@pytest.mark.parametrize(
    ("use", "changed", "status"),
    [
        (lambda envs: envs.set_attr("gravity", 20.0), "set_attr(gravity)", "not checked"),
        (lambda envs: envs.call("harden"), "call(harden)", "not checked"),
        (lambda envs: envs.get_attr("gravity"), None, "passed"),
    ],
)
def test_a_change_through_gymnasiums_attributes_is_noted(use, changed, status):
    def made():
        return Curriculum(gym.make("CartPole-v1"))

    envs = gym.vector.SyncVectorEnv([lambda: raes_gym.RaesWrapper(made(), record="run")])
    envs.reset(seed=0)
    use(envs)
    envs.step([0])
    envs.close()
    run = raes_gym.open_run("run")
    assert run.episodes[0].entry.changed == changed
    assert run.verify(replay=True, env=made).replay.status == status
