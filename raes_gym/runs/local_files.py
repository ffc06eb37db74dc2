"""Durable create-if-absent on any file system, and errors of reading that are not the run's fault."""

import errno
import os
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from raes_gym.core.errors import StorageError
from raes_gym.core.io_causes import cause_of

_UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
# The ways in which exFAT, SMB, Android and mounted buckets say that they have no hard links.
_NO_LINKS = {*_UNSUPPORTED, errno.EPERM, errno.EACCES, errno.EMLINK, errno.EXDEV}


@contextmanager
def accessing(place: object) -> Iterator[None]:
    """Turn a lack of memory, descriptors or permission into a `StorageError`: it is no sign of damage."""
    try:
        yield
    except (OSError, MemoryError) as error:
        raise StorageError(f"Cannot read {place}: {cause_of(error)}") from error


def temporary_directory(owner: object) -> Path:
    """A new one, which is removed once nothing refers to `owner`."""
    path = Path(mkdtemp(prefix="raes-gym-"))
    weakref.finalize(owner, shutil.rmtree, path, ignore_errors=True)
    return path


def draft_beside(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}")


def publish(source: Path, target: Path, *, durably: bool) -> bool:
    """Give a finished file the name `target`, unless that is taken. `source` may be gone afterwards."""
    if durably:
        sync(source)
    try:
        os.link(source, target)  # fails where a rename would overwrite
        created = True
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        created = _publish_by_claim(source, target)
    if durably:
        sync(target.parent)
    return created


def _publish_by_claim(source: Path, target: Path) -> bool:
    """No rename replaces a directory that holds a file, so of all who bring one to the claim, one gets it.

    Whoever finds a claim completes it, so a winner that is killed blocks nobody. A claim empties only when
    the target appears; a later one therefore sees the target, and is never completed.
    """
    if target.exists():
        return False
    claim, draft = target.with_name(f".{target.name}.claim"), draft_beside(target)
    draft.mkdir()
    try:
        source.rename(draft / draft.name)
        draft.rename(claim)
    except OSError as error:
        with suppress(FileNotFoundError):
            (draft / draft.name).rename(source)
        shutil.rmtree(draft, ignore_errors=True)
        _complete(claim, target)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST) or target.exists():
            return False
        raise
    _complete(claim, target)
    try:
        (claim / draft.name).unlink()
    except FileNotFoundError:
        return True  # it has become the target
    with suppress(OSError):
        claim.rmdir()
    return False


def _complete(claim: Path, target: Path) -> None:
    with suppress(FileNotFoundError):  # another process was quicker
        for file in list(claim.iterdir()):
            if not target.exists():  # only now, or the file might be that of a later claim
                file.rename(target)
    with suppress(OSError):
        claim.rmdir()


def make_directory(path: Path) -> None:
    """Durably, as a start marker in a directory that a power cut loses would be lost too."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # as some mounts answer, mostly for directories
            raise
