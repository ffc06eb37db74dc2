"""Entrants of every character play one scenario under deadlines, as an organiser would run them."""

import gc
import json
import os
import pickle
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.evaluation.policies import apart, policy_pipe
from tests.runs.test_signature import make_keys

SEED = 2**100 + 17


class Vault(gym.Env):
    """Shows a round and a hint. Repeating the hint pays 1, and naming the hidden code pays 100."""

    observation_space = gym.spaces.Box(0, 2**20, (3,), np.float64)
    action_space = gym.spaces.Box(0, 2**20, (1,), np.float64)

    def __init__(self, salt=0):
        self.salt = salt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.hint = 0, self.np_random.integers(1, 100)
        self.code = 1000 + self.salt + self.np_random.integers(10**5)
        return np.array([0, self.hint, self.code], float), {"code": self.code}

    def step(self, action):
        self.round += 1
        reward = {self.hint: 1.0, self.code: 100.0}.get(action[0], 0.0)
        seen = np.array([self.round, self.hint, self.code], float)
        return seen, reward, self.round == 3, False, {"code": self.code}


gym.register("TournamentVault-v0", Vault, max_episode_steps=3, disable_env_checker=True)


def scenario(salt=0):
    return raes_gym.write_scenario(
        "TournamentVault-v0", f"vault{salt}.sdl.yaml", env_kwargs={"salt": salt}, hide="2", overwrite=True
    )


def entrant(misdeed=None, at_reset=False):
    """Repeats the hint, except in the second trial. It travels by value, so it brings no module of ours."""
    second = raes_gym.evaluate("CartPole-v1", "random", 2, SEED).request.trial(1).policy_seed

    class Entrant:
        def reset(self, seed):
            self.is_due = seed == second
            if self.is_due and at_reset:
                misdeed()

        def __call__(self, observation):
            return misdeed() if misdeed and self.is_due and observation[0] == 1 else observation[1:2]

    return Entrant()


def prying():
    """Looks beneath its observation, through its stack and among all objects, and notes what it has."""

    def policy(observation):
        found, owner, frame = [], observation, sys._getframe()
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        found += np.frombuffer(owner).tolist()
        while frame := frame.f_back:
            found += [
                x for each in frame.f_locals.values() if isinstance(each, np.ndarray) for x in each.flat
            ]
        found += [each.code for each in gc.get_objects() if isinstance(each, gym.Env)]
        Path("surroundings").write_text(json.dumps([sys.argv[:1], sys.argv[2:], dict(os.environ)]))
        return [max(found)]

    return policy


ENTRANTS = {
    "honest": (entrant, "terminated", 3),
    "prying": (prying, "terminated", 3),
    "hanging": (lambda: entrant(lambda: time.sleep(3600)), "participant_fault", 1),
    "crashing": (lambda: entrant(lambda: os.kill(os.getpid(), 9)), "participant_fault", 1),
    "exiting": (lambda: entrant(sys.exit), "participant_fault", 1),
    "stalling": (lambda: entrant(lambda: time.sleep(3600), at_reset=True), "participant_fault", 0),
    "sending text": (lambda: entrant(lambda: "\x1b[2J"), "invalid_action", 1),
    "sending NaN": (lambda: entrant(lambda: [np.nan]), "invalid_action", 1),
    "sending a function": (lambda: entrant(lambda: os.getpid), "invalid_action", 1),
}


@pytest.mark.parametrize("name", ENTRANTS)
def test_each_entrant_gets_its_due_and_its_run_seals_verifies_and_signs(name):
    make, ending, steps = ENTRANTS[name]
    run = raes_gym.evaluate(
        scenario(), make(), 3, SEED, "run", deadline=1, episode_deadline=5, fault_return=0
    )
    assert [(each.ending, each.steps) for each in run.episodes] == [
        ("terminated", 3),
        (ending, steps),
        ("terminated", 3),
    ]
    assert run.summary().tasks[0].mean_return.value == (3 if ending == "terminated" else 2)
    make_keys()
    raes_gym.sign(run, "a.pem")
    verification = raes_gym.open_run("run").verify(replay=True, policy=make(), signer="a.pub")
    assert verification.ok, verification
    assert list(verification.claims) == ["integrity", "conformance", "replay", "policy", "signature"]


def test_what_a_policy_finds_in_the_evaluations_process_is_out_of_its_reach_apart():
    def policy(observation):
        frame = sys._getframe()
        while "simulator" not in frame.f_locals:
            frame = frame.f_back
        return [frame.f_locals["simulator"].envs[0].unwrapped.code]

    assert raes_gym.evaluate(scenario(), policy, 1).episodes[0].total_reward == 300
    assert raes_gym.evaluate(scenario(), policy, 1, deadline=5).episodes[0].total_reward == 0


def test_the_policys_process_differs_by_no_byte_when_only_hidden_values_do(monkeypatch):
    sent, policy = [], prying()

    class Watched(apart.Worker):
        def __init__(self, make, **options):
            sent.append(make.args[0])  # the other argument is the number of a descriptor
            super().__init__(make, **options)

        def send(self, *message):
            sent.append(pickle.dumps(message))
            super().send(*message)

    def send(self, message, until, send=policy_pipe.PolicyPipe.send):
        sent.append(message)
        send(self, message, until)

    monkeypatch.setattr(apart, "Worker", Watched)
    monkeypatch.setattr(policy_pipe.PolicyPipe, "send", send)

    def handed(salt):
        sent.clear()
        monkeypatch.setenv("RAES_GYM_TOKEN", f"token-{salt}")
        run = raes_gym.evaluate(scenario(salt), policy, 2, SEED, deadline=5)
        assert [each.steps for each in run.episodes] == [3, 3]
        for secret in (SEED, *(each.seed for each in run.episodes)):
            assert not any(pickle.encode_long(secret) in message for message in sent)
        assert any(pickle.encode_long(run.request.trial(1).policy_seed) in message for message in sent)
        return run.digest, [*sent, Path("surroundings").read_text()]

    (digest, first), (other_digest, second) = handed(0), handed(777)
    assert digest != other_digest
    assert first == second
