"""Pieces of messages."""

from collections.abc import Iterable
from typing import Any

_MOST_LISTED = 20


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def listed(items: Iterable[Any]) -> str:
    """The first of some names or numbers. Names are quoted."""
    spelled = [repr(item) for item in items]
    return ", ".join(spelled[:_MOST_LISTED]) + (", ..." if len(spelled) > _MOST_LISTED else "") or "none"


def one_line(text: object) -> str:
    """Text from users and runs as one inert line: breaks, and what a terminal would obey, are spelled out."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def paragraph(text: object) -> str:
    """Inert text that keeps its lines. Later ones are indented, so that none passes for a line of ours."""
    return "\n  ".join(map(one_line, str(text).split("\n")))
