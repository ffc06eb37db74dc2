"""The local launcher: this process, worker processes, or the one and then the others."""

import contextlib
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future

from raes_gym.core.errors import InputError
from raes_gym.envs.mujoco.catalog import usable_cores
from raes_gym.evaluation.driver import Pool, ShardFuture
from raes_gym.evaluation.job_transfer import pack
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job, work
from raes_gym.hosting.processes import Processes

# Roughly what a worker spends on imports: ours, and those that the job adds.
_START_SECONDS = 1.0
_IMPORT_SECONDS = {"torch": 4.0, "raes": 2.5}
# The default holds a copy of the policy in each worker, so it stays modest.
_MOST_WORKERS, _MOST_PAYLOAD_BYTES = 16, 2**26


@contextlib.contextmanager
def on_this_machine(job: Job, attempts: list[Attempt], workers: int | None) -> Iterator[Pool]:
    with contextlib.ExitStack() as stack:
        if workers is None:
            yield _Growing(job, attempts, stack)
        elif workers == 1:
            yield _InThisProcess(job)
        else:
            yield _processes(pack(job), min(workers, len(attempts)), stack)


def _processes(payload: bytes, size: int, stack: contextlib.ExitStack) -> Processes:
    return stack.enter_context(contextlib.closing(Processes(payload, size, max(usable_cores() // size, 1))))


class _InThisProcess:
    size = 1

    def __init__(self, job: Job) -> None:
        self._job = job

    def submit(self, attempt: Attempt) -> ShardFuture:
        future: ShardFuture = Future()
        future.set_result(work(self._job, attempt))
        return future


class _Growing:
    """Plays in this process until the shards so far show that workers would repay their start."""

    def __init__(self, job: Job, attempts: list[Attempt], stack: contextlib.ExitStack) -> None:
        self._job, self._stack = job, stack
        self._pool: Pool = _InThisProcess(job)
        self._shards = self._left = len(attempts)
        self._may_grow = True
        self._payload = b""

    @property
    def size(self) -> int:
        return self._pool.size

    def submit(self, attempt: Attempt) -> ShardFuture:
        wall, cpu = time.perf_counter(), time.process_time()
        future = self._pool.submit(attempt)
        self._left -= 1
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        if self._may_grow and (size := self._size_that_pays(wall, cpu)):
            try:
                self._grow(size)
            except InputError:  # the job cannot travel, and nobody asked that it should
                self._may_grow = False
        return future

    def _size_that_pays(self, wall: float, cpu: float) -> int | None:
        start = _START_SECONDS + sum(cost for name, cost in _IMPORT_SECONDS.items() if name in sys.modules)
        if self._left == self._shards - 1 and wall < 4 * start:  # a first shard may be all warm-up
            return None
        size = min(usable_cores() // max(round(cpu / wall + 0.2), 1), self._left, _MOST_WORKERS)
        return size if size > 1 and wall * self._left * (1 - 1 / size) > 2 * start else None

    def _grow(self, size: int) -> None:
        torch = sys.modules.get("torch")
        uses_cuda = torch is not None and torch.cuda.is_initialized()
        earlier, self._payload = self._payload, b"" if uses_cuda else pack(self._job)
        fits = 0 < len(self._payload) <= _MOST_PAYLOAD_BYTES
        # A policy that changes as it plays, and that nothing resets, would act otherwise as several copies.
        repeats = all(each.reset for each in self._job.participants) or self._payload == earlier
        self._may_grow = fits and not repeats and not earlier
        if fits and repeats:
            self._pool = _processes(self._payload, size, self._stack)
