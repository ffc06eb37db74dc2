"""Where a run lives: a store whose one way to write is atomic create-if-absent."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from raes_gym.core.errors import InputError, writing
from raes_gym.runs.document_size import check_document_size
from raes_gym.runs.local_files import accessing, draft_beside, make_directory, publish, temporary_directory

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

    @property
    def unpublished(self) -> Path:
        """A lasting local directory for what was played and could not be published. It need not exist."""


_OUR_DIRECTORY = re.compile(r"\.|data|signatures|(writers|shards)(/\d+)?")


class LocalStore:
    """A directory."""

    lasts = True  # if not, nothing need reach the disk

    def __init__(self, root: Location) -> None:
        self.root = Path(root).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.root)

    def keys(self) -> Iterator[str]:
        unreadable: list[OSError] = []
        for directory, subdirectories, names in os.walk(self.root, onerror=unreadable.append):
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            # As text, since pathlib is slower than the walk.
            inside = f"{directory}/".removeprefix(os.fspath(self.root)).lstrip("/")
            yield from (inside + name for name in names if not name.startswith("."))
        for error in unreadable:
            key = Path(error.filename).relative_to(self.root).as_posix()
            if isinstance(error, NotADirectoryError):
                raise InputError(
                    f"{error.filename} is a file, and a run is a directory. "
                    "Choose another path or, if it is an archive of a run, unpack it."
                )
            if isinstance(error, PermissionError) and not _OUR_DIRECTORY.fullmatch(key):
                yield f"{key}/"  # a stray one, such as lost+found
            elif not isinstance(error, FileNotFoundError):
                with accessing(error.filename):
                    raise error

    def read(self, key: str) -> bytes | None:
        path = self.path(key)
        with accessing(path):
            if not path.is_file():
                return None
            check_document_size(key, path.stat().st_size)
            return path.read_bytes()

    def path(self, key: str) -> Path:
        return self.root / key

    def create(self, key: str, content: bytes | Path) -> bool:
        target = self.path(key)
        with writing(target):
            if self.lasts:
                make_directory(target.parent)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                return not target.exists() and publish(content, target, durably=self.lasts)
            draft = draft_beside(target)
            try:
                draft.write_bytes(content)
                return publish(draft, target, durably=self.lasts)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with writing(self.root):
            directory = TemporaryDirectory(prefix=".", dir=self.root)  # a hard link cannot cross file systems
        with directory as name:
            yield Path(name)

    @property
    def unpublished(self) -> Path:
        return self.root / ".unpublished"


class TemporaryStore(LocalStore):
    """A directory that is removed once nothing refers to the store. A pickled copy does not own it."""

    lasts = False

    def __init__(self) -> None:
        super().__init__(temporary_directory(self))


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
