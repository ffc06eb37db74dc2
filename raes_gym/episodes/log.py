"""What the machine appends to at each reset, step and ending."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from raes_gym.core.endings import Outcome
from raes_gym.core.leaves import Texts
from raes_gym.episodes.entry import Note

# One of these is made at every step or for every episode. Plain tuples of numbers and texts are quick to
# make, and Python's garbage collector stops looking at them.
# The episode of each row as int64; then its packed observations, actions (none for row zero) and infos.
LoggedRows: TypeAlias = tuple[bytes, bytes, bytes, bytes, Texts]
# How an episode began: its number, slot, trial, options, seed and generator, as in its `Entry`.
Origin: TypeAlias = tuple[int, int, int | None, str | None, int | None, str | None]
# Its origin, outcome, budget use, wall time, action `Form`, and the columns of its entry from `changed` on.
LoggedEnding: TypeAlias = tuple[Origin, Outcome, Mapping[str, float] | None, float, Any, tuple[Any, ...]]


class Log:
    """By itself it only keeps what it is given, which is all that replay needs."""

    def __init__(self) -> None:
        self.rows: list[LoggedRows] = []
        self.notes: list[Note] = []
        self.endings: list[LoggedEnding] = []
        self.origins: list[Origin] | None = None  # kept by a log that outlasts a kill
        self.forms: Sequence[Any] = ()  # the machine's own list: the form of each slot's actions now
        self.size = 0  # roughly the bytes appended so far
        self.unseen_info_keys: set[str] = set()  # asked for, and perhaps misspelt
        self.closed = False

    def throttle(self) -> None:
        """Call before anything moves. Waits for a slow writer, and raises its failure."""

    def flush(self) -> None:
        """Hand on all that was logged, now."""

    def close(self) -> None:
        """Flush and seal. A second call only waits for the first."""
