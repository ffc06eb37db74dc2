"""A run in a few numbers: an evaluation's scores, or a training run's curve."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending
from raes_gym.core.errors import DamagedRun
from raes_gym.core.wording import counted, listed, one_line
from raes_gym.results.intervals import CONFIDENCE, RESAMPLES, SEED, Estimate, mean_and_iqm, wilson
from raes_gym.results.phrases import aligned, brief, estimate_text, number, percent
from raes_gym.results.scores import (
    Aggregate,
    CurvePoint,
    Ranges,
    TaskScores,
    aggregate,
    curve_of,
    task_scores,
)
from raes_gym.results.table import USED, TaskTable, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import TemporaryStore

COLUMNS = (
    "episode", "steps", "total_reward", "success", "ending", "budget", "fault", "detail",
    "changed", "ended_at",
)  # fmt: skip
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
    curve: tuple[CurvePoint, ...]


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


def summarise(run: StoredRun, normalise: Ranges | None = None, tasks: Sequence[TaskTable] = ()) -> Summary:
    """`tasks` are the run's tables with at least `COLUMNS`, if the caller has read them already."""
    request, tasks = run.request, tasks or task_tables(run, COLUMNS)
    if run.manifest and run.manifest.digest != run.digest:
        raise DamagedRun(f"{run.store} holds other episodes than its manifest seals. Run `raes-gym verify`.")
    fault_return = request.fault_return if request else None
    scores = [task_scores(each, fault_return) for each in tasks]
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
        notes=tuple(_notes(run, tasks)),
        incomplete=tuple(run.unsealed),
    )


def _task_summary(table: TaskTable, score: TaskScores) -> TaskSummary:
    steps, successes = table.column("steps"), score.successes
    mean, iqm = (None, None) if score.returns is None else mean_and_iqm([score.returns])
    endings, lengths = _counts(table.rows["ending"]), None
    if len(steps):
        lengths = Lengths(float(steps.mean()), float(np.median(steps)), int(steps.min()), int(steps.max()))
    return TaskSummary(
        task=table.label,
        episodes=len(steps),
        steps=int(steps.sum()),
        mean_return=mean,
        iqm_return=iqm,
        success_rate=None if successes is None else wilson(int(successes.sum()), len(successes)),
        no_score=score.no_score,
        faults=int(table.column("fault").sum()),
        first_fault=_first_fault(table),
        lengths=lengths,
        endings={ending.value: endings[ending] for ending in Ending if ending in endings},
        budgets=_budgets(table),
        curve=curve_of(table) if table.planned is None else (),
    )


def _first_fault(table: TaskTable) -> str | None:
    for row in table.rows.take(np.flatnonzero(table.column("fault"))[:1]).to_pylist():
        cause = row["detail"] or (row["budget"] and f"it would have overspent {row['budget']}")
        return f"episode {row['episode']}, {row['ending']}" + (f": {brief(cause)}" if cause else "")
    return None


def _budgets(table: TaskTable) -> dict[str, BudgetUse]:
    ended, uses = _counts(table.rows["budget"]), {}
    for name, limit in (table.task.bounds.limits if table.task.bounds else {}).items():
        if len(used := table.rows[USED + name].drop_null().to_numpy()):
            uses[name] = BudgetUse(limit, float(used.mean()), float(used.max()), ended.get(name, 0))
    return uses


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    return {each["values"]: each["counts"] for each in column.value_counts().to_pylist()}


def _curve_lines(curve: Sequence[CurvePoint]) -> list[str]:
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
    return ["", *aligned(rows, right=True)]


def _notes(run: StoredRun, tasks: Sequence[TaskTable]) -> Iterator[str]:
    """What a reader should know before trusting a run's numbers."""
    for table in tasks:
        wrappers = table.task.env.wrappers
        if names := ", ".join(layer.name for layer in wrappers if layer.alters_rewards):
            yield f"{table.label}: rewards were recorded after {names}, so returns are not the env's own."
        if names := ", ".join(layer.name for layer in wrappers if layer.keeps_state):
            yield f"{table.label}: {names} kept state across episodes, so each depends on those before it."
        cut = int((table.column("ending") == Ending.RESET.value).sum())
        if cut and cut * 2 >= len(table.rows):
            yield (
                f"{table.label}: reset() cut {counted(cut, 'episode')} short, which the curve leaves out. "
                "If a time limit or another wrapper ends them, put it beneath the recorder."
            )
        if changed := table.rows["changed"].drop_null():
            calls = dict.fromkeys(call for text in changed.unique().to_pylist() for call in text.split(", "))
            yield (
                f"{table.label}: {len(changed):,} of {counted(len(table.rows), 'episode')} ended after "
                f"{brief(', '.join(calls))}, which may have changed the env."
            )
        if len({part.header.provenance.model_digest for part in table.parts}) > 1:
            yield f"{table.label}: episodes were played on different compiled MuJoCo models."
    for name, values in platforms_of(run).items():
        if len(values) > 1 and name != "engine":  # the tasks of a suite may each take their own
            yield f"The episodes differ in {name}: {' and '.join(values)}."
    if manifest := run.manifest:
        if retried := manifest.retried:
            shards = counted(len(retried), "shard")
            yield f"{shards} retried after an attempt without a result: {listed(retried)}."
        if manifest.vouched:
            yield "The run was resumed with a policy or env that was vouched for, and could not be checked."


def platforms_of(run: StoredRun) -> dict[str, list[str]]:
    """Every value that the engine, a fact of the platform or a version has in some part of the run."""
    found: dict[str, set[str]] = {}
    for part in run.parts:
        origin = part.header.provenance
        for name, value in {"engine": origin.engine, **origin.platform, **origin.versions}.items():
            found.setdefault(name, set()).add(value)
    return {name: sorted(values) for name, values in found.items()}
