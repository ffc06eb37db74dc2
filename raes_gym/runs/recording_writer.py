"""One writer of a recording: it claims a number, holds its lock while it lives, and seals its part."""

import itertools
import uuid
import warnings

from raes_gym.core.errors import InputError, writing
from raes_gym.runs import documents
from raes_gym.runs.documents import EPISODES, HEADER, NOTES, SEAL, Header, RunFile, Seal, writer_key
from raes_gym.runs.liveness import WriterLock, kernel_id
from raes_gym.runs.local_files import make_directory
from raes_gym.runs.part import Part
from raes_gym.runs.store import LocalStore, Store
from raes_gym.runs.writer import PartWriter, file_name, stored_tracks


class RecordingWriter(PartWriter):
    """Claims the next free writer number in a run, and seals its part when closed."""

    def __init__(self, store: LocalStore, header: Header) -> None:
        self._store = store
        self._run = documents.open_or_create(store, RunFile(id=uuid.uuid4().hex))
        refuse_an_evaluation(store, self._run)
        taken = {path.parent.name for path in store.root.glob(f"writers/*/{HEADER}")}
        for self.number in itertools.count():
            directory = store.path(writer_key(self.number, ""))
            if directory.name in taken:
                continue
            with writing(directory):
                make_directory(directory)
                self._lock = WriterLock(directory)  # before the header, which makes it a writer to `seal`
            kernel = kernel_id(self._run.checksum) if self._lock.share() else None
            header = header.model_copy(
                update={"run": self._run.checksum, "writer": self.number, "kernel": kernel}
            )
            if store.create(writer_key(self.number, HEADER), documents.encode(header)):
                break
            self._lock.release()
        super().__init__(directory, header, recoverable=True)

    def close(self) -> None:
        try:
            in_place = self.is_in_place()
            super().close()
            if in_place:
                self._store.create(writer_key(self.number, SEAL), documents.encode(self.seal(self._run)))
                self.forget_progress()
                self._lock.remove()
                return
        finally:
            self._lock.release()
        # A seal would damage whatever run has taken the place, as when a notebook's cell runs again.
        warnings.warn(
            f"{self._store} was moved or removed while an env recorded into it, "
            "so that env's episodes are not there. Close an env before you touch its directory.",
            stacklevel=1,
        )

    def part_so_far(self) -> Part:
        return writer_part(self._store, self.number, self.header, None)


def writer_part(store: Store, number: int, header: Header, seal: Seal | None) -> Part:
    tables = seal.files if seal else (EPISODES, NOTES, *stored_tracks(header))
    files = {table: writer_key(number, file_name(table)) for table in tables}
    return Part(store, writer_key(number, "").rstrip("/"), header, files, seal)


def refuse_an_evaluation(store: Store, run: RunFile | None) -> None:
    if run and run.request:
        raise InputError(
            f"{store} holds an evaluation, whose episodes are fixed. Record into another directory."
        )
