"""A run as one Arrow table with a row for each episode."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raes_gym.core.endings import FAULTS
from raes_gym.core.errors import DamagedRun
from raes_gym.episodes.digest import run_digest
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.task import Task
from raes_gym.runs.arrow_batches import EPISODE_SCHEMA
from raes_gym.runs.documents import MANIFEST_KEY
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun

USED = "used."  # starts the name of a budget's column
_AS_STORED = ("trial", "seed", "steps", "total_reward", "success", "ending", "terminated", "truncated",
              "budget", "detail", "slot", "changed", "digest", "any_success", "decision_seconds",
              "longest_decision_seconds", "last_observation_unknown")  # fmt: skip


@dataclass(frozen=True)
class TaskTable:
    """One task of a run, with the rows of its episodes."""

    label: str  # its name, numbered where tasks share one
    task: Task
    planned: int | None  # None in a recording
    max_steps: int | None
    success_rule: str  # the step at which success counts: "last" or "any"
    writers: Sequence[Sequence[Part]]  # each a shard, a writer, or the shares of one vector env
    rows: pa.Table  # in the order of `run.episodes`

    @property
    def parts(self) -> list[Part]:
        return [part for shares in self.writers for part in shares]

    def rows_by_writer(self) -> list[range]:
        counts = (sum(part.episode_count for part in shares) for shares in self.writers)
        return list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts, initial=0))))

    def column(self, name: str) -> Any:
        return self.rows[name].to_numpy()


def episode_table(run: StoredRun) -> pa.Table:
    """Row k is `run.episodes[k]`."""
    tables = [each.rows for each in task_tables(run)] or [_rows(EPISODE_SCHEMA.empty_table(), 0, "", None)]
    return pa.concat_tables(tables, promote_options="default").sort_by("episode")


def task_tables(run: StoredRun, columns: Sequence[str] | None = None) -> list[TaskTable]:
    """Reads the episode tables piece by piece. With `columns`, only these, the index and budgets stay."""
    _refuse_lost_parts(run)
    request, order = run.request, run.episodes.order
    tasks = [each.task for each in request.tasks] if request else []

    def number_of(shares: Sequence[Part]) -> int:
        if shares[0].shard:
            return shares[0].shard.task
        if (task := _task_of(shares)) not in tasks:
            tasks.append(task)
        return tasks.index(task)

    numbered = [(number_of(shares), shares) for shares in run.episodes.by_writer]
    labels, first = _labels(tasks), 0
    pieces: list[list[pa.Table]] = [[] for _ in tasks]
    writers: list[list[Sequence[Part]]] = [[] for _ in tasks]
    for number, neighbours in itertools.groupby(numbered, lambda each: each[0]):
        together = [shares for _, shares in neighbours]
        writers[number] += together
        for piece in _combined(batch for shares in together for part in shares for batch in part.batches()):
            pieces[number].append(_rows(piece, first, labels[number], tasks[number], columns))
            first += len(piece)
    tables = []
    for number, (label, task) in enumerate(zip(labels, tasks, strict=True)):
        planned = request.tasks[number] if request else None
        episodes, max_steps = (planned.episodes, planned.max_steps) if planned else (None, None)
        rows = pa.concat_tables(
            pieces[number] or [_rows(EPISODE_SCHEMA.empty_table(), 0, label, task, columns)]
        )
        if order is not None:
            rows = rows.set_column(0, "episode", [order.argsort()[rows["episode"]]]).sort_by("episode")
        tables.append(
            TaskTable(label, task, episodes, max_steps, success_rule_of(run), writers[number], rows)
        )
    return tables


def success_rule_of(run: StoredRun) -> str:
    return (run.request and run.request.success) or "last"


def sealed_digest(run: StoredRun, tables: Sequence[TaskTable]) -> str:
    """`run.digest`. An evaluation's comes from its tables, so that no shard is read twice."""
    if run.request is None:
        return run.digest
    digest = run_digest(
        each for table in tables for piece in table.rows["digest"].chunks for each in piece.to_pylist()
    )
    if run.manifest and run.manifest.digest != digest:
        raise DamagedRun(f"{run.store} holds other episodes than its manifest seals. Run `raes-gym verify`.")
    return digest


