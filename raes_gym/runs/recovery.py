"""Seals a writer whose process is gone.

After each change the writer is a sound unsealed one, from which the same seal follows. So this too may be
killed at any moment, and repeated.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import DamagedRun, RaesGymError, writing
from raes_gym.core.space_json import reading
from raes_gym.runs import documents
from raes_gym.runs.arrow_batches import tuples_to_batch
from raes_gym.runs.cut_episodes import CutEpisodes
from raes_gym.runs.documents import (
    EPISODES,
    HEADER,
    NOTES,
    RECOVERED,
    SEAL,
    Header,
    Recovery,
    Seal,
    StoredFile,
    writer_key,
)
from raes_gym.runs.framing import END_OF_STREAM
from raes_gym.runs.liveness import WriterLock, is_on_a_local_disk, is_open_for_writing, kernel_id
from raes_gym.runs.local_files import sync, sync_descriptor
from raes_gym.runs.part import Part, file_sha256
from raes_gym.runs.provenance import now
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.recording_writer import writer_part
from raes_gym.runs.store import Store
from raes_gym.runs.streams import Stream
from raes_gym.runs.writer import PROGRESS, file_name

_INTERRUPTED = Outcome(Ending.INTERRUPTED, detail=RECOVERED)
_PLAN, _DRAFT = ".recovery.json", ".draft"
_STARTING_SECONDS = 60  # far more than a writer takes from its header to its streams


class WriterMayLive(RaesGymError):
    """A writer that was left alone, as its process is not known to be gone."""


def recover_writer(
    store: Store,
    number: int,
    outcome: Outcome = _INTERRUPTED,
    *,
    force: bool = False,
    check: Callable[[Part], None] | None = None,
) -> Recovery | None:
    """Seal one writer, ending its cut episodes with `outcome`. None if it is sealed already.

    Args:
        force: The caller knows that its process is gone. One that is seen to live is still left alone.
        check: Raises if what the writer did finish is damaged. It is called before anything changes.
    """
    run, directory = StoredRun(store), store.path(writer_key(number, ""))
    if (directory / SEAL).exists():
        return None
    if number not in run.writer_numbers:
        raise DamagedRun(f"{writer_key(number, HEADER)} is missing.")
    part = run.part_openers()[run.writer_numbers.index(number)]()
    header = part.header
    with writing(directory), _alone(directory, header) as doubt:
        if (directory / SEAL).exists():
            return None
        if doubt and not force:
            raise WriterMayLive(f"{doubt} If you know that it has ended, add --force (force=True).")
        if check:
            check(part)
        recovery = _close(part, directory, outcome, forced=bool(doubt))
        part = writer_part(store, number, header, None)
        files = {
            table: _stored(path) for table, key in part.files.items() if (path := store.path(key)).exists()
        }
        seal = Seal(
            run=run.file.checksum,
            header=header.checksum,
            files=files,
            episodes=part.episode_count,
            recovery=recovery,
        )
        store.create(writer_key(number, SEAL), documents.encode(seal))
        for name in (_PLAN, _DRAFT, PROGRESS):
            (directory / name).unlink(missing_ok=True)
    return recovery


@contextmanager
def _alone(directory: Path, header: Header) -> Iterator[str | None]:
    """Holds the writer's lock, and yields any reason why it could be alive all the same."""
    lock = WriterLock(directory)
    try:
        taken = lock.take()
        if taken is False:
            raise WriterMayLive("Its process is still running, or another command is sealing it.")
        if taken and header.kernel and lock.was_shared:
            is_seen = header.kernel == kernel_id(header.run or "") or is_on_a_local_disk(directory)
            yield None if is_seen else "It ran on another machine, whose locks may not reach this one."
        else:
            yield _doubt_without_a_lock(directory)
    finally:
        if (directory / SEAL).exists():
            lock.remove()
        lock.release()


def _doubt_without_a_lock(directory: Path) -> str | None:
    table = directory / file_name(EPISODES)
    if table.exists():
        is_open = is_open_for_writing(table)
    else:
        is_open = None if time.time() - (directory / HEADER).stat().st_mtime < _STARTING_SECONDS else False
    if is_open:
        raise WriterMayLive("Its process is still running.")
    if is_open is None or not is_on_a_local_disk(directory):
        return "It holds no lock, and nothing else shows whether its process lives."
    return None


def _close(part: Part, directory: Path, outcome: Outcome, *, forced: bool) -> Recovery:
    cut, plan = CutEpisodes(part), f"{part.name}/{_PLAN}"
    ended_at = max(path.stat().st_mtime for path in (directory / HEADER, *directory.glob(file_name("*"))))
    # First, as a later attempt could no longer tell what was cut.
    planned = Recovery(sealed_at=now(), interrupted=list(cut.kept), lost=cut.lost, forced=forced)
    part.store.create(plan, documents.encode(planned))
    recovery = documents.load(part.store, plan, Recovery) or planned
    for table in part.files:
        stream = part.stream(table)
        if table not in (EPISODES, NOTES) or (table == NOTES and stream.path.exists()):
            _trim(stream, cut, has_steps=table != NOTES)
    trimmed = Part(part.store, part.name, part.header, part.files, None)
    table_stream = part.stream(EPISODES)
    with reading(part.name):
        columns = len(table_stream.schema)
        entries = [entry[:columns] for entry in cut.entries(trimmed, outcome, ended_at)]
        added = [tuples_to_batch(entries, table_stream.schema)] if entries else []
    end = max((span.stop for _, span in table_stream.placed_batches()), default=0)
    _finish(table_stream.path, table_stream.schema, end, iter(added))
    return recovery


def _trim(stream: Stream, cut: CutEpisodes, *, has_steps: bool) -> None:
    def surplus(batch: pa.RecordBatch) -> NDArray[np.bool_]:
        return cut.surplus(batch.column(0).to_numpy(), batch.column(1).to_numpy() if has_steps else None)

    end = 0
    for batch, span in stream.placed_batches():
        if surplus(batch).any():
            # In a copy, as a kill must not lose the other rows of these batches.
            draft = Path(shutil.copyfile(stream.path, stream.path.with_name(_DRAFT)))
            rest = (each.filter(~surplus(each)) for each, at in stream.placed_batches() if at >= span)
            _finish(draft, stream.schema, end, filter(len, rest))
            draft.replace(stream.path)
            sync(draft.parent)
            return
        end = span.stop
    _finish(stream.path, stream.schema, end, iter(()))


def _finish(path: Path, schema: pa.Schema, end: int, batches: Iterator[pa.RecordBatch]) -> None:
    """Cut a stream off after its last whole batch, add some, and end it."""
    with path.open("ab") as file:
        os.truncate(file.fileno(), end)
        if not end:
            file.write(schema.serialize())
        file.writelines(batch.serialize() for batch in batches)
        file.write(END_OF_STREAM)
        file.flush()
        sync_descriptor(file.fileno())


def _stored(path: Path) -> StoredFile:
    return StoredFile(sha256=file_sha256(path), size=path.stat().st_size)
