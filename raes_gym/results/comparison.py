"""Two runs of the same tasks, side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted, one_line
from raes_gym.results.difference import (
    FirstDifference,
    first_difference,
    pins_its_policy,
    rule_differences,
    task_differences,
    unknown_arguments,
)
from raes_gym.results.gain import Gain, gain_of
from raes_gym.results.intervals import (
    CONFIDENCE,
    Floats,
)
from raes_gym.results.notebook import Table, html_of
from raes_gym.results.phrases import aligned, estimate_text, percent
from raes_gym.results.scores import SUCCESS, Ranges, TaskScores, normalised, task_scores
from raes_gym.results.summary import COLUMNS, Summary, TaskSummary, summarise
from raes_gym.results.table import TaskTable, task_tables
from raes_gym.runs.reader import StoredRun

ONLY_POLICIES = (
    "A tie is half a win. This is about single policies, not the algorithms that trained them: "
    "for those, see `raes-gym study`."
)


@dataclass(frozen=True)
class TaskComparison:
    task: str
    a: TaskSummary
    b: TaskSummary
    returns: Gain | None  # None unless both have a score
    success: Gain | None


@dataclass(frozen=True)
class Comparison:
    a: Summary
    b: Summary
    paired: bool  # the runs have the same seed, so their trials start alike
    tasks: tuple[TaskComparison, ...]
    normalisation: str | None
    aggregate: Gain | None
    identical: bool
    should_be_identical: bool  # recordings, and evaluations of one pinned policy with one seed
    first_difference: FirstDifference | None  # also for a policy that is known by its name alone
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Both runs are complete, and do not differ where they should be identical."""
        unexpected = self.should_be_identical and self.first_difference
        return not (self.a.incomplete or self.b.incomplete or unexpected)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = [one_line(f"{name}  {run.title}") for name, run in (("A", self.a), ("B", self.b))]
        for caption, _, rows in self._tables():
            lines += ["", one_line(caption), *aligned(rows)]
        return "\n".join([*lines, "", *map(one_line, self.remarks())])

    def _repr_html_(self) -> str:
        runs: Table = "", (), [("A", self.a.title), ("B", self.b.title)]
        return html_of("Comparison", [runs, *self._tables()], self.remarks())

    def _tables(self) -> Iterator[Table]:
        for each in self.tasks if self.a.kind == "evaluation" else ():
            yield each.task, (), _task_rows(each)
        if self.aggregate:
            rows = gain_rows(self.aggregate, rate=self.normalisation == SUCCESS)
            yield "Aggregate, each task weighing the same", (), [("of", f"{self.normalisation}"), *rows]

    def remarks(self) -> Iterator[str]:
        if self.identical:
            yield "The runs are identical: their episodes have the same digests."
        if self.first_difference:
            unexpected = self.should_be_identical and self.a.kind == "evaluation"
            same = "should be identical, and " if unexpected else ""
            yield f"The runs {same}first differ in {self.first_difference}."
        yield from (f"Note: {note}" for note in self.notes)
        for name, run in (("A", self.a), ("B", self.b)):
            yield from (f"{name} is incomplete: {reason}." for reason in run.incomplete[:1])
        if any(each.returns or each.success for each in self.tasks):
            how = "pairs of trials, as" if self.paired else "each run's episodes apart, as not all"
            yield f"{CONFIDENCE:.0%} intervals by bootstrap over {how} the seeds agree."
            yield ONLY_POLICIES

    __repr__ = __str__


def gain_rows(gain: Gain, *, rate: bool = False) -> list[tuple[str, str]]:
    over = f"  over {counted(gain.pairs, 'pair')}" if gain.pairs else ""
    difference = ("B - A", estimate_text(gain.difference, rate=rate) + over)
    return [difference] if rate else [difference, ("B wins", wins_text(gain))]


def wins_text(gain: Gain) -> str:
    """Never as a probability, which would be quoted as one of algorithms."""
    among = f"these {counted(gain.pairs, 'trial')}" if gain.pairs else "all pairs of their episodes"
    return f"{percent(gain.probability_of_improvement)} of {among}"


def _task_rows(task: TaskComparison) -> list[tuple[str, str]]:
    sides = ("A", task.a), ("B", task.b)
    rows = []
    for name, each in sides:
        score = estimate_text(each.mean_return) if each.mean_return else f"no score: {each.no_score}."
        rows.append((f"return of {name}", score))
    if task.returns:
        rows += gain_rows(task.returns)
    for name, each in sides:
        if each.success_rate:
            rows.append((f"success of {name}", estimate_text(each.success_rate, rate=True)))
    if task.success:
        rows += gain_rows(task.success, rate=True)
    return rows


