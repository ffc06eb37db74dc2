"""The recorder: the hot loop appends to a log, which is sorted, hashed and handed on in blocks."""

import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.argument_json import info_to_json
from raes_gym.core.endings import LINEAGE_LENGTH, SUCCESS_KEYS, Ending, Outcome
from raes_gym.core.errors import InputError
from raes_gym.core.leaves import Texts, text_key
from raes_gym.core.space_json import canonical_json
from raes_gym.episodes.digest import Block, Tally, episode_digest
from raes_gym.episodes.entry import Entry, Generator, episode_id, origin_columns
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task

BLOCK_BYTES = 2**21
FLUSH_SECONDS = 0.5
_BYTES_PER_SLOT = 2**19  # a flush holds several copies of a block, so few slots get smaller ones
_ROWS_PER_BLOCK = 1024  # unless rows are wide: a flush costs a millisecond, however few it has
_LOG_ENTRY_BYTES = 256  # what Python adds to each entry of the log


class Flushed(NamedTuple):
    block: Block
    positions: NDArray[np.int64]  # of each row in its episode


class Sink(Protocol):
    def write(self, tracks: Mapping[str, Flushed], entries: Sequence[Entry]) -> None:
        """Take the rows since the last call, and the episodes that they complete."""

    def close(self) -> None:
        """Called once all episodes have ended and were written."""


class Recorder:
    """Records the episodes of `slots` envs that play one task. One thread feeds it.

    `name` starts each episode id. With `timely`, a thread of its own flushes ended episodes within a second,
    even while the caller does other work. A failure to write is raised by a later call, and by all after it.
    """

    def __init__(self, task: Task, name: str, sinks: Sequence[Sink], slots: int = 1, *, timely: bool) -> None:
        self.task = task
        self.keys = np.zeros(slots, np.int64)  # the number of each slot's episode
        self._name = name
        self._sinks = sinks
        self._latest: list[Any] = [None] * slots  # the leading fields of each slot's latest entry
        self._running = [False] * slots
        self._episodes = self._lineages = 0
        self._unseen_info_keys = {*task.info_keys} - {*SUCCESS_KEYS}  # these are no misspellings
        self._log: list[tuple[Any, ...]] = []
        self._ended: list[tuple[Any, ...]] = []
        self._tallies = {track: Tally() for track in task.codecs}
        row_bytes = task.codecs[OBSERVATIONS].row.itemsize
        self._block_bytes = min(max(slots * _BYTES_PER_SLOT, _ROWS_PER_BLOCK * row_bytes), BLOCK_BYTES)
        self._logged, self._flush_at = 0, self._block_bytes
        self._failure: BaseException | None = None
        self._failure_raised = self._closed = self._finish_in_thread = self._inherited = False
        self._lock = threading.RLock()
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, daemon=True) if timely else None
        if self._thread:
            _timely.add(self)
            self._thread.start()

    def begin(
        self,
        slots: Iterable[int],
        seeds: Iterable[int | None],
        generators: Iterable[Generator],
        options: str | None = None,
        trials: Sequence[int] | None = None,
    ) -> None:
        """Open an episode in each slot; `log` must follow with row zero. A trial is a lineage of its own."""
        latest, running, keys = self._latest, self._running, self.keys
        for row, (slot, seed, generator) in enumerate(zip(slots, seeds, generators, strict=True)):
            before, trial = latest[slot], None
            if trials is not None:
                trial = trials[row]
                lineage, number = f"{self._name}-t{trial}", 0
            elif before is None or before[3] == LINEAGE_LENGTH - 1:
                lineage, number = f"{self._name}-l{self._lineages}", 0
                self._lineages += 1
            else:
                lineage, number = before[2], before[3] + 1
            keys[slot] = episode = self._episodes
            self._episodes = episode + 1
            latest[slot] = (episode, slot, lineage, number, trial, options, seed, generator)
            running[slot] = True

    def log(
        self, keys: bytes, observed: bytes, stepped: bytes, acted: bytes, infos: bytes | None, texts: Texts
    ) -> None:
        """Append packed rows: an observation to each episode in `keys`, an action to each in `stepped`."""
        self._log.append((keys, observed, stepped, acted, infos, texts))
        self._logged += len(observed) + len(acted) + _LOG_ENTRY_BYTES
        if texts:
            self._logged += sum(map(len, texts.values()))

    def pack_infos(self, infos: Iterable[Mapping[str, Any]], texts: Texts) -> bytes:
        """The chosen values of each row's info. A missing one is left out."""
        chosen = [
            {key: info_to_json(info[key]) for key in self.task.info_keys if key in info} for info in infos
        ]
        self._unseen_info_keys.difference_update(*chosen)
        return b"".join([text_key(canonical_json(values), texts) for values in chosen])

    def end(self, slot: int, outcome: Outcome, used: Mapping[str, float] | None = None) -> None:
        self._running[slot] = False
        self._ended.append((self._latest[slot], outcome, canonical_json(used) if used else None, time.time()))
        if self._unseen_info_keys and outcome.by_step:
            unseen, self._unseen_info_keys = sorted(self._unseen_info_keys), set()
            warnings.warn(
                f"A whole episode of {self.task.name!r} had no {' or '.join(map(repr, unseen))} in its info, "
                "so nothing was recorded under that name. Check the spelling.",
                stacklevel=1,
            )

    def pace(self) -> None:
        """Call between steps. Hands a full log over, waits for a slow writer, and raises its failure."""
        if self._logged < self._flush_at:
            return
        if self._thread is None:
            self.flush()
            return
        self._refuse_a_fork()
        with self._lock:
            self._raise_failure()
            if self._due.is_set():  # the thread never got its turn
                self.flush()
            elif self._logged >= self._flush_at:
                self._flush_at = self._logged + self._block_bytes
                self._due.set()

    def position(self, slot: int) -> tuple[int, str]:
        """The sequence number and id of a slot's latest episode."""
        _, _, lineage, number, *_ = self._latest[slot]
        return number, episode_id(lineage, number)

    def flush(self) -> None:
        """Hand all that was logged to the sinks, now."""
        self._refuse_a_fork()
        with self._lock:
            self._flush()
            self._flush_at = self._logged + self._block_bytes if self._failure is None else 0
            self._raise_failure()

    def close(self) -> None:
        """End what still runs as interrupted, flush, and close the sinks. A second call does nothing."""
        if self._closed or self._inherited:
            return
        self._closed = True
        self._due.set()
        if threading.current_thread() is self._thread:  # a finalizer, which may have cut into a flush
            self._finish_in_thread = True
        else:
            self._finish()

    def _finish(self) -> None:
        if self._failure_raised:
            return
        for slot in np.flatnonzero(self._running).tolist():
            self.end(slot, Outcome(Ending.INTERRUPTED))
        self.flush()
        for sink in self._sinks:
            sink.close()

    def _keep_flushing(self) -> None:
        while not self._closed and self._failure is None:
            if self._due.wait(FLUSH_SECONDS) or self._ended:
                with self._lock:
                    if not self._due.is_set():
                        # Make a busy caller wait. Or else each hash would wait 5 ms to get the GIL back.
                        self._flush_at = 0
                    self._due.clear()
                    self._flush()
                    if self._flush_at == 0 and self._failure is None:
                        self._flush_at = self._logged + self._block_bytes
        if self._finish_in_thread:
            self._finish()

    def _flush(self) -> None:
        # Endings first: the feeding thread goes on appending, and an ending must not outrun its rows.
        ended, log = _drain(self._ended), _drain(self._log)
        if self._failure is not None or not (ended or log):
            return
        try:
            blocks = _blocks(self.task, log) if log else {}
            tracks = {
                track: Flushed(block, self._tallies[track].add(block)) for track, block in blocks.items()
            }
            entries = self._entries(ended)
            for sink in self._sinks:
                sink.write(tracks, entries)
        except BaseException as error:  # what was drained is lost, so nothing after it may be written
            self._failure, self._flush_at = error, 0

    def _entries(self, ended: list[tuple[Any, ...]]) -> list[Entry]:
        layout, entries, new = self.task.layout, [], tuple.__new__
        observations, actions, *others = self._tallies.values()
        for start, outcome, used, ended_at in ended:
            observed, _, _ = observations.finish(start[0])
            acted, steps, total = actions.finish(start[0])
            for tally in others:
                tally.finish(start[0])
            digest = episode_digest(layout, observed, acted, outcome[:-1])
            origin = origin_columns(start[6], start[7])
            tail = (used, ended_at, steps, total, observed, acted, digest)
            entries.append(new(Entry, start[:6] + origin + outcome + tail))
        return entries

    def _raise_failure(self) -> None:
        if self._failure is not None:
            self._failure_raised = True
            raise self._failure

    def _refuse_a_fork(self) -> None:
        if self._inherited:
            raise InputError(
                "This env began to record in another process, which owns its files. "
                "Create the env inside the process that steps it."
            )


