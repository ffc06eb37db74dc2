"""Envs, policies and stores for evaluations. Workers import this module, so it stays light."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np

import raes_gym
from raes_gym.envs.probe import PROBE_SEEDS
from raes_gym.evaluation.pinning import PACKAGE_HOMES
from raes_gym.runs.store import LocalStore

ROOT = Path(__file__).parents[2]
PACKAGE_HOMES.append(__file__)  # so that Walk is pinned, as the env of an installed package is


class Walk(gym.Env):
    """Shows its seed modulo 1,000 and its step, for 2 to 6 steps. A trial's reset adds a line to `log`."""

    observation_space = gym.spaces.Box(0, 1000, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, log=None, pause=0.0, breaks=None, mark=None, **ignored):
        self.log, self.pause, self.breaks, self.mark = log, pause, breaks, mark

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        is_trial = seed not in PROBE_SEEDS
        if self.log and is_trial:
            with Path(f"{self.log}.log").open("a") as file:
                file.write(f"{seed}\n")
        time.sleep(self.pause * is_trial)
        self.name, self.steps = seed % 1000, 0
        self._fail("reset")
        return self._seen(), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 2:
            self._fail("step")
        return self._seen(), float(action[0]), self.steps == 2 + self.name % 5, False, {}

    def _fail(self, call):
        if (self.breaks, self.mark) == (call, self.name):
            raise RuntimeError(f"broken {call}")

    def _seen(self):
        return np.array([self.name, self.steps], np.float64)


WALK = "EvaluationWalk-v0"
gym.register(WALK, Walk, max_episode_steps=50, disable_env_checker=True)


def logged_walk(pause=0.0):
    """The spec of a Walk that counts its resets in the working directory, wherever it runs."""
    kwargs = {"log": str(Path("resets").absolute()), "pause": pause}
    return gym.envs.registration.EnvSpec(WALK, Walk, max_episode_steps=50, kwargs=kwargs)


def resets():
    """How often each seed was played, counted apart from the run."""
    return Counter(Path("resets.log").read_text().split()) if Path("resets.log").exists() else Counter()


class Noisy:
    policy_id = "noisy"

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, observation):
        return self.rng.uniform(-1, 1, 1)


class Recurrent:
    """A stochastic recurrent network with a state and a generator for each row."""

    batched, width, policy_id = True, 4, "recurrent"

    def __init__(self, inputs):
        rng = np.random.default_rng(0)
        self.weights = [
            rng.normal(size=shape).astype(np.float32) for shape in [(inputs, 16), (16, 16), (16, 1)]
        ]
        self.state, self.rngs = np.zeros((self.width, 16), np.float32), {}

    def reset_rows(self, rows, seeds):
        self.state[rows] = 0
        self.rngs.update({row: np.random.default_rng(seed) for row, seed in zip(rows, seeds, strict=True)})

    def __call__(self, observations):
        inward, across, outward = self.weights
        self.state = np.tanh(observations.astype(np.float32) @ inward + self.state @ across)
        noise = [self.rngs[row].normal(size=1) for row in range(self.width)]
        return np.tanh(self.state @ outward + noise)


def torch_mlp():
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(11, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    network.batched, network.width = True, Recurrent.width
    return network


def stochastic(episodes=12, **where):
    return raes_gym.evaluate("Pendulum-v1", Noisy(), episodes, seed=3, max_steps=15, shard_size=3, **where)


def neural(episodes=12, **where):
    policies = {"Hopper-v5": torch_mlp(), "Pendulum-v1": Recurrent(3)}
    return raes_gym.evaluate(list(policies), policies, episodes, seed=3, max_steps=40, **where)


def evidence(run):
    """All that must not depend on where a request ran."""
    from tests.contracts.support import as_bytes

    assert not run.unsealed
    assert not {"simulator_fault", "invalid_action", "participant_fault"} & {e.ending for e in run.episodes}
    ends = run.episodes[0], run.episodes[-1]
    records = [(as_bytes(each.snapshot()), each.decision_surface(1).model_dump_json()) for each in ends]
    return run.digest, run.request.digest, [(each.episode_id, each.digest) for each in run.episodes], records


# Where a process dies: before or after it creates a key.
CRASHES = {
    "before the start marker": ("before", "shards/00001/start-0.json"),
    "started with no result": ("after", "shards/00001/start-0.json"),
    "data written but no result record": ("before", "shards/00001/result.json"),
    "result published but not collected": ("after", "shards/00001/result.json"),
    "all results in but no manifest": ("before", "manifest.json"),
}


class KillingStore(LocalStore):
    """Kills the process that reaches a point of the protocol first."""

    def __init__(self, root, crash):
        super().__init__(root)
        self.point, self.flag = CRASHES[crash], Path("killed").absolute()

    def create(self, key, content):
        self._reach("before", key)
        created = super().create(key, content)
        self._reach("after", key)
        return created

    def _reach(self, *point):
        if point == self.point and not self.flag.exists():
            self.flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def walk(out="run", pause=0.0, **options):
    """Three shards of two trials."""
    return raes_gym.evaluate(logged_walk(pause), Noisy(), 6, out=out, shard_size=2, **options)


def crashing_walk(crash, **where):
    from unittest import mock

    with mock.patch("raes_gym.api.evaluate.open_store", lambda out: KillingStore(out, crash)):
        return walk(**where)


def python(code, **options):
    """Starts a driver in a process of its own."""
    program = f"from tests.evaluation.support import *\n{code}"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-c", program], env=environment, **options)


def check_recovery(crash, **where):
    """Kills a worker or the driver at one point, and then recovers with the same call."""
    from raes_gym.core.errors import IncompleteRun

    undisturbed = raes_gym.evaluate(WALK, Noisy(), 6, shard_size=2)
    seeds = [str(episode.seed) for episode in undisturbed.episodes]
    is_unknown = crash in ("started with no result", "data written but no result record")
    once = Counter(seeds[:2] + seeds[4:] if crash == "started with no result" else seeds)
    if crash == "all results in but no manifest":
        assert python(f"crashing_walk({crash!r}, **{where!r})").wait() == -signal.SIGKILL
        assert raes_gym.open_run("run").unsealed
    calls = [lambda: crashing_walk(crash, **where), lambda: walk(**where)]
    for call in calls:
        try:
            run, complaint = call(), ""
        except IncompleteRun as error:
            run, complaint = raes_gym.open_run("run"), str(error)
        assert Path("killed").exists()
        assert resets() == once
        assert run.unknown_shards == [1] * is_unknown
        assert ("shard 1." in complaint and "--retry-unknown" in complaint) == is_unknown
        assert (run.manifest is None) == is_unknown
    if is_unknown:
        run = walk(retry_unknown=True, **where)
        assert resets() == once + Counter(seeds[2:4])
    assert run.manifest.retried == [1] * is_unknown
    assert run.digest == undisturbed.digest
    assert run.verify().ok
