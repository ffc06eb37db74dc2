"""An evaluation's scores, and a training run's curve.

Scores count every planned episode, and crashing never pays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import gymnasium as gym
import numpy as np

from raes_gym.core.endings import Ending
from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted
from raes_gym.results.intervals import Estimate, Floats, allowing_the_unseen, mean_and_iqm
from raes_gym.results.table import TaskTable

# For each task's label, the returns that count as 0 and as 1.
Ranges: TypeAlias = Mapping[str, tuple[float, float]]
SUCCESS = "success"  # the normalisation of a suite whose tasks all report it
LARGEST_RETURN = 1e150  # sums and squares of larger ones overflow
_CURVE_POINTS = 100
_CUT_SHORT = [Ending.INTERRUPTED.value, Ending.RESET.value]


@dataclass(frozen=True)
class TaskScores:
    """A value for each planned episode of one task, in the order of trials; None where there is no score."""

    returns: Floats | None
    successes: Floats | None  # 1 or 0; also None if the task reports no success
    no_score: str | None  # why `returns` is None


@dataclass(frozen=True)
class Aggregate:
    """A suite's score. Each task weighs the same."""

    normalisation: str
    mean: Estimate
    iqm: Estimate | None  # None for successes, which are all 0 or 1


def task_scores(table: TaskTable, fault_return: float | None) -> TaskScores:
    count, planned = len(table.rows), table.planned
    if planned is None:
        return TaskScores(None, None, "a recording is a training run, whose episodes were not planned")
    if count != planned:
        return TaskScores(None, None, f"{count:,} of {counted(planned, 'planned episode')} have a result")
    if not count:
        return TaskScores(None, None, "no episodes were planned")
    faults, returns, successes = table.column("fault"), table.column("total_reward"), successes_of(table)
    if fault_return is not None:
        returns = np.where(faults, fault_return, returns)
    elif faults.any():
        return TaskScores(
            None,
            successes,
            f"{counted(faults.sum(), 'episode')} ended in a fault, and a partial return could flatter. "
            "Mend the cause, or state what a fault earns with fault_return= or --fault-return",
        )
    if unusable := int((~usable(returns)).sum()):
        return TaskScores(
            None, successes, f"{counted(unusable, 'return')} NaN, infinite or beyond {LARGEST_RETURN:g}"
        )
    return TaskScores(returns, successes, None)


def usable(returns: Floats) -> np.typing.NDArray[np.bool_]:
    return np.abs(returns) < LARGEST_RETURN


def successes_of(table: TaskTable) -> Floats | None:
    """A fault is a failure, and so is an episode that says nothing where others do."""
    said = table.rows["success"]
    if said.null_count == len(said):
        return None
    return np.asarray(said.fill_null(False).to_numpy() & ~table.column("fault"), np.float64)


def normalised(
    tasks: Sequence[TaskTable], scores: Sequence[TaskScores], ranges: Ranges | None
) -> tuple[str, list[Floats] | None]:
    """How a suite's episodes are put on one scale, and their values on it; None if a task has no score."""
    if ranges:
        ranges = _checked(ranges, [each.label for each in tasks])
        stated = ", ".join(f"{label} {low:g} to {high:g}" for label, (low, high) in ranges.items())
        name = f"return, scaled to 0..1 from {stated}"
    elif all(each.successes is not None for each in scores):
        return SUCCESS, [each.successes for each in scores if each.successes is not None]
    elif all(thresholds := [_threshold(each) for each in tasks]):
        ranges = {each.label: (0, high) for each, high in zip(tasks, thresholds, strict=True)}
        name = f"return over Gymnasium's reward threshold ({', '.join(f'{high:g}' for high in thresholds)})"
    else:
        ranges = {each.label: (0, 1) for each in tasks}
        name = "raw return, so larger scales dominate; state ranges with --normalise or normalise="
    values = [
        (score.returns - ranges[each.label][0]) / (ranges[each.label][1] - ranges[each.label][0])
        for each, score in zip(tasks, scores, strict=True)
        if score.returns is not None
    ]
    return name, values if len(values) == len(tasks) else None


def aggregate(
    tasks: Sequence[TaskTable], scores: Sequence[TaskScores], ranges: Ranges | None
) -> Aggregate | None:
    """None for a recording, for a single task without `ranges`, and where a task has no score."""
    if not tasks or tasks[0].planned is None or (len(tasks) == 1 and not ranges):
        return None
    name, values = normalised(tasks, scores, ranges)
    if values is None:
        return None
    mean, iqm = mean_and_iqm(values)
    if name == SUCCESS:
        return Aggregate(name, allowing_the_unseen(mean, sum(map(len, values)), 0), None)
    return Aggregate(name, mean, iqm)


def _threshold(table: TaskTable) -> float:
    """The registered return that solves a task; 0 if there is none to divide by."""
    env = table.task.env
    spec = gym.registry.get(env.name) if env.registered else None
    if spec is None or any(layer.alters_rewards for layer in env.wrappers):
        return 0
    return max(spec.reward_threshold or 0, 0)


def _checked(ranges: Ranges, labels: Sequence[str]) -> Ranges:
    """Those of `labels`. Others are let pass, so that one table of ranges serves many runs."""
    if set(labels) - set(ranges):
        raise InputError(f"Normalising needs a range for each of the tasks {labels}, not for {list(ranges)}.")
    for label, pair in ranges.items():
        if np.shape(pair) != (2,) or not 1 / LARGEST_RETURN < pair[1] - pair[0] < LARGEST_RETURN:
            raise InputError(f"The range of {label} must be two finite returns, the lower first, not {pair}.")
    return {label: ranges[label] for label in labels}


@dataclass(frozen=True)
class CurvePoint:
    """Episodes that ended one after another."""

    steps: int  # of all episodes of the task that had ended by the last of these
    episodes: int
    mean_return: float
    lower_quartile: float
    upper_quartile: float
    success_rate: float | None


def whole_episodes(table: TaskTable) -> np.typing.NDArray[np.bool_]:
    """Which rows have a telling return: no fault, and not cut short by `reset()` or `close()`."""
    cut_short = np.isin(table.column("ending"), _CUT_SHORT)
    whole: np.typing.NDArray[np.bool_] = ~(cut_short | table.column("fault"))
    return whole & usable(table.column("total_reward"))


def curve_of(table: TaskTable) -> tuple[CurvePoint, ...]:
    """The whole episodes of all writers in the order of ending, in equal groups."""
    order = table.column("ended_at").argsort(kind="stable")
    whole = whole_episodes(table)[order]
    rows, steps = order[whole], table.column("steps")[order].cumsum()[whole]
    returns, successes = table.column("total_reward"), successes_of(table)
    points = []
    for group in np.array_split(np.arange(len(rows)), min(_CURVE_POINTS, len(rows))) if len(rows) else ():
        chosen = returns[rows[group]]
        lower, upper = np.quantile(chosen, [0.25, 0.75]).tolist()
        rate = None if successes is None else float(successes[rows[group]].mean())
        points.append(CurvePoint(int(steps[group[-1]]), len(group), float(chosen.mean()), lower, upper, rate))
    return tuple(points)
