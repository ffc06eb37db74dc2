"""Opens a stored run, whole or not, and finds its parts."""

import bisect
import functools
import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.digest import run_digest
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode
from raes_gym.runs import documents
from raes_gym.runs.documents import (
    EPISODES,
    HEADER,
    MANIFEST_KEY,
    NOTES,
    RUN_KEY,
    SEAL,
    Header,
    Manifest,
    Result,
    RunFile,
    Seal,
)
from raes_gym.runs.part import Part
from raes_gym.runs.recording_writer import writer_part
from raes_gym.runs.request import Request
from raes_gym.runs.store import Store
from raes_gym.runs.writer import stored_tracks

# Even without its run file, a directory with one of these is a run, and a damaged one.
_PART_DOCUMENT = re.compile(r"(?:writers|shards)/(\d{4,9})/.*\.json")


class StoredRun:
    """A run as it stood when it was opened. Reading what is damaged raises `DamagedRun`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.keys = frozenset(store.keys())
        if RUN_KEY not in self.keys and not self._numbers(_PART_DOCUMENT):
            raise InputError(f"There is no run at {store}. Give the directory that record= or --out named.")

    @cached_property
    def file(self) -> RunFile:
        return self.load(RUN_KEY, RunFile)

    @property
    def request(self) -> Request | None:
        """What an evaluation was to play. None for a recording."""
        return self.file.request

    @cached_property
    def manifest(self) -> Manifest | None:
        return self.load(MANIFEST_KEY, Manifest) if MANIFEST_KEY in self.keys else None

    @cached_property
    def parts(self) -> list[Part]:
        """In order, with the shares of one vector env side by side."""
        parts = [open_part() for open_part in self.part_openers()]
        return parts if self.request else sorted(parts, key=_place_in_recording)

    @property
    def tags(self) -> dict[str, Any]:
        """The user's own. Of a recording, those on which no two of its writers differ."""
        if self.request or not self.parts:
            return dict(self.file.tags or {})
        given = [item for part in self.parts for item in (part.header.tags or {}).items()]
        tags = dict(given)
        disputed = {key for key, value in given if value != tags[key]}
        return {key: value for key, value in tags.items() if key not in disputed}

    def part_openers(self) -> list[Callable[[], Part]]:
        """One for each part, so that a caller can go on after a damaged one."""
        if self.request:
            return [functools.partial(self._shard, number) for number in self.finished_shards]
        return [functools.partial(self._writer, number) for number in self.writer_numbers]

    @cached_property
    def writer_numbers(self) -> list[int]:
        return self._numbers(documents.WRITER_PATTERN)

    @cached_property
    def finished_shards(self) -> list[int]:
        planned = self.request.shard_count if self.request else 0
        return [number for number in self._numbers(documents.RESULT_PATTERN) if number < planned]

    @cached_property
    def unknown_shards(self) -> list[int]:
        """Started, with no result: perhaps still running, perhaps lost."""
        return sorted({*self._numbers(documents.START_PATTERN)} - {*self.finished_shards})

    @property
    def unsealed(self) -> list[str]:
        """Why the run is not complete; empty if it is."""
        if self.request is None:
            open_writers = [n for n in self.writer_numbers if documents.writer_key(n, SEAL) not in self.keys]
            reasons = [
                f"{documents.writer_key(n, SEAL)} is absent: that writer was not closed; "
                "if its process is gone, run `raes-gym seal`"
                for n in open_writers
            ]
            return reasons if self.writer_numbers else ["no writer has begun"]
        if MANIFEST_KEY in self.keys:
            return []
        done, unknown = len(self.finished_shards), self.unknown_shards
        reasons = [f"{MANIFEST_KEY} is absent: {done} of {self.request.shard_count} shards have a result"]
        return reasons + [
            f"shard {number} is unknown: it was started and has no result" for number in unknown
        ]

    @cached_property
    def episodes(self) -> "Episodes":
        """An evaluation's in the order of trials; a recording's by writer, in the order of ending."""
        return Episodes(self.parts)

    @cached_property
    def digest(self) -> str:
        """The identity of the run's episodes. Writers race for their numbers, so their order is ignored."""
        if self.request:
            return run_digest(digest for part in self.parts for (digest,) in _columns(part, "digest"))
        return run_digest(sorted(run_digest(_digests(shares)) for shares in self.episodes.by_writer))

    def load(self, key: str, kind: type[documents.Document]) -> documents.Document:
        document = documents.load(self.store, key, kind)
        if document is None:
            raise DamagedRun(f"{key} is missing.")
        return document

    @cached_property
    def _file_checksum(self) -> str:
        return self.file.checksum

    @cached_property
    def _is_suite(self) -> bool:
        return bool(self.request and len({each.task.env.name for each in self.request.tasks}) > 1)

    def _writer(self, number: int) -> Part:
        header_key, seal_key = (documents.writer_key(number, name) for name in (HEADER, SEAL))
        header = self.load(header_key, Header)
        seal = self.load(seal_key, Seal) if seal_key in self.keys else None
        self._check(header, seal, seal_key if seal else header_key)
        return writer_part(self.store, number, header, seal)

    def _shard(self, number: int) -> Part:
        assert self.request
        key, shard = documents.result_key(number), self.request.shard(number)
        result = self.load(key, Result)
        task = self.request.tasks[shard.task].task
        if result.header.task != task:
            raise DamagedRun(f"{key} is the result of another task than its shard's.")
        header = result.header.model_copy(update={"task": task})  # shared, with all that it has compiled
        self._check(header, result.seal, key)
        files = {table: documents.data_key(file.sha256) for table, file in result.seal.files.items()}
        return Part(self.store, key.rpartition("/")[0], header, files, result.seal, shard, self._is_suite)

    def _check(self, header: Header, seal: Seal | None, key: str) -> None:
        try:
            _ = header.task.layout
        except MALFORMED as error:
            raise DamagedRun(f"{key} describes spaces that cannot be built: {error}") from None
        expected = (self._file_checksum, header.checksum, {EPISODES, *stored_tracks(header)})
        if seal and (seal.run, seal.header, seal.files.keys() - {NOTES}) != expected:
            raise DamagedRun(f"{key} seals another run file, header or set of files than stands here.")

    def _numbers(self, pattern: re.Pattern[str]) -> list[int]:
        return sorted({int(match[1]) for match in map(pattern.fullmatch, self.keys) if match})


