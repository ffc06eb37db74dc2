"""A policy apart from a Ray worker, on a private cluster on loopback."""

import time

import raes_gym
from tests.evaluation.support import WALK
from tests.hosting.test_ray import _stay_on_loopback  # noqa: F401


def test_a_policy_that_hangs_loses_one_episode():
    mark = raes_gym.evaluate(WALK, "random", 2).episodes[1].seed % 1000

    def policy(observation):
        time.sleep(3600 * (observation[0] == mark))
        return [0.5]

    run = raes_gym.evaluate(WALK, policy, 3, deadline=0.5, on="ray", workers=1)
    assert [each.ending for each in run.episodes] == ["terminated", "participant_fault", "terminated"]
    assert "missed its deadline" in run.episodes[1].outcome.detail
