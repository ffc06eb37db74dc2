"""One claim about a run, and its verdict."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from raes_gym.core.wording import counted

MOST_PROBLEMS = 20


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"  # the run is shown to be wrong
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Claim:
    status: Status
    reason: str
    problems: tuple[str, ...] = ()  # the first few, each with its place
    asked: bool = True


def claim_of(problems: Iterable[str], reason: Callable[[], str]) -> Claim:
    """Failed with the first few problems or, if there is none, passed for `reason()`."""
    found = tuple(itertools.islice(problems, MOST_PROBLEMS))
    if not found:
        return Claim(Status.PASSED, reason())
    or_more = " or more" if len(found) == MOST_PROBLEMS else ""
    return Claim(Status.FAILED, counted(len(found), "problem") + or_more, found)
