"""What the report shows of one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from raes_gym.core.wording import counted
from raes_gym.results.intervals import Floats
from raes_gym.results.notes import platforms_of
from raes_gym.results.report import charts
from raes_gym.results.report.chosen_episodes import chosen_episodes
from raes_gym.results.scores import Ranges, TaskScores, task_scores, whole_episodes
from raes_gym.results.summary import COLUMNS, Summary, TaskSummary, summarise
from raes_gym.results.table import USED, TaskTable, task_tables
from raes_gym.results.timeline import EpisodeDescription, describe_episode
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.claim import Status
from raes_gym.verification.claims import Verification


@dataclass(frozen=True)
class Chart:
    image: str  # a data URI
    title: str
    caption: str
    legend: Sequence["RunSection"] = ()


@dataclass(frozen=True)
class TaskSection:
    table: TaskTable
    summary: TaskSummary
    scores: TaskScores
    charts: Sequence[Chart]
    episodes: Sequence[tuple[int, str, EpisodeDescription]]  # index and role


@dataclass(frozen=True)
class RunSection:
    """Of a damaged run it has the claims alone."""

    run: StoredRun
    number: int
    name: str
    colour: str
    verification: Verification
    summary: Summary | None = None
    tasks: Sequence[TaskSection] = ()
    platform: Mapping[str, Sequence[str]] = field(default_factory=dict)


def run_section(
    run: StoredRun, number: int, name: str, colour: str, verification: Verification, normalise: Ranges | None
) -> RunSection:
    if verification.digest is None:
        return RunSection(run, number, name, colour, verification)
    tables = task_tables(run, COLUMNS)
    summary = summarise(run, normalise, tables)
    # Records that failed their own check may not be derivable at all.
    conforms = verification.conformance.status is Status.PASSED
    tasks = []
    for each, task in zip(tables, summary.tasks, strict=True):
        scores = task_scores(each, summary.fault_return)
        roles = chosen_episodes(each) if conforms else {}
        described = [(index, role, describe_episode(run.episodes[index])) for index, role in roles.items()]
        drawn = list(_charts(each, task, scores.returns, colour))
        tasks.append(TaskSection(each, task, scores, drawn, described))
    return RunSection(run, number, name, colour, verification, summary, tasks, platforms_of(run))


def _charts(table: TaskTable, task: TaskSummary, returns: Floats | None, colour: str) -> Iterator[Chart]:
    if task.curve:
        group = f"about {counted(task.curve[0].episodes, 'episode')} a point"
        caption = f"Mean and quartiles, with {group}."
        yield Chart(charts.curves([(task.curve, colour)]), "Training curve", caption)
        if task.curve[0].success_rate is not None:
            yield Chart(charts.curves([(task.curve, colour)], success=True), "Success", f"With {group}.")
    if returns is not None:
        image = charts.histogram(returns, "return", colour, task.mean_return)
        yield Chart(image, "Returns", "The line is the mean, and the band its interval.")
    elif len(whole := table.column("total_reward")[whole_episodes(table)]):
        caption = f"Of {counted(len(whole), 'whole episode')}. This is no score."
        yield Chart(charts.histogram(whole, "return", colour), "Returns", caption)
    if task.lengths and task.lengths.least < task.lengths.most and not task.curve:
        caption = f"Mean {task.lengths.mean:,.1f}, from {task.lengths.least:,} to {task.lengths.most:,}."
        yield Chart(charts.histogram(table.column("steps"), "steps", colour), "Lengths", caption)
    for name, use in task.budgets.items():
        image = charts.histogram(
            table.rows[USED + name].drop_null().to_numpy(), "used", colour, limit=use.limit
        )
        yield Chart(image, f"Budget {name}", f"The dashed line is the limit of {use.limit:g}.")
