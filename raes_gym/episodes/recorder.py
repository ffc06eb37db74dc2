"""The recorder: the machine appends to a log, which is sorted, hashed and handed on in blocks."""

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.action_forms import form_to_text
from raes_gym.core.endings import LINEAGE_LENGTH, SUCCESS_KEYS, Outcome
from raes_gym.core.errors import InputError
from raes_gym.core.interrupts import in_background, uninterrupted
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import canonical_json
from raes_gym.episodes.digest import Block, TrackHasher, episode_digest
from raes_gym.episodes.entry import Entry, Note, origin_columns
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task

BLOCK_BYTES = 2**21
FLUSH_SECONDS = 0.5
_BYTES_PER_SLOT = 2**19  # a flush holds several copies of a block, so few slots get smaller ones
_ROWS_PER_BLOCK = 1024  # unless rows are wide: a flush costs a millisecond, however few it has

# These are plain tuples, as one is made at every step or for every episode.
# The episode of each row as int64; then its packed observations, actions (none for row zero) and infos.
LoggedRows: TypeAlias = tuple[bytes, bytes, bytes, bytes, Texts]
# How an episode began: its number, slot, trial, options as text, seed and `GeneratorState`.
Origin: TypeAlias = tuple[int, int, int | None, str | None, int | None, Any]
# Its origin, `Outcome`, budget use, wall time, action `Form`, `Entry.changed` and `Entry.any_success`.
LoggedEnding: TypeAlias = tuple[
    Origin, Outcome, Mapping[str, float] | None, float, Any, str | None, bool | None
]


class Flushed(NamedTuple):
    block: Block
    positions: NDArray[np.int64]  # of each row in its episode


class Sink(Protocol):
    def write(self, tracks: Mapping[str, Flushed], notes: Sequence[Note], entries: Sequence[Entry]) -> None:
        """Take the rows and notes since the last call, and the episodes that they complete."""

    def close(self) -> None:
        """Called once all episodes have ended and were written."""


class Log:
    """What the machine appends to. By itself it only keeps that, which is all that replay needs."""

    def __init__(self) -> None:
        self.rows: list[LoggedRows] = []
        self.notes: list[Note] = []
        self.endings: list[LoggedEnding] = []
        self.size = 0  # roughly the bytes appended so far
        self.unseen_info_keys: set[str] = set()  # asked for, and perhaps misspelt
        self.closed = False

    def throttle(self) -> None:
        """Call before anything moves. Waits for a slow writer, and raises its failure."""

    def flush(self) -> None:
        """Hand on all that was logged, now."""

    def close(self) -> None:
        """Flush and seal. A second call only waits for the first."""


