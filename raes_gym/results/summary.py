"""A run in a few numbers: an evaluation's scores, or a training run's curve."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending
from raes_gym.core.wording import counted, one_line
from raes_gym.results.curve import CurvePoint, curve_of
from raes_gym.results.curve_text import curve_lines, curve_rows
from raes_gym.results.intervals import CONFIDENCE, RESAMPLES, SEED, Estimate, mean_and_iqm, wilson
from raes_gym.results.notebook import Table, html_of
from raes_gym.results.notes import notes_on
from raes_gym.results.phrases import (
    aligned,
    brief,
    estimate_text,
    number,
    rules_text,
    seconds,
    tags_text,
)
from raes_gym.results.scores import (
    Aggregate,
    Ranges,
    TaskScores,
    aggregate,
    successes_of,
    task_scores,
)
from raes_gym.results.table import USED, TaskTable, sealed_digest, success_rule_of, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import TemporaryStore

COLUMNS = (
    "episode", "steps", "total_reward", "success", "ending", "budget", "fault", "detail",
    "changed", "ended_at", "slot", "ended_in_call", "digest", "any_success", "last_observation_unknown",
    "decision_seconds", "longest_decision_seconds",
)  # fmt: skip
METHOD = (
    f"{CONFIDENCE:.0%} intervals. Returns: bootstrap over the episodes of each task "
    f"({RESAMPLES:,} resamples, seed {SEED}). Success: Wilson.\n"
    "They describe this one policy, not the spread between training runs."
)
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
class DecisionTimes:
    """The wall time that the policy took, in seconds."""

    mean_per_episode: float
    most_per_episode: float
    longest: float  # of one decision


@dataclass(frozen=True)
class TaskSummary:
    """In a recording `curve` is filled and the scores are None."""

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
    last_step_success: Estimate | None  # `success_rate` is this or the next, as the request states
    any_step_success: Estimate | None  # None in format version 1
    distinct_episodes: int | None  # None without a result for every planned episode
    decision_times: DecisionTimes | None = field(compare=False)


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
    rules: dict[str, Any] | None  # the request's deadlines, and where the policy ran
    success_rule: str  # the step at which success counts: "last" or "any"
    tags: dict[str, Any]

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
        lines = [one_line(self.title), *aligned(self.facts())]
        for each in self.tasks:
            lines += ["", one_line(each.task), *aligned(self.rows(each)), *curve_lines(each.curve)]
        if whole := self.aggregate:
            lines += ["", "Aggregate, each task weighing the same", *aligned(aggregate_rows(whole))]
        return "\n".join([*lines, "", *map(one_line, self._remarks())])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        tables: list[Table] = [("", (), self.facts())]
        for each in self.tasks:
            heading, *curve = [row[:-1] for row in curve_rows(each.curve)] or [[]]
            tables += [(each.task, (), self.rows(each)), ("", heading, curve)]
        if self.aggregate:
            tables += [("Aggregate, each task weighing the same", (), aggregate_rows(self.aggregate))]
        return html_of(self.title, tables, self._remarks())

    def _remarks(self) -> Iterator[str]:
        yield from (f"Note: {note}" for note in self.notes)
        yield from (f"Incomplete: {reason}." for reason in self.incomplete[:_MOST_REASONS])
        yield from (self.method or "").splitlines()
        yield f"Digest {self.digest}"

    def facts(self) -> list[tuple[str, str]]:
        """What is shown of the whole run, as names and texts."""
        rules = [("rules", rules_text(self.rules))] if self.rules else []
        return rules + ([("tags", tags_text(self.tags))] if self.tags else [])

    def rows(self, task: TaskSummary) -> list[tuple[str, str]]:
        """What is shown of a task, as names and texts."""
        rows = [("episodes", f"{task.episodes:,}, with {counted(task.steps, 'step')}")]
        if task.mean_return and task.iqm_return:
            rows += [("mean return", estimate_text(task.mean_return))]
            rows += [("IQM return", estimate_text(task.iqm_return))]
        elif self.kind == "evaluation":
            rows += [("no score", f"{task.no_score}.")]
        rows += self._success_rows(task)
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
        if times := task.decision_times:
            each_episode = f"mean {seconds(times.mean_per_episode)}, most {seconds(times.most_per_episode)}"
            rows += [("decisions", f"longest {seconds(times.longest)}; all of an episode: {each_episode}")]
        return rows

    def _success_rows(self, task: TaskSummary) -> list[tuple[str, str]]:
        last, ever = task.last_step_success, task.any_step_success
        if ever is None or ever == last:
            return [("success", estimate_text(last, rate=True))] if last else []
        rates = [("at the last step", last), ("at any step", ever)]
        if self.success_rule == "any":
            rates.reverse()
        return [
            ("success", f"{estimate_text(rate, rate=True)}  {when}{remark}")
            for (when, rate), remark in zip(rates, (", which counts", ""), strict=True)
            if rate
        ]


def aggregate_rows(whole: Aggregate) -> list[tuple[str, str]]:
    rows = [("of", whole.normalisation), ("mean", estimate_text(whole.mean, rate=whole.iqm is None))]
    return rows + ([("IQM", estimate_text(whole.iqm))] if whole.iqm else [])


def summarise(run: StoredRun, normalise: Ranges | None = None, tasks: Sequence[TaskTable] = ()) -> Summary:
    """`tasks` are the run's tables with at least `COLUMNS`, if the caller has read them already."""
    request, tasks = run.request, tasks or task_tables(run, COLUMNS)
    digest = sealed_digest(run, tasks)
    fault_return = request.fault_return if request else None
    scores = [task_scores(each, fault_return) for each in tasks]
    summaries = tuple(map(_task_summary, tasks, scores))
    return Summary(
        location=None if isinstance(run.store, TemporaryStore) else str(run.store),
        kind="evaluation" if request else "recording",
        policy=request.policy if request else None,
        seed=request.seed if request else None,
        fault_return=fault_return,
        digest=digest,
        tasks=summaries,
        aggregate=aggregate(tasks, scores, normalise),
        method=METHOD if any(each.mean_return or each.success_rate for each in summaries) else None,
        notes=tuple(notes_on(run, tasks, scores)),
        incomplete=tuple(run.unsealed),
        rules=request.rules.model_dump() if request and request.rules else None,
        success_rule=success_rule_of(run),
        tags=dict(run.tags),
    )


