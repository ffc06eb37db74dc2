"""Reads a part many episodes at a time, for checks that must keep up with recording."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.episodes.digest import Block
from raes_gym.episodes.task import ACTIONS
from raes_gym.runs.arrow_batches import rows_of
from raes_gym.runs.part import Part
from raes_gym.runs.request import Request


def values_of(table: pa.RecordBatch | pa.Table, name: str) -> list[Any]:
    """A column as Python's values, several times sooner than by `to_pylist`."""
    column = table[name]
    if column.null_count == len(column):
        return [None] * len(column)
    if column.null_count and not pa.types.is_string(column.type):  # NumPy would make them floats
        return list(column.to_pylist())
    return list(column.to_numpy(zero_copy_only=False).tolist())


def batches_of_slots(part: Part, slots: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """The rows of `slots` in the episode table, each slot's in the order in which it played them."""
    if not slots:
        return
    # Integrity has been checked, so a sealed table is not hashed again for each pass.
    for batch in part.episode_batches() if part.seal and not part.shard else part.batches():
        own = np.isin(batch["slot"].to_numpy(), slots)
        if own.any():
            yield batch if own.all() else batch.filter(own)


def action_blocks(part: Part) -> Iterator[Block]:
    """The actions and rewards of all episodes, in the order in which they were written."""
    track = part.track(ACTIONS)
    for batch in track.stream.batches():
        if len(batch):
            yield Block(batch.column(0).to_numpy(), *rows_of(batch, track.row))


def max_steps_of(request: Request | None, part: Part) -> int | None:
    return request.tasks[part.shard.task].max_steps if request and part.shard else None
