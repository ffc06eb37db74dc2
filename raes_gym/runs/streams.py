"""Reads the Arrow streams of a run, which may be torn by a kill, or damaged."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.codec import Rows
from raes_gym.core.errors import DamagedRun
from raes_gym.runs.arrow_batches import check_batch, columns_of, pack_columns, track_schema


@dataclass(frozen=True)
class Stream:
    """`key` names the file in messages. Unless `sealed`, it may be absent or end within a batch."""

    key: str
    path: Path
    schema: pa.Schema
    sealed: bool

    def batches(self, *, mapped: bool = False) -> Iterator[pa.RecordBatch]:
        """Checked batches, read one at a time; or, if `mapped`, views that cost nothing until used."""
        if not self.path.is_file():
            if self.sealed:
                raise DamagedRun(f"{self.key} is missing.")
            return
        size = self.path.stat().st_size  # before reading, as a live writer goes on appending
        try:
            with pa.memory_map(str(self.path)) if mapped else pa.OSFile(str(self.path)) as file:
                for batch in self._parse(file, size):
                    check_batch(batch)
                    yield batch
        except (pa.ArrowException, OSError, ValueError, MemoryError) as error:
            raise DamagedRun(f"{self.key} cannot be read: {error}") from None

    def _parse(self, file: Any, size: int) -> Iterator[pa.RecordBatch]:
        try:
            messages = iter(pa.ipc.MessageReader.open_stream(file))
            first = next(messages, None)
            if first is not None and not pa.ipc.read_schema(first).equals(self.schema):
                raise ValueError("its columns are not those of its task")
            for message in messages:
                if message.type != "record batch" or may_be_compressed(message):
                    raise ValueError("it holds something other than uncompressed record batches")
                yield pa.ipc.read_record_batch(message, self.schema)
        except (pa.ArrowException, OSError):
            if self.sealed or file.tell() < size:
                raise


def may_be_compressed(message: pa.Message) -> bool:
    """If so, a small file could unpack to any size. pyarrow does not say, so read the flatbuffer."""
    metadata = message.metadata

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(kind, metadata, at)[0])

    def field(table: int, index: int) -> int:
        offsets = table - number("<i", table)
        return number("<H", offsets + 4 + 2 * index) if 4 + 2 * index < number("<H", offsets) else 0

    root = number("<I", 0)
    header = root + field(root, 2)  # Message.header
    older = message.metadata_version != pa.ipc.MetadataVersion.V5  # had another way to say so
    return bool(older or field(header + number("<I", header), 3))  # RecordBatch.compression


class Track:
    """Finds the rows of one episode in a track's stream."""

    def __init__(self, key: str, path: Path, row: np.dtype[Any], *, sealed: bool) -> None:
        self.stream = Stream(key, path, track_schema(row), sealed)
        self.row = row

    @cached_property
    def _index(self) -> tuple[list[tuple[dict[str, Any], Any]], Any, Any]:
        """Each batch's columns with its episode numbers, and the lowest and highest of these."""
        batches = [
            (columns_of(batch, self.row), batch.column(0).to_numpy())
            for batch in self.stream.batches(mapped=True)
            if len(batch)
        ]
        return (
            batches,
            np.array([keys[0] for _, keys in batches]),
            np.array([keys[-1] for _, keys in batches]),
        )

    def rows(self, episode: int) -> Iterator[Rows]:
        batches, lowest, highest = self._index
        for index in ((lowest <= episode) & (episode <= highest)).nonzero()[0].tolist():
            columns, keys = batches[index]
            start, stop = keys.searchsorted(episode), keys.searchsorted(episode, "right")
            if stop > start:
                yield pack_columns(columns, self.row, int(start), int(stop))
