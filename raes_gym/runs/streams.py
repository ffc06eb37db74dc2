"""Reads the Arrow streams of a run, which may be torn by a kill, or damaged."""

import functools
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.codec import Rows
from raes_gym.core.errors import DamagedRun
from raes_gym.runs.arrow_batches import EPISODE_SCHEMA, columns_of, pack_columns
from raes_gym.runs.batch_checks import BatchCheck, batch_check
from raes_gym.runs.framing import Span, message_spans
from raes_gym.runs.local_files import accessing

_PIECE_BYTES = 2**21  # of images that are unpacked at once


@dataclass(frozen=True)
class Stream:
    """`key` names the file in messages. Unless `sealed`, it may be absent or end within a batch."""

    key: str
    path: Path
    schema: pa.Schema
    sealed: bool

    @cached_property
    def rows_per_piece(self) -> int | None:
        """None unless it holds images, whose size in the file says little about that in memory."""
        if self.schema is EPISODE_SCHEMA:
            return None
        sizes = [int(each.metadata[b"bytes"]) for each in self.schema if each.type == pa.large_binary()]
        return _PIECE_BYTES // sum(sizes) + 1 if sizes else None

    def batches(self, *, mapped: bool = False) -> Iterator[pa.RecordBatch]:
        """Checked batches, read one at a time; or, if `mapped`, views that cost nothing until used."""
        for batch, _ in self.placed_batches(mapped=mapped):
            if rows := self.rows_per_piece:
                yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))
            else:
                yield batch

    def batch_at(self, span: Span) -> pa.RecordBatch:
        """A view of one batch, which takes memory only while it is in use."""
        with self._reading(), self.path.open("rb", buffering=0) as file:
            lead = span.start % mmap.ALLOCATIONGRANULARITY
            length, offset = span.stop - span.start + lead, span.start - lead
            window = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset)
            return self._batch(pa.ipc.read_message(pa.py_buffer(window)[lead:]))

    def placed_batches(self, *, mapped: bool = False) -> Iterator[tuple[pa.RecordBatch, Span]]:
        with self._reading():
            if not self.path.is_file():
                if self.sealed:
                    raise DamagedRun(f"{self.key} is missing.")
                return
            with self.path.open("rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size  # now, as a live writer goes on appending
                read = _map(self.path) if mapped and size else functools.partial(_read, file)
                for span in message_spans(read, size, whole=self.sealed):
                    message = pa.ipc.read_message(read(span.stop - span.start, span.start))
                    if span.start:
                        yield self._batch(message), span
                    elif not pa.ipc.read_schema(message).equals(self.schema):
                        raise ValueError("its columns are not those of its task")

    def _batch(self, message: pa.Message) -> pa.RecordBatch:
        batch = pa.ipc.read_record_batch(message, self.schema)
        self._check(batch)
        return batch

    @cached_property
    def _check(self) -> BatchCheck:
        return batch_check(self.schema)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with accessing(self.path):
            try:
                yield
            except (pa.ArrowException, OSError, ValueError, EOFError) as error:
                # pyarrow raises OSError for malformed content too, but then with no number.
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                raise DamagedRun(f"{self.key} cannot be read: {error}") from None


def _read(file: Any, length: int, offset: int) -> Any:
    content = memoryview(np.empty(length, np.uint8).data)
    file.seek(offset)
    done = 0
    while done < length:
        if not (count := file.readinto(content[done:])):
            raise EOFError("it has become shorter")
        done += count
    return content


def _map(path: Path) -> Callable[[int, int], Any]:
    try:
        with pa.memory_map(os.fsencode(path)) as file:  # as text, pyarrow takes only UTF-8
            content = file.read_buffer()
    except OSError as error:
        if error.errno:
            raise
        raise MemoryError from error  # it opened, and could not be mapped
    return lambda length, offset: content.slice(offset, length)


class Track:
    """Finds the rows of one episode in a track's stream."""

    def __init__(self, stream: Stream, row: np.dtype[Any]) -> None:
        self.stream = stream
        self.row = row

    @cached_property
    def _index(self) -> tuple[list[Any], Any, Any]:
        """Each batch, or its place if it holds images; and its lowest and highest episode numbers."""
        has_images = bool(self.stream.rows_per_piece)
        batches, lowest, highest = [], [], []
        for batch, span in self.stream.placed_batches(mapped=not has_images):
            if len(keys := batch.column(0).to_numpy()):
                batches.append(span if has_images else self._opened(batch))
                lowest.append(int(keys[0]))
                highest.append(int(keys[-1]))
        return batches, np.array(lowest), np.array(highest)

    def _opened(self, batch: pa.RecordBatch) -> tuple[dict[str, Any], Any]:
        return columns_of(batch, self.row), batch.column(0).to_numpy()

    def rows(self, episode: int) -> Iterator[Rows]:
        batches, lowest, highest = self._index
        piece = self.stream.rows_per_piece
        for index in ((lowest <= episode) & (episode <= highest)).nonzero()[0].tolist():
            columns, keys = self._opened(self.stream.batch_at(batches[index])) if piece else batches[index]
            start, stop = int(keys.searchsorted(episode)), int(keys.searchsorted(episode, "right"))
            while start < stop:
                end = min(start + piece, stop) if piece else stop
                yield pack_columns(columns, self.row, start, end)
                start = end
