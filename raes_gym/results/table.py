"""A run as one Arrow table with a row for each episode."""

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
from raes_gym.episodes.task import Task
from raes_gym.runs.arrow_batches import EPISODE_SCHEMA
from raes_gym.runs.documents import MANIFEST_KEY
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun

USED = "used."  # starts the name of a budget's column
_AS_STORED = ("trial", "seed", "steps", "total_reward", "success", "ending", "terminated", "truncated",
              "budget", "detail", "slot", "changed", "digest")  # fmt: skip


@dataclass(frozen=True)
class TaskTable:
    """One task of a run, with the rows of its episodes."""

    label: str  # its name, numbered where tasks share one
    task: Task
    planned: int | None  # None in a recording
    max_steps: int | None
    parts: Sequence[Part]
    rows: pa.Table

    def column(self, name: str) -> Any:
        return self.rows[name].to_numpy()


def episode_table(run: StoredRun) -> pa.Table:
    """Row k is `run.episodes[k]`."""
    tables = [each.rows for each in task_tables(run)] or [_rows(EPISODE_SCHEMA.empty_table(), 0, "", None)]
    return pa.concat_tables(tables, promote_options="default").sort_by("episode")


def task_tables(run: StoredRun, columns: Sequence[str] | None = None) -> list[TaskTable]:
    """Reads the episode tables piece by piece. With `columns`, only these and the budgets' are kept."""
    _refuse_lost_parts(run)
    tasks = [each.task for each in run.request.tasks] if run.request else []
    if run.request is None:
        for part in run.parts:
            if part.header.task not in tasks:
                tasks.append(part.header.task)
    labels = _labels(tasks)
    parts: list[list[Part]] = [[] for _ in tasks]
    pieces = [
        [_rows(EPISODE_SCHEMA.empty_table(), 0, label, task, columns)]
        for label, task in zip(labels, tasks, strict=True)
    ]
    first = 0
    for part in run.parts:
        number = part.shard.task if part.shard else tasks.index(part.header.task)
        parts[number].append(part)
        for piece in _combined(part.batches()):
            pieces[number].append(_rows(piece, first, labels[number], tasks[number], columns))
            first += len(piece)
    tables = []
    for number, task in enumerate(tasks):
        planned = run.request.tasks[number] if run.request else None
        episodes, max_steps = (planned.episodes, planned.max_steps) if planned else (None, None)
        rows = pa.concat_tables(pieces[number])
        tables.append(TaskTable(labels[number], task, episodes, max_steps, parts[number], rows))
    return tables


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
    overspent = pc.and_(
        pc.is_in(stored["budget"], pa.array(bounds.fault_budgets if bounds else [], pa.string())),
        pc.is_valid(stored["unapplied_action"]),
    )
    rows = {
        "episode": np.arange(first, first + len(stored)),
        "task": pa.repeat(label, len(stored)),
        "episode_id": pc.binary_join_element_wise(
            stored["lineage"], stored["sequence_number"].cast(pa.string()), "-e"
        ),
        **{name: stored[name] for name in _AS_STORED},
        "fault": pc.or_(pc.is_in(stored["ending"], pa.array(sorted(FAULTS))), overspent),
        "ended_at": pa.array(
            (stored["ended_at"].to_numpy() * 1e6).astype(np.int64), pa.timestamp("us", "UTC")
        ),
    }
    # Copied, as a column of a batch would keep the whole batch in memory.
    kept = pa.table({name: rows[name] for name in columns or rows}).take(np.arange(len(stored)))
    if bounds and bounds.limits:
        used = json.loads(f"[{','.join(text or '{}' for text in stored['budget_used'].to_pylist())}]")
        for name in bounds.limits:
            kept = kept.append_column(USED + name, pa.array([each.get(name) for each in used], pa.float64()))
    return kept
