"""Reads the Arrow streams of a run, which may be torn by a kill, or damaged."""

import os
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
from raes_gym.runs.local_files import accessing


@dataclass(frozen=True)
class Stream:
    """`key` names the file in messages. Unless `sealed`, it may be absent or end within a batch."""

    key: str
    path: Path
    schema: pa.Schema
    sealed: bool

    def batches(self, *, mapped: bool = False) -> Iterator[pa.RecordBatch]:
        """Checked batches, read one at a time; or, if `mapped`, views that cost nothing until used."""
        return (batch for batch, _ in self.batches_with_ends(mapped=mapped))

    def batches_with_ends(self, *, mapped: bool = False) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Each batch, and the place in the file at which it ends."""
        with accessing(self.path):
            if not self.path.is_file():
                if self.sealed:
                    raise DamagedRun(f"{self.key} is missing.")
                return
            size = self.path.stat().st_size  # before reading, as a live writer goes on appending
            name = os.fsencode(self.path)  # pyarrow takes only UTF-8 as text
            with _map(name) if mapped and size else pa.OSFile(name) as file:
                try:
                    # No read goes beyond `size`, so a forged length cannot pass for our lack of memory.
                    yield from self._parse(file.get_stream(0, size), size)
                except (pa.ArrowException, OSError, ValueError, struct.error) as error:
                    if _is_our_own(error):
                        raise
                    raise DamagedRun(f"{self.key} cannot be read: {error}") from None

    def _parse(self, file: Any, size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
        messages = _messages(file, None if self.sealed else size)
        first = next(messages, None)
        if first is not None and not pa.ipc.read_schema(first).equals(self.schema):
            raise ValueError("its columns are not those of its task")
        for message in messages:
            if message.type != "record batch" or may_be_compressed(message):
                raise ValueError("it holds something other than uncompressed record batches")
            batch = pa.ipc.read_record_batch(message, self.schema)
            check_batch(batch)
            yield batch, file.tell()


def _messages(file: Any, torn_at: int | None) -> Iterator[pa.Message]:
    try:
        yield from pa.ipc.MessageReader.open_stream(file)
    except (pa.ArrowException, OSError) as error:
        if _is_our_own(error) or torn_at is None or file.tell() < torn_at:
            raise


def _is_our_own(error: Exception) -> bool:
    """pyarrow raises OSError for malformed content too, but then with no number."""
    return isinstance(error, MemoryError) or getattr(error, "errno", None) is not None


def _map(name: bytes) -> Any:
    try:
        return pa.memory_map(name)
    except OSError as error:
        if "Cannot allocate memory" in str(error):  # pyarrow drops the number
            raise MemoryError from error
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
