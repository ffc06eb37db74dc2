"""The recorder: the machine appends to a log, which is sorted, hashed and handed on in blocks."""

import contextlib
import json
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.action_forms import form_to_text
from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import transposed
from raes_gym.core.endings import LINEAGE_LENGTH, SUCCESS_KEYS
from raes_gym.core.errors import InputError
from raes_gym.core.interrupts import atomically, in_background, uninterrupted
from raes_gym.core.leaves import Texts
from raes_gym.episodes.backend import MISSING_RECORDS
from raes_gym.episodes.digest import Block, TrackHasher, episode_digests
from raes_gym.episodes.entry import ORIGIN, ORIGIN_COLUMNS, Note
from raes_gym.episodes.log import Log, LoggedEnding, LoggedRows, Origin
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task

BLOCK_BYTES = 2**21
FLUSH_SECONDS = 0.5
_BYTES_PER_SLOT = 2**19  # a flush holds several copies of a block, so few slots get smaller ones
_ROWS_PER_BLOCK = 1024  # unless rows are wide: a flush costs a millisecond, however few it has

EntryValues: TypeAlias = tuple[Any, ...]  # the fields of an `Entry`


class Flushed(NamedTuple):
    block: Block
    positions: NDArray[np.int64]  # of each row in its episode
    hasher: TrackHasher  # which has taken the block in


class Sink(Protocol):
    def write(
        self, tracks: Mapping[str, Flushed], notes: Sequence[Note], entries: Sequence[EntryValues]
    ) -> None:
        """Take the rows and notes since the last call, and the episodes that they complete."""

    def close(self) -> None:
        """Called once all episodes have ended and were written."""


