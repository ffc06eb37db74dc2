"""The statistics by which LeRobot normalises a feature, gathered in memory that does not grow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_NUMBERS = 2**19


class FeatureStatistics:
    """Of each column. Quantiles are exact while all rows fit the sample, and then of a uniform sample."""

    def __init__(self, width: int) -> None:
        self._count = 0
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._lowest, self._highest = np.full(width, np.inf), np.full(width, -np.inf)
        self._room = max(_SAMPLE_NUMBERS // width, 1000)
        self._sample: list[NDArray[Any]] = []
        self._sampled, self._share = 0, 1.0
        self._rng = np.random.default_rng(0)

    def add(self, rows: NDArray[Any]) -> None:
        rows = rows.astype(np.float64)
        mean, total = rows.mean(axis=0), self._count + len(rows)
        shift = mean - self._mean
        self._squares += np.square(rows - mean).sum(axis=0) + shift**2 * self._count * len(rows) / total
        self._mean += shift * len(rows) / total
        self._count = total
        self._lowest = np.minimum(self._lowest, rows.min(axis=0))
        self._highest = np.maximum(self._highest, rows.max(axis=0))
        self._sample.append(rows if self._share == 1 else rows[self._rng.random(len(rows)) < self._share])
        self._sampled += len(self._sample[-1])
        if self._sampled > self._room:
            self._sample = [self._rng.permutation(np.concatenate(self._sample))[::2].copy()]
            self._sampled, self._share = len(self._sample[0]), self._share / 2
        elif len(self._sample) > 1000:  # even an empty array takes memory
            self._sample = [np.concatenate(self._sample)]

    def summary(self) -> dict[str, NDArray[np.float64]]:
        quantiles = np.quantile(np.concatenate(self._sample), list(QUANTILES.values()), axis=0)
        spread = np.sqrt(self._squares / self._count)
        moments = {"min": self._lowest, "max": self._highest, "mean": self._mean, "std": spread}
        return moments | dict(zip(QUANTILES, quantiles, strict=True))
