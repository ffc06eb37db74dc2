"""A study's figures. A panel stands alone on the page, and beside others of its kind in a file."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from raes_gym.core.wording import one_line
from raes_gym.results.report import charts
from raes_gym.results.scores import SUCCESS
from raes_gym.results.studies.findings import Findings
from raes_gym.results.studies.statistics import Band, band_resamples
from raes_gym.results.studies.tables import AGGREGATE_TITLES, over_episodes, over_seeds, scale_sentence

_WIDTH = 4.4  # of a panel, in inches
_CHARACTERS_PER_INCH = 17


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    height: float = charts.HEIGHT


@dataclass(frozen=True)
class StudyFigure:
    """The panels of one kind."""

    title: str
    panels: Sequence[Panel]
    method: str
    legend: Mapping[str, str]  # colours by group; empty where the panels name them


def figures_of(study: Findings) -> dict[str, StudyFigure]:
    return dict(_figures(study, dict(zip(study.groups, charts.colours(len(study.groups)), strict=True))))


def _figures(study: Findings, colours: Mapping[str, str]) -> Iterator[tuple[str, StudyFigure]]:
    rate, resamples = study.normalisation == SUCCESS, band_resamples(study.resamples)

    def bars(title: str, rows: Sequence[charts.Bar], *, rate: bool, even_odds: bool = False) -> Panel:
        draw = partial(charts.draw_bars, rows=rows, rate=rate, even_odds=even_odds)
        return Panel(title, draw, charts.height_of_bars(len(rows)))

    if ranked := [(x.entrant, x.score, colours[x.entrant]) for x in study.leaderboard if x.score]:
        method = f"{scale_sentence(study)} {over_episodes(study)}"
        yield "leaderboard", StudyFigure("Scores", [bars("Score", ranked, rate=rate)], method, {})
    elif study.scores:
        panels = [
            bars(title, [(group, each, colours[group]) for group, each in found.items()], rate=rate)
            for name, title in AGGREGATE_TITLES.items()
            if (found := getattr(study, name))
        ]
        method = f"{scale_sentence(study)} {over_seeds(study.seeds, study.resamples)}"
        yield "aggregates", StudyFigure("Aggregates", panels, method, {})
        panel = Panel("Performance profile", partial(_draw_profiles, study.profiles, colours))
        method = f"{scale_sentence(study)} {over_seeds(study.seeds, resamples)}"
        yield "profiles", StudyFigure("Profiles", [panel], method, {x: colours[x] for x in study.profiles})
    if study.improvements:
        pairs = [
            (f"{charts.label(group, 14)} beats {charts.label(over, 14)}", each, colours[group])
            for (group, over), each in study.improvements.items()
        ]
        panel = bars("Probability of improvement", pairs, rate=True, even_odds=True)
        method = f"On a task chosen at random, with a tie as half. {over_seeds(study.seeds, resamples)}"
        yield "improvement", StudyFigure("Improvement", [panel], method, {})
    if tasks := dict.fromkeys(task for each in study.curves.values() for task in each):
        by_task = {task: {name: x[task] for name, x in study.curves.items() if task in x} for task in tasks}
        panels = [Panel(task, partial(_draw_curves, bands, colours)) for task, bands in by_task.items()]
        method = "The mean return of training episodes, against the steps of all of a run's envs. "
        method += over_seeds(study.recorded_seeds, resamples)
        yield "curves", StudyFigure("Learning curves", panels, method, {x: colours[x] for x in study.curves})


def _draw_profiles(bands: Mapping[str, Band], colours: Mapping[str, str], axes: Axes) -> None:
    _draw_bands(bands, colours, axes)
    axes.set(xlabel="score", ylabel="runs and tasks above it")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_curves(bands: Mapping[str, Band], colours: Mapping[str, str], axes: Axes) -> None:
    _draw_bands(bands, colours, axes)
    axes.set(xlabel="env steps", ylabel="return")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_bands(bands: Mapping[str, Band], colours: Mapping[str, str], axes: Axes) -> None:
    for group, band in bands.items():
        axes.plot(band.x, band.value, color=colours[group], lw=1.5, marker="." if len(band.x) < 3 else "")
        if band.low and band.high:
            axes.fill_between(band.x, band.low, band.high, color=colours[group], alpha=0.18, lw=0)


def save_figures(figures: Sequence[StudyFigure], path: Path) -> None:
    """One above the other, as PDF or PNG by the suffix."""
    columns = max(_columns(each) for each in figures)
    methods = [
        textwrap.wrap(one_line(x.method), int(columns * _WIDTH * _CHARACTERS_PER_INCH)) for x in figures
    ]
    heights = [_heights(figure, columns, len(lines)) for figure, lines in zip(figures, methods, strict=True)]
    with charts.style():
        canvas = Figure(figsize=(columns * _WIDTH, sum(map(sum, heights))), layout="constrained")
        places = canvas.subfigures(len(figures), squeeze=False, height_ratios=list(map(sum, heights)))
        for place, figure, method, own in zip(places.flat, figures, methods, heights, strict=True):
            _draw_figure(place, columns, figure, method, own)
        undated = {"CreationDate": None} if path.suffix.lower() == ".pdf" else None
        canvas.savefig(path, dpi=200, metadata=undated)


def _columns(figure: StudyFigure) -> int:
    return min(len(figure.panels), 2 if len(figure.panels) <= 4 else 4)


def _heights(figure: StudyFigure, columns: int, lines: int) -> tuple[float, float]:
    """Of its panels, and of the legend and method beneath them."""
    rows = math.ceil(len(figure.panels) / _columns(figure))
    legend_rows = math.ceil(len(figure.legend) / (2 * columns))
    return rows * (figure.panels[0].height + 0.25), 0.2 * legend_rows + 0.14 * lines + 0.15


def _draw_figure(
    place: SubFigure, columns: int, figure: StudyFigure, method: Sequence[str], heights: Sequence[float]
) -> None:
    above, beneath = place.subfigures(2, squeeze=False, height_ratios=heights).flat
    rows = math.ceil(len(figure.panels) / _columns(figure))
    for number, panel in enumerate(figure.panels, start=1):
        axes = charts.axes_in(above, rows, _columns(figure), number)
        axes.set_title(charts.label(panel.title, 50), fontsize=10)
        panel.draw(axes)
    if figure.legend:
        lines = [Line2D([], [], color=colour, lw=2) for colour in figure.legend.values()]
        names = [charts.label(name) for name in figure.legend]
        beneath.legend(
            lines, names, loc="upper center", ncols=2 * columns, frameon=False, borderaxespad=0, borderpad=0
        )
    beneath.text(0.5, 0.08, "\n".join(method), ha="center", va="bottom", fontsize=7, color="#59636e")
