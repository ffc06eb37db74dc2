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

_ORPHAN_CHECK_SECONDS = 0.25
_GRACE_SECONDS = 10


class WorkerLost(RaesGymError, ChildProcessError):
    """A worker's process ended before it replied."""


class Worker:
    """A process that holds one object, `make()`, and calls its methods in the order asked.

    `make` travels by cloudpickle, and the first reply says that it has returned. The process ignores
    Ctrl-C, which is its caller's to handle, and does not outlive its caller.

    Args:
        variables: Set in its environment; None removes one.
        descriptors: Open files that it inherits, under the same numbers.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        *,
        threads: int = 1,
        variables: Mapping[str, str | None] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        payload = cloudpickle.dumps(make)
        self.connection, theirs = multiprocessing.Pipe()
        wanted = {
            "OMP_NUM_THREADS": str(threads),
            **os.environ,
            "PYTHONPATH": import_path(),
            **(variables or {}),
        }
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # which the child inherits
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a policy prints must not mix with the caller's JSON
                pass_fds=[theirs.fileno(), *descriptors],
                env={name: value for name, value in wanted.items() if value is not None},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self._send(payload)

    def send(self, method: str, *arguments: Any) -> None:
        self._send(cloudpickle.dumps((method, arguments)))

    def receive(self, timeout: float | None = None) -> Any:
        """The oldest reply. Raises what the method raised, `WorkerLost` or `TimeoutError`."""
        if timeout is not None and not self.connection.poll(timeout):
            raise TimeoutError
        try:
            result, error = self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise WorkerLost(f"its process ended with {cause}") from None
        if error is not None:
            raise error
        return result

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self, patience: float = 0) -> None:
        """End the process, which gets `patience` seconds to exit by itself."""
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say how it died
            self.connection.send_bytes(message)


def import_path() -> str:
    """The PYTHONPATH under which a worker imports what this process can."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)


def _serve(caller: Connection) -> None:
    held = None
    while True:
        message = caller.recv_bytes()
        try:
            if held is None:
                held = [cloudpickle.loads(message)()]
                result = None
            else:
                method, arguments = cloudpickle.loads(message)
                result = getattr(held[0], method)(*arguments)
            reply = cloudpickle.dumps((result, None))
        except Exception as error:
            reply = cloudpickle.dumps((None, _portable(error)))
        caller.send_bytes(reply)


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
    os.kill(os.getpid(), signal.SIGTERM)  # which seals its recordings
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    descriptor, caller_id = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with, args=(caller_id,), daemon=True).start()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        _serve(connection)
