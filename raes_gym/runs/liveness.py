"""Whether a writer's process still lives. The system frees its lock however it ends, and reuses no lock.

A process id would not do: it is reused, and means another process in each container.
"""

import errno
import fcntl
import hashlib
import os
import re
import signal
import socket
import weakref
from contextlib import suppress
from pathlib import Path

_LOCK = ".lock"
_LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "vfat", "exfat"}


class WriterLock:
    """On a writer's directory. Writers share it, as they race for a number; `seal` needs it alone."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / _LOCK
        self._file = self._path.open("a+b", buffering=0)
        _locks.add(self)

    def share(self) -> bool:
        """False if the file system has no locks."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_SH)
            self._file.write(b"\n")
        except OSError:
            return False
        return True

    def take(self) -> bool | None:
        """False if another holds it, and None if the file system has no locks."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # This is how an NFS server sees its clients' locks.
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
        return True

    @property
    def was_shared(self) -> bool:
        """If not, the writer's own file was removed, and this one says nothing about it."""
        return os.fstat(self._file.fileno()).st_size > 0

    def release(self) -> None:
        self._file.close()

    def remove(self) -> None:
        """Once the writer is sealed."""
        self.release()
        with suppress(OSError):
            self._path.unlink()


_locks = weakref.WeakSet[WriterLock]()


def _release_after_fork() -> None:
    for lock in _locks:  # the parent keeps it; a child that outlives it must not
        lock.release()


os.register_at_fork(after_in_child=_release_after_fork)


def kernel_id(salt: str) -> str:
    """Equal for processes that see each other's locks, in whichever container. It names no host."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        boot = socket.gethostname()
    return hashlib.sha256(f"{salt}\0{boot}".encode(errors="replace")).hexdigest()[:16]


def is_on_a_local_disk(path: Path) -> bool:
    """If so, any process that writes there runs on this kernel. False where the system does not say."""
    try:
        mounts = os.fsdecode(Path("/proc/self/mounts").read_bytes())
    except OSError:
        return False
    path, kinds = path.resolve(), {}
    for line in mounts.splitlines():
        _, place, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place))] = kind
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), None) in _LOCAL_DISKS


def is_open_for_writing(path: Path) -> bool | None:
    """By any process on this kernel, for a writer that took no lock. None where the system does not say."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        with path.open("rb", buffering=0) as file:
            # The usual notice of a broken lease would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # which no file that is being written gets
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False
