"""Seals recordings however the process ends: by exit, SIGTERM, SIGHUP, or as a `multiprocessing` child."""

import atexit
import multiprocessing.util
import os
import signal
import sys
import threading
import traceback
import weakref
from typing import Any, Protocol

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Closable(Protocol):
    def close(self) -> None: ...


_open = weakref.WeakSet[Closable]()
_hooked_processes: set[int] = set()


def close_at_termination(recording: Closable) -> None:
    _open.add(recording)
    catch_signals()
    if os.getpid() not in _hooked_processes:
        _hooked_processes.add(os.getpid())
        atexit.register(close_all)
        multiprocessing.util.Finalize(None, close_all, exitpriority=0)  # its forked children skip atexit


def was_closed(recording: Closable) -> None:
    _open.discard(recording)
    if not _open:
        _replace_handlers(_on_signal, signal.SIG_DFL)


def catch_signals() -> None:
    """Only where a signal would end the process at once. A handler of the user's stays, and decides."""
    _replace_handlers(signal.SIG_DFL, _on_signal)


def ends_the_process(signum: int) -> bool:
    """Whether a signal has no handler but this module's."""
    return signal.getsignal(signum) in (signal.SIG_DFL, _on_signal)


def _replace_handlers(old: Any, new: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        for signum in SIGNALS:
            if signal.getsignal(signum) is old:
                signal.signal(signum, new)


def _on_signal(signum: int, _: object) -> None:
    if signal.getsignal(signum) is not _on_signal:  # a later handler passes the signal on, and it decides
        return
    for each in SIGNALS:  # a scheduler may send several
        signal.signal(each, signal.SIG_IGN)
    # Long enough that no other thread steps an env between its last ending and the end of its log.
    sys.setswitchinterval(0.05)
    try:
        close_all()
    finally:
        signal.signal(signum, signal.SIG_DFL)
        signal.raise_signal(signum)
        os._exit(128 + signum)  # as a container's first process, it is spared the default


def close_all() -> None:
    """Seal every recording of this process."""
    for recording in list(_open):
        try:
            recording.close()
        except Exception:  # the others are still sealed
            traceback.print_exc()


os.register_at_fork(after_in_child=_open.clear)
