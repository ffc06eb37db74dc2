"""A run in a few numbers: an evaluation's scores, or a training run's curve."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending
from raes_gym.core.errors import DamagedRun
from raes_gym.core.wording import counted
from raes_gym.results.curve import Point, curve_of
from raes_gym.results.intervals import CONFIDENCE, RESAMPLES, SEED, Estimate, mean_and_iqm, wilson
from raes_gym.results.notes import notes_on
from raes_gym.results.phrases import aligned, brief, estimate_text, number, one_line, percent
from raes_gym.results.scores import Aggregate, Earned, Ranges, aggregate, earned
from raes_gym.results.table import USED, Played, played_tasks
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import TemporaryStore

COLUMNS = ("episode", "steps", "total_reward", "success", "ending", "budget", "fault", "detail", "ended_at")
METHOD = (
    f"{CONFIDENCE:.0%} intervals. Returns: bootstrap over the episodes of each task "
    f"({RESAMPLES:,} resamples, seed {SEED}). Success: Wilson.\n"
    "They describe this one policy, not the spread between training runs."
)
_CURVE_LINES = 10
_BAR_WIDTH = 30
_MOST_REASONS = 10


@dataclass(frozen=True)
class Lengths:
    """Steps per episode."""

    mean: float
    median: float
    least: int
    most: int


@dataclass(frozen=True)
class BudgetUse:
    limit: float
    mean: float
    most: float
    ended: int  # episodes that this budget ended


@dataclass(frozen=True)
class TaskSummary:
    """In a recording `curve` is filled and the three scores are None."""

    task: str
    episodes: int
    steps: int
    mean_return: Estimate | None
    iqm_return: Estimate | None
    success_rate: Estimate | None  # also None if the task reports no success
    no_score: str | None  # why there is no mean return
    faults: int
    first_fault: str | None
    lengths: Lengths | None
    endings: dict[str, int]
    budgets: dict[str, BudgetUse]
    curve: tuple[Point, ...]


@dataclass(frozen=True)
class Summary:
    location: str | None  # None for an evaluation that is not kept
    kind: Literal["evaluation", "recording"]
    policy: str | None
    seed: int | None
    fault_return: float | None
    digest: str
    tasks: tuple[TaskSummary, ...]
    aggregate: Aggregate | None
    method: str | None  # what the intervals resample; None where there are none
    notes: tuple[str, ...]
    incomplete: tuple[str, ...]  # why the run is not complete; empty if it is

    @property
    def episodes(self) -> int:
        return sum(each.episodes for each in self.tasks)

    @property
    def title(self) -> str:
        kind = f"Evaluation of {self.policy}, seed {self.seed}" if self.policy else "Training run"
        place = f" in {self.location}" if self.location else ""
        return f"{kind}: {counted(self.episodes, 'episode')}{place}"

    def to_json(self) -> dict[str, Any]:
        return {"episodes": self.episodes, **asdict(self)}

    def __str__(self) -> str:
        lines = [one_line(self.title)]
        for each in self.tasks:
            lines += ["", one_line(each.task), *aligned(self.rows(each)), *_curve_lines(each.curve)]
        if whole := self.aggregate:
            lines += ["", "Aggregate, each task weighing the same", *aligned(aggregate_rows(whole))]
        lines += ["", *(f"Note: {one_line(note)}" for note in self.notes)]
        lines += [f"Incomplete: {reason}." for reason in self.incomplete[:_MOST_REASONS]]
        lines += [self.method] if self.method else []
        return "\n".join([*lines, f"Digest {self.digest}"])

    __repr__ = __str__  # what a notebook shows

    def rows(self, task: TaskSummary) -> list[tuple[str, str]]:
        """What is shown of a task, as names and texts."""
        rows = [("episodes", f"{task.episodes:,}, with {counted(task.steps, 'step')}")]
        if task.mean_return and task.iqm_return:
            rows += [("mean return", estimate_text(task.mean_return))]
            rows += [("IQM return", estimate_text(task.iqm_return))]
        elif self.kind == "evaluation":
            rows += [("no score", f"{task.no_score}.")]
        if task.success_rate:
            rows += [("success", estimate_text(task.success_rate, rate=True))]
        if task.faults:
            worth = "" if self.fault_return is None else f", each scored as a return of {self.fault_return:g}"
            rows += [("faults", f"{task.faults:,}{worth}"), ("first fault", f"{task.first_fault}")]
        if each := task.lengths:
            span = f"{each.least:,} to {each.most:,}"
            rows += [("length", f"mean {each.mean:,.1f}, median {each.median:,.10g}, {span}")]
            rows += [("endings", ", ".join(f"{name} {count:,}" for name, count in task.endings.items()))]
        for name, use in task.budgets.items():
            used = f"mean {number(use.mean)}, most {number(use.most)} of {use.limit:g}"
            rows += [(f"budget {name}", f"{used}; ended {counted(use.ended, 'episode')}")]
        return rows


def aggregate_rows(whole: Aggregate) -> list[tuple[str, str]]:
    rows = [("of", whole.normalisation), ("mean", estimate_text(whole.mean, rate=whole.iqm is None))]
    return rows + ([("IQM", estimate_text(whole.iqm))] if whole.iqm else [])


def summarise(run: StoredRun, normalise: Ranges | None = None) -> Summary:
    return summary_of(run, played_tasks(run, COLUMNS), normalise)


def summary_of(run: StoredRun, tasks: Sequence[Played], normalise: Ranges | None) -> Summary:
    request = run.request
    if run.manifest and run.manifest.digest != run.digest:
        raise DamagedRun(f"{run.store} holds other episodes than its manifest seals. Run `raes-gym verify`.")
    fault_return = request.fault_return if request else None
    scores = [earned(each, fault_return) for each in tasks]
    summaries = tuple(map(_task_summary, tasks, scores))
    return Summary(
        location=None if isinstance(run.store, TemporaryStore) else str(run.store),
        kind="evaluation" if request else "recording",
        policy=request.policy if request else None,
        seed=request.seed if request else None,
        fault_return=fault_return,
        digest=run.digest,
        tasks=summaries,
        aggregate=aggregate(tasks, scores, normalise),
        method=METHOD if any(each.mean_return or each.success_rate for each in summaries) else None,
        notes=tuple(notes_on(run, tasks)),
        incomplete=tuple(run.unsealed),
    )


def _task_summary(played: Played, score: Earned) -> TaskSummary:
    steps, successes = played.column("steps"), score.successes
    mean, iqm = (None, None) if score.returns is None else mean_and_iqm([score.returns])
    endings = _counts(played.rows["ending"])
    return TaskSummary(
        task=played.label,
        episodes=len(steps),
        steps=int(steps.sum()),
        mean_return=mean,
        iqm_return=iqm,
        success_rate=None if successes is None else wilson(int(successes.sum()), len(successes)),
        no_score=score.no_score,
        faults=int(played.column("fault").sum()),
        first_fault=_first_fault(played),
        lengths=Lengths(float(steps.mean()), float(np.median(steps)), int(steps.min()), int(steps.max()))
        if len(steps)
        else None,
        endings={ending.value: endings[ending] for ending in Ending if ending in endings},
        budgets=_budgets(played),
        curve=curve_of(played) if played.planned is None else (),
    )


def _first_fault(played: Played) -> str | None:
    for row in played.rows.take(np.flatnonzero(played.column("fault"))[:1]).to_pylist():
        cause = row["detail"] or (row["budget"] and f"it would have overspent {row['budget']}")
        return f"episode {row['episode']}, {row['ending']}" + (f": {brief(cause)}" if cause else "")
    return None


def _budgets(played: Played) -> dict[str, BudgetUse]:
    ended, uses = _counts(played.rows["budget"]), {}
    for name, limit in (played.task.bounds.limits if played.task.bounds else {}).items():
        if len(used := played.rows[USED + name].drop_null().to_numpy()):
            uses[name] = BudgetUse(limit, float(used.mean()), float(used.max()), ended.get(name, 0))
    return uses


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    return {each["values"]: each["counts"] for each in column.value_counts().to_pylist()}


def _curve_lines(curve: Sequence[Point]) -> list[str]:
    if not curve:
        return []
    splits = np.array_split(np.arange(len(curve)), min(_CURVE_LINES, len(curve)))
    groups = [[curve[index] for index in split] for split in splits]

    def mean(group: list[Point], name: str) -> float:
        return float(np.average([getattr(each, name) for each in group], weights=[p.episodes for p in group]))

    means = [mean(group, "mean_return") for group in groups]
    least, most = min(0, *means), max(means)
    rates = curve[0].success_rate is not None
    rows = [["by step", "episodes", *["success"] * rates, "mean return", ""]]
    for group, value in zip(groups, means, strict=True):
        bar = "#" * (1 + round((_BAR_WIDTH - 1) * (value - least) / (most - least or 1)))
        counts = f"{group[-1].steps:,}", f"{sum(each.episodes for each in group):,}"
        rate = [percent(mean(group, "success_rate"))] if rates else []
        rows.append([*counts, *rate, number(value, max(most, -least)), bar])
    return ["", *aligned(rows, right=True)]
