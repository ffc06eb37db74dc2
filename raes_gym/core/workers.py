"""Worker processes on this machine: the one way in which any work leaves the calling process.

Each is a new interpreter that runs this module. A fork would inherit the caller's threads and GPU state, and
`multiprocessing` would import the caller's script again, which then needs a `__main__` guard.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from raes_gym.core.errors import RaesGymError, describe
from raes_gym.core.spinning import Spinner
from raes_gym.core.termination import close_all

_ORPHAN_CHECK_SECONDS = 0.25
_GRACE_SECONDS = 10
_SLOW_YIELD_SECONDS = 50e-6
# A terminal or a scheduler sends these to every process of a job. What follows is for the caller to say.
_CALLERS_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_DISMISSAL = signal.SIGUSR1
# All that travels starts with a byte: a cue, which is the whole message, or this one before a pickle.
_PICKLE = 255
_GOODBYE = 254  # the last cue


class WorkerLost(RaesGymError, ChildProcessError):
    """A worker's process ended before it replied."""


class Worker:
    """A process that holds one object, `make()`, and calls its methods in the order asked.

    `make` travels by cloudpickle, and the first reply says that it has returned. The process ignores
    Ctrl-C, SIGTERM and SIGHUP, which are its caller's to handle, and does not outlive its caller.

    Args:
        variables: Set in its environment; None removes one.
        descriptors: Open files that it inherits, under the same numbers.
        spin: Seconds for which either side stays awake for the other, as a sleeping core is slow to wake.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        *,
        threads: int = 1,
        variables: Mapping[str, str | None] | None = None,
        descriptors: Sequence[int] = (),
        spin: float = 0,
    ) -> None:
        payload = cloudpickle.dumps(make)
        self.connection, theirs = multiprocessing.Pipe()
        self._line = _Line(self.connection, spin)
        arguments = map(str, (theirs.fileno(), os.getpid(), spin))
        wanted = {
            "OMP_NUM_THREADS": str(threads),
            **os.environ,
            "PYTHONPATH": import_path(),
            **(variables or {}),
        }
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CALLERS_SIGNALS)  # which the child inherits
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", __name__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a policy prints must not mix with the caller's JSON
                pass_fds=[theirs.fileno(), *descriptors],
                env={name: value for name, value in wanted.items() if value is not None},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self.owed = 1  # replies that have not been received
        self._line.send(payload)

    def send(self, method: str, *arguments: Any) -> None:
        self.post(call_message(method, *arguments))

    def post(self, message: bytes | int) -> None:
        """Send a `call_message`, or a cue: a number below 254, which calls `on_cue(number)` in one byte."""
        self.owed += 1
        self._line.send(message)

    def receive(self, timeout: float | None = None) -> Any:
        """The oldest reply. Raises what the method raised, `WorkerLost` or `TimeoutError`."""
        if timeout is not None and not self.connection.poll(timeout):
            raise TimeoutError
        try:
            reply = self._line.receive()
        except TimeoutError:  # from an alarm of the caller's
            raise
        except (EOFError, OSError):
            raise WorkerLost(self.fate) from None
        self.owed -= 1
        if isinstance(reply, int):
            return None
        result, error = cloudpickle.loads(reply)
        if error is not None:
            raise error
        return result

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    @property
    def fate(self) -> str:
        """How it ended, once it has."""
        return f"its process {exit_text(self.process.wait())}"

    def close(self, patience: float = 0) -> None:
        """End the process, which gets `patience` seconds to exit by itself."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()

    def hang_up(self) -> None:
        """It exits once it is idle."""
        if not self.connection.closed:
            self._line.send(_GOODBYE)  # as a fork of this process may hold the connection open
            self.connection.close()

    def dismiss(self) -> None:
        """Have it seal its recordings and exit, whatever it is doing. `close(patience)` waits for that."""
        self.process.send_signal(_DISMISSAL)


def exit_text(status: int) -> str:
    return f"ended with signal {-status}" if status < 0 else f"ended with exit status {status}"


def call_message(method: str, *arguments: Any) -> bytes:
    message: bytes = cloudpickle.dumps((method, arguments))
    return message


class _Line:
    """One end of the connection between a caller and its worker."""

    def __init__(self, connection: Connection, spin: float) -> None:
        self._connection = connection
        self._spinner = Spinner(connection, spin, _SLOW_YIELD_SECONDS) if spin else None

    def send(self, message: bytes | int) -> None:
        try:
            os.write(self._connection.fileno(), bytes([message if isinstance(message, int) else _PICKLE]))
            if not isinstance(message, int):
                self._connection.send_bytes(message)
        except ConnectionError:  # `receive` will find out
            pass

    def receive(self) -> bytes | int:
        if self._spinner:
            self._spinner.until_readable()
        if not (first := os.read(self._connection.fileno(), 1)):
            raise EOFError
        return self._connection.recv_bytes() if first[0] == _PICKLE else first[0]


def import_path() -> str:
    """The PYTHONPATH under which a worker imports what this process can."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)


def _serve(caller: _Line) -> None:
    held = None
    while (message := caller.receive()) != _GOODBYE:
        try:
            if held is None:
                held = [cloudpickle.loads(message)()]
                result = None
            elif isinstance(message, int):
                result = held[0].on_cue(message)
            else:
                method, arguments = cloudpickle.loads(message)
                result = getattr(held[0], method)(*arguments)
            reply = 0 if result is None else cloudpickle.dumps((result, None))
        except Exception as error:
            reply = cloudpickle.dumps((None, _portable(error)))
        caller.send(reply)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note; or its text, if it does not survive pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RaesGymError(describe(error))
    if not isinstance(error, RaesGymError):
        copy.add_note(f"In a worker process:\n{trace}")
    return copy


def _end_with(caller: int) -> None:
    while os.getppid() == caller:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    signal.pthread_kill(threading.main_thread().ident or 0, _DISMISSAL)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _leave(*_: object) -> None:
    """Raises nothing, as an exception would be taken for a fault of the env or policy that is running."""
    close_all()
    os._exit(1)


if __name__ == "__main__":
    descriptor, caller_id, spin_seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    os.set_inheritable(descriptor, False)
    signal.signal(_DISMISSAL, _leave)
    for each in _CALLERS_SIGNALS:
        # Unlike a mask, a handler does not pass to a program that an env starts.
        signal.signal(each, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _CALLERS_SIGNALS - {signal.SIGINT})
    threading.Thread(target=_end_with, args=(caller_id,), daemon=True).start()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        _serve(_Line(connection, spin_seconds))
    close_all()  # now, as a dismissal would cut into the sealing that exit does
