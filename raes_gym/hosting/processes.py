"""Worker processes on this machine.

Each is a new interpreter that runs this module. A fork would inherit the caller's threads and GPU state, and
`multiprocessing` would import the caller's script again, which then needs a `__main__` guard.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from raes_gym.core.errors import InputError, RaesGymError
from raes_gym.evaluation.driver import ShardFuture
from raes_gym.evaluation.job_transfer import import_path, unpack, work_remotely
from raes_gym.evaluation.shards import Attempt


class Processes:
    """A pool of `size` workers that have loaded the job. One that dies is replaced. Close it."""

    def __init__(self, payload: bytes, size: int, threads: int) -> None:
        self.size = size
        self._payload, self._threads = payload, threads
        self._started: list[_Worker] = []
        self._idle: SimpleQueue[_Worker | None] = SimpleQueue()
        self._callers = ThreadPoolExecutor(size)
        try:
            for worker in [self._start() for _ in range(size)]:
                if error := worker.ask(payload):
                    raise error
                self._idle.put(worker)
        except BaseException as error:
            self.close()
            if isinstance(error, ChildProcessError):
                raise InputError(f"A worker died while it loaded the policy and env: {error}.") from None
            raise

    def submit(self, attempt: Attempt) -> ShardFuture:
        return self._callers.submit(self._play, attempt)

    def close(self) -> None:
        """Ends the workers at once. Whatever shard one is playing becomes unknown."""
        for worker in self._started:
            worker.process.kill()
        self._callers.shutdown()
        for worker in self._started:
            worker.process.wait()
            worker.connection.close()

    def _start(self) -> "_Worker":
        self._started.append(worker := _Worker(self._threads))
        return worker

    def _play(self, attempt: Attempt) -> bool | RaesGymError:
        worker, survivor = self._idle.get(), None
        try:
            if worker is None:
                worker = self._start()
                worker.ask(self._payload)
            reply: bool | RaesGymError = worker.ask(attempt)
            survivor = worker
            return reply
        finally:
            self._idle.put(survivor)


class _Worker:
    def __init__(self, threads: int) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        environment = {
            "OMP_NUM_THREADS": str(threads),
            **os.environ,
            "PYTHONPATH": import_path(),
        }
        # The child inherits the mask, so Ctrl-C at the terminal reaches the driver alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", __name__, str(theirs.fileno()), str(threads)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a policy prints must not mix with the driver's JSON
                pass_fds=[theirs.fileno()],
                env=environment,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def ask(self, message: Any) -> Any:
        try:
            self.connection.send(message)
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise ChildProcessError(f"its process ended with {cause}") from None


def _serve(descriptor: int, threads: int) -> None:
    """A worker that outlives its driver publishes the shard in hand, and ends."""
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as driver, contextlib.suppress(EOFError, ConnectionError):
        payload = driver.recv()
        try:
            unpack(payload)
        except RaesGymError as error:
            driver.send(error)
        else:
            driver.send(None)
        while True:
            driver.send(work_remotely(payload, driver.recv(), threads))


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
