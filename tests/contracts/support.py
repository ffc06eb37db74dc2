"""A scripted env, and all of upstream's checks in one call."""

import json

import gymnasium as gym
import numpy as np
from raes_conformance.conformance import validate_contract_payload

from raes_gym.api.write_scenario import write_scenario
from raes_gym.contracts.lifecycle import Lifecycle
from raes_gym.contracts.participant import EPISODE_CONTRACTS
from raes_gym.contracts.surfaces import decision_epoch, episode_events
from raes_gym.verification.validators import lifecycle_violations, schema_violations, snapshot_violations

WHO = "participant.behavior.participant"
GO, FINISH, CUT, CRASH, BOOST = range(5)
CARRIERS = (
    "participant_episode_results",
    "participant_episode_history",
    "participant_episode_closure_records",
    "participant_behavior_history",
)


class Scripted(gym.Env):
    """Each action says how its step ends. It shows its step count, a draw, and a secret."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Discrete(5)
    dt = 0.5

    def __init__(self, secret=7.0):
        self.secret = secret
        self.moves = 0  # calls of step, over all episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options == {"crash": True}:
            raise RuntimeError("no start state")
        self.count = 0
        return self._observation(), {}

    def step(self, action):
        self.moves += 1
        if action == CRASH:
            raise RuntimeError("the simulator broke")
        self.count += 1
        return self._observation(), self.count + self.secret, action == FINISH, action == CUT, {}

    def _observation(self):
        return np.array([self.count, self.np_random.random(), self.secret], np.float32)


def bounded(path="bounded.sdl.yaml", **bounds):
    """A scenario for `Scripted` that hides its secret, and the reward that gives the secret away."""
    return write_scenario(Scripted(), path, hide=["2", "reward"], **bounds)


def as_bytes(snapshot):
    return json.dumps({name: getattr(snapshot, name) for name in CARRIERS}).encode()


def lifecycle_in(snapshot):
    return Lifecycle(*(getattr(snapshot, name).get(WHO, []) for name in CARRIERS[:3]))


def all_violations(participant, snapshot):
    """Ours, and upstream's validators and JSON Schemas on every event."""
    lifecycle, events = lifecycle_in(snapshot), episode_events(snapshot, WHO)
    found = [*lifecycle_violations(WHO, lifecycle)]
    found += snapshot_violations(participant, snapshot, decision_epoch(events))
    for contract, payload in zip(
        EPISODE_CONTRACTS, (lifecycle.state, lifecycle.history, events), strict=True
    ):
        found += schema_violations(contract, payload)
    envelope = {"schema_version": "runtime-snapshot/v1", **json.loads(as_bytes(snapshot))}
    return found + list(validate_contract_payload("runtime-snapshot-v1", envelope))
