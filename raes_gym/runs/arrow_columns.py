"""Arrow columns built from their buffers.

`pyarrow.array` imports pandas if it is installed. That is slow, and fails while the interpreter exits, which
is when a recording that was never closed is written.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NUMBERS = {pa.int64(): np.int64, pa.float64(): np.float64, pa.bool_(): np.bool_}


def column_of_array(array: NDArray[Any], present: Any = None) -> pa.Array:
    """All the numbers or flags of an array, in one flat column."""
    flat = np.require(array, requirements=["C", "A"]).reshape(-1)
    data = _bits(flat) if flat.dtype == np.bool_ else pa.py_buffer(flat)
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [present, data])


def column_of_values(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Numbers, flags, texts or bytes, with None for a gap."""
    count, present = len(values), None
    given = bytes(map(operator.is_not, values, itertools.repeat(None)))
    if 1 not in given:
        return pa.nulls(count, kind)
    is_text = kind in (pa.string(), pa.large_string())
    is_fixed = pa.types.is_fixed_size_binary(kind)
    if 0 in given:
        blank = 0 if kind in _NUMBERS else "" if is_text else bytes(kind.byte_width if is_fixed else 0)
        present = _bits(np.frombuffer(given, np.bool_))
        values = [blank if value is None else value for value in values]
    if kind in _NUMBERS:
        return column_of_array(np.fromiter(values, _NUMBERS[kind], count), present)
    if is_fixed:
        return pa.Array.from_buffers(kind, count, [present, pa.py_buffer(b"".join(values))])
    if is_text and (text := "".join(values)).isascii():
        data = text.encode()
    else:
        values = [value.encode() for value in values] if is_text else values
        data = b"".join(values)
    offset_type = np.int32 if kind == pa.string() else np.int64
    offsets = np.fromiter(itertools.accumulate(map(len, values), initial=0), offset_type, count + 1)
    return pa.Array.from_buffers(kind, count, [present, pa.py_buffer(offsets), pa.py_buffer(data)])


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
