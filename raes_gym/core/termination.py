"""Seals recordings however the process ends: by exit, SIGTERM, SIGHUP, or as a `multiprocessing` child."""

import atexit
import faulthandler
import multiprocessing.util
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, Protocol

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Closable(Protocol):
    def close(self) -> None: ...


_open = weakref.WeakSet[Closable]()
_hooked_processes: set[int] = set()
_pipes: dict[int, int] = {}  # for each signal that a thread has caught, where `faulthandler` writes
_ending = threading.RLock()  # held for good by the thread that answers a signal
_is_ending = threading.Event()
_sealing_at_exit = threading.Event()


def close_at_termination(recording: Closable) -> None:
    _open.add(recording)
    catch_signals()
    if os.getpid() not in _hooked_processes:
        _hooked_processes.add(os.getpid())
        atexit.register(_close_at_exit)
        multiprocessing.util.Finalize(None, close_all, exitpriority=0)  # its forked children skip atexit


def was_closed(recording: Closable) -> None:
    _open.discard(recording)
    if not _open:
        _replace_handlers(_on_signal, signal.SIG_DFL)


def catch_signals() -> None:
    """Only where a signal would end the process at once. A handler of the user's stays, and decides."""
    _replace_handlers(signal.SIG_DFL, _on_signal)
    if threading.current_thread() is not threading.main_thread() and hasattr(faulthandler, "register"):
        for signum in SIGNALS:
            if signal.getsignal(signum) is signal.SIG_DFL:
                _catch_from_a_thread(signum)


def _catch_from_a_thread(signum: int) -> None:
    """Only the main thread may set a handler. Any may have `faulthandler` write to a pipe at a signal."""
    with _ending:
        if signum not in _pipes:
            reading, _pipes[signum] = os.pipe()
            os.set_blocking(_pipes[signum], False)
            threading.Thread(target=_wait_for_signal, args=(reading, signum), daemon=True).start()
        faulthandler.unregister(signum)  # or it would not notice that the main thread has replaced it
        faulthandler.register(signum, _pipes[signum], all_threads=False)


def _wait_for_signal(pipe: int, signum: int) -> None:
    if os.read(pipe, 1):
        _seal_and_end(signum, lambda: faulthandler.unregister(signum))


def ends_the_process(signum: int) -> bool:
    """Whether a signal has no handler but this module's."""
    return signal.getsignal(signum) in (signal.SIG_DFL, _on_signal)


def _replace_handlers(old: Any, new: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        for signum in SIGNALS:
            if signal.getsignal(signum) is old:
                signal.signal(signum, new)


def _on_signal(signum: int, _: object) -> None:
    if _sealing_at_exit.is_set():  # on this very thread, so to seal again would wait for ever
        return
    if signal.getsignal(signum) is not _on_signal:  # a later handler passes the signal on, and it decides
        return
    for each in SIGNALS:  # a scheduler may send several
        signal.signal(each, signal.SIG_IGN)
    _seal_and_end(signum, lambda: signal.signal(signum, signal.SIG_DFL))


def _seal_and_end(signum: int, restore_default: Callable[[], object]) -> None:
    _ending.acquire()
    _is_ending.set()
    # Long enough that no other thread steps an env between its last ending and the end of its log.
    sys.setswitchinterval(0.05)
    try:
        close_all()
    finally:
        restore_default()
        signal.raise_signal(signum)
        os._exit(128 + signum)  # as a container's first process, it is spared the default


def stay_if_ending() -> None:
    """While a signal is being answered, no other thread may begin a recording, or exit first."""
    if _is_ending.is_set():  # or a Ctrl-C at the wrong moment could leave the lock held for good
        _ending.acquire()


def close_all() -> None:
    """Seal every recording of this process."""
    stay_if_ending()
    for recording in list(_open):
        try:
            recording.close()
        except Exception:  # the others are still sealed
            traceback.print_exc()


def _close_at_exit() -> None:
    _sealing_at_exit.set()
    close_all()
    _sealing_at_exit.clear()


def _forget_the_parent() -> None:
    global _ending
    _open.clear()
    _ending = threading.RLock()
    _is_ending.clear()
    while _pipes:  # or a signal to this child would end its parent
        signum, pipe = _pipes.popitem()
        if signal.getsignal(signum) is signal.SIG_DFL:
            faulthandler.unregister(signum)
        os.close(pipe)


os.register_at_fork(after_in_child=_forget_the_parent)
