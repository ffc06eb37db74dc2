"""Holds what a replay gives against the stored episode, and finds the place and size of a difference."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import unknown_value
from raes_gym.core.checks import is_number
from raes_gym.core.codec import REWARD, Rows
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import InputError
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.log import Log
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.stepping.machine import INTERRUPTED, UNSTABLE

PASSING_FAULT = "What an env raised need not follow from its actions, and so need not come again."
DRAWING_TOLERANCE = 1e-6  # no picture shows it, and drawing itself moves some envs in their last bits
_ONLY_A_DIGEST = "The run kept only the digest of its observations, which has no tolerance."
_OF_THE_MACHINE = re.compile(r"_?\w*(Memory|OS|Import|NotFound|Permission|Connection|Timeout)\w*Error")
_DRAWN = "The env had a render mode, and drawing moves some envs in their last bits. Give a tolerance."
_LAST_BITS = 1e-12
_HELD_BYTES = 2**20


def checked_tolerance(given: Any) -> float:
    if not (is_number(given) and 0 <= given < math.inf):
        raise InputError(f"tolerance must be a number from 0, such as 1e-9, not {given!r:.80}.")
    return float(given)


def excuse_for(raised: str) -> str | None:
    return "The env lacks something on this machine." if _OF_THE_MACHINE.match(raised) else None


class Divergence(NamedTuple):
    step: int | None  # 0 is the reset; None if the run kept too little to tell
    what: str
    place: str = ""  # of a number that differs, with its `value` in the replay
    value: float = 0.0
    excuse: str | None = None  # why an honest run may differ so


class RowCheck:
    """Takes what the machine logs, in place of a recorder. Numbers within `tolerance` count as equal.

    Args:
        has_observations: False if the run kept only the first, and the digest of all.
        observed: Gets the observations that the replay gives.
        is_recovered: Its writer was lost, so the run cannot say whether its last stored step ended it.
    """

    def __init__(
        self,
        episode: Episode,
        has_observations: bool = True,
        tolerance: float = 0.0,
        observed: list[Rows] | None = None,
        *,
        is_recovered: bool = False,
    ) -> None:
        self._is_recovered = is_recovered
        self.first: Divergence | None = None
        self.largest = 0.0  # of the differences that were tolerated
        self._episode, self._has_observations = episode, has_observations
        self._tolerance, self._observed = tolerance, observed
        self._rows = [episode.task.codecs[track].row for track in (OBSERVATIONS, ACTIONS)]
        self._hashers = hashlib.sha256(), hashlib.sha256()
        self._stored: tuple[_StoredRows, _StoredRows] | None = None
        self._held: list[tuple[int, bytes, bytes]] = []  # rows to compare, with the step of the first
        self._held_bytes = self._next_step = 0
        self._ending: Any = None

    def agrees_with(self, other: "RowCheck") -> bool:
        """Whether two replays gave the same: in every bit or, under a tolerance, where they first differ."""
        if self._fingerprint == other._fingerprint:
            return True
        ours, theirs = self.first, other.first
        if not (self._tolerance and ours and theirs) or ours.step != theirs.step:
            return False
        if ours.place:
            return ours.place == theirs.place and abs(ours.value - theirs.value) <= self._tolerance
        return ours == theirs

    @property
    def _fingerprint(self) -> tuple[Any, ...]:
        return *(each.digest() for each in self._hashers), self._ending

    def differ(self, step: int | None, what: str, excuse: str | None = None) -> None:
        """Note a difference that is no number's. One in the rows before it comes first."""
        self._compare_held()
        self.first = self.first or Divergence(step, what, excuse=excuse)

    def take_rows(self, log: Log) -> None:
        entry = self._episode.entry
        for keys, observed, acted, _, texts in log.rows:
            count = len(keys) // 8
            if entry.last_observation_unknown and self._next_step + count == entry.steps + 1:
                codec = self._episode.task.codecs[OBSERVATIONS]
                blank = codec.pack(unknown_value(codec.space), texts)
                observed = observed[: len(observed) - len(blank)] + blank
            self._hashers[0].update(observed)
            self._hashers[1].update(acted)
            self._held.append((self._next_step, observed, acted))
            self._held_bytes += len(observed) + len(acted)
            self._next_step += count
            if self._observed is not None:
                self._observed.append(Rows(np.ndarray(count, self._rows[0], observed), texts))
        log.rows.clear()
        if self._held_bytes > _HELD_BYTES:  # a short episode that has its digests need not be read at all
            self._compare_held()

    def take_ending(self, found: Outcome, steps: int, any_success: bool | None) -> None:
        entry = self._episode.entry
        self._ending = found.in_digest, steps, any_success
        observed, acted = (each.digest() for each in self._hashers)
        if (observed, acted) == (entry.observations_digest, entry.actions_digest):
            self._held.clear()
        self._compare_held()
        if not (self._is_recovered and steps == entry.steps):
            self._compare_endings(found, steps, any_success)
        if observed != entry.observations_digest and not self._has_observations:
            what = "an observation is another; the run kept only their digest"
            self.differ(None, what, _ONLY_A_DIGEST if self._tolerance else None)

    def _compare_endings(self, found: Outcome, steps: int, any_success: bool | None) -> None:
        entry, due = self._episode.entry, self._episode.outcome
        is_repeatable = due.by_step or due.unapplied_action is not None or entry.reset_failed
        wanted = due if is_repeatable and steps >= entry.steps else INTERRUPTED
        is_fault, was_fault = (each.ending is Ending.SIMULATOR_FAULT for each in (found, wanted))
        flags, due_flags = ((each.terminated, each.truncated, each.success) for each in (found, wanted))
        if is_fault and not was_fault:
            detail = str(found.detail).rstrip(".")
            problem = detail if found.detail == UNSTABLE else f"the env raised {detail}"
            self.differ(steps + (found.unapplied_action is not None), problem, excuse_for(detail))
        elif was_fault and not is_fault:
            step = entry.steps + (not entry.reset_failed)
            self.differ(
                step, "the recorded fault did not happen", None if due.detail == UNSTABLE else PASSING_FAULT
            )
        elif flags != due_flags:
            self.differ(steps, f"terminated, truncated and success are {flags}, not {due_flags}")
        elif (found.ending, found.budget, steps) != (wanted.ending, wanted.budget, entry.steps):
            self.differ(steps, f"it ends there as {found.ending}, and not as {due.ending}")
        elif entry.action_form is not None and bool(any_success) != bool(entry.any_success):  # version 2
            self.differ(
                None, f"success at any step is {bool(any_success)}, and {entry.any_success} is stated"
            )

    def _compare_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        for step, *replayed in held:
            if self.first:
                return
            if self._stored is None:
                kept = itertools.islice(
                    self._episode.pieces(OBSERVATIONS), None if self._has_observations else 1
                )
                self._stored = _StoredRows(kept), _StoredRows(self._episode.pieces(ACTIONS))
            found: list[Divergence] = []
            for ours, track, row in zip(replayed, self._stored, self._rows, strict=True):
                if not ours.startswith(stored := track.read(len(ours))):
                    count = len(stored) // row.itemsize
                    both = np.frombuffer(ours, row, count), np.frombuffer(stored, row, count)
                    names = [REWARD] if row is self._rows[1] else row.names or ()
                    found += filter(None, (self._in_field(step, name, *both) for name in names))
            self.first = min(found, key=lambda each: each.step or 0, default=None)

    def _in_field(
        self, step: int, name: str, replayed: NDArray[Any], stored: NDArray[Any]
    ) -> Divergence | None:
        """The first row with a difference beyond the tolerance, and the largest difference in that row."""
        ours, theirs = (
            np.ascontiguousarray(each[name]).reshape(len(each), -1) for each in (replayed, stored)
        )
        if not ours.size:
            return None
        bits = f"V{ours.itemsize}"
        differs = ours.view(bits) != theirs.view(bits)
        if ours.dtype.kind == "V":  # the digests of values of no fixed size
            rows = differs.any(axis=1).nonzero()[0]
            return Divergence(step + int(rows[0]), f"the {name} is another") if len(rows) else None
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(
                np.abs(ours.astype(float) - theirs.astype(float)), nan=math.inf, posinf=math.inf
            )
        sizes[~differs | (np.isnan(ours) & np.isnan(theirs))] = 0
        beyond = sizes > self._tolerance if self._tolerance else differs
        if not beyond.any():
            self.largest = max(self.largest, float(sizes.max()))
            return None
        row = int(beyond.any(axis=1).argmax())
        column = int(np.where(beyond[row], sizes[row], -1).argmax())
        index = ", ".join(map(str, np.unravel_index(column, replayed[name].shape[1:])))
        place = f"{name}[{index}]" if index else name if name != REWARD else "the reward"
        value, recorded = ours[row, column], theirs[row, column]
        what = f"{place} is {value}, and {recorded} was recorded, a difference of {sizes[row, column]:.2g}"
        what = what if name == REWARD else f"the observation is another: {what}"
        recipe = self._episode.task.recipe_of(self._episode.entry.slot)
        may_be_drawn = "render_mode" in (recipe.kwargs or {}) and sizes[row, column] < _LAST_BITS
        return Divergence(step + row, what, place, float(value), _DRAWN if may_be_drawn else None)


class _StoredRows:
    """Reads a track as a file, which ends where the run kept no more."""

    def __init__(self, pieces: Iterable[Rows]) -> None:
        self._pieces = iter(pieces)
        self._rest = memoryview(b"")

    def read(self, size: int) -> bytes:
        found = []
        while size:
            if not self._rest:
                if (piece := next(self._pieces, None)) is None:
                    break
                self._rest = memoryview(raw_bytes(piece.packed))
            found.append(self._rest[:size])
            self._rest, size = self._rest[size:], size - len(found[-1])
        return b"".join(found)
