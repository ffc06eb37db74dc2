"""One part of a stored run: the episodes of one writer, or of one shard."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from raes_gym.core.codec import Rows
from raes_gym.core.errors import DamagedRun, NotStored
from raes_gym.core.facts import Lineage
from raes_gym.episodes.entry import Entry, Note
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import OBSERVATIONS
from raes_gym.runs.arrow_batches import (
    EPISODE_SCHEMA,
    NOTE_SCHEMA,
    VERSION_1_EPISODE_SCHEMA,
    entries_of,
    track_schema,
    with_all_columns,
)
from raes_gym.runs.documents import EPISODES, NOTES, Header, Seal, StoredFile
from raes_gym.runs.local_files import accessing
from raes_gym.runs.request import Shard
from raes_gym.runs.store import Store
from raes_gym.runs.streams import Stream, Track
from raes_gym.runs.writer import stored_tracks


@dataclass(frozen=True, eq=False)
class Part:
    store: Store
    name: str  # its directory
    header: Header
    files: dict[str, str]  # the key of the episode table, of each stored track, and of any notes
    seal: Seal | None  # None if its writer was never closed
    shard: Shard | None = None
    in_suite: bool = False  # its evaluation also played other envs
    _tracks: dict[str, Track] = field(default_factory=dict)

    @property
    def number(self) -> int:
        """Of its writer or shard."""
        return int(self.name.rpartition("/")[2])

    @cached_property
    def recovered(self) -> frozenset[int]:
        """The numbers of the episodes that were cut when their writer was lost."""
        return frozenset(self.seal.recovery.interrupted if self.seal and self.seal.recovery else ())

    def episode_batches(self) -> Iterator[pa.RecordBatch]:
        """The episode table as it was written, whether or not its file is as sealed."""
        return map(with_all_columns, self.stream(EPISODES).batches())

    def notes(self, episode: int) -> list[Note]:
        if NOTES not in self.files:
            return []
        table, numbers = self._notes
        start, stop = numbers.searchsorted([episode, episode + 1])
        return [Note(**row) for row in table.slice(start, stop - start).to_pylist()]

    @cached_property
    def _notes(self) -> tuple[pa.Table, Any]:
        self.check_file(NOTES)
        table = pa.Table.from_batches(self.stream(NOTES).batches(), NOTE_SCHEMA)
        table = table.sort_by("episode")  # stable, so each episode's stay in order
        return table, table["episode"].to_numpy()

    def stream(self, table: str) -> Stream:
        if table not in (EPISODES, NOTES):
            return self.track(table).stream
        episodes = EPISODE_SCHEMA if self.header.version else VERSION_1_EPISODE_SCHEMA
        key, schema = self.files[table], NOTE_SCHEMA if table == NOTES else episodes
        return Stream(key, self.store.path(key), schema, self.seal is not None)

    def track(self, name: str) -> Track:
        if name not in self._tracks:
            key, row = self.files[name], self.header.task.codecs[name].row
            schema = track_schema(row, packs_images=bool(self.header.version))
            self._tracks[name] = Track(Stream(key, self.store.path(key), schema, self.seal is not None), row)
        return self._tracks[name]

    def check_file(self, table: str) -> None:
        """Raise `DamagedRun` if a sealed file is not what was written."""
        if self.seal:
            key = self.files[table]
            check_file(key, self.store.path(key), self.seal.files[table])

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The episode table in pieces: a shard's by trial, and a writer's in the order of ending."""
        # A live writer goes on, so its table is read once and kept: all readers then see the same episodes.
        return self._read_batches() if self.seal else iter(self.table.to_batches())

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        self.check_file(EPISODES)  # so that no score is ever read from a damaged table
        batches = self.episode_batches()
        if self.shard is None:
            return batches
        read = list(batches)
        if sum(map(len, read)) <= 1:
            return iter(read)
        table = pa.Table.from_batches(read, EPISODE_SCHEMA).combine_chunks()
        trials = table["trial"].to_numpy()
        ordered = table if (trials[1:] > trials[:-1]).all() else table.take(trials.argsort())
        return iter(list(ordered.to_batches()))

    def entries(self) -> Iterator[Entry]:
        for batch in self.batches():
            yield from entries_of(batch)

    @cached_property
    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._read_batches(), EPISODE_SCHEMA)

    @property
    def episode_count(self) -> int:
        return self.seal.episodes if self.seal else len(self.table)

    def episode(self, entry: Entry) -> Episode:
        rows = functools.partial(self.rows, entry.episode, steps=entry.steps)
        earlier, notes = functools.partial(self._earlier, entry), functools.partial(self.notes, entry.episode)
        return Episode(self.header.task, entry, rows, earlier, notes)

    def episode_at(self, row: int) -> Episode:
        return self.episode(next(entries_of(self.table.slice(row, 1))))

    def rows(self, episode: int, track: str, steps: int | None = None) -> Iterator[Rows]:
        """An episode's rows of one track, as far as they were kept."""
        keep = self.header.keep
        if track in stored_tracks(self.header):
            yield from self.track(track).rows(episode)
        if keep == "digests" or (keep == "actions" and track == OBSERVATIONS and steps != 0):
            remedy = (
                "Restore them by replay, with run.restore(k), or record" if keep == "actions" else "Record"
            )
            raise NotStored(
                f"This run has keep={keep!r}, which leaves out the {track}. {remedy} with keep='all'."
            )

    def _earlier(self, entry: Entry) -> Lineage:
        if entry.sequence_number == 0:
            return ()
        rows = self._lineages[entry.lineage][: entry.sequence_number]
        return [each.facts for each in entries_of(pa.concat_tables(self.table.slice(row, 1) for row in rows))]

    @cached_property
    def _lineages(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, lineage in enumerate(self.table["lineage"].to_pylist()):
            rows.setdefault(lineage, []).append(row)
        return rows


def check_file(key: str, path: Path, sealed: StoredFile) -> None:
    with accessing(path):
        if not path.is_file():
            raise DamagedRun(f"{key} is missing.")
        size = path.stat().st_size
    if size != sealed.size:
        raise DamagedRun(f"{key} was changed: it has {size:,} bytes, and {sealed.size:,} were sealed.")
    if file_sha256(path) != sealed.sha256:
        raise DamagedRun(f"{key} was changed: its SHA-256 is not the sealed one.")


def file_sha256(path: Path) -> str:
    with accessing(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
