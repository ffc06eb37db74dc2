"""Envs that take their randomness in other ways than Gymnasium's own."""

import os
import random
import sys

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym import evaluate
from raes_gym.core.errors import InputError
from raes_gym.envs.global_generators import OwnGlobals
from tests.evaluation.test_evaluate import InBatches, both_ways, digests, steady


class Start(gym.Env):
    """Shows what `draw` gives at the reset, and pays what `pay` gives at its one step."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.draw(seed)]), {}

    def step(self, action):
        return np.zeros(1), float(self.pay()), True, False, {}

    def draw(self, seed):
        return 0.5

    def pay(self):
        return 0


class Obedient(Start):
    def draw(self, seed):
        return self.np_random.random()


class Narrow(Start):
    def draw(self, seed):
        return np.random.RandomState(seed).uniform()


class Signed(Start):
    def draw(self, seed):
        return np.random.default_rng(np.int32(seed)).random()


class Private(Start):
    def __init__(self):
        self.parts = {"goals": [np.random.RandomState(0)]}

    def draw(self, seed):
        return self.parts["goals"][0].uniform()


class PrivateInStep(Start):
    def __init__(self):
        self.dice = random.Random(0)

    def pay(self):
        return self.dice.random()


class OutOfReach(Start):
    def __init__(self):
        self.next_goal = np.random.default_rng(0).random

    def draw(self, seed):
        return self.next_goal()


class OutOfReachInStep(Start):
    def __init__(self, seed):
        self.pay = np.random.default_rng(seed).random

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}


class SeededOnce(Start):
    def draw(self, seed):
        if not hasattr(self, "goals"):
            self.goals = np.random.default_rng(seed)
        return self.goals.random()


class Global(Start):
    def draw(self, seed):
        return np.random.rand()


class GlobalInStep(Start):
    def pay(self):
        return np.random.randn() + random.gauss()


class GlobalWhenMade(Obedient):
    def __init__(self):
        self.pay = np.random.rand().__float__


class Entropy(Start):
    def draw(self, seed):
        return int.from_bytes(os.urandom(6)) / 2**48


def seeding(run):
    return run.request.tasks[0].task.env.seeding


WAYS = [
    (Obedient, "reset", 63),
    (Narrow, "reset", 32),
    (Signed, "reset", 31),
    (Private, "generators", 63),
    (PrivateInStep, "generators", 63),
    (OutOfReach, "order", 63),
    (Global, "reset", 63),
    (GlobalInStep, "reset", 63),
    (GlobalWhenMade, "reset", 63),
]


@both_ways
@pytest.mark.parametrize(("make", "by", "bits"), WAYS)
def test_trials_all_differ_and_repeat_on_any_layout(make, by, bits, adapt):
    run = evaluate(make, adapt(steady), 12)
    assert (seeding(run).by, seeding(run).bits) == (by, bits)
    assert len(set(digests(run))) == 12
    np.random.rand()
    assert digests(evaluate(make, steady, 12, shard_size=5)) == digests(run)
    assert run.verify(env=make).ok


def test_a_seed_argument_that_goes_out_of_sight_means_one_instance():
    run = evaluate(OutOfReachInStep, steady, 12, env_kwargs={"seed": 0})
    assert [each.total_reward for each in run.episodes] == np.random.default_rng(0).random(12).tolist()


def test_an_env_that_heeds_only_its_first_seed_varies():
    assert len(set(digests(evaluate(SeededOnce, InBatches(), 12)))) == 12


def test_a_level_that_the_first_reset_builds_stays_the_one_that_the_env_chose():
    class Level(Obedient):
        def __init__(self):
            self.builder, self.level = np.random.default_rng(5), None

        def draw(self, seed):
            self.level = self.level or self.builder.random()
            return self.level

    run = evaluate(Level, steady, 3)
    assert {each.observations[0, 0] for each in run.episodes} == {np.random.default_rng(5).random()}


def test_a_hidden_coin_whose_first_tosses_look_seeded_is_found_out():
    class Coin(Start):
        def __init__(self):
            self.tosses = iter([0, 0, 1, 1, 1, 0, *np.random.default_rng(0).integers(2, size=99).tolist()])

        def draw(self, seed):
            return float(next(self.tosses))

    assert seeding(evaluate(Coin, steady, 2)).by == "order"


def test_a_run_goes_on_by_what_its_first_probe_found():
    noise = []

    class Flaky(Start):
        def draw(self, seed):
            return Entropy.draw(self, seed) if noise else self.np_random.random()

    first = evaluate(Flaky, steady, 2, out="run")
    noise.append(True)
    assert evaluate(Flaky, steady, 2, out="run", resume=True).digest == first.digest


def test_an_env_that_does_not_repeat_itself_is_noted():
    assert seeding(evaluate(Entropy, steady, 2)).by == "nothing"


def test_an_env_that_obeys_its_seed_gets_the_seeds_of_any_other():
    assert seeding(cart_pole := evaluate("CartPole-v1", "random", 2)) is None
    run = evaluate(Obedient, steady, 2)
    seeds = [each.seed for each in run.episodes]
    assert seeds == [each.seed for each in cart_pole.episodes]
    assert run.episodes[1].observations[0, 0] == np.random.default_rng(seeds[1]).random()


def test_the_spare_env_is_reset_and_never_stepped():
    calls = []

    class Watched(Obedient):
        def pay(self):
            calls.append(self)
            return 0

    evaluate(Watched, steady, 3)
    assert len(calls) == 3


@pytest.mark.parametrize("when", ["reset", "step"])
@pytest.mark.parametrize("library", ["numpy", "random", "torch"])
def test_the_policys_seed_does_not_give_the_envs_global_draws_away(library, when):
    if library == "torch":
        import torch
    draw = {"numpy": np.random.rand, "random": random.random, "torch": lambda: torch.rand(1).item()}[library]
    guesses = []

    class Guess(Start):
        def draw(self, seed):
            return draw() if when == "reset" else 0.5

        def pay(self):
            return draw()

    class Blind:
        def reset(self, seed):
            self.seed = seed

        def __call__(self, observation):
            guesses.extend([draw(), draw(), np.random.RandomState(self.seed % 2**32).rand()])
            guesses.append(random.Random(self.seed).random())
            return np.zeros(1)

    run = evaluate(Guess, Blind(), 5)
    drawn = {x for each in run.episodes for x in (each.total_reward, each.observations[0, 0])}
    assert drawn.isdisjoint(guesses)
    assert seeding(run).global_generators == [library] * (when == "reset")
    assert digests(evaluate(Guess, lambda _: np.zeros(1), 5)) == digests(run)


def test_streams_that_take_turns_are_those_that_each_has_alone():
    def draws():
        torch = sys.modules.get("torch")
        return np.random.randn(), random.gauss(), torch and torch.rand(1).item()

    def seed_the_callers():
        np.random.seed(1), random.seed(1), "torch" in sys.modules and sys.modules["torch"].manual_seed(1)

    seed_the_callers()
    callers = [draws() for _ in range(5)]
    with OwnGlobals(7):
        own = [draws() for _ in range(5)]
    seed_the_callers()
    apart = OwnGlobals(7)
    for turn in range(5):
        assert draws() == callers[turn]
        with apart:
            assert draws() == own[turn] != callers[turn]


def test_a_server_refuses_an_env_whose_new_instances_are_all_alike():
    with pytest.raises(InputError, match="no seed reaches OutOfReach"):
        raes_gym.serve(OutOfReach, 2, "run")
