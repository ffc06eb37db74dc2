"""The figures of a report, as SVG, and the style that a study's share."""

import base64
import colorsys
import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from raes_gym.core.wording import one_line
from raes_gym.results.curve import CurvePoint
from raes_gym.results.intervals import Estimate, Floats

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_INK, _GRID = "#30363d", "#e6e8eb"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # names stay text
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "raes-gym",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.labelcolor": _INK,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": _INK,
    "ytick.color": _INK,
}
_MOST_BINS = 40
HEIGHT = 2.3  # inches
MOST_LINES = len(_COLOURS)  # that one chart can keep apart

Bar: TypeAlias = tuple[str, Estimate, str]  # its name, estimate and colour


def colours(count: int) -> list[str]:
    """No two alike. Beyond the palette, each hue is a golden angle from the last, in another lightness."""
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    shades = ((0.58 + number * 0.381966, (0.32, 0.52)[number % 2]) for number in range(count))
    return [to_hex(colorsys.hls_to_rgb(hue % 1, lightness, 0.75)) for hue, lightness in shades]


def label(name: str, most: int = 36) -> str:
    """Its two ends, where runs' names tend to differ."""
    text = one_line(name)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}...{text[2 - most // 2 :]}"


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def histogram(
    values: Floats, label: str, colour: str, mean: Estimate | None = None, limit: float | None = None
) -> str:
    def draw(axes: Axes) -> None:
        counts, edges = np.histogram(values, _edges(values, limit))
        style: dict[str, Any] = {"color": colour, "alpha": 0.75, "edgecolor": "white", "lw": 0.5}
        axes.bar(edges[:-1], counts, np.diff(edges), align="edge", **style)
        if mean:
            axes.axvline(mean.value, color=_INK, lw=1.2)
        if mean and mean.low is not None and mean.high is not None:
            axes.axvspan(mean.low, mean.high, color=_INK, alpha=0.15, lw=0)
        if limit is not None:
            axes.axvline(limit, color=_INK, lw=1.2, ls="--")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _figure(draw, label, "episodes")


def profiles(samples: Sequence[tuple[Floats, str]]) -> str:
    """For each sample and its colour, the share of episodes above each return."""

    def draw(axes: Axes) -> None:
        for values, colour in samples:
            shares = np.linspace(0, 1, min(len(values), 400) + 1)
            middles = np.quantile(values, (shares[:-1] + shares[1:]) / 2, method="inverted_cdf")
            axes.step([middles[0], *middles], 1 - shares, where="post", color=colour, lw=1.5)
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return _figure(draw, "return", "episodes above it")


def curves(lines: Sequence[tuple[Sequence[CurvePoint], str]], *, success: bool = False) -> str:
    def draw(axes: Axes) -> None:
        for points, colour in lines:
            steps = [each.steps for each in points]
            values = np.array([each.success_rate if success else each.mean_return for each in points], float)
            axes.plot(steps, values, color=colour, lw=1.5, marker="." if len(points) < 30 else "")
            if not success and len(lines) <= MOST_LINES:
                lower, upper = zip(
                    *((each.lower_quartile, each.upper_quartile) for each in points), strict=True
                )
                axes.fill_between(steps, lower, upper, color=colour, alpha=0.18, lw=0)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if success:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))

    return _figure(draw, "env steps", "success" if success else "return")


def bars(rows: Sequence[Bar], x_label: str) -> str:
    return _figure(lambda axes: draw_bars(axes, rows), x_label, "", height_of_bars(len(rows)))


def height_of_bars(count: int) -> float:
    return 0.6 + 0.22 * count


def draw_bars(axes: Axes, rows: Sequence[Bar], *, rate: bool = False, even_odds: bool = False) -> None:
    """For each row, its interval as a bar and its value as a tick."""
    for place, (_, estimate, colour) in enumerate(rows):
        if estimate.low is not None and estimate.high is not None:
            axes.barh(place, estimate.high - estimate.low, 0.6, estimate.low, color=colour, alpha=0.75)
        axes.plot([estimate.value] * 2, [place - 0.3, place + 0.3], color=_INK, lw=1.5)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(rows)), [label(name) for name, _, _ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    if rate:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if even_odds:
        axes.axvline(0.5, color=_INK, lw=0.8, ls="--")
        axes.set_xlim(-0.03, 1.03)
        axes.set_xticks([0, 0.5, 1])


def _edges(values: Floats, limit: float | None) -> Floats:
    low, high = values.min(), values.max()
    if limit:
        return np.linspace(0, max(limit, high), _MOST_BINS + 1, dtype=np.float64)
    bins = int(np.clip(2 * np.sqrt(len(values)), 8, _MOST_BINS))
    if high - low <= 1e-9 * abs(high):
        return np.array(high + max(1, abs(high) / 100) * (np.arange(10) - 4.5), np.float64)
    if (values == np.round(values)).all():  # each bin takes the same count of whole numbers
        width = np.ceil((high - low + 1) / bins)
        return np.array(low - 0.5 + width * np.arange((high - low) // width + 2), np.float64)
    return np.linspace(low, high, bins + 1, dtype=np.float64)


def _figure(draw: Callable[[Axes], None], x_label: str, y_label: str, height: float = HEIGHT) -> str:
    def labelled(axes: Axes) -> None:
        axes.set(xlabel=x_label, ylabel=y_label)
        draw(axes)

    return svg(labelled, height)


def svg(draw: Callable[[Axes], None], height: float) -> str:
    """A data URI."""
    with style():
        figure = Figure(figsize=(4.4, height), layout="constrained")
        draw(axes_in(figure, 1, 1, 1))
        drawn = io.BytesIO()
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri("image/svg+xml", drawn.getvalue())


def style() -> AbstractContextManager[None]:
    # From the defaults, as a user's settings could ask for LaTeX or for colours that hide on this page.
    return matplotlib.rc_context({**matplotlib.rcParamsDefault, **_STYLE})


def axes_in(figure: Figure | SubFigure, rows: int, columns: int, number: int) -> Axes:
    axes = figure.add_subplot(rows, columns, number)
    axes.grid(axis="y", color=_GRID, lw=0.6)
    axes.locator_params(nbins=6)
    return axes
