"""A study against the real rliable, which needs pandas<3 and so an environment of its own."""

import gymnasium as gym
import numpy as np
import pytest
from rliable import library, metrics

import raes_gym
from raes_gym.results.studies import statistics

RESAMPLES = 2000
SHAPES = [(2, 1), (3, 2), (5, 7), (10, 26)]


def matrix(shape, seed, ties=False):
    rng = np.random.default_rng(seed)
    scores = rng.lognormal(rng.normal(-0.5, 0.5, shape[1]), 0.5, shape) - 0.1
    return scores.round(1) if ties else scores


def their_aggregates(scores):
    return np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in statistics.AGGREGATES])


def assert_agree(ours, value, ends, step=0):
    """An end of 2,000 resamples errs by about 2% of the width, or by a `step` of a discrete statistic."""
    assert ours.value == pytest.approx(value, abs=1e-12)
    assert (ours.low, ours.high) == pytest.approx(tuple(ends), abs=0.08 * np.ptp(ends) + step + 1e-12)


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)  # rliable draws from the global generator


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_aggregates(shape, ties):
    scores = matrix(shape, 0, ties)
    values, ends = library.get_interval_estimates({"x": scores}, their_aggregates, reps=RESAMPLES)
    for number, ours in enumerate(statistics.aggregates(scores, 50_000).values()):
        assert_agree(ours, values["x"][number], ends["x"][:, number], 0.025 * ties)


@pytest.mark.parametrize(("runs", "others", "tasks"), [(3, 3, 2), (5, 8, 4)])
def test_probability_of_improvement(runs, others, tasks):
    pair = matrix((runs, tasks), 1, ties=True), matrix((others, tasks), 2, ties=True)
    values, ends = library.get_interval_estimates(
        {"x": pair}, metrics.probability_of_improvement, reps=RESAMPLES
    )
    ours = statistics.probability_of_improvement(*pair, RESAMPLES)
    assert_agree(ours, values["x"], ends["x"][:, 0], 1 / (runs * others * tasks))


@pytest.mark.parametrize("shape", SHAPES[2:])
def test_performance_profile(shape):
    scores, thresholds = matrix(shape, 3, ties=True), np.arange(21) / 10
    values, ends = library.create_performance_profile({"x": scores}, thresholds, reps=RESAMPLES)
    ours = statistics.performance_profile(scores, thresholds, RESAMPLES)
    assert ours.value == pytest.approx(values["x"], abs=1e-12)
    assert np.array([ours.low, ours.high]) == pytest.approx(ends["x"], abs=1.01 / scores.size)


class Pays(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Box(-99, 99, (1,), np.float64)

    def reset(self, **how):
        super().reset(**how)
        return 0, {}

    def step(self, action):
        return 0, float(action[0]), True, False, {}


def test_from_runs_to_the_table():
    scores, tasks = matrix((5, 3), 4), [f"Pays{number}-v0" for number in range(3)]
    runs = []
    for task, column in zip(tasks, scores.T, strict=True):
        gym.register(task, Pays, disable_env_checker=True)
        runs += [raes_gym.evaluate(task, lambda _, x=x: np.array([2 + 8 * x]), 1, workers=1) for x in column]
    study = raes_gym.study({"x": runs}, dict.fromkeys(tasks, (2, 10)))
    values, ends = library.get_interval_estimates({"x": scores}, their_aggregates, reps=RESAMPLES)
    for number, name in enumerate(statistics.AGGREGATES):
        assert_agree(getattr(study, name)["x"], values["x"][number], ends["x"][:, number])
