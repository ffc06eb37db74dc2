"""What one policy gains over another, from the episodes of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from raes_gym.results.intervals import (
    Estimate,
    Floats,
    allowing_the_unseen,
    difference_of_means,
    mean_and_iqm,
)

# For each task of a run: its episodes' values, and how many of them count as independent.
Strata: TypeAlias = Sequence[tuple[Floats, int]]


@dataclass(frozen=True)
class Gain:
    """What B gains over A."""

    difference: Estimate  # of the means, B less A
    # That B's episode beats A's, with a tie as half: in the same trial if paired, else for any two episodes.
    # It is about two policies. `Study.probability_of_improvement` is about algorithms.
    probability_of_improvement: float
    pairs: int | None  # None if not paired


def gain_of(first: Strata, second: Strata, *, paired: bool, rate: bool) -> Gain:
    (ours, our_counts), (theirs, their_counts) = zip(*first, strict=True), zip(*second, strict=True)
    strata = list(zip(ours, theirs, strict=True))
    shared = [min(len(a), len(b)) for a, b in strata]
    if paired:
        # There are at least as many distinct pairs as either run has distinct episodes.
        independent = list(map(min, shared, map(max, our_counts, their_counts)))
        gains = [b[: len(a)] - a[: len(b)] for a, b in strata]
        difference, _ = mean_and_iqm(gains, independent)
        wins = [(1 + np.sign(each).mean()) / 2 for each in gains]
    else:
        from scipy.stats import mannwhitneyu

        independent = list(map(min, our_counts, their_counts))
        difference = difference_of_means(ours, theirs, our_counts + their_counts)
        wins = [mannwhitneyu(b, a, method="asymptotic").statistic / len(a) / len(b) for a, b in strata]
    if rate:
        difference = allowing_the_unseen(difference, sum(independent), -1)
    return Gain(difference, float(np.mean(wins)), sum(shared) if paired else None)