def _task_of(shares: Sequence[Part]) -> Task:
    """The task of a whole vector env. Each of its processes knows only its own slots' recipes."""
    task = shares[0].header.task
    if len(shares) == 1 or not (places := [part.header.share for part in shares if part.header.share]):
        return task
    starts = [*(each.first_slot for each in places), places[0].all_slots]
    others: dict[int, Recipe] = {}
    for part, slots in zip(shares, itertools.pairwise(starts), strict=True):
        own = part.header.task
        named = (own.slot_recipes or ()) if own.env == task.env else range(*slots)
        others |= {slot: own.recipe_of(slot) for slot in named if own.recipe_of(slot) != task.env}
    return task.model_copy(update={"slot_recipes": others or None})


def _refuse_lost_parts(run: StoredRun) -> None:
    request, manifest, writers = run.request, run.manifest, run.writer_numbers
    if request and manifest and (manifest.run, len(run.parts)) != (run.file.checksum, request.shard_count):
        raise DamagedRun(
            f"{run.store} does not hold the shards that {MANIFEST_KEY} seals. Run `raes-gym verify`."
        )
    if writers and writers[-1] >= len(writers):
        raise DamagedRun(f"{run.store} has lost a writer's directory. Run `raes-gym verify`.")


def _labels(tasks: Sequence[Task]) -> list[str]:
    names, seen = Counter(task.name for task in tasks), Counter[str]()
    labels = []
    for task in tasks:
        seen[task.name] += 1
        labels.append(task.name if names[task.name] == 1 else f"{task.name} #{seen[task.name]}")
    return labels


def _combined(batches: Iterator[pa.RecordBatch], rows: int = 2**14) -> Iterator[pa.Table]:
    """A slow recording writes a batch for each episode, and work on columns pays only for many at once."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch)
        if (count := count + len(batch)) >= rows or len(held) == 128:  # even a small one takes kilobytes
            yield pa.Table.from_batches(held).combine_chunks()
            held, count = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _rows(
    stored: pa.Table, first: int, label: str, task: Task | None, columns: Sequence[str] | None = None
) -> pa.Table:
    bounds = task.bounds if task else None

    def column(name: str) -> Any:
        match name:
            case "episode":
                return np.arange(first, first + len(stored))
            case "task":
                return pa.repeat(label, len(stored))
            case "episode_id":
                number = stored["sequence_number"].cast(pa.string())
                return pc.binary_join_element_wise(stored["lineage"], number, "-e")
            case "fault":
                return _faults(stored, bounds.fault_budgets if bounds else [])
            case "ended_at":
                return pa.array((stored[name].to_numpy() * 1e6).astype(np.int64), pa.timestamp("us", "UTC"))
        return stored[name]

    names = columns or ("task", "episode_id", *_AS_STORED, "fault", "ended_at")
    # Copied, as a column of a batch would keep the whole batch in memory.
    kept = pa.table({name: column(name) for name in ("episode", *names)}).take(np.arange(len(stored)))
    if bounds and bounds.limits:
        used = json.loads(f"[{','.join(text or '{}' for text in stored['budget_used'].to_pylist())}]")
        for name in bounds.limits:
            kept = kept.append_column(USED + name, pa.array([each.get(name) for each in used], pa.float64()))
    return kept


def _faults(stored: pa.Table, fault_budgets: Sequence[str]) -> Any:
    faults = pc.is_in(stored["ending"], pa.array(sorted(FAULTS), pa.string()))
    if not fault_budgets:
        return faults
    spent = pc.is_in(stored["budget"], pa.array(fault_budgets, pa.string()))
    return pc.or_(faults, pc.and_(spent, pc.is_valid(stored["unapplied_action"])))
