"""A study's tables and the words on their method, the same in every format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raes_gym.core.wording import counted
from raes_gym.results.intervals import CONFIDENCE, RESAMPLES, Estimate
from raes_gym.results.phrases import number, percent
from raes_gym.results.scores import SUCCESS
from raes_gym.results.studies.findings import Findings
from raes_gym.results.studies.leaderboard import Standing
from raes_gym.results.studies.statistics import band_resamples

AGGREGATE_TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
_MOST_NAMED = 4


class Cell(NamedTuple):
    text: str
    interval: str = ""
    is_figure: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".rstrip()


@dataclass(frozen=True)
class StudyTable:
    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    method: str


def title_of(study: Findings) -> str:
    tasks = study.tasks or {task for each in study.curves.values() for task in each}
    who = "Leaderboard of {}" if study.leaderboard else "Study of {}"
    count = counted(len(study.groups), "entrant" if study.leaderboard else "group")
    return f"{who.format(count)} on {counted(len(tasks), 'task')}"


def over_seeds(seeds: Mapping[str, int], resamples: int) -> str:
    """What an interval resampled, and over how many."""
    several = {group: count for group, count in seeds.items() if count > 1}
    if not several:
        return "One training run for each task, so there is no interval over seeds."
    if len(counts := set(several.values())) == 1:
        runs = f"the {counts.pop()} training runs of each task"
    else:
        runs = f"each task's training runs ({', '.join(f'{name}: {n}' for name, n in several.items())})"
    alone = " A group of one seed has none." if len(several) < len(seeds) else ""
    return f"{CONFIDENCE:.0%} intervals by bootstrap over {runs}, with {resamples:,} resamples.{alone}"


def scale_sentence(study: Findings) -> str:
    what = "success rate" if study.normalisation == SUCCESS else f"mean {study.normalisation}"
    if len(study.ranges) > _MOST_NAMED and not study.leaderboard:  # `_by_task` has them
        what = "mean return, scaled to 0..1 from its task's range"
    return f"A run's score is its {what}."


def over_episodes(study: Findings) -> str:
    episodes = max(each.episodes for each in study.leaderboard)
    how = "by Wilson's method" if study.normalisation == SUCCESS and len(study.tasks) == 1 else None
    return (
        f"{CONFIDENCE:.0%} intervals over each entrant's {counted(episodes, 'episode')}, "
        f"{how or f'by bootstrap with {RESAMPLES:,} resamples'}. They describe policies, not algorithms."
    )


def tables_of(study: Findings) -> Iterator[StudyTable]:
    if study.leaderboard:
        yield _ranking(study)
        yield _claims(study.leaderboard)
    elif study.scores:
        yield _aggregates(study)
    if study.improvements:
        yield _improvements(study)
    if study.scores and len(study.tasks) > 1:
        yield _by_task(study)
    if any(study.curves.values()):
        yield _ends_of_curves(study)


def runs_table(study: Findings) -> StudyTable:
    heading = ["Entrant", "Tasks", "Digest"] if study.leaderboard else ["Group", "Run", "Tasks", "Digest"]
    rows = []
    for each in study.runs:
        tasks = each.tasks[0] if len(each.tasks) == 1 else counted(len(each.tasks), "task")
        played = tasks if each.kind == "evaluation" else f"{tasks}, training"
        rows.append([Cell(text) for text in (each.group, each.name, played, each.digest) if text is not None])
    return StudyTable("Runs", heading, rows, "Runs with these digests give this study again.")


def _cells(estimates: Sequence[Estimate | None], *, rate: bool = False) -> list[Cell]:
    """All with the same decimals."""
    scale = max((abs(each.value) for each in estimates if each), default=0)
    scale = 1 if 0.1 <= scale < 1 or not scale else scale

    def cell(estimate: Estimate | None) -> Cell:
        if estimate is None:
            return Cell("-")
        values = (each for each in (estimate.value, estimate.low, estimate.high) if each is not None)
        texts = (percent(round(each, 12)) if rate else number(each, scale) for each in values)
        value, *ends = (text.replace(",", "") for text in texts)  # a comma parts the ends of an interval
        return Cell(value, f"[{', '.join(ends)}]" if ends else "", is_figure=True)

    return list(map(cell, estimates))


def _aggregates(study: Findings) -> StudyTable:
    names = [name for name in AGGREGATE_TITLES if getattr(study, name)]
    estimates = [getattr(study, name)[group] for group in study.scores for name in names]
    cells = iter(_cells(estimates, rate=study.normalisation == SUCCESS))
    rows = [[Cell(group), Cell(f"{n}"), *(next(cells) for _ in names)] for group, n in study.seeds.items()]
    title = f"Scores over {counted(len(study.tasks), 'task')}" if study.tasks[1:] else study.tasks[0]
    method = f"{scale_sentence(study)} {over_seeds(study.seeds, study.resamples)}"
    if study.optimality_gap:
        method += " The optimality gap is the mean shortfall from a full score, so less is better."
    heading = ["Group", "Seeds", *map(AGGREGATE_TITLES.__getitem__, names)]
    return StudyTable(title, heading, rows, method)


def _improvements(study: Findings) -> StudyTable:
    cells = _cells(list(study.improvements.values()), rate=True)
    rows = [[*map(Cell, pair), cell] for pair, cell in zip(study.improvements, cells, strict=True)]
    method = "That a training run of X beats one of Y on a task chosen at random, with a tie as half. "
    method += over_seeds(study.seeds, band_resamples(study.resamples))
    return StudyTable("Probability of improvement", ["X", "Y", "X beats Y"], rows, method)


def _by_task(study: Findings) -> StudyTable:
    rate = study.normalisation == SUCCESS
    title = "Success rate on each task" if rate else "Mean return on each task"
    if study.leaderboard:  # many entrants, and few tasks
        columns = [_cells([x[task] for x in study.by_task.values()], rate=rate) for task in study.tasks]
        rows = [[Cell(name), *cells] for name, *cells in zip(study.by_task, *columns, strict=True)]
        return StudyTable(title, ["Entrant", *study.tasks], rows, "Over all planned episodes.")
    rows = [
        [Cell(task), *_cells([each[task] for each in study.by_task.values()], rate=rate)]
        for task in study.tasks
    ]
    method = over_seeds(study.seeds, band_resamples(study.resamples))
    for row, (low, high) in zip(rows, study.ranges.values(), strict=False):
        row.insert(1, Cell(f"{low:g} to {high:g}"))
    leading = ["Task", "Range"] if study.ranges else ["Task"]
    return StudyTable(title, [*leading, *study.by_task], rows, method)


def _ends_of_curves(study: Findings) -> StudyTable:
    rows = []
    for task in dict.fromkeys(task for each in study.curves.values() for task in each):
        bands = {group: each[task] for group, each in study.curves.items() if task in each}
        ends = [
            Estimate(each.value[-1], *(side[-1] if side else None for side in (each.low, each.high)))
            for each in bands.values()
        ]
        for (group, band), cell in zip(bands.items(), _cells(ends), strict=True):
            rows.append([Cell(task), Cell(group), Cell(f"{band.x[-1]:,}"), cell])
    method = "Of the last training episodes, so no score. "
    method += over_seeds(study.recorded_seeds, band_resamples(study.resamples))
    return StudyTable("End of training", ["Task", "Group", "Env steps", "Return"], rows, method)


def _ranking(study: Findings) -> StudyTable:
    ranking, rows = study.leaderboard, []
    ranks = [each.rank for each in ranking]
    scores = _cells([each.score for each in ranking], rate=study.normalisation == SUCCESS)
    for each, score in zip(ranking, scores, strict=True):
        rank = f"{each.rank}{'=' if ranks.count(each.rank) > 1 else ''}" if each.rank else "-"
        tied = each.tied_with
        ties = ", ".join(tied) if len(tied) <= _MOST_NAMED else counted(len(tied), "other")
        remark = f"unranked: {each.unranked}" if each.unranked else ties and f"tied with {ties}"
        rows.append([Cell(rank), Cell(each.entrant), score, Cell(f"{each.faults:,}"), Cell(remark)])
    weights = " Each task weighs the same." if len(study.tasks) > 1 else ""
    method = (
        f"{scale_sentence(study)}{weights} {over_episodes(study)} "
        "Two entrants are tied if the interval of their difference, over pairs of trials, includes zero. "
        "A rank is one more than the number of entrants that are better and not tied."
    )
    title = "Ranking" if study.tasks[1:] else f"Ranking on {study.tasks[0]}"
    return StudyTable(title, ["Rank", "Entrant", "Score", "Faults", "Remark"], rows, method)


def _claims(ranking: Sequence[Standing]) -> StudyTable:
    names = [name for name in ranking[0].claims if name != "policy"]  # which needs the entrant's own code
    rows = []
    for each in ranking:
        keys = ", ".join(key[:16] for key in each.signers[:3])
        if keys and each.claims.get("signature") != "passed":
            keys += " (not proven)"
        rows.append(
            [Cell(each.entrant), *(Cell(each.claims[name]) for name in names), Cell(keys or "unsigned")]
        )
    method = (
        "As `raes-gym verify` reports them. A signer is the start of a key's id. "
        "It is proven only where the signature claim passed."
    )
    return StudyTable("Claims", ["Entrant", *map(str.capitalize, names), "Signer"], rows, method)
