"""Packed rows and entries as Arrow batches, and back."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.core.codec import Rows
from raes_gym.core.endings import Ending
from raes_gym.core.leaves import ACTION_DTYPES, TEXT_FIELD, Texts, text_key
from raes_gym.episodes.entry import Entry, Note
from raes_gym.runs.arrow_columns import column_of_array, column_of_values

_TYPES: dict[Any, Any] = {
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    str: pa.string(),
    bytes: pa.binary(32),
}
_TYPES |= {kind | None: arrow for kind, arrow in _TYPES.items()}


def _schema_of(row: type) -> pa.Schema:
    kinds = row.__annotations__.items()
    return pa.schema(
        pa.field(name, _TYPES[kind], nullable=not isinstance(kind, type)) for name, kind in kinds
    )


EPISODE_SCHEMA, NOTE_SCHEMA = _schema_of(Entry), _schema_of(Note)
VERSION_1_EPISODE_SCHEMA = pa.schema(list(EPISODE_SCHEMA)[: Entry._fields.index("digest") + 1])


def tuples_to_batch(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(zip(*rows, strict=True), schema, strict=True)
    return pa.record_batch([column_of_values(values, field.type) for values, field in columns], schema=schema)


def with_all_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An episode table of any version as today's, with nulls for what it lacks."""
    lacking = [pa.nulls(len(batch), field.type) for field in list(EPISODE_SCHEMA)[batch.num_columns :]]
    return pa.record_batch([*batch.columns, *lacking], schema=EPISODE_SCHEMA) if lacking else batch


def entries_of(table: pa.RecordBatch | pa.Table) -> Iterator[Entry]:
    return map(Entry._make, zip(*(column.to_pylist() for column in table.columns), strict=True))


@functools.lru_cache(maxsize=64)
def track_schema(row: np.dtype[Any]) -> pa.Schema:
    """`episode` and `step`, then a column for each field. Arrays are flattened, and the shape is metadata."""
    fields = [pa.field(name, pa.int64(), nullable=False) for name in ("episode", "step")]
    for name in _stored_fields(row):
        kind = pa.large_string() if row[name] == TEXT_FIELD else pa.from_numpy_dtype(row[name].base)
        if shape := row[name].shape:
            fields.append(
                pa.field(name, pa.list_(kind, math.prod(shape)), False, {"shape": str(list(shape))})
            )
        else:
            fields.append(pa.field(name, kind, nullable=False))
    return pa.schema(fields)


def rows_to_batch(
    schema: pa.Schema, episodes: NDArray[Any], steps: NDArray[Any], rows: Rows
) -> pa.RecordBatch:
    columns = [column_of_array(episodes), column_of_array(steps)]
    for field in list(schema)[2:]:
        values = rows.packed[field.name]
        if values.dtype == TEXT_FIELD:
            columns.append(column_of_values([rows.texts[key] for key in values.tolist()], field.type))
            continue
        flat = column_of_array(values)
        columns.append(pa.FixedSizeListArray.from_arrays(flat, type=field.type) if values.ndim > 1 else flat)
    return pa.record_batch(columns, schema=schema)


def rows_of(batch: pa.RecordBatch, row: np.dtype[Any]) -> Rows:
    return pack_columns(columns_of(batch, row), row, 0, batch.num_rows)


def columns_of(batch: pa.RecordBatch, row: np.dtype[Any]) -> dict[str, Any]:
    """Views of a batch by field, which copy nothing. Numbers come as NumPy's, which slice far faster."""
    columns = {}
    for name, column in zip(_stored_fields(row), batch.columns[2:], strict=True):
        if shape := row[name].shape:
            size = column.type.list_size
            column = column.values.slice(column.offset * size, len(column) * size)
        numeric = row[name].base.kind in "iuf"
        columns[name] = column.to_numpy().reshape(batch.num_rows, *shape) if numeric else column
    return columns


def pack_columns(columns: dict[str, Any], row: np.dtype[Any], start: int, stop: int) -> Rows:
    """A copy of some rows of what `columns_of` gave."""
    packed = np.empty(stop - start, row)
    texts: Texts = {}
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            packed[name] = column[start:stop]
        elif row[name] == TEXT_FIELD:
            packed[name] = [text_key(text, texts) for text in column[start:stop].to_pylist()]
        else:  # flags, which Arrow stores as bits
            size = row[name].itemsize
            flags = column[start * size : stop * size].to_numpy(zero_copy_only=False)
            packed[name] = flags.reshape(packed[name].shape)
    return Rows(packed, texts)


def check_batch(batch: pa.RecordBatch) -> None:
    """Raise ValueError for a batch of the right schema that no writer would have made."""
    batch.validate(full=True)
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if not field.nullable and (column.null_count or getattr(column, "values", column).null_count):
            raise ValueError(f"column {field.name} has gaps")
        if field.name == "ending" and not set(column.unique().to_pylist()) <= set(Ending):
            raise ValueError("an episode has an unknown ending")
        if field.name.endswith("#dtype") and column.to_numpy().max(initial=0) >= len(ACTION_DTYPES):
            raise ValueError("an action has an unknown dtype")


def _stored_fields(row: np.dtype[Any]) -> list[str]:
    return [name for name in row.names or () if row[name].itemsize]