class Recorder(Log):
    """Records the episodes of `slots` envs that play one task.

    `open_sinks` is called before the first episode, and also gives the name that starts each episode id.
    With `timely`, ended episodes are flushed within a second, even while the caller does other work.
    The slots may be some of a vector env's `all_slots`, from `first_slot` on.
    No flush runs where Ctrl-C can reach it. A failure to write is raised by a later call, and all after it.
    """

    def __init__(
        self,
        task: Task,
        slots: int,
        open_sinks: Callable[[], tuple[str, Sequence[Sink]]],
        *,
        timely: bool,
        first_slot: int = 0,
        all_slots: int | None = None,
    ) -> None:
        super().__init__()
        self.task = task
        self.unseen_info_keys = {*task.info_keys} - {*SUCCESS_KEYS, MISSING_RECORDS}
        self._open_sinks = open_sinks
        self._name = ""
        self._sinks: Sequence[Sink] | None = None
        self._ended = [0] * slots  # the episodes of each slot that were flushed
        self._first_slot, self._all_slots = first_slot, all_slots or slots
        self._unended: dict[int, Origin] = {}  # by episode: those whose origin was noted
        self._noted_forms: list[Any] = []
        self._hashers = {track: TrackHasher() for track in task.codecs}
        row_bytes = task.codecs[OBSERVATIONS].row.itemsize
        self._block_bytes = min(max(slots * _BYTES_PER_SLOT, _ROWS_PER_BLOCK * row_bytes), BLOCK_BYTES)
        self._flush_at, self._flushed_at = 0, 0.0
        self._failure: BaseException | None = None
        self._failure_raised = self._sealed = self._inherited = self._flush_asked = False
        self._timely = timely
        self._lock = threading.Lock()
        self._lock_holder: int | None = None
        self._closing: queue.SimpleQueue[None] = queue.SimpleQueue()
        if timely:
            self.origins = []
            _timely.add(self)

    def throttle(self) -> None:
        if self.size < self._flush_at:
            return
        if self._timely and self._flush_at and not (self._flush_asked or self._lock.locked()):
            self._flush_at, self._flush_asked = self.size + self._block_bytes, True
            in_background(self._flush)  # hashing and writing free the GIL, as physics does
        else:
            self.flush()

    def flush(self) -> None:
        if self._inherited:
            raise InputError(
                "This env began to record in another process, which owns its files. "
                "Create the env inside the process that steps it."
            )
        if self._sinks is None or self.rows or self.endings or self.notes or self._lock.locked():
            uninterrupted(self._flush)
        self._raise_failure()
        self._flush_at = self.size + self._block_bytes

    def close(self) -> None:
        if self._inherited:
            return
        if not self.closed:  # nothing that another thread still appends is written
            ends = [(each.append, None) for each in (self.endings, self.notes, self.rows)]
            atomically([*ends, (setattr, self, "closed", True)])
        if self._lock_holder == threading.get_ident():  # a finalizer, which has cut into a flush
            in_background(self._seal)
            return
        uninterrupted(self._seal)
        if not self._failure_raised:
            self._raise_failure()

    @property
    def writer_number(self) -> int:
        """In a recording that has begun: the number that its episode ids start with."""
        return int(self._name.removeprefix("w"))

    def place(self, slot: int, trial: int | None, later: int = 0) -> tuple[str, int]:
        """The lineage and sequence number of the slot's first unflushed episode, or of one that much `later`.

        A trial is a lineage of its own. Neither name depends on when other slots' episodes end.
        """
        if trial is not None:
            return f"{self._name}-t{trial}", 0
        earlier_lineages, number = divmod(self._ended[slot] + later, LINEAGE_LENGTH)
        return f"{self._name}-l{earlier_lineages * self._all_slots + self._first_slot + slot}", number

    def _keep_flushing(self) -> None:
        while not self.closed and self._failure is None:
            with contextlib.suppress(queue.Empty):
                self._closing.get(timeout=FLUSH_SECONDS / 4)
            if (self.endings or self.rows) and time.monotonic() - self._flushed_at > FLUSH_SECONDS:
                self._flush_at = 0  # a busy caller now waits, or each hash would wait 5 ms for the GIL
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            self._lock_holder, self._flush_asked = threading.get_ident(), False
            self._flushed_at = time.monotonic()
            try:
                if self._sinks is None and not self.closed:
                    self._name, self._sinks = self._open_sinks()
                    if self._timely:
                        threading.Thread(target=self._keep_flushing, daemon=True).start()
                self._write()
            finally:
                self._lock_holder = None

    def _seal(self) -> None:
        self._closing.put(None)
        self._flush()
        with self._lock:
            sealed, self._sealed = self._sealed, True
            if not sealed and self._failure is None:
                for sink in self._sinks or ():
                    sink.close()

    def _write(self) -> None:
        # Endings first: the machine goes on appending, and an ending must not outrun its rows.
        endings, notes, rows = _drain(self.endings), _drain(self.notes), _drain(self.rows)
        if self._failure is not None or self._sealed or not (endings or notes or rows):
            return
        try:
            blocks, hashers = _blocks(self.task, rows), self._hashers
            tracks = {
                name: Flushed(block, hashers[name].add(block), hashers[name])
                for name, block in blocks.items()
            }
            entries = self._entries(endings)
            if self.origins is not None:
                notes += self._origin_notes(_drain(self.origins), entries)
            for sink in self._sinks or ():
                sink.write(tracks, notes, entries)
        except BaseException as error:  # what was drained is lost, so nothing after it may be written
            self._failure, self._flush_at = error, 0

    def _entries(self, endings: list[LoggedEnding]) -> list[EntryValues]:
        """Column by column, as this is most of what a short episode costs."""
        if not endings:
            return []
        origins, outcomes, uses, times, forms, remarks = transposed(endings)
        episodes, slots, trials, options, seeds, generators = transposed(origins)
        (observed, _, _), (acted, steps, totals), *_ = (
            hasher.finish_all(episodes) for hasher in self._hashers.values()
        )
        names, *how_ended = transposed(outcomes)
        places = []
        for slot, trial in zip(slots, trials, strict=True):
            places.append(self.place(slot, trial))
            self._ended[slot] += 1
        columns = (
            episodes,
            [self._first_slot + slot for slot in slots],
            *transposed(places),
            trials,
            options,
            seeds,
            generators,
            map(str, names),
            *how_ended,
            [canonical_json(used) if used else None for used in uses],
            times,
            steps,
            totals,
            observed,
            acted,
            episode_digests(self.task.layout, observed, acted, outcomes),
            map(form_to_text, forms),
            *transposed(remarks),
        )
        return list(zip(*columns, strict=True))

    def _origin_notes(self, opened: list[Origin], entries: list[EntryValues]) -> list[Note]:
        """What `seal` needs to end the episodes that a kill would cut. Of two notes, the later one holds."""
        unended, forms, notes = self._unended, list(self.forms), []
        unended.update((origin[0], origin) for origin in opened)
        for entry in entries:
            unended.pop(entry[0], None)
        first_due = opened[0][0] if opened else math.inf
        if forms != self._noted_forms:
            self._noted_forms, first_due = forms, 0
        earlier: dict[int, int] = {}  # by slot: episodes whose ending came too late for this flush
        for episode, slot, trial, options, seed, generator in unended.values():
            earlier[slot] = later = earlier.get(slot, -1) + 1
            if episode >= first_due:
                place = self._first_slot + slot, *self.place(slot, trial, later)
                values = *place, trial, options, seed, generator, form_to_text(forms[slot])
                notes.append(
                    Note(episode, 0, ORIGIN, _to_json(dict(zip(ORIGIN_COLUMNS, values, strict=True))))
                )
        return notes

    def _raise_failure(self) -> None:
        if self._failure is not None:
            self._failure_raised, self._flush_at = True, 0
            raise self._failure


_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_timely = weakref.WeakSet[Recorder]()


def _disown_after_fork() -> None:
    for recorder in _timely:
        recorder._inherited, recorder._flush_at = True, 0


os.register_at_fork(after_in_child=_disown_after_fork)


def _drain(items: list[Any]) -> list[Any]:
    """What was appended since the last call, up to the None that closes a log."""
    taken = items[:]
    if None in taken:
        del taken[taken.index(None) :]
    del items[: len(taken)]
    return taken


def _blocks(task: Task, rows: list[LoggedRows]) -> dict[str, Block]:
    if not rows:
        return {}
    keys, observed, acted, infos, texts = transposed(rows)
    merged: Texts = {}
    for each in filter(None, texts):
        merged.update(each)
    stepped = [owners for owners, actions in zip(keys, acted, strict=True) if actions]
    tracks = {OBSERVATIONS: (keys, observed), ACTIONS: (stepped, acted)}
    blocks = {}
    for track, codec in task.codecs.items():
        owners, packed = tracks.get(track, (keys, infos))
        episodes = np.frombuffer(b"".join(owners), np.int64)
        if not len(episodes):
            continue
        matrix = np.frombuffer(b"".join(packed), np.uint8).reshape(len(episodes), codec.row.itemsize)
        if (episodes[1:] < episodes[:-1]).any():
            order = episodes.argsort(kind="stable")
            episodes, matrix = episodes[order], matrix.take(order, axis=0)
        blocks[track] = Block(episodes, np.ndarray(len(episodes), codec.row, matrix), merged)
    return blocks
