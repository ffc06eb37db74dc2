"""A training curve as a few rows of text, each with a bar."""

from collections.abc import Sequence

import numpy as np

from raes_gym.results.curve import CurvePoint
from raes_gym.results.phrases import aligned, number, percent

_CURVE_LINES = 10
_BAR_WIDTH = 30


def curve_lines(curve: Sequence[CurvePoint]) -> list[str]:
    return ["", *aligned(curve_rows(curve), right=True)] if curve else []


def curve_rows(curve: Sequence[CurvePoint]) -> list[list[str]]:
    if not curve:
        return []
    splits = np.array_split(np.arange(len(curve)), min(_CURVE_LINES, len(curve)))
    groups = [[curve[index] for index in split] for split in splits]

    def mean(group: list[CurvePoint], name: str) -> float:
        return float(np.average([getattr(each, name) for each in group], weights=[p.episodes for p in group]))

    means = [mean(group, "mean_return") for group in groups]
    least, most = min(0, *means), max(means)
    rates = curve[0].success_rate is not None
    rows = [["by step", "episodes", *(["success"] if rates else []), "mean return", ""]]
    for group, value in zip(groups, means, strict=True):
        bar = "#" * (1 + round((_BAR_WIDTH - 1) * (value - least) / (most - least or 1)))
        counts = f"{group[-1].steps:,}", f"{sum(each.episodes for each in group):,}"
        rate = [percent(mean(group, "success_rate"))] if rates else []
        rows.append([*counts, *rate, number(value, max(most, -least)), bar])
    return rows
