"""What a batch of the right schema must also satisfy before anything reads it."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending
from raes_gym.core.leaves import ACTION_DTYPES
from raes_gym.runs.arrow_batches import EPISODE_SCHEMA
from raes_gym.runs.images import MOST_RATIO

BatchCheck: TypeAlias = Callable[[pa.RecordBatch], None]
_ENDINGS = frozenset(Ending)


def batch_check(schema: pa.Schema) -> BatchCheck:
    """A function that raises ValueError for a batch of this schema that no writer would have made."""
    # A study reads thousands of small episode tables, and a schema is slow to walk or to hash.
    return _EPISODE_CHECK if schema is EPISODE_SCHEMA else _check_of(schema)


def _check_of(schema: pa.Schema) -> BatchCheck:
    checks: list[tuple[int, str, Callable[[Any], Any]]] = []
    for index, field in enumerate(schema):
        if not field.nullable:
            checks.append((index, f"column {field.name} has gaps", _has_gaps))
        if field.name == "ending":
            checks.append((index, "an episode has an unknown ending", _has_unknown_ending))
        if field.name.endswith("#dtype"):
            checks.append((index, "an action has an unknown dtype", _has_unknown_dtype))
        if field.type == pa.large_binary():
            too_dense = functools.partial(_is_too_dense, int(field.metadata[b"bytes"]))
            checks.append(
                (index, f"an image would unpack to more than {MOST_RATIO:,} times its size", too_dense)
            )

    def check(batch: pa.RecordBatch) -> None:
        batch.validate(full=True)
        for index, problem, applies in checks:
            if applies(batch.column(index)):
                raise ValueError(problem)

    return check


def _has_gaps(column: pa.Array) -> Any:
    return column.null_count or (isinstance(column, pa.FixedSizeListArray) and column.values.null_count)


def _has_unknown_ending(column: pa.Array) -> Any:
    return not _ENDINGS.issuperset((column.unique() if len(column) > 64 else column).to_pylist())


def _has_unknown_dtype(column: pa.Array) -> Any:
    return column.to_numpy().max(initial=0) >= len(ACTION_DTYPES)


def _is_too_dense(image_bytes: int, cells: pa.Array) -> bool:
    if not len(cells):
        return False
    lengths = np.diff(np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1))
    return int(lengths.min()) * MOST_RATIO < image_bytes


_EPISODE_CHECK = _check_of(EPISODE_SCHEMA)
