"""Numbers and tables as text, the same in the terminal and on the page."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from raes_gym.core.wording import one_line
from raes_gym.results.intervals import Estimate

_PLACES = {"in_process": "ran in process", "apart": "ran in a process apart", "served": "was served"}


def number(value: float, scale: float | None = None) -> str:
    """Four significant digits of `scale`, so that the numbers of one interval line up."""
    scale = abs(value if scale is None else scale)
    if not math.isfinite(scale) or scale >= 1e12 or 0 < scale < 1e-4:
        return f"{value:.4g}"
    return f"{value:z,.{max(0, 3 - math.floor(math.log10(scale))) if scale else 0}f}"


def percent(value: float) -> str:
    """Never rounded to all or none."""
    digits = 1 if value in (0, 1) or 0.001 <= abs(value) <= 0.999 else 4
    return f"{value:z.{digits}%}"


def estimate_parts(estimate: Estimate, *, rate: bool = False) -> tuple[str, str]:
    """The value and its interval."""
    if estimate.low is None or estimate.high is None:
        return (percent if rate else number)(estimate.value), "no interval from one episode"
    values = estimate.value, estimate.low, estimate.high
    # A narrow interval gets the digits that tell its ends apart.
    size, width = max(map(abs, values)), estimate.high - estimate.low
    scale = min(size, width * 1000) if width > size * 1e-12 else size
    value, low, high = (percent(each) if rate else number(each, scale) for each in values)
    return value, f"[{low}, {high}]"


def estimate_text(estimate: Estimate, *, rate: bool = False) -> str:
    return "  ".join(estimate_parts(estimate, rate=rate))


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def rules_text(rules: Mapping[str, Any]) -> str:
    """Of a request's `rules`."""
    limits = (rules["deadline"], "a decision"), (rules["episode_deadline"], "all decisions of an episode")
    deadlines = ", ".join(f"{limit:g} s for {what}" for limit, what in limits if limit is not None)
    return f"{deadlines or 'no deadline'}; the policy {_PLACES[rules['place']]}"


def tags_text(tags: Mapping[str, Any]) -> str:
    return brief(", ".join(f"{name}={value}" for name, value in tags.items()))


def brief(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def short_names(locations: Iterable[str]) -> list[str]:
    """As little of each path as tells them apart: a page should not give away a home directory."""
    paths = [PurePath(each).parts for each in locations]
    depths = range(1, max(map(len, paths)) + 1)
    depth = next(n for n in depths if len({each[-n:] for each in paths}) == len(set(paths)))
    return [PurePath(*each[-depth:]).as_posix() for each in paths]


def aligned(rows: Sequence[Sequence[str]], *, right: bool = False) -> list[str]:
    """Indented lines with the cells in columns. The last column is left ragged."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if right else str.ljust
    return ["  ".join(["", *map(pad, row[:-1], widths), row[-1]]).rstrip() for row in cells]
