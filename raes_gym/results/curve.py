"""A training run's returns over time."""

from dataclasses import dataclass

import numpy as np

from raes_gym.core.endings import Ending
from raes_gym.results.scores import successes_of, usable
from raes_gym.results.table import Played

POINTS = 100
_CUT_SHORT = [Ending.INTERRUPTED.value, Ending.RESET.value]


@dataclass(frozen=True)
class Point:
    """Episodes that ended one after another."""

    steps: int  # of all episodes of the task that had ended by the last of these
    episodes: int
    mean_return: float
    lower_quartile: float
    upper_quartile: float
    success_rate: float | None


def whole_episodes(played: Played) -> np.typing.NDArray[np.bool_]:
    """Which rows have a telling return: no fault, and not cut short by `reset()` or `close()`."""
    cut_short = np.isin(played.column("ending"), _CUT_SHORT)
    whole: np.typing.NDArray[np.bool_] = ~(cut_short | played.column("fault"))
    return whole & usable(played.column("total_reward"))


def curve_of(played: Played) -> tuple[Point, ...]:
    """The whole episodes of all writers in the order of ending, in equal groups."""
    order = played.column("ended_at").argsort(kind="stable")
    whole = whole_episodes(played)[order]
    rows, steps = order[whole], played.column("steps")[order].cumsum()[whole]
    returns, successes = played.column("total_reward"), successes_of(played)
    points = []
    for group in np.array_split(np.arange(len(rows)), min(POINTS, len(rows))) if len(rows) else ():
        chosen = returns[rows[group]]
        lower, upper = np.quantile(chosen, [0.25, 0.75]).tolist()
        rate = None if successes is None else float(successes[rows[group]].mean())
        points.append(Point(int(steps[group[-1]]), len(group), float(chosen.mean()), lower, upper, rate))
    return tuple(points)
