"""The statistics of Agarwal et al. (2021), on matrices with a row for each training run.

Columns are tasks. The bootstrap is stratified: it draws each task's runs apart. Intervals are its plain
percentiles, so that they can be set beside published ones. A single run gives no interval.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raes_gym.results.intervals import CONFIDENCE, SEED, Estimate, Floats

AGGREGATES = ("iqm", "mean", "median", "optimality_gap")
_QUANTILES = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_CELLS_AT_ONCE = 2**17  # so that the work stays in the processor's cache
_MOST_BAND_RESAMPLES = 2000  # of a band, which has an interval at each of its points


@dataclass(frozen=True)
class Band:
    """A line, with an interval at each of its points unless it comes from one run."""

    x: tuple[float, ...]
    value: tuple[float, ...]
    low: tuple[float, ...] | None
    high: tuple[float, ...] | None


def aggregates(scores: Floats, resamples: int) -> dict[str, Estimate]:
    """Each of `AGGREGATES`. The optimality gap is the mean shortfall from a score of 1."""
    exact = _aggregates(scores.T[None])[:, 0]
    drawn = (scores.T.take(cells) for cells in _drawn_cells(scores.shape, resamples))
    resampled = np.hstack([_aggregates(each) for each in drawn]) if len(scores) > 1 else [None] * len(exact)
    return dict(zip(AGGREGATES, map(_estimate, exact, resampled), strict=True))


def task_means(scores: Floats, resamples: int) -> list[Estimate]:
    """The mean of each column."""
    band = mean_band(np.arange(scores.shape[1]), scores, resamples)
    blank = [None] * len(band.value)
    return list(map(Estimate, band.value, band.low or blank, band.high or blank))


def mean_band(x: NDArray[Any], lines: Floats, resamples: int) -> Band:
    """The mean of some lines, each a row of values at `x`. Whole rows are drawn."""
    runs, mean = len(lines), lines.mean(axis=0)
    rng = np.random.default_rng(SEED)
    counts = rng.multinomial(runs, np.full(runs, 1 / runs), band_resamples(resamples))
    return _band(x, mean, mean + counts @ (lines - mean) / runs if runs > 1 else None)


def performance_profile(scores: Floats, thresholds: Floats, resamples: int) -> Band:
    """The share of all scores that lie above each of the ascending `thresholds`."""
    exceeded = thresholds.searchsorted(scores.T)  # how many thresholds lie below each score
    bins = len(thresholds) + 1

    def shares(drawn: NDArray[Any]) -> Floats:
        rows = drawn.reshape(len(drawn), -1) + bins * np.arange(len(drawn))[:, None]
        counts = np.bincount(rows.ravel(), minlength=bins * len(drawn)).reshape(-1, bins)
        return np.asarray((scores.size - counts.cumsum(axis=1)[:, :-1]) / scores.size)

    exact = shares(exceeded[None])[0]
    if len(scores) == 1:
        return _band(thresholds, exact, None)
    cells = _drawn_cells(scores.shape, band_resamples(resamples))
    return _band(thresholds, exact, np.vstack([shares(exceeded.take(each)) for each in cells]))


def probability_of_improvement(better: Floats, than: Floats, resamples: int) -> Estimate:
    """That a run of `better` beats a run of `than` on a task chosen at random, with a tie as half."""
    wins = (1 + np.sign(better.T[:, :, None] - than.T[:, None, :])) / 2  # task, run, other run
    if min(len(better), len(than)) == 1:
        return _estimate(wins.mean(), None)
    rng, count, resampled = np.random.default_rng(SEED), band_resamples(resamples), []
    draws = (_drawn_cells(each.shape, count, rng, better.size + than.size) for each in (better, than))
    for ours, theirs in zip(*draws, strict=True):
        resampled.append(((_counts(ours) @ wins) * _counts(theirs)).sum(axis=(0, 2)) / wins.size)
    return _estimate(wins.mean(), np.concatenate(resampled))


def band_resamples(resamples: int) -> int:
    """For all but the four aggregates."""
    return min(resamples, _MOST_BAND_RESAMPLES)


def _drawn_cells(
    shape: tuple[int, ...], resamples: int, rng: np.random.Generator | None = None, cost: int | None = None
) -> Iterator[NDArray[Any]]:
    """Flat indices into the transposed matrix, by resample, task and run; some resamples at a time."""
    (runs, tasks), rng = shape, rng or np.random.default_rng(SEED)
    at_once = max(1, _CELLS_AT_ONCE // (cost or runs * tasks))
    starts = runs * np.arange(tasks)[:, None]
    for done in range(0, resamples, at_once):
        yield starts + rng.integers(runs, size=(min(at_once, resamples - done), tasks, runs), dtype=np.int32)


def _counts(cells: NDArray[Any]) -> Floats:
    """How often each cell was drawn, by task, resample and run."""
    rows = cells + cells[0].size * np.arange(len(cells))[:, None, None]
    counts = np.bincount(rows.ravel(), minlength=cells.size).reshape(cells.shape)
    return counts.transpose(1, 0, 2).astype(np.float64)


def _aggregates(samples: Floats) -> Floats:
    """From scores by sample, task and run: a row for each aggregate."""
    count, tasks, runs = samples.shape
    by_task = np.sort(np.einsum("str->st", samples) / runs, axis=1)
    pooled = np.sort(samples.reshape(count, -1), axis=1)
    cut = tasks * runs // 4
    return np.array([
        pooled[:, cut : tasks * runs - cut].mean(axis=1),
        by_task.mean(axis=1),
        (by_task[:, (tasks - 1) // 2] + by_task[:, tasks // 2]) / 2,
        1 - np.minimum(pooled, 1).mean(axis=1),
    ])  # fmt: skip


def _estimate(value: float, resampled: Floats | None) -> Estimate:
    low, high = (None, None) if resampled is None else np.quantile(resampled, _QUANTILES).tolist()
    return Estimate(float(value), low, high)


def _band(x: NDArray[Any], value: Floats, resampled: Floats | None) -> Band:
    ends = None if resampled is None else np.quantile(resampled, _QUANTILES, axis=0).tolist()
    low, high = map(tuple, ends) if ends else (None, None)
    return Band(tuple(x.tolist()), tuple(value.tolist()), low, high)
