"""Reads what a study needs of its runs: their episode tables, checked against their seals."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.core.progress import progress
from raes_gym.core.wording import one_line
from raes_gym.core.workers import Worker, usable_cores
from raes_gym.results.curve import CURVE_COLUMNS
from raes_gym.results.notes import how_it_was_finished
from raes_gym.results.scores import SCORE_COLUMNS
from raes_gym.results.table import TaskTable, sealed_digest, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import LocalStore

# Costs, in the time that a shard takes to read.
_START, _EACH_TASK = 1500, 2


@dataclass(frozen=True)
class Reading:
    digest: str
    tables: Sequence[TaskTable]
    origin: str  # shared only with a copy of the run: a seal covers wall times, which no digest does
    notes: tuple[str, ...]


def read_runs(runs: Sequence[StoredRun]) -> list[Reading]:
    """On several cores, if there are thousands of shards."""
    on_disk = [run for run in runs if isinstance(run.store, LocalStore) and _request_is_sealed(run)]
    cost = sum(x.shard_count + _EACH_TASK * len(x.tasks) for run in on_disk if (x := run.request))
    processes = min(usable_cores(), cost // (2 * _START) + 1)
    head_start = len(on_disk) * _START // max(cost, 1)  # the runs that are read here while workers start
    shares = [on_disk[head_start + number :: processes] for number in range(1, processes)]
    readings: dict[StoredRun, Reading] = {}
    with contextlib.ExitStack() as stack, progress("Reading runs", len(runs)) as advance:
        workers = [stack.enter_context(contextlib.closing(Worker(_Reader))) for _ in shares]
        for worker, share in zip(workers, shares, strict=True):
            worker.send("read", [str(run.store) for run in share])
        sent = {run for share in shares for run in share}
        for run in (each for each in runs if each not in sent):
            readings[run] = _read(copy.copy(run))  # so that the parts that it opens are freed
            advance(1)
        for worker, share in zip(workers, shares, strict=True):
            worker.receive()  # that it has started
            readings.update(zip(share, worker.receive(), strict=True))
            advance(len(share))
    return [readings[run] for run in runs]


class _Reader:
    def read(self, paths: Sequence[str]) -> list[Reading]:
        return [_read(StoredRun(LocalStore(path))) for path in paths]


def _request_is_sealed(run: StoredRun) -> bool:
    with contextlib.suppress(DamagedRun):  # which `_read` reports, with the run's name
        return run.request is not None and not run.unsealed
    return False


def _read(run: StoredRun) -> Reading:
    try:
        tables = task_tables(run, SCORE_COLUMNS if run.request else CURVE_COLUMNS)
        digest = sealed_digest(run, tables)
    except DamagedRun as damage:
        raise DamagedRun(f"The run {one_line(run.store)} is damaged. {damage}") from None
    if not tables:
        raise InputError(f"The run {one_line(run.store)} has no episodes. Leave it out of the study.")
    origin = next(((part.seal or part.header).checksum for part in run.parts), str(run.store))
    if run.request:  # its parts are needed no more, and are slow to send
        tables = [replace(each, writers=()) for each in tables]
    return Reading(digest, tables, origin, tuple(how_it_was_finished(run)))
