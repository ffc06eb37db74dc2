"""Writes one part of a run: Arrow streams that only ever grow, so that a kill can tear nothing but a tail."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.codec import Rows
from raes_gym.core.errors import writing
from raes_gym.episodes.digest import TrackHasher
from raes_gym.episodes.entry import Note
from raes_gym.episodes.recorder import EntryValues, Flushed
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.runs.arrow_batches import (
    EPISODE_SCHEMA,
    NOTE_SCHEMA,
    image_packers,
    rows_to_batch,
    track_schema,
    tuples_to_batch,
)
from raes_gym.runs.documents import EPISODES, NOTES, Header, RunFile, Seal, StoredFile
from raes_gym.runs.framing import END_OF_STREAM
from raes_gym.runs.local_files import sync_descriptor

# Under keep="actions", the digest of each open episode's observations at each write. It goes with the seal.
PROGRESS = ".progress"
PROGRESS_ROW = np.dtype([("episode", "<i8"), ("steps", "<i8"), ("digest", "V32")])


def file_name(table: str) -> str:
    return f"{table}.arrows"


def stored_tracks(header: Header) -> list[str]:
    return [] if header.keep == "digests" else list(header.task.codecs)


class PartWriter:
    """A recorder's sink. It creates its files in `directory`; once it is closed, `seal` binds them."""

    def __init__(self, directory: Path, header: Header, *, recoverable: bool = False) -> None:
        self.directory = directory
        self.header = header
        self._episodes = 0
        self._recoverable = recoverable  # or else its files are synced when they are published
        self._notes_progress = recoverable and header.keep == "actions"
        rows = {track: header.task.codecs[track].row for track in stored_tracks(header)}
        schemas = {track: track_schema(row, packs_images=True) for track, row in rows.items()}
        self._packers = {track: image_packers(row) for track, row in rows.items()}
        with writing(directory):
            self._streams = {
                table: _Stream(directory / file_name(table), schema)
                for table, schema in {**schemas, EPISODES: EPISODE_SCHEMA}.items()
            }

    def write(
        self, tracks: Mapping[str, Flushed], notes: Sequence[Note], entries: Sequence[EntryValues]
    ) -> None:
        with writing(self.directory):
            if notes:  # first, so that an episode with rows has its origin
                if NOTES not in self._streams:
                    self._streams[NOTES] = _Stream(self.directory / file_name(NOTES), NOTE_SCHEMA)
                self._streams[NOTES].append(tuples_to_batch(notes, NOTE_SCHEMA))
            for track in tracks.keys() & self._streams.keys():
                (episodes, packed, texts), steps = tracks[track].block, tracks[track].positions
                if track == ACTIONS:
                    steps = steps + 1  # row zero, the reset, has no action
                elif track == OBSERVATIONS and self.header.keep == "actions":
                    first = steps == 0
                    episodes, steps, packed = episodes[first], steps[first], packed[first]
                if len(episodes):
                    stream, rows = self._streams[track], Rows(packed, texts)
                    stream.append(rows_to_batch(stream.schema, episodes, steps, rows, self._packers[track]))
            if self._notes_progress and OBSERVATIONS in tracks:
                self._note_progress(tracks[OBSERVATIONS].hasher)
            if entries:  # last, so that an episode in the table has all its rows
                self._streams[EPISODES].append(tuples_to_batch(entries, EPISODE_SCHEMA))
                self._episodes += len(entries)

    def _note_progress(self, hasher: TrackHasher) -> None:
        rows = [(episode, state[1] - 1, state[0].digest()) for episode, state in hasher.unfinished.items()]
        with (self.directory / PROGRESS).open("ab") as file:
            file.write(np.array(rows, PROGRESS_ROW).tobytes())

    def forget_progress(self) -> None:
        with writing(self.directory):
            (self.directory / PROGRESS).unlink(missing_ok=True)

    def close(self) -> None:
        with writing(self.directory):
            for stream in self._streams.values():
                stream.finish(durably=self._recoverable)

    def is_in_place(self) -> bool:
        """Until it is closed: whether `directory` still holds the files that are being written."""
        return self._streams[EPISODES].is_at(self.directory / file_name(EPISODES))

    def seal(self, run: RunFile) -> Seal:
        files = {table: stream.stored() for table, stream in self._streams.items()}
        return Seal(run=run.checksum, header=self.header.checksum, files=files, episodes=self._episodes)


class _Stream:
    """An Arrow IPC stream, hashed as it is written. Unbuffered, so a forked child has nothing to flush."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.schema = schema
        self._file = path.open("xb", buffering=0)
        self._hasher = hashlib.sha256()
        self._size = 0
        self._write(schema.serialize())

    def append(self, batch: pa.RecordBatch) -> None:
        self._write(batch.serialize(_POOL))

    def finish(self, *, durably: bool) -> None:
        with self._file:
            self._write(END_OF_STREAM)
            if durably:
                sync_descriptor(self._file.fileno())

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))

    def stored(self) -> StoredFile:
        return StoredFile(sha256=self._hasher.hexdigest(), size=self._size)

    def _write(self, content: Any) -> None:
        rest = memoryview(content)
        self._hasher.update(rest)
        self._size += len(rest)
        while rest:
            rest = rest[self._file.write(rest) :]


# Arrow's own pool holds on to freed blocks, so that memory would creep up for minutes.
_POOL = pa.system_memory_pool()
