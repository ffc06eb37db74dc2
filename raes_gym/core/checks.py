"""Checks of the arguments that callers give."""

import numbers
from collections.abc import Iterable
from typing import Any

from raes_gym.core.errors import InputError


def whole_number(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} {_up_to(most)}, not {value!r:.80}.")
    return int(value)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def one_or_several(given: str | Iterable[str]) -> list[str]:
    """Names as a list. A lone one is not taken for its letters."""
    return [given] if isinstance(given, str) else list(given)


def _up_to(most: int) -> str:
    if most >= 2**32:
        return f"and below 2**{most.bit_length()}"
    return f"to {most:,}" if most >= 10_000 else f"to {most}"
