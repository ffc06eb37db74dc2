"""A real Ray cluster on loopback, which asks no cloud metadata address: see `private_cluster`."""

import os
import time

import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import StorageError
from raes_gym.hosting.ray import private_cluster
from raes_gym.runs.store import LocalStore
from tests.evaluation.support import CRASHES, WALK, check_recovery, evidence, neural, stochastic, walk


@pytest.fixture(scope="module", autouse=True)
def _stay_on_loopback(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        yield


def test_with_no_cluster_a_private_one_lasts_as_long_as_the_evaluation():
    home, driver = os.environ["HOME"], os.getpid()

    def policy(observation):
        import ray

        assert (os.environ["HOME"], ray.util.get_node_ip_address()) == (home, "127.0.0.1")
        assert os.getpid() != driver
        return np.zeros(1)

    run = raes_gym.evaluate("Pendulum-v1", policy, 2, max_steps=2, on="ray", workers=1)
    assert [episode.ending for episode in run.episodes] == ["truncated"] * 2
    import ray

    assert not ray.is_initialized()
    assert os.environ["HOME"] == home


def test_a_policy_that_hangs_loses_one_episode():
    mark = raes_gym.evaluate(WALK, "random", 2).episodes[1].seed % 1000

    def policy(observation):
        time.sleep(3600 * (observation[0] == mark))
        return [0.5]

    run = raes_gym.evaluate(WALK, policy, 3, deadline=0.5, on="ray", workers=1)
    assert [each.ending for each in run.episodes] == ["terminated", "participant_fault", "terminated"]
    assert "missed its deadline" in run.episodes[1].outcome.detail


@pytest.fixture(scope="class")
def on():
    with private_cluster(2) as address:
        assert address.startswith("127.0.0.1:")
        yield f"ray:{address}"


class TestOnACluster:
    @pytest.mark.parametrize("request_of", [stochastic, neural])
    def test_the_result_is_that_of_one_process(self, on, request_of):
        assert evidence(request_of(on=on)) == evidence(request_of(workers=1))

    @pytest.mark.parametrize("crash", CRASHES)
    def test_a_kill_never_plays_a_trial_twice_unasked(self, on, crash):
        check_recovery(crash, on=on)

    def test_workers_that_do_not_share_the_directory_play_nothing(self, on, monkeypatch):
        monkeypatch.setattr(LocalStore, "__reduce__", lambda store: (LocalStore, (store.root / "elsewhere",)))
        with pytest.raises(StorageError, match="does not find the run"):
            walk(on=on)
        assert raes_gym.open_run("run").keys == {"run.json"}
