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
