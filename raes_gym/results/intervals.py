"""Estimates with 95% intervals. docs/results.md states the method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

CONFIDENCE = 0.95
RESAMPLES = 5000
SEED = 0
_UPPER = (1 + CONFIDENCE) / 2
_GROUPS = 256
_CELLS_AT_ONCE = 2**18

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are None for a single episode or training run, which says nothing about spread."""

    value: float
    low: float | None
    high: float | None


def wilson(successes: int, episodes: int, independent: int | None = None) -> Estimate:
    """With `independent`, the rate counts as seen in only so many episodes."""
    rate, count = successes / episodes, independent or episodes
    if count == 1 < episodes:
        return Estimate(rate, None, None)
    z = float(special.ndtri(_UPPER))
    centre = (rate * count + z**2 / 2) / (count + z**2)
    reach = z * (count * rate * (1 - rate) + z**2 / 4) ** 0.5 / (count + z**2)
    return Estimate(rate, centre - reach if rate > 0 else 0.0, centre + reach if rate < 1 else 1.0)


def allowing_the_unseen(rate: Estimate, episodes: int, least: float) -> Estimate:
    """A bootstrap never draws an outcome that did not occur, so 30 successes of 30 would look certain.

    This leaves room, towards `least` and 1, for the share that Wilson's interval gives such an outcome.
    """
    if rate.low is None or rate.high is None:
        return rate
    z = float(special.ndtri(_UPPER))
    share = z**2 / (episodes + z**2)
    low, high = rate.value + share * (least - rate.value), rate.value + share * (1 - rate.value)
    return Estimate(rate.value, max(min(rate.low, low), least), min(max(rate.high, high), 1))


def mean_and_iqm(strata: Sequence[Floats], independent: Sequence[int] = ()) -> tuple[Estimate, Estimate]:
    """The mean and the interquartile mean, with every stratum weighing the same and resampled apart.

    Where some values are copies, `independent` says how many of each stratum count as evidence.
    """
    exact, resampled = _bootstrap(strata, np.random.default_rng(SEED))
    mean, iqm = (_estimate(*each, strata, independent) for each in zip(exact, resampled, strict=True))
    return mean, iqm


def difference_of_means(
    first: Sequence[Floats], second: Sequence[Floats], independent: Sequence[int] = ()
) -> Estimate:
    """The mean of `second` less that of `first`, for samples in strata. `independent` covers both in turn."""
    rng = np.random.default_rng(SEED)
    (a, resampled_a), (b, resampled_b) = _bootstrap(first, rng), _bootstrap(second, rng)
    return _estimate(b[0] - a[0], resampled_b[0] - resampled_a[0], [*first, *second], independent)


def _bootstrap(strata: Sequence[Floats], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The two statistics of the sample, and a row of resampled values for each."""
    ordered = [np.sort(each) for each in strata]
    exact = _statistics(ordered, [np.ones((1, len(each))) for each in strata])[:, 0]
    values, counts = zip(*map(_grouped, ordered), strict=True)
    return exact, np.hstack([_statistics(values, drawn) for drawn in _draws(counts, rng)])


def _grouped(ordered: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """Means and sizes of groups of neighbours, so that a resample costs the same however long the run is.

    No group spans more than 1/256 of the values or of their range: so few values, and outliers, stand alone.
    """
    by_count = np.arange(_GROUPS) * len(ordered) // _GROUPS
    by_range = ordered.searchsorted(np.linspace(ordered[0], ordered[-1], _GROUPS))
    starts = np.union1d(by_count, by_range[by_range < len(ordered)])
    counts = np.diff(starts, append=len(ordered))
    return np.add.reduceat(ordered, starts) / counts, counts


def _draws(counts: Sequence[NDArray[np.int64]], rng: np.random.Generator) -> Iterator[list[NDArray[Any]]]:
    """How often each group of each stratum is drawn: a row for each resample, some rows at a time."""
    rows = max(1, _CELLS_AT_ONCE // sum(map(len, counts)))
    for done in range(0, RESAMPLES, rows):
        yield [rng.multinomial(each.sum(), each / each.sum(), min(rows, RESAMPLES - done)) for each in counts]


def _statistics(values: Sequence[Floats], counts: Sequence[NDArray[Any]]) -> Floats:
    """A row of means and a row of interquartile means, trimmed as by `scipy.stats.trim_mean(x, 0.25)`."""
    sizes = [each[0].sum() for each in counts]
    total = sum(sizes)
    pooled = np.concatenate(values)
    order = pooled.argsort(kind="stable")
    weights = np.hstack(
        [each * (total / len(sizes) / size) for each, size in zip(counts, sizes, strict=True)]
    )
    weights, pooled = weights[:, order], pooled[order]
    cut = total // 4
    inner = np.diff(weights.cumsum(axis=1).clip(cut, total - cut), axis=1, prepend=cut)
    # About the median, so that equal values give exactly that value.
    centre = pooled[len(pooled) // 2]
    deviations = pooled - centre
    means = [(weights * deviations).sum(axis=1) / total, (inner * deviations).sum(axis=1) / (total - 2 * cut)]
    statistics: Floats = np.array(means) + centre
    return statistics


def _estimate(
    value: float, resampled: Floats, strata: Sequence[Floats], independent: Sequence[int]
) -> Estimate:
    independent = independent or [len(each) for each in strata]
    if min(independent) < 2:
        return Estimate(float(value), None, None)
    reach = np.quantile(resampled, [1 - _UPPER, _UPPER]) - value
    low, high = value + _widening(strata, independent) * np.array([min(reach[0], 0), max(reach[1], 0)])
    return Estimate(float(value), float(low), float(high))


def _widening(strata: Sequence[Floats], independent: Sequence[int]) -> float:
    """Percentiles are too narrow for few episodes, by about the ratio of Welch's t to a normal interval."""
    freedom = np.array(independent) - 1
    variances = np.array([each.var() for each in strata]) / freedom
    if not variances.any():
        return 1
    shares = variances / variances.sum()
    student = special.stdtrit(1 / (shares**2 / freedom).sum(), _UPPER)
    sizes = np.array([len(each) for each in strata])
    return float(student / special.ndtri(_UPPER) / np.sqrt(shares @ (freedom / sizes)))