def _task_summary(table: TaskTable, score: TaskScores) -> TaskSummary:
    steps = table.column("steps")
    rates = {rule: _success_rate(table, score, rule) for rule in ("last", "any")}
    mean, iqm = (None, None) if score.returns is None else mean_and_iqm([score.returns], [score.independent])
    endings, lengths = _counts(table.rows["ending"]), None
    if len(steps):
        lengths = Lengths(float(steps.mean()), float(np.median(steps)), int(steps.min()), int(steps.max()))
    return TaskSummary(
        task=table.label,
        episodes=len(steps),
        steps=int(steps.sum()),
        mean_return=mean,
        iqm_return=iqm,
        success_rate=rates[table.success_rule],
        no_score=score.no_score,
        faults=int(table.column("fault").sum()),
        first_fault=_first_fault(table),
        lengths=lengths,
        endings={ending.value: endings[ending] for ending in Ending if ending in endings},
        budgets=_budgets(table),
        curve=curve_of(table) if table.planned is None else (),
        last_step_success=rates["last"],
        any_step_success=rates["any"],
        distinct_episodes=score.distinct or None,
        decision_times=_decision_times(table),
    )


def _success_rate(table: TaskTable, score: TaskScores, rule: str) -> Estimate | None:
    successes = successes_of(table, rule) if score.independent else None
    return None if successes is None else wilson(int(successes.sum()), len(successes), score.independent)


def _decision_times(table: TaskTable) -> DecisionTimes | None:
    totals, longest = (
        table.rows[name].drop_null().to_numpy() for name in ("decision_seconds", "longest_decision_seconds")
    )
    if not (len(totals) and len(longest)):
        return None
    return DecisionTimes(float(totals.mean()), float(totals.max()), float(longest.max()))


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
