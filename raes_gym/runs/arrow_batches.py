"""Packed rows and entries as Arrow batches, and back."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.core.batches import transposed
from raes_gym.core.codec import Rows
from raes_gym.core.leaves import TEXT_FIELD, Texts, text_key
from raes_gym.episodes.entry import Entry, Note
from raes_gym.runs.arrow_columns import column_of_array, column_of_values
from raes_gym.runs.images import ImagePacker, is_image, line_bytes, unpack_image

_DIFFERENCED = "#differenced"  # ends the name of the column that follows one of images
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
    columns = zip(transposed(rows), schema, strict=True)
    return pa.record_batch([column_of_values(values, field.type) for values, field in columns], schema=schema)


def with_all_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An episode table of any format version with nulls for the columns that it lacks."""
    lacking = [pa.nulls(len(batch), field.type) for field in list(EPISODE_SCHEMA)[batch.num_columns :]]
    return pa.record_batch([*batch.columns, *lacking], schema=EPISODE_SCHEMA) if lacking else batch


def entries_of(table: pa.RecordBatch | pa.Table) -> Iterator[Entry]:
    return map(Entry._make, zip(*(column.to_pylist() for column in table.columns), strict=True))


@functools.lru_cache(maxsize=64)
def track_schema(row: np.dtype[Any], *, packs_images: bool) -> pa.Schema:
    """`episode` and `step`, then a column for each field. Arrays are flattened, and the shape is metadata."""
    fields = [pa.field(name, pa.int64(), nullable=False) for name in ("episode", "step")]
    for name in _stored_fields(row):
        kind = pa.large_string() if row[name] == TEXT_FIELD else pa.from_numpy_dtype(row[name].base)
        shape = row[name].shape
        if packs_images and is_image(row[name]):
            sizes = {"bytes": row[name].itemsize, "line_bytes": line_bytes(row[name])}
            facts = {"shape": list(shape), "dtype": row[name].base, **sizes}
            fields.append(pa.field(name, pa.large_binary(), False, {k: str(v) for k, v in facts.items()}))
            fields.append(pa.field(name + _DIFFERENCED, pa.bool_(), nullable=False))
        elif shape:
            fields.append(
                pa.field(name, pa.list_(kind, math.prod(shape)), False, {"shape": str(list(shape))})
            )
        else:
            fields.append(pa.field(name, kind, nullable=False))
    return pa.schema(fields)


def image_packers(row: np.dtype[Any]) -> dict[str, ImagePacker]:
    return {name: ImagePacker(row[name]) for name in _stored_fields(row) if is_image(row[name])}


def rows_to_batch(
    schema: pa.Schema,
    episodes: NDArray[Any],
    steps: NDArray[Any],
    rows: Rows,
    packers: Mapping[str, ImagePacker],
) -> pa.RecordBatch:
    columns = [column_of_array(episodes), column_of_array(steps)]
    for name in _stored_fields(rows.packed.dtype):
        values, kind = rows.packed[name], schema.field(name).type
        if name in packers:
            packed = (packers[name].pack(image.reshape(-1).view(np.uint8)) for image in values)
            cells, differenced = zip(*packed, strict=True)
            columns += [column_of_values(cells, kind), column_of_values(differenced, pa.bool_())]
        elif values.dtype == TEXT_FIELD:
            columns.append(column_of_values([rows.texts[key] for key in values.tolist()], kind))
        else:
            flat = column_of_array(values)
            columns.append(pa.FixedSizeListArray.from_arrays(flat, type=kind) if values.ndim > 1 else flat)
    return pa.record_batch(columns, schema=schema)


def rows_of(batch: pa.RecordBatch, row: np.dtype[Any]) -> Rows:
    return pack_columns(columns_of(batch, row), row, 0, batch.num_rows)


class _Images(NamedTuple):
    cells: pa.Array
    differenced: pa.Array


def columns_of(batch: pa.RecordBatch, row: np.dtype[Any]) -> dict[str, Any]:
    """Views of a batch by field, which copy nothing. Numbers come as NumPy's, which slice far faster."""
    columns, stored = {}, iter(batch.columns[2:])
    for name in _stored_fields(row):
        column = next(stored)
        if isinstance(column, pa.LargeBinaryArray):
            columns[name] = _Images(column, next(stored))
            continue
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
        elif isinstance(column, _Images):
            for at in range(start, stop):
                cell, differenced = column.cells[at].as_buffer(), column.differenced[at].as_py()
                packed[name][at - start] = unpack_image(cell, differenced, row[name])
        elif row[name] == TEXT_FIELD:
            packed[name] = [text_key(text, texts) for text in column[start:stop].to_pylist()]
        else:  # flags, which Arrow stores as bits
            size = row[name].itemsize
            flags = column[start * size : stop * size].to_numpy(zero_copy_only=False)
            packed[name] = flags.reshape(packed[name].shape)
    return Rows(packed, texts)


def _stored_fields(row: np.dtype[Any]) -> list[str]:
    return [name for name in row.names or () if row[name].itemsize]