_timely = weakref.WeakSet[Recorder]()


def _disown_after_fork() -> None:
    for recorder in _timely:
        recorder._inherited, recorder._flush_at = True, 0


os.register_at_fork(after_in_child=_disown_after_fork)


def _drain(items: list[Any]) -> list[Any]:
    taken = items[:]
    del items[: len(taken)]
    return taken


def _blocks(task: Task, log: list[tuple[Any, ...]]) -> dict[str, Block]:
    keys, observed, stepped, acted, infos, texts = zip(*log, strict=True)
    merged: Texts = {}
    for each in filter(None, texts):
        merged.update(each)
    tracks = {OBSERVATIONS: (keys, observed), ACTIONS: (stepped, acted)}
    blocks = {}
    for track, codec in task.codecs.items():
        owners, rows = tracks.get(track, (keys, infos))
        episodes = np.frombuffer(b"".join(owners), np.int64)
        if not len(episodes):
            continue
        matrix = np.frombuffer(b"".join(rows), np.uint8).reshape(len(episodes), codec.row.itemsize)
        if (episodes[1:] < episodes[:-1]).any():
            order = episodes.argsort(kind="stable")
            episodes, matrix = episodes[order], matrix.take(order, axis=0)
        blocks[track] = Block(episodes, np.ndarray(len(episodes), codec.row, matrix), merged)
    return blocks
