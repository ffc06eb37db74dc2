"""The head of the report: for each task, the runs that played it alike, each against the first of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from raes_gym.core.errors import InputError
from raes_gym.results.comparison import compare, task_gains
from raes_gym.results.difference import rule_differences, task_differences
from raes_gym.results.gain import Gain
from raes_gym.results.intervals import Estimate
from raes_gym.results.report import charts
from raes_gym.results.report.sections import Chart, RunSection, TaskSection
from raes_gym.results.scores import SUCCESS, Ranges

Played: TypeAlias = tuple[RunSection, TaskSection]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Row:
    section: RunSection
    episodes: int
    mean: Estimate | None
    iqm: Estimate | None
    success: Estimate | None
    no_score: str | None
    return_gain: Gain | None = None  # over the first row
    success_gain: Gain | None = None


@dataclass(frozen=True)
class Overview:
    title: str
    rows: Sequence[Row]
    remark: str = ""
    charts: Sequence[Chart] = ()


def task_overviews(sections: Sequence[RunSection]) -> Iterator[Overview]:
    played = [(section, task) for section in sections for task in section.tasks]
    firsts: dict[tuple[str, bool], Played] = {}
    for group in _alike(played, lambda a, b: not _differences(a, b)):
        (section, task), remark = group[0], ""
        training = section.run.request is None
        earlier = firsts.setdefault((task.summary.task, training), group[0])
        if earlier is not group[0]:
            found = "; ".join(_differences(earlier, group[0]))
            remark = f"These cannot be compared with {earlier[0].name}, which differs in {found}."
        rows = [_row(group[0], each) for each in group]
        title = f"{task.summary.task}, training" if training else task.summary.task
        yield Overview(title, rows, remark, list(_overlay(group)))


def suite_overviews(sections: Sequence[RunSection], normalise: Ranges | None) -> Iterator[Overview]:
    """The aggregates of runs with the same tasks."""

    def same_suite(a: RunSection, b: RunSection) -> bool:
        suites = (sorted(each.tasks, key=lambda task: task.summary.task) for each in (a, b))
        pairs = zip(*suites, strict=True) if len(a.tasks) == len(b.tasks) else None
        return pairs is not None and not any(_differences((a, ours), (b, theirs)) for ours, theirs in pairs)

    wholes = [(each, each.summary.aggregate) for each in sections if each.summary and each.summary.aggregate]
    for group in _alike(
        wholes, lambda a, b: (a[1].iqm is None) == (b[1].iqm is None) and same_suite(a[0], b[0])
    ):
        (first, whole), rows = group[0], []
        rate = whole.normalisation == SUCCESS
        for section, own in group:
            try:
                gain = None if section is first else compare(first.run, section.run, normalise).aggregate
            except InputError:
                gain = None
            episodes = sum(each.summary.episodes for each in section.tasks)
            if rate:
                rows.append(Row(section, episodes, None, None, own.mean, None, success_gain=gain))
            else:
                rows.append(Row(section, episodes, own.mean, own.iqm, None, None, return_gain=gain))
        yield Overview("Aggregate", rows, f"Each task weighs the same. It is of {whole.normalisation}.")


def _alike(items: Sequence[Item], same: Callable[[Item, Item], bool]) -> list[list[Item]]:
    groups: list[list[Item]] = []
    for item in items:
        group = next((each for each in groups if same(each[0], item)), None)
        if group is None:
            groups.append(group := [])
        group.append(item)
    return groups


def _differences(a: Played, b: Played) -> list[str]:
    ours, theirs = a[0].run.request, b[0].run.request
    found = task_differences(a[1].table, b[1].table)
    if ours is None or theirs is None:
        return found if ours is theirs else ["one is a recording"]
    worths = ours.fault_return, theirs.fault_return
    if a[1].summary.faults and b[1].summary.faults and len(set(worths) - {None}) > 1:
        found.append(f"fault_return: {worths[0]} against {worths[1]}")
    return found + rule_differences(ours, theirs)


def _row(first: Played, played: Played) -> Row:
    section, task = played
    gains: tuple[Gain | None, Gain | None] = None, None
    ours, theirs, summary = first[0].run.request, section.run.request, task.summary
    if ours and theirs and played is not first:
        gains = task_gains(first[1].scores, task.scores, paired=ours.seed == theirs.seed)
    scores = summary.mean_return, summary.iqm_return, summary.success_rate
    trained = f"A training run of {summary.steps:,} steps: it has a curve, not a score."
    no_score = (summary.no_score and f"No score: {summary.no_score}.") if theirs else trained
    return Row(section, summary.episodes, *scores, no_score, *gains)


def _overlay(group: Sequence[Played]) -> Iterator[Chart]:
    trained = [(section, task.summary.curve) for section, task in group if task.summary.curve]
    if len(trained) > 1:
        image = charts.curves([(curve, section.colour) for section, curve in trained])
        caption = "Mean return, with quartiles." if len(trained) <= charts.MOST_LINES else "Mean return."
        yield Chart(image, "Training curves", caption, [section for section, _ in trained])
    means = [(x.name, task.summary.mean_return, x.colour) for x, task in group if task.summary.mean_return]
    if len(means) > 1:
        yield Chart(charts.bars(means, "return"), "Mean return", "With its interval over episodes.")
    returns = [(section, task.scores.returns) for section, task in group if task.scores.returns is not None]
    if 1 < len(returns) <= charts.MOST_LINES:
        image = charts.profiles([(values, section.colour) for section, values in returns])
        yield Chart(image, "Returns", "The share of episodes above each.", [each for each, _ in returns])
