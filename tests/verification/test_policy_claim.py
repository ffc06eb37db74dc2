"""`verify(policy=)`: the stored observations give the stored actions."""

import os
import time

import gymnasium as gym
import numpy as np
import pytest

from raes_gym import RaesWrapper, evaluate, open_run
from raes_gym.verification.policy import policy_claim
from tests.evaluation.support import WALK, Noisy, Recurrent, Walk
from tests.evaluation.test_chunks import Planner


def verdict(run, policy, tolerance=None):
    claim = policy_claim(run, policy, tolerance)
    return claim.status, claim.problems[0] if claim.problems else claim.reason


def global_noise(observation):
    return np.random.uniform(-1, 1, (*observation.shape[:-1], 1))


def batched(function, width=3):
    def policy(observations):
        return function(observations)

    policy.batched, policy.width = True, width
    return policy


class Counting:
    """Remembers from one episode to the next."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [self.calls % 7 / 10]


POLICIES = {
    "random": lambda: "random",
    "seeded": Noisy,
    "global": lambda: global_noise,
    "batched global": lambda: batched(global_noise),
    "recurrent": lambda: Recurrent(2),
    "chunked": lambda: Planner(horizon=2),
    "batched chunks": lambda: Planner(batched=True, width=3),
    "never reset": Counting,
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_policy_that_played_passes_with_no_env_and_no_other_does(name, monkeypatch):
    run = evaluate(WALK, POLICIES[name](), 14, shard_size=7)
    monkeypatch.delattr(Walk, "reset")
    monkeypatch.delattr(Walk, "step")
    steps = sum(each.steps for each in run.episodes)
    assert verdict(run, POLICIES[name]()) == (
        "passed",
        f"it chooses the {steps} actions of 14 episodes, bit for bit",
    )
    other = "seeded" if name == "recurrent" else "recurrent"
    assert verdict(run, POLICIES[other]())[0] == "failed"


def test_the_first_step_that_differs_is_named_and_a_tolerance_is_disclosed():
    run = evaluate(WALK, lambda observation: [0.5], 5)
    episode = next(each for each in run.episodes if each.steps > 3)

    def nearly(observation):
        return [0.5 + 0.001 * (observation[1] >= 3)]

    assert (
        verdict(run, nearly)
        == verdict(run, nearly, 1e-4)
        == (
            "failed",
            f"episode {episode.episode_id} differs at step 4: the policy chooses [0.501], and [0.5] was "
            "recorded, which is 0.001 away.",
        )
    )
    assert verdict(run, nearly, 0.01)[1].endswith("not bit for bit, but within 0.001")
    assert "step 1: the policy gives no such action (ZeroDivisionError" in verdict(run, lambda _: 1 / 0)[1]


def test_a_tolerance_excuses_no_other_choice():
    assert verdict(evaluate("CartPole-v1", lambda _: 0, 2), lambda _: 1, 5)[0] == "failed"


class Doors(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.open = self.np_random.integers(2) * 9
        return 0, 0.0, False, False, {}

    def action_masks(self):
        return np.arange(11) >= self.open


@pytest.mark.parametrize("batching", [{}, {"batched": True, "width": 2}])
def test_masks_of_the_envs_own_are_kept_for_it(batching):
    def first_open(observation, action_masks):
        return action_masks.argmax(-1)

    vars(first_open).update(batching)
    run = evaluate(Doors, first_open, 3, max_steps=20)
    assert set(run.episodes[2].actions.tolist()) == {0, 9}
    assert verdict(run, first_open)[0] == "passed"
    assert verdict(run, "random")[0] == "failed"


def test_under_a_scenario_it_gets_the_view_and_an_action_that_overspent_is_checked():
    seen = []

    def pushing(force, last):
        def policy(observation):
            seen.append(observation.tobytes())
            policy.calls += 1
            return np.full(2, last if policy.calls == policy.last_call else force)

        policy.calls, policy.last_call = 0, None
        return policy

    (episode,) = (run := evaluate("example:reacher", pushing(0.5, 0.5), 1)).episodes
    assert episode.unapplied_action is not None
    shown, seen[:] = seen[:], []
    assert verdict(run, pushing(0.5, 0.5))[0] == "passed"
    assert seen == shown
    other = pushing(0.5, 0.49)
    other.last_call = episode.steps + 1
    assert f"differs at step {episode.steps + 1}: the policy chooses [0.49 0.49]" in verdict(run, other)[1]


@pytest.mark.parametrize("how", [lambda: time.sleep(3600), lambda: os._exit(1)])
def test_the_decisions_at_which_a_policy_hung_or_crashed_are_not_asked_for_again(how):
    marks = [each.seed % 1000 for each in evaluate(WALK, "random", 3).episodes]

    def policy(observation):
        if observation.tolist() in ([marks[0], 0], [marks[1], 1]):
            how()
        return [0.5]

    run = evaluate(WALK, policy, 3, deadline=0.5)
    status, reason = verdict(run, policy)
    assert (status, "what ended 2 episodes" in reason) == ("passed", True)
    assert verdict(run, lambda observation: [0.25])[0] == "failed"


def test_a_recording_has_no_seeds_for_a_policy_that_draws():
    with RaesWrapper(gym.make(WALK), record="run") as env:
        env.reset(seed=1)
        env.step(np.array([0.5]))
    assert verdict(open_run("run"), lambda observation: [0.5])[0] == "passed"
    assert verdict(open_run("run"), lambda observation: [0.6])[0] == "failed"
    assert verdict(open_run("run"), Noisy())[0] == "not checked"


def test_a_run_without_observations_or_actions_is_not_checked():
    assert verdict(evaluate(WALK, "random", 1, keep="actions"), "random") == (
        "not checked",
        "the run has keep='actions', so it holds no observations",
    )
    assert verdict(evaluate(WALK, lambda _: None, 1), "random") == ("not checked", "the run holds no action")


def test_a_suite_takes_a_policy_for_each_task():
    policies = {WALK: Noisy(), "CartPole-v1": lambda observation: int(observation[2] > 0)}
    run = evaluate(list(policies), policies, 2)
    assert verdict(run, policies)[0] == "passed"
    assert verdict(run, {**policies, "CartPole-v1": "random"})[0] == "failed"


def test_wrappers_above_the_view_are_built_again_if_they_are_gymnasiums():
    def policy(frames):
        return np.clip(frames[0, :2] - frames[2, 2:4], -0.1, 0.1)

    def stacked(env):
        return gym.wrappers.FrameStackObservation(env, 3)

    run = evaluate("example:reacher", policy, 2, wrappers=[stacked])
    assert run.verify(policy=policy).policy.reason == "it chooses the 80 actions of 2 episodes, bit for bit"
    assert verdict(run, lambda frames: policy(frames[::-1]))[0] == "failed"

    class Halved(gym.ObservationWrapper):
        def observation(self, observation):
            return observation / 2

    assert (
        verdict(evaluate("example:reacher", policy, 1, wrappers=[Halved, stacked]), policy)[0]
        == "not checked"
    )


@pytest.mark.parametrize("make", [Noisy, lambda: global_noise])
def test_a_plain_policy_that_played_a_vector_env(make):
    run = evaluate(lambda: gym.make_vec("Pendulum-v1", 3), make(), 5, max_steps=4)
    assert verdict(run, make()) == ("passed", "it chooses the 20 actions of 5 episodes, bit for bit")
