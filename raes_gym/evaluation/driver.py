"""Hands shards to a launcher's workers, and seals the run. It keeps no state that the store lacks."""

import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol, TypeAlias

from raes_gym.core.errors import IncompleteRun, RaesGymError, describe
from raes_gym.core.progress import progress
from raes_gym.core.termination import ends_the_process
from raes_gym.core.wording import listed
from raes_gym.evaluation.shards import Attempt, establish, open_attempts, seal
from raes_gym.evaluation.worker import Job
from raes_gym.runs.reader import StoredRun

STOPPED = "The evaluation was stopped."  # the note on a KeyboardInterrupt once the run exists
_STOPPING = "\nStopping once the running shards have published. Ctrl-C now leaves them unknown."

ShardFuture: TypeAlias = Future[bool | RaesGymError]


class Pool(Protocol):
    """Workers. A future holds what `work_remotely` returns, or raises if its worker was lost."""

    @property
    def size(self) -> int:
        """How many shards it can play at once."""

    def submit(self, attempt: Attempt) -> ShardFuture: ...


# Takes the job, the attempts that it will be given, and the number of workers that the caller asked for.
Launcher: TypeAlias = Callable[[Job, list[Attempt], int | None], AbstractContextManager[Pool]]


def drive(job: Job, launcher: Launcher, workers: int | None, retry_unknown: bool) -> None:
    """Returns once the run is sealed. Raises `IncompleteRun`, or KeyboardInterrupt after a Ctrl-C.

    SIGTERM and SIGHUP also let the running shards publish, and then have their usual effect.
    """
    request = job.accepted.request
    attempts = open_attempts(job.accepted, retry_unknown=retry_unknown)
    stop, loss = _Stop(), None
    if attempts:
        done = request.episodes - sum(len(request.shard(each.shard).trials) for each in attempts)
        with launcher(job, attempts, workers) as pool, stop.on_signals():
            establish(job.accepted)
            with progress("Evaluating", request.episodes, done) as advance:
                loss = _play_shards(job, pool, attempts, stop, advance)
    sealed = seal(job.accepted)
    stop.pass_on()
    if not sealed:
        raise IncompleteRun(what_remains(StoredRun(job.accepted.store), loss))


def _play_shards(
    job: Job, pool: Pool, attempts: list[Attempt], stop: "_Stop", advance: Callable[[int], None]
) -> BaseException | None:
    """Returns why the last worker was lost, if any was."""
    waiting, running = deque(attempts), dict[ShardFuture, Attempt]()
    error, loss, losses_in_a_row = None, None, 0
    while True:
        # An env that kills every worker must not turn the whole run unknown.
        gives_up = error or losses_in_a_row > pool.size + 1
        while waiting and len(running) < pool.size and not (stop.signals or gives_up):
            attempt = waiting.popleft()
            running[pool.submit(attempt)] = attempt
        if not running:
            break
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            attempt = running.pop(future)
            if lost := future.exception():
                loss, losses_in_a_row = lost, losses_in_a_row + 1
                # Safe: its start marker, if there is one, turns the next worker away.
                waiting.appendleft(attempt)
            elif isinstance(result := future.result(), RaesGymError):
                error = error or result
            else:
                advance(len(job.accepted.request.shard(attempt.shard).trials))
                losses_in_a_row = 0 if result else losses_in_a_row
    if error:
        raise error
    return loss


class _Stop:
    """Holds back the signals that would end the job. A caller's own handler is left alone.

    It is made before a launcher starts, as Ray sets a handler that is not the caller's.
    """

    def __init__(self) -> None:
        self.signals: list[int] = []
        is_main = threading.current_thread() is threading.main_thread()
        self._usual: dict[int, Any] = {
            number: handler
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if is_main
            and (
                (handler := signal.getsignal(number)) is signal.default_int_handler
                or ends_the_process(number)
            )
        }

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        for number in self._usual:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            for number, handler in self._usual.items():
                signal.signal(number, handler)

    def pass_on(self) -> None:
        for number in self.signals:
            if self._usual[number] is not signal.default_int_handler:
                signal.raise_signal(number)
        if self.signals:
            raise _stopped()

    def _note(self, number: int, _: object) -> None:
        """Only Ctrl-C can be the second. `timeout` and schedulers send their one request more than once."""
        is_first = not self.signals
        if number == signal.SIGINT and not is_first:
            raise _stopped()
        self.signals.append(number)
        if is_first:
            with suppress(OSError):  # after SIGHUP the terminal is gone
                print(_STOPPING, file=sys.stderr)


def _stopped() -> KeyboardInterrupt:
    interrupt = KeyboardInterrupt()
    interrupt.add_note(STOPPED)
    return interrupt


def what_remains(run: StoredRun, loss: BaseException | None = None) -> str:
    """Why an evaluation is not sealed, and what finishes it."""
    assert run.request
    finished, unknown, planned = len(run.finished_shards), run.unknown_shards, run.request.shard_count
    text = f"{run.store} is incomplete: {finished} of {planned} shards have a result."
    if loss:
        text += f" A worker was lost ({describe(loss)})."
    if finished + len(unknown) < planned or not unknown:
        text += " The same command goes on with those that never started."
    if unknown:
        noun = "shards" if len(unknown) > 1 else "shard"
        text += (
            f" Unknown, as they started and have no result: {noun} {listed(unknown)}. "
            "If another command is still playing them, it will seal the run. If not, add --retry-unknown "
            "(retry_unknown=True) to play them again, which the manifest will disclose."
        )
    if run.file.nonce:
        text += " Going on needs --resume (resume=True), as the policy or env has no pinned identity."
    return text