def _place_in_recording(part: Part) -> tuple[int, int]:
    """The number in its episode ids, and its first slot."""
    share, own = part.header.share, part.number
    if share is None:
        return own, 0
    return own if share.writer is None else share.writer, share.first_slot


def in_order_of_ending(shares: Sequence[Part]) -> Iterator[tuple[Part, Entry]]:
    """The entries of one vector env's shares, as a single process would have ended them."""
    each_share = (zip(itertools.repeat(part), part.entries()) for part in shares)
    return heapq.merge(*each_share, key=lambda pair: pair[1].ended_in_call or 0)


def _columns(part: Part, *names: str) -> Iterator[tuple[Any, ...]]:
    for batch in part.batches():
        yield from zip(*(batch[name].to_pylist() for name in names), strict=True)


def _digests(shares: list[Part]) -> Iterator[str]:
    rows = (_columns(part, "ended_in_call", "digest") for part in shares)
    return (digest for _, digest in heapq.merge(*rows, key=lambda row: row[0] or 0))


class Episodes(Sequence[Episode]):
    """The episodes of a run, read as they are asked for.

    Where several processes shared a vector env, they stand in the order in which one would have ended them.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    @cached_property
    def by_writer(self) -> list[list[Part]]:
        """The parts, with the shares of one vector env together."""
        if not any(part.header.share for part in self._parts):
            return [[part] for part in self._parts]
        groups = itertools.groupby(self._parts, lambda part: _place_in_recording(part)[0])
        return [list(shares) for _, shares in groups]

    @cached_property
    def order(self) -> NDArray[np.intp] | None:
        """Each episode's row among all parts' tables, one after another. None if that is its own index."""
        if len(self.by_writer) == len(self._parts):
            return None
        orders, start = [], 0
        for shares in self.by_writer:
            calls = [part.table["ended_in_call"].fill_null(0).to_numpy() for part in shares]
            orders.append(start + np.concatenate(calls).argsort(kind="stable"))
            start += len(orders[-1])
        return np.concatenate(orders)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(part.episode_count for part in self._parts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Episode]:
        for shares in self.by_writer:
            yield from (part.episode(entry) for part, entry in in_order_of_ending(shares))

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        part, row = self.locate(index)
        return part.episode_at(row)

    def locate(self, index: int) -> tuple[Part, int]:
        """The part that holds an episode, and its row in that part's table."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"The run has {len(self)} episodes, so there is no episode {index}.")
        index = index % len(self) if self.order is None else int(self.order[index])
        number = bisect.bisect_right(self._starts, index) - 1
        return self._parts[number], index - self._starts[number]

    def __repr__(self) -> str:
        return f"<{len(self)} episodes>"