def compare(a: StoredRun, b: StoredRun, normalise: Ranges | None = None) -> Comparison:
    """Raises `InputError` for runs of different tasks, bounds or rules."""
    if (a.request is None) != (b.request is None):
        raise InputError(
            f"{(b if a.request else a).store} is a recording, whose episodes were not planned, so it has no "
            "score to set against an evaluation's. Evaluate its policy with `raes-gym run`."
        )
    if a.request and b.request and (found := rule_differences(a.request, b.request)):
        raise _refusal(f"They were played under different rules: {'; '.join(found)}")
    ours, theirs = (task_tables(run, (*COLUMNS, "seed")) for run in (a, b))
    summaries = summarise(a, normalise, ours), summarise(b, normalise, theirs)
    order = _matching(ours, theirs)
    theirs = [theirs[number] for number in order]
    paired = bool(a.request and b.request and a.request.seed == b.request.seed)
    scores = [
        [task_scores(each, run.fault_return) for each in tasks]
        for tasks, run in zip((ours, theirs), summaries, strict=True)
    ]
    tasks = []
    for table, summary, number, first, second in zip(ours, summaries[0].tasks, order, *scores, strict=True):
        other = summaries[1].tasks[number]
        if summary.faults and other.faults and len({run.fault_return for run in summaries} - {None}) > 1:
            worth = " against ".join(str(run.fault_return) for run in summaries)
            raise _refusal(f"{table.label}: both have faults, and fault_return is {worth}")
        tasks.append(TaskComparison(table.label, summary, other, *task_gains(first, second, paired)))
    name, aggregate = None, None
    if summaries[0].aggregate and summaries[1].aggregate:
        name, first_values = normalised(ours, scores[0], normalise)
        other_name, second_values = normalised(ours, scores[1], normalise)
        if first_values and second_values and name == other_name:
            strata = (
                [(values, each.independent) for values, each in zip(*run, strict=True)]
                for run in zip((first_values, second_values), scores, strict=True)
            )
            aggregate = gain_of(*strata, paired=paired, rate=name == SUCCESS)
    return Comparison(
        *summaries,
        paired=paired,
        tasks=tuple(tasks),
        normalisation=name if aggregate else None,
        aggregate=aggregate,
        identical=a.digest == b.digest,
        should_be_identical=_alike(a, b) and _repeats_itself(a) and _repeats_itself(b),
        first_difference=first_difference(a, b, ours, theirs) if _alike(a, b) else None,
        notes=tuple(dict.fromkeys(_notes(a, b, ours, theirs, summaries))),
    )


def _refusal(difference: str) -> InputError:
    return InputError(
        f"These runs cannot be compared. {one_line(difference)}. Run both on the same task, bounds and rules."
    )


def _matching(ours: Sequence[TaskTable], theirs: Sequence[TaskTable]) -> list[int]:
    """For each of `ours`, the number of the same task in `theirs`."""
    labels = [[each.label for each in tasks] for tasks in (ours, theirs)]
    if len(ours) == len(theirs) == 1:
        order = [0]
    elif sorted(labels[0]) == sorted(labels[1]):
        order = [labels[1].index(label) for label in labels[0]]
    else:
        raise _refusal(f"Their tasks are {labels[0]} against {labels[1]}")
    for number, other in enumerate(order):
        if found := task_differences(ours[number], theirs[other]):
            raise _refusal(f"They differ on {labels[0][number]}: {'; '.join(found)}")
    return order


def task_gains(a: TaskScores, b: TaskScores, paired: bool) -> tuple[Gain | None, Gain | None]:
    """In return and in success."""

    def gain(ours: Floats | None, theirs: Floats | None, rate: bool) -> Gain | None:
        if ours is None or theirs is None:
            return None
        return gain_of([(ours, a.independent)], [(theirs, b.independent)], paired=paired, rate=rate)

    return gain(a.returns, b.returns, False), gain(a.successes, b.successes, True)


def _alike(a: StoredRun, b: StoredRun) -> bool:
    """Whether the runs name one policy and seed. Recordings have no scores, so only identity is asked."""
    if a.request is None or b.request is None:
        return True
    return (a.request.policy, a.request.seed) == (b.request.policy, b.request.seed)


def _repeats_itself(run: StoredRun) -> bool:
    """Whether its request names all that decides its episodes, as long as the env's code stays the same."""
    if (request := run.request) is None:
        return True
    envs, rules = [each.task.env for each in request.tasks], request.rules
    timed = rules is not None and bool(rules.deadline or rules.episode_deadline)
    if timed or any(env.seeding and env.seeding.by == "nothing" for env in envs):
        return False
    rebuilt = all(env.registered and not env.withheld for env in envs)
    return not run.file.nonce or (rebuilt and pins_its_policy(request))


def _notes(
    a: StoredRun,
    b: StoredRun,
    ours: Sequence[TaskTable],
    theirs: Sequence[TaskTable],
    summaries: Sequence[Summary],
) -> Iterator[str]:
    for name, summary in zip("AB", summaries, strict=True):
        yield from (f"{name}: {note}" for note in summary.notes)
    for first, second in zip(ours, theirs, strict=True):
        if unknown_arguments(first.task) or unknown_arguments(second.task):
            yield f"The runs do not hold all arguments of {first.label}, so some were not compared."
        if first.parts and second.parts:
            here, there = first.parts[0].header.provenance, second.parts[0].header.provenance
            yield from (f"The runs differ in {each}." for each in here.differences(there))
            if here.model_digest != there.model_digest:
                yield f"The runs played {first.label} on different compiled MuJoCo models."
    if a.request and b.request and (a.request.rules is None) != (b.request.rules is None):
        yield "One run has format version 1, so a deadline that it had would not show."
    if a.request and b.request and _alike(a, b) and a.digest != b.digest:
        if a.request.width != b.request.width:
            yield f"Batch widths of {a.request.width} and {b.request.width} can change a policy's bits."
        if a.file.nonce or b.file.nonce:
            yield "The policy or env is known by name alone, so it may differ. policy_id= pins a policy."
