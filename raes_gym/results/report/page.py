"""Gathers what the page shows, and fills its template."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import PurePath

import jinja2

from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted
from raes_gym.envs.source import EnvName
from raes_gym.results import phrases
from raes_gym.results.comparison import Comparison, compare
from raes_gym.results.difference import task_differences
from raes_gym.results.intervals import Floats
from raes_gym.results.report import charts
from raes_gym.results.report.chosen_episodes import VIDEO_BYTES, Clip, chosen_episodes, clips
from raes_gym.results.scores import Ranges, task_scores, whole_episodes
from raes_gym.results.summary import COLUMNS, Summary, TaskSummary, platforms_of, summarise
from raes_gym.results.table import USED, TaskTable, task_tables
from raes_gym.results.timeline import EpisodeDescription, describe_episode
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.claims import Status, Verification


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
    returns: Floats | None  # as scored
    charts: Sequence[Chart]
    episodes: Sequence[tuple[int, str, EpisodeDescription]]  # index and role


@dataclass(frozen=True)
class RunSection:
    """Of a damaged run it has the claims alone."""

    run: StoredRun
    name: str
    colour: str
    verification: Verification
    summary: Summary | None = None
    tasks: Sequence[TaskSection] = ()
    platform: Mapping[str, Sequence[str]] = field(default_factory=dict)


def render(
    runs: Sequence[StoredRun],
    verifications: Sequence[Verification],
    *,
    env: EnvName | None,
    videos: bool,
    normalise: Ranges | None,
) -> tuple[str, list[str]]:
    """The page, and why videos are missing."""
    colours = [charts.COLOURS[number % len(charts.COLOURS)] for number in range(len(runs))]
    sections = [
        _run_section(*each, normalise)
        for each in zip(runs, _names(runs), colours, verifications, strict=True)
    ]
    chosen = [[index for task in each.tasks for index, _, _ in task.episodes] for each in sections]
    share = VIDEO_BYTES // max(1, sum(map(len, chosen)))
    run_clips: list[dict[int, Clip]] = [
        clips(run, episodes, env, share) if videos else {} for run, episodes in zip(runs, chosen, strict=True)
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("raes_gym.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        sections=sections,
        clips=run_clips,
        comparisons=list(_comparisons(sections, normalise)),
        overlays=list(_overlays(sections)),
        phrases=phrases,
        counted=counted,
        version=version("raes-gym"),
    )
    missing = (f"No video: {clip.caption}" for each in run_clips for clip in each.values() if not clip.video)
    return page.lstrip(), list(dict.fromkeys(missing))


def _names(runs: Sequence[StoredRun]) -> list[str]:
    """As little of each path as tells them apart: a page should not give away a home directory."""
    paths = [PurePath(str(run.store)).parts for run in runs]
    depths = range(1, max(map(len, paths)) + 1)
    depth = next(n for n in depths if len({each[-n:] for each in paths}) == len(set(paths)))
    return [PurePath(*each[-depth:]).as_posix() for each in paths]


def _run_section(
    run: StoredRun, name: str, colour: str, verification: Verification, normalise: Ranges | None
) -> RunSection:
    if verification.digest is None:
        return RunSection(run, name, colour, verification)
    tables = task_tables(run, COLUMNS)
    summary = summarise(run, normalise, tables)
    # Records that failed their own check may not be derivable at all.
    conforms = verification.conformance.status is Status.PASSED
    tasks = []
    for each, task in zip(tables, summary.tasks, strict=True):
        returns = task_scores(each, summary.fault_return).returns
        roles = chosen_episodes(each) if conforms else {}
        described = [(index, role, describe_episode(run.episodes[index])) for index, role in roles.items()]
        tasks.append(TaskSection(each, task, returns, list(_charts(each, task, returns, colour)), described))
    return RunSection(run, name, colour, verification, summary, tasks, platforms_of(run))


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


def _comparisons(
    sections: Sequence[RunSection], normalise: Ranges | None
) -> Iterator[tuple[RunSection, RunSection, Comparison | str]]:
    """Each later evaluation against the first, or why they cannot be compared."""
    evaluations = [each for each in sections if each.summary and each.run.request]
    for later in evaluations[1:]:
        try:
            yield evaluations[0], later, compare(evaluations[0].run, later.run, normalise)
        except InputError as refusal:
            yield evaluations[0], later, str(refusal)


def _overlays(sections: Sequence[RunSection]) -> Iterator[Chart]:
    """One chart for each task that several runs played alike."""
    groups: list[list[tuple[RunSection, TaskSection]]] = []
    for section in sections:
        for task in section.tasks:
            if task.summary.curve or task.returns is not None:
                group = next((each for each in groups if _comparable(each[0][1], task)), None)
                if group is None:
                    groups.append(group := [])
                group.append((section, task))
    for group in (each for each in groups if len(each) > 1):
        legend, first = [section for section, _ in group], group[0][1].summary
        if first.curve:
            image = charts.curves([(task.summary.curve, section.colour) for section, task in group])
            yield Chart(image, first.task, "Training curves, with quartiles.", legend)
        else:
            samples = [(task.returns, section.colour) for section, task in group if task.returns is not None]
            yield Chart(
                charts.profiles(samples), first.task, "The share of episodes above each return.", legend
            )


def _comparable(a: TaskSection, b: TaskSection) -> bool:
    return bool(a.summary.curve) == bool(b.summary.curve) and not task_differences(a.table, b.table)
