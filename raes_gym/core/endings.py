"""How an episode can end, and what RAES calls each ending."""

import functools
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from raes_gym.core.errors import describe

# D(p,e,0) costs time linear in its lineage, so a slot opens a new lineage after this many episodes.
LINEAGE_LENGTH = 32
SUCCESS_KEYS = ("success", "is_success")


class Ending(StrEnum):
    """Why an episode ended, with its RAES terminal reason and closure signal (None where it has none)."""

    terminal_reason: str | None
    closure_signal: str | None

    TERMINATED = "terminated", "completed", "rl_termination"
    TIMED_OUT = "timed_out", "timed_out", "rl_truncation"
    BUDGET_EXHAUSTED = "budget_exhausted", "truncated", "rl_truncation"
    TRUNCATED = "truncated", "truncated", "rl_truncation"
    SIMULATOR_FAULT = "simulator_fault", "interrupted", None
    INVALID_ACTION = "invalid_action", "interrupted", None
    PARTICIPANT_FAULT = "participant_fault", "interrupted", None
    INTERRUPTED = "interrupted", "interrupted", None
    RESET = "reset", None, None

    def __new__(cls, name: str, reason: str | None = None, signal: str | None = None) -> "Ending":
        ending = str.__new__(cls, name)
        ending._value_ = name
        ending.terminal_reason = reason
        ending.closure_signal = signal
        return ending


FAULTS = frozenset({Ending.SIMULATOR_FAULT, Ending.INVALID_ACTION, Ending.PARTICIPANT_FAULT})

# The one budget whose end RAES calls a time-out.
SECONDS = "seconds"


class Outcome(NamedTuple):
    """How one episode ended. Every field but `detail` is part of its digest."""

    ending: Ending
    terminated: bool = False  # the simulator's own two flags at the last step
    truncated: bool = False
    success: bool | None = None
    budget: str | None = None  # the name of the budget that fired
    unapplied_action: str | None = None  # JSON: the action that would have overspent, or met a fault
    detail: str | None = None  # for people: the text of an exception or a refusal

    @property
    def in_digest(self) -> tuple[Any, ...]:
        return self[:-1]

    @property
    def by_step(self) -> bool:
        """Whether the last step ended the episode. Any other ending came while a decision was open."""
        return self.ending.closure_signal is not None and self.unapplied_action is None


@functools.lru_cache(maxsize=256)
def outcome_of_step(terminated: bool, truncated: bool, spent: str | None, success: bool | None) -> Outcome:
    """The outcome of a last step. `spent` names a budget that it used up."""
    if terminated:
        return Outcome(Ending.TERMINATED, True, truncated, success)
    if spent is None:
        return Outcome(Ending.TRUNCATED, False, truncated, success)
    ending = Ending.TIMED_OUT if spent == SECONDS else Ending.BUDGET_EXHAUSTED
    return Outcome(ending, False, truncated, success, spent)


def fault(ending: Ending, error: BaseException, preface: str = "") -> Outcome:
    """The outcome of an episode that an exception ended."""
    return Outcome(ending, detail=preface + describe(error).removeprefix("ActionRefused: "))


def success_in(info: Mapping[str, Any]) -> bool | None:
    """What a last step's info says about success; None if it says nothing that reads as yes or no."""
    for key in SUCCESS_KEYS:
        if (value := info.get(key)) is not None:
            try:
                return bool(value)
            except (ValueError, RuntimeError):  # an array or tensor of several values
                return None
    return None


def terminal_reason_of(ending: Ending, sequence_number: int) -> str | None:
    """RAES's reason. A reset has none, unless it cuts a lineage's last episode, which nothing follows."""
    if ending is Ending.RESET and sequence_number == LINEAGE_LENGTH - 1:
        return Ending.INTERRUPTED.terminal_reason
    return ending.terminal_reason
