"""Reads the Arrow streams of a run, which may be torn by a kill, or damaged."""

import functools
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
from raes_gym.runs import framing
from raes_gym.runs.arrow_batches import check_batch, columns_of, pack_columns, track_schema
from raes_gym.runs.framing import Span, message_spans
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
        return (batch for batch, _ in self.placed_batches(mapped=mapped))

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
        check_batch(batch)
        return batch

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


def may_be_compressed(message: pa.Message) -> bool:
    return framing.may_be_compressed(message.metadata)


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
