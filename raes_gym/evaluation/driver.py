"""Hands shards to a launcher's workers, and seals the run. It keeps no state that the store lacks."""

import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, TypeAlias

from raes_gym.core.errors import IncompleteRun, RaesGymError, describe
from raes_gym.core.progress import progress
from raes_gym.core.wording import listed
from raes_gym.evaluation.shards import Attempt, establish, open_attempts, seal
from raes_gym.evaluation.worker import Job
from raes_gym.runs.reader import StoredRun

STOPPED = "The evaluation was stopped."  # the note on a KeyboardInterrupt once the run exists
_STOPPING = "\nStopping once the running shards have published. Ctrl-C again leaves them unknown."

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
    """Returns once the run is sealed. Raises `IncompleteRun`, or KeyboardInterrupt after a Ctrl-C."""
    request = job.accepted.request
    attempts = open_attempts(job.accepted, retry_unknown=retry_unknown)
    stop, loss = threading.Event(), None
    if attempts:
        done = request.episodes - sum(len(request.shard(each.shard).trials) for each in attempts)
        with launcher(job, attempts, workers) as pool, _stopping_on_ctrl_c(stop):
            establish(job.accepted)
            with progress("Evaluating", request.episodes, done) as advance:
                loss = _play_shards(job, pool, attempts, stop, advance)
    sealed = seal(job.accepted)
    if stop.is_set():
        raise _stopped()
    if not sealed:
        raise IncompleteRun(what_remains(StoredRun(job.accepted.store), loss))


def _play_shards(
    job: Job, pool: Pool, attempts: list[Attempt], stop: threading.Event, advance: Callable[[int], None]
) -> BaseException | None:
    """Returns why the last worker was lost, if any was."""
    waiting, running = deque(attempts), dict[ShardFuture, Attempt]()
    error, loss, losses_in_a_row = None, None, 0
    while True:
        # An env that kills every worker must not turn the whole run unknown.
        gives_up = error or losses_in_a_row > pool.size + 1
        while waiting and len(running) < pool.size and not (stop.is_set() or gives_up):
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


@contextmanager
def _stopping_on_ctrl_c(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C sets `stop`, and the second raises. A caller's handler is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def on_interrupt(*_: object) -> None:
        if stop.is_set():
            raise _stopped()
        stop.set()
        print(_STOPPING, file=sys.stderr)

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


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
