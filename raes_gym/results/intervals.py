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
_GROUPS = 256
_CELLS_AT_ONCE = 2**18

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are None for a single episode, which says nothing about spread."""

    value: float
    low: float | None
    high: float | None


def wilson(successes: int, episodes: int) -> Estimate:
    from scipy.stats import binomtest  # takes a second to load, and most tasks report no success

    low, high = binomtest(successes, episodes).proportion_ci(CONFIDENCE, method="wilson")
    return Estimate(successes / episodes, float(low), float(high))


def mean_and_iqm(strata: Sequence[Floats]) -> tuple[Estimate, Estimate]:
    """The mean and the interquartile mean, with every stratum weighing the same and resampled apart."""
    ordered = [np.sort(each) for each in strata]
    sizes = [len(each) for each in strata]
    exact = _statistics(ordered, [np.ones((1, size)) for size in sizes])[:, 0]
    values, counts = zip(*map(_grouped, ordered), strict=True)
    resampled = np.hstack([_statistics(values, drawn) for drawn in _draws(counts)])
    return _estimate(exact[0], resampled[0], sizes), _estimate(exact[1], resampled[1], sizes)


def difference_of_means(first: Floats, second: Floats) -> Estimate:
    """The mean of `second` less that of `first`, for independent samples."""
    values, counts = zip(_grouped(np.sort(first)), _grouped(np.sort(second)), strict=True)
    resampled = [b @ values[1] / len(second) - a @ values[0] / len(first) for a, b in _draws(counts)]
    return _estimate(second.mean() - first.mean(), np.hstack(resampled), [len(first), len(second)])


def _grouped(ordered: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """Means and sizes of groups of neighbours, so that a resample costs the same however long the run is.

    No group spans more than 1/256 of the values or of their range: so few values, and outliers, stand alone.
    """
    by_count = np.arange(_GROUPS) * len(ordered) // _GROUPS
    by_range = ordered.searchsorted(np.linspace(ordered[0], ordered[-1], _GROUPS))
    starts = np.union1d(by_count, by_range[by_range < len(ordered)])
    counts = np.diff(starts, append=len(ordered))
    return np.add.reduceat(ordered, starts) / counts, counts


def _draws(counts: Sequence[NDArray[np.int64]]) -> Iterator[list[NDArray[Any]]]:
    """How often each group of each stratum is drawn: a row for each resample, some rows at a time."""
    rng = np.random.default_rng(SEED)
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


def _estimate(value: float, resampled: Floats, sizes: Sequence[int]) -> Estimate:
    size = min(sizes)
    if size < 2:
        return Estimate(float(value), None, None)
    # Plain percentiles are too narrow for few episodes. Widening them as Student's t does restores the rate.
    tail = special.ndtr(np.sqrt(size / (size - 1)) * special.stdtrit(size - 1, (1 - CONFIDENCE) / 2))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))
