"""Where a run lives: a store whose one way to write is atomic create-if-absent."""

import os
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Protocol

from raes_gym.core.errors import DamagedRun, InputError, StorageError, writing

Location = str | os.PathLike[str]


class Store(Protocol):
    """Keys are relative paths with forward slashes. A store can be pickled, and `str` gives its location."""

    def keys(self) -> Iterator[str]:
        """Every key, in no order. Names that start with a dot are no part of a run."""

    def read(self, key: str) -> bytes | None:
        """A document's bytes, or None if it is absent."""

    def path(self, key: str) -> Path:
        """A local file with the key's content. It need not exist if the key does not."""

    def create(self, key: str, content: bytes | Path) -> bool:
        """Durably add a key, whole or not at all. False if it exists.

        A `Path` must lie in `scratch()`, and its key must follow from its content.
        """

    def scratch(self) -> AbstractContextManager[Path]:
        """An empty local directory, removed afterwards."""


MAX_DOCUMENT_BYTES = 2**26


def check_document_size(key: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise DamagedRun(f"{key} is larger than the {MAX_DOCUMENT_BYTES >> 20} MiB that a document may have.")


class LocalStore:
    """A directory. A hard link publishes a finished file, as it fails where a rename would overwrite."""

    def __init__(self, root: Location) -> None:
        self.root = Path(root).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.root)

    def keys(self) -> Iterator[str]:
        for directory, subdirectories, names in os.walk(self.root, onerror=_unless_absent):
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            inside = Path(directory).relative_to(self.root)
            yield from ((inside / name).as_posix() for name in names if not name.startswith("."))

    def read(self, key: str) -> bytes | None:
        path = self.path(key)
        if not path.is_file():
            return None
        check_document_size(key, path.stat().st_size)
        return path.read_bytes()

    def path(self, key: str) -> Path:
        return self.root / key

    def create(self, key: str, content: bytes | Path) -> bool:
        target = self.path(key)
        with writing(target):
            _make_directory(target.parent)
            if isinstance(content, Path):
                return _link(content, target)
            draft = target.with_name(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(content)
                return _link(draft, target)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with writing(self.root):
            directory = TemporaryDirectory(prefix=".", dir=self.root)  # a hard link cannot cross file systems
        with directory as name:
            yield Path(name)


class TemporaryStore(LocalStore):
    """A directory that is removed once nothing refers to the store. A pickled copy does not own it."""

    def __init__(self) -> None:
        super().__init__(mkdtemp(prefix="raes-gym-"))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)


def open_store(location: Location) -> Store:
    name = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if name.startswith("s3://"):
        from raes_gym.runs.bucket import BucketStore

        return BucketStore(name)
    if not name or "://" in name or name.startswith("s3:/"):  # the last is what Path makes of a URL
        raise InputError(
            f"Cannot keep a run at {location!r}. Give a directory, or the text s3://BUCKET/PREFIX."
        )
    return LocalStore(name)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_directory(path: Path) -> None:
    """Durably, as a start marker in a directory that a power cut loses would be lost too."""
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def _link(source: Path, target: Path) -> bool:
    sync(source)
    try:
        target.hardlink_to(source)
    except FileExistsError:
        return False
    sync(target.parent)
    return True


def _unless_absent(error: OSError) -> None:
    if isinstance(error, NotADirectoryError):
        raise InputError(f"{error.filename} is a file, and a run is a directory. Choose another path.")
    if not isinstance(error, FileNotFoundError):
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")
