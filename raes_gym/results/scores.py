"""An evaluation's scores.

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
from raes_gym.results.repeats import repeats_of
from raes_gym.results.table import TaskTable

# For each task's label, the returns that count as 0 and as 1.
Ranges: TypeAlias = Mapping[str, tuple[float, float]]
SUCCESS = "success"  # the normalisation of a suite whose tasks all report it
SCORE_COLUMNS = ("total_reward", "success", "any_success", "fault", "digest")
LARGEST_RETURN = 1e150  # sums and squares of larger ones overflow
_CUT_SHORT = [Ending.INTERRUPTED.value, Ending.RESET.value]


@dataclass(frozen=True)
class TaskScores:
    """A value for each planned episode of one task, in the order of trials; None where there is no score."""

    returns: Floats | None
    successes: Floats | None  # 1 or 0; also None if the task reports no success
    no_score: str | None  # why `returns` is None
    distinct: int = 0  # this and the next as in `Repeats`
    independent: int = 0


@dataclass(frozen=True)
class Scale:
    """How the episodes of several tasks are put on one scale."""

    name: str
    ranges: Ranges | None  # None for success
    raw: bool = False

    def values(self, label: str, scores: TaskScores) -> Floats | None:
        if self.ranges is None:
            return scores.successes
        low, high = self.ranges[label]
        return None if scores.returns is None else (scores.returns - low) / (high - low)

    def mean(self, label: str, scores: TaskScores) -> float | None:
        """Scaled last, so that rounding breaks no tie between equal means."""
        paid, (low, high) = (
            (scores.returns, self.ranges[label]) if self.ranges else (scores.successes, (0, 1))
        )
        return None if paid is None else float((paid.mean() - low) / (high - low))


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
    faults, returns, no_score = table.column("fault"), table.column("total_reward"), None
    if fault_return is not None:
        returns = np.where(faults, fault_return, returns)
    if fault_return is None and faults.any():
        no_score = (
            f"{counted(faults.sum(), 'episode')} ended in a fault, and a partial return could flatter. "
            "Mend the cause, or state what a fault earns with fault_return= or --fault-return"
        )
    elif unusable := int((~usable(returns)).sum()):
        no_score = f"{counted(unusable, 'return')} NaN, infinite or beyond {LARGEST_RETURN:g}"
    return TaskScores(None if no_score else returns, successes_of(table), no_score, *repeats_of(table))


def usable(returns: Floats) -> np.typing.NDArray[np.bool_]:
    return np.abs(returns) < LARGEST_RETURN


def successes_of(table: TaskTable, rule: str | None = None) -> Floats | None:
    """At the "last" or at "any" step; by default as the run states.

    A fault is a failure, and so is an episode that says nothing where others do.
    """
    said = table.rows["any_success" if (rule or table.success_rule) == "any" else "success"]
    if said.null_count == len(said):
        return None
    return np.asarray(said.fill_null(False).to_numpy() & ~table.column("fault"), np.float64)


def scale_of(tasks: Sequence[TaskTable], ranges: Ranges | None, *, all_report_success: bool) -> Scale:
    """The first that applies: the user's ranges, success, Gymnasium's thresholds, and raw returns."""
    labels = [each.label for each in tasks]
    if ranges:
        ranges = _checked(ranges, labels)
        stated = ", ".join(f"{label} {low:g} to {high:g}" for label, (low, high) in ranges.items())
        return Scale(f"return, scaled to 0..1 from {stated}", ranges)
    if all_report_success:
        return Scale(SUCCESS, None)
    if all(thresholds := [_threshold(each) for each in tasks]):
        name = f"return over Gymnasium's reward threshold ({', '.join(f'{high:g}' for high in thresholds)})"
        return Scale(name, {label: (0, high) for label, high in zip(labels, thresholds, strict=True)})
    name = "raw return, so larger scales dominate; state ranges with --normalise or normalise="
    return Scale(name, dict.fromkeys(labels, (0, 1)), raw=True)


def normalised(
    tasks: Sequence[TaskTable], scores: Sequence[TaskScores], ranges: Ranges | None
) -> tuple[str, list[Floats] | None]:
    """The name of a suite's scale, and its episodes' values on it; None if a task has no score."""
    scale = scale_of(tasks, ranges, all_report_success=all(each.successes is not None for each in scores))
    scaled = (scale.values(task.label, each) for task, each in zip(tasks, scores, strict=True))
    values = [each for each in scaled if each is not None]
    return scale.name, values if len(values) == len(tasks) else None


def aggregate(
    tasks: Sequence[TaskTable], scores: Sequence[TaskScores], ranges: Ranges | None
) -> Aggregate | None:
    """None for a recording, for a single task without `ranges`, and where a task has no score."""
    if not tasks or tasks[0].planned is None or (len(tasks) == 1 and not ranges):
        return None
    name, values = normalised(tasks, scores, ranges)
    if values is None:
        return None
    independent = [each.independent for each in scores]
    mean, iqm = mean_and_iqm(values, independent)
    if name == SUCCESS:
        return Aggregate(name, allowing_the_unseen(mean, sum(independent), 0), None)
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


def whole_episodes(table: TaskTable) -> np.typing.NDArray[np.bool_]:
    """Which rows have a telling return: no fault, and not cut short by `reset()` or `close()`."""
    cut_short = np.isin(table.column("ending"), _CUT_SHORT)
    whole: np.typing.NDArray[np.bool_] = ~(cut_short | table.column("fault"))
    return whole & usable(table.column("total_reward"))
