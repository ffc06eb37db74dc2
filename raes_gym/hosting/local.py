"""The local launcher: this process, or a pool of workers on this machine."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from raes_gym.core.cores import usable_cores
from raes_gym.core.errors import InputError, RaesGymError
from raes_gym.core.workers import Worker, WorkerLost
from raes_gym.evaluation.driver import Pool, ShardFuture
from raes_gym.evaluation.job_transfer import pack, unpack, work_remotely
from raes_gym.evaluation.policies.preparation import may_spread
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job, work

# A job of fewer planned calls of its policy seldom repays the second or more that a worker takes to start.
_FEWEST_CALLS = 200_000
_LONGEST_LIKELY_EPISODE = 1000
# The default holds a copy of the policy in each worker, so it stays modest.
_MOST_WORKERS, _MOST_PAYLOAD_BYTES = 16, 2**26


@contextlib.contextmanager
def on_this_machine(job: Job, attempts: list[Attempt], workers: int | None) -> Iterator[Pool]:
    pool = None
    if workers is None:
        pool = _by_default(job, len(attempts))
    elif workers > 1:
        pool = _Processes(pack(job), min(workers, len(attempts)))
    if pool is None:
        yield _InThisProcess(job)
    else:
        with contextlib.closing(pool):
            yield pool


def _by_default(job: Job, shards: int) -> "_Processes | None":
    """Workers for a large job that can travel. No clock has a say."""
    request, torch = job.accepted.request, sys.modules.get("torch")
    steps = sum(
        planned.episodes * min(planned.max_steps or _LONGEST_LIKELY_EPISODE, _LONGEST_LIKELY_EPISODE)
        for planned in request.tasks
    )
    processes_each = 2 if request.rules and request.rules.place == "apart" else 1
    size = min(usable_cores() // processes_each, shards, _MOST_WORKERS)
    uses_cuda = torch is not None and torch.cuda.is_initialized()
    if size < 2 or steps < _FEWEST_CALLS * request.width or uses_cuda:
        return None
    seats = zip(job.participants, request.tasks, strict=True)
    if not all(may_spread(policy, planned.task, request.rules) for policy, planned in seats):
        return None
    try:
        payload = pack(job)
        return _Processes(payload, size) if len(payload) <= _MOST_PAYLOAD_BYTES else None
    except InputError:  # the job cannot travel, and nobody asked that it should
        return None


class _InThisProcess:
    size = 1

    def __init__(self, job: Job) -> None:
        self._job = job

    def submit(self, attempt: Attempt) -> ShardFuture:
        future: ShardFuture = Future()
        future.set_result(work(self._job, attempt))
        return future


class _LoadedJob:
    """What a worker holds."""

    def __init__(self, payload: bytes, threads: int) -> None:
        unpack(payload)
        self.play = functools.partial(work_remotely, payload, threads=threads)


class _Processes:
    """`size` workers that have loaded the job. One that dies is replaced."""

    def __init__(self, payload: bytes, size: int) -> None:
        self.size = size
        self._payload, self._threads = payload, max(usable_cores() // size, 1)
        self._started: list[Worker] = []
        self._idle: SimpleQueue[Worker | None] = SimpleQueue()
        self._callers = ThreadPoolExecutor(size)
        try:
            for worker in [self._start() for _ in range(size)]:
                worker.receive()
                self._idle.put(worker)
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerLost):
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
            worker.close()

    def _start(self) -> Worker:
        worker = Worker(functools.partial(_LoadedJob, self._payload, self._threads), threads=self._threads)
        self._started.append(worker)
        return worker

    def _play(self, attempt: Attempt) -> bool | RaesGymError:
        worker, survivor = self._idle.get(), None
        try:
            if worker is None:
                worker = self._start()
                worker.receive()
            reply: bool | RaesGymError = worker.ask("play", attempt)
            survivor = worker
            return reply
        finally:
            self._idle.put(survivor)
