import tracemalloc

import numpy as np
import pytest
from scipy import stats

from raes_gym.results import intervals
from raes_gym.results.intervals import (
    Estimate,
    allowing_the_unseen,
    difference_of_means,
    mean_and_iqm,
    wilson,
)
from raes_gym.results.phrases import estimate_text


@pytest.fixture
def _remembered_draws(monkeypatch):
    """The seeded draws depend on the sizes of the groups alone, so a simulation need make them only once."""
    draw, made = intervals._draws, {}

    def remembered(counts, rng):
        key = tuple(each.tobytes() for each in counts)
        if key not in made:
            made[key] = list(draw(counts, rng))
        return made[key]

    monkeypatch.setattr(intervals, "_draws", remembered)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(
    ("draw", "size", "mean", "iqm"),
    [
        (lambda rng, n: rng.normal(3, 2, n), 3, 3, 3),
        (lambda rng, n: rng.normal(3, 2, n), 10, 3, 3),
        (lambda rng, n: rng.exponential(1, n), 60, 1, 2 * (0.5 + 0.25 * np.log(0.25) - 0.75 * np.log(0.75))),
    ],
    ids=["three", "ten", "skewed"],
)
@pytest.mark.usefixtures("_remembered_draws")
def test_intervals_cover_the_truth_at_their_stated_rate(draw, size, mean, iqm):
    rng = np.random.default_rng(1)
    found = [mean_and_iqm([draw(rng, size)]) for _ in range(500)]
    # Three standard errors of a rate of 95% in 500 trials.
    assert np.mean([covers(each, mean) for each, _ in found]) == pytest.approx(0.95, abs=0.03)
    assert np.mean([covers(each, iqm) for _, each in found]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.usefixtures("_remembered_draws")
def test_stratified_and_unpaired_intervals_cover_at_their_stated_rate():
    rng = np.random.default_rng(2)
    pairs = [(rng.normal(0, 1, 16), rng.normal(100, 2, 20)) for _ in range(300)]
    assert np.mean([covers(mean_and_iqm(each)[0], 50) for each in pairs]) == pytest.approx(0.95, abs=0.035)
    differences = [difference_of_means([a], [b]) for a, b in pairs]
    assert np.mean([covers(each, 100) for each in differences]) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize("outlier", [0, 1e4], ids=["plain", "one_outlier"])
def test_grouped_resampling_agrees_with_scipy_resampling_every_episode(outlier):
    rng = np.random.default_rng(3)
    values = np.concatenate([rng.lognormal(0, 1, 1500), rng.normal(30, 1, 500), [outlier]])

    def both(sample, axis):
        return np.stack([sample.mean(axis), stats.trim_mean(sample, 0.25, axis)])

    theirs = stats.bootstrap([values], both, n_resamples=3000, method="percentile", batch=200, rng=rng)
    for ours, value, low, high in zip(
        mean_and_iqm([values]), both(values, 0), *theirs.confidence_interval, strict=True
    ):
        assert ours.value == pytest.approx(value, rel=1e-12)
        assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.06 * (high - low))


def test_a_million_episodes_give_the_normal_interval_in_little_memory():
    values = np.random.default_rng(4).normal(5, 3, 10**6)
    tracemalloc.start()
    mean, _ = mean_and_iqm([values])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (mean.high - mean.low) / 2 == pytest.approx(1.96 * 3 / 1000, rel=0.05)
    assert peak < 16 * values.nbytes


def test_values_worked_out_by_hand():
    mean, iqm = mean_and_iqm([np.array([100.0, 1, 2, 3, 4, 5, 6, -50])])
    assert (mean.value, iqm.value) == (71 / 8, 3.5)
    # Each task weighs the same, whatever its count of episodes.
    assert mean_and_iqm([np.zeros(2), np.ones(6)])[0] == Estimate(0.5, 0.5, 0.5)
    # (p + z²/2n ± z sqrt(p(1 - p)/n + z²/4n²)) / (1 + z²/n)
    assert vars(wilson(8, 10)) == pytest.approx({"value": 0.8, "low": 0.49016, "high": 0.94332}, abs=1e-5)
    assert vars(wilson(0, 20)) == pytest.approx({"value": 0, "low": 0, "high": 0.16113}, abs=1e-5)


def test_one_episode_has_no_interval_and_equal_returns_have_a_point():
    assert mean_and_iqm([np.array([7.5])]) == (Estimate(7.5, None, None),) * 2
    assert mean_and_iqm([np.full(1001, 0.1)]) == (Estimate(0.1, 0.1, 0.1),) * 2


def test_a_rate_without_failures_is_not_called_certain():
    assert allowing_the_unseen(Estimate(1, 1, 1), 30, 0).low == pytest.approx(wilson(30, 30).low)
    assert allowing_the_unseen(Estimate(0.5, 0.3, 0.7), 30, 0) == Estimate(0.5, 0.3, 0.7)


def test_resampling_is_seeded():
    values = np.random.default_rng(5).normal(size=50)
    assert mean_and_iqm([values]) == mean_and_iqm([values[::-1]])


@pytest.mark.parametrize(
    ("estimate", "rate", "text"),
    [
        (Estimate(2383.41, 2111.2, 2655.9), False, "2,383  [2,111, 2,656]"),
        (Estimate(1000.012, 1000.009, 1000.015), False, "1,000.012  [1,000.009, 1,000.015]"),
        (Estimate(0, 0, 0), False, "0  [0, 0]"),
        (Estimate(-7.5, None, None), False, "-7.500  no interval from one episode"),
        (Estimate(0.99999, 0.9, 1), True, "99.9990%  [90.0%, 100.0%]"),
    ],
)
def test_numbers_get_the_digits_that_tell_them_apart(estimate, rate, text):
    assert estimate_text(estimate, rate=rate) == text