class Recorder(Log):
    """Records the episodes of `slots` envs that play one task.

    `open_sinks` is called before the first episode, and also gives the name that starts each episode id.
    With `timely`, ended episodes are flushed within a second, even while the caller does other work.
    No flush runs where Ctrl-C can reach it. A failure to write is raised by a later call, and all after it.
    """

    def __init__(
        self, task: Task, slots: int, open_sinks: Callable[[], tuple[str, Sequence[Sink]]], *, timely: bool
    ) -> None:
        super().__init__()
        self.task = task
        self.unseen_info_keys = {*task.info_keys} - {*SUCCESS_KEYS}
        self._open_sinks = open_sinks
        self._name = ""
        self._sinks: Sequence[Sink] | None = None
        self._ended = [0] * slots  # the episodes of each slot that were flushed
        self._hashers = {track: TrackHasher() for track in task.codecs}
        row_bytes = task.codecs[OBSERVATIONS].row.itemsize
        self._block_bytes = min(max(slots * _BYTES_PER_SLOT, _ROWS_PER_BLOCK * row_bytes), BLOCK_BYTES)
        self._flush_at = 0
        self._failure: BaseException | None = None
        self._failure_raised = self._sealed = self._inherited = False
        self._timely = timely
        self._lock = threading.Lock()
        self._lock_holder: int | None = None
        self._closing: queue.SimpleQueue[None] = queue.SimpleQueue()
        if timely:
            _timely.add(self)

    def throttle(self) -> None:
        if self.size < self._flush_at:
            return
        if self._timely and self._flush_at and not self._lock.locked():
            self._flush_at = self.size + self._block_bytes
            in_background(self._flush)  # hashing and writing free the GIL, as physics does
        else:
            self.flush()

    def flush(self) -> None:
        if self._inherited:
            raise InputError(
                "This env began to record in another process, which owns its files. "
                "Create the env inside the process that steps it."
            )
        if self._sinks is None or self.rows or self.endings or self._lock.locked():
            uninterrupted(self._flush)
        self._raise_failure()
        self._flush_at = self.size + self._block_bytes

    def close(self) -> None:
        if self._inherited:
            return
        self.closed = True
        if self._lock_holder == threading.get_ident():  # a finalizer, which has cut into a flush
            in_background(self._seal)
            return
        uninterrupted(self._seal)
        if not self._failure_raised:
            self._raise_failure()

    def place(self, slot: int, trial: int | None) -> tuple[str, int]:
        """The lineage and sequence number of the slot's first episode whose ending was not flushed.

        A trial is a lineage of its own. Neither name depends on when other slots' episodes end.
        """
        if trial is not None:
            return f"{self._name}-t{trial}", 0
        earlier_lineages, number = divmod(self._ended[slot], LINEAGE_LENGTH)
        return f"{self._name}-l{earlier_lineages * len(self._ended) + slot}", number

    def _keep_flushing(self) -> None:
        while not self.closed and self._failure is None:
            with contextlib.suppress(queue.Empty):
                self._closing.get(timeout=FLUSH_SECONDS)
            if self.endings:
                self._flush_at = 0  # a busy caller now waits, or each hash would wait 5 ms for the GIL
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            self._lock_holder = threading.get_ident()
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
            blocks = _blocks(self.task, rows)
            tracks = {name: Flushed(block, self._hashers[name].add(block)) for name, block in blocks.items()}
            entries = self._entries(endings)
            for sink in self._sinks or ():
                sink.write(tracks, notes, entries)
        except BaseException as error:  # what was drained is lost, so nothing after it may be written
            self._failure, self._flush_at = error, 0

    def _entries(self, endings: list[LoggedEnding]) -> list[Entry]:
        layout, entries = self.task.layout, []
        observations, actions, *others = self._hashers.values()
        for origin, outcome, used, ended_at, form, changed, any_success in endings:
            episode, slot, trial, options, seed, generator = origin
            observed, _, _ = observations.finish(episode)
            acted, steps, total = actions.finish(episode)
            for hasher in others:
                hasher.finish(episode)
            digest = episode_digest(layout, observed, acted, outcome.in_digest)
            began = episode, slot, *self.place(slot, trial), trial, options, *origin_columns(seed, generator)
            ended = canonical_json(used) if used else None, ended_at, steps, total, observed, acted, digest
            entries.append(Entry._make((*began, *outcome, *ended, form_to_text(form), changed, any_success)))
            self._ended[slot] += 1
        return entries

    def _raise_failure(self) -> None:
        if self._failure is not None:
            self._failure_raised, self._flush_at = True, 0
            raise self._failure


_timely = weakref.WeakSet[Recorder]()


def _disown_after_fork() -> None:
    for recorder in _timely:
        recorder._inherited, recorder._flush_at = True, 0


os.register_at_fork(after_in_child=_disown_after_fork)


def _drain(items: list[Any]) -> list[Any]:
    taken = items[:]
    del items[: len(taken)]
    return taken


def _blocks(task: Task, rows: list[LoggedRows]) -> dict[str, Block]:
    if not rows:
        return {}
    keys, observed, acted, infos, texts = zip(*rows, strict=True)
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
