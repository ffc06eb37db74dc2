"""Reads what a study needs of its runs: their episode tables, checked against their seals."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raes_gym.core.dealing import dealt
from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.core.progress import progress
from raes_gym.core.wording import one_line
from raes_gym.results.curve import CURVE_COLUMNS
from raes_gym.results.notes import how_it_was_finished
from raes_gym.results.scores import SCORE_COLUMNS
from raes_gym.results.table import TaskTable, sealed_digest, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import LocalStore, Store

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
    with progress("Reading runs", len(runs)) as advance:
        start_cost = max(len(on_disk), 1) * _START / max(cost, 1)
        stores = [run.store for run in on_disk]
        readings = dict(zip(on_disk, dealt(_read_store, stores, advance, start_cost=start_cost), strict=True))
        for run in runs:
            if run not in readings:
                readings[run] = _read(copy.copy(run))  # so that the parts that it opens are freed
                advance(1)
    return [readings[run] for run in runs]


def _read_store(store: Store) -> Reading:
    return _read(StoredRun(store))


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
