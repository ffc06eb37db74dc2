"""How the values of one space that is no Dict or Tuple fill their fields of a packed row."""

import hashlib
import json
import math
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import ARRAY_SPACES, Space, as_array, in_dtype, map_leaves, unstack
from raes_gym.core.space_json import reading, value_from_json, value_to_json

# Values of no fixed size stand in a row as the SHA-256 of their text, which travels beside the rows.
Texts: TypeAlias = dict[bytes, str]
TEXT_FIELD = np.dtype("V32")

# A Box action is stored widened, with the index of its dtype here. The order is part of the format.
ACTION_DTYPES = tuple(
    map(np.dtype, ("float32", "float64", "float16", "int8", "int16", "int32", "int64", "uint8", "uint16",
                   "uint32", "uint64", "bool"))
)  # fmt: skip
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(ACTION_DTYPES)}
_INTEGERS = (int, np.integer)


def text_key(text: str, texts: Texts) -> bytes:
    key = hashlib.sha256(text.encode()).digest()
    texts[key] = text
    return key


class ArrayLeaf:
    """An observed array, in its space's dtype. A value that does not fit raises ValueError."""

    def __init__(self, name: str, space: Any, dtype: Any = None) -> None:
        self.name = name
        self.space = space
        self.shape: tuple[int, ...] = space.shape
        self.dtype = np.dtype(dtype or space.dtype)
        self.fields: list[tuple[Any, ...]] = [(name, self.dtype, self.shape)]

    def pack(self, value: Any, texts: Texts) -> bytes:
        array = in_dtype(value, self.dtype)
        if array.shape != self.shape:
            raise self._misshapen(array.shape, self.shape)
        return array.tobytes()

    def fill(self, rows: NDArray[Any], batch: Any, texts: Texts) -> None:
        rows[self.name] = in_dtype(self._batch(batch, len(rows)), self.dtype)

    def pack_all(self, batch: Any, count: int) -> bytes:
        """Whole rows, for a leaf that is their only field."""
        return in_dtype(self._batch(batch, count), self.dtype).tobytes()

    def column(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Any:
        column = np.ascontiguousarray(rows[self.name])
        column.flags.writeable = False
        return column

    def values(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Iterable[Any]:
        """Fresh single values, as an env gives or takes them."""
        column = rows[self.name].astype(self.space.dtype)
        if isinstance(self.space, spaces.Discrete):
            return list(column.tolist())
        return (column[row, ...] for row in range(len(column)))

    def _batch(self, batch: Any, count: int) -> NDArray[Any]:
        array = as_array(batch) if count else np.empty((0, *self.shape), self.dtype)
        if array.shape != (count, *self.shape):
            raise self._misshapen(array.shape, (count, *self.shape))
        return array

    def _misshapen(self, found: tuple[int, ...], wanted: tuple[int, ...]) -> ValueError:
        return ValueError(f"{self.name} has shape {found}, where its space needs {wanted}")


class BoxActionLeaf(ArrayLeaf):
    """A finite Box action with its own dtype: float64 in a float32 Box gives other physics than its cast."""

    def __init__(self, name: str, space: spaces.Box) -> None:
        self._whole = space.dtype in (np.int64, np.uint64)  # too wide for float64
        super().__init__(name, space, space.dtype if self._whole else np.float64)
        self._code = f"{name}#dtype"
        self.fields.append((self._code, np.uint8))
        self._format = f"<{math.prod(self.shape)}dB"

    def pack(self, value: Any, texts: Texts) -> bytes:
        array = as_array(value)
        code = _DTYPE_CODES.get(array.dtype)
        if code is not None and array.shape == self.shape and not self._whole:
            numbers = array.ravel().tolist()  # for a few numbers, several times faster than NumPy
            if math.isfinite(sum(numbers)):
                return struct.pack(self._format, *numbers, code)
        if array.shape != self.shape:
            raise self._misshapen(array.shape, self.shape)
        rows = np.empty(1, self.fields)
        self.fill(rows, array[None], texts)
        return rows.tobytes()

    def fill(self, rows: NDArray[Any], batch: Any, texts: Texts) -> None:
        array = self._batch(batch, len(rows))
        code = _DTYPE_CODES.get(array.dtype)
        if code is None:
            raise ValueError(f"{self.name} has dtype {array.dtype}, where its space needs numbers")
        if 0 in np.isfinite(array).tobytes():  # quicker than `all`
            raise ValueError(f"{self.name} holds NaN or infinity")
        rows[self.name] = array
        rows[self._code] = code
        if self._whole and (rows[self.name] != array).any():
            raise ValueError(f"{self.name} holds values that are not of type {self.dtype}")

    def column(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Any:
        dtypes = [ACTION_DTYPES[code] for code in set(rows[self._code].tolist())] or [self.space.dtype]
        column = rows[self.name].astype(dtypes[0] if len(dtypes) == 1 else self.dtype)
        column.flags.writeable = False
        return column

    def values(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Iterable[Any]:
        column = rows[self.name]
        return (
            np.array(column[row], ACTION_DTYPES[code]) for row, code in enumerate(rows[self._code].tolist())
        )


class ChoiceActionLeaf(ArrayLeaf):
    """A Discrete, MultiDiscrete or MultiBinary action: whole numbers in range, stored as int64."""

    def __init__(self, name: str, space: Any) -> None:
        super().__init__(name, space, np.int64)
        self._first: Any = 0
        self._last: Any = 1
        if isinstance(space, spaces.Discrete):
            self._first, self._last = int(space.start), int(space.start) + int(space.n) - 1
        elif isinstance(space, spaces.MultiDiscrete):
            self._first, self._last = space.start, space.start.astype(np.int64) + space.nvec - 1

    def pack(self, value: Any, texts: Texts) -> bytes:
        if (
            isinstance(value, _INTEGERS)
            and not self.shape
            and self._first <= operator.index(value) <= self._last
        ):
            return struct.pack("<q", value)
        array = as_array(value)
        if array.shape != self.shape:
            raise self._misshapen(array.shape, self.shape)
        return self._checked(array).astype(np.int64).tobytes()

    def fill(self, rows: NDArray[Any], batch: Any, texts: Texts) -> None:
        rows[self.name] = self._checked(self._batch(batch, len(rows)))

    def _checked(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind not in "iubf":
            raise ValueError(f"{self.name} has dtype {array.dtype}, where its space needs whole numbers")
        fits = (array >= self._first) & (array <= self._last)
        if array.dtype.kind == "f":
            fits &= array == np.floor(array)
        if 0 in fits.tobytes():  # quicker than `all`
            raise ValueError(f"{self.name} holds {array[~fits].flat[0]}, which is no choice of {self.space}")
        return array


class TextLeaf:
    """A value of no fixed size: a Text as it is; a Sequence, Graph or OneOf as JSON."""

    def __init__(self, name: str, space: Space, *, checked: bool) -> None:
        self.name = name
        self.space = space
        self.fields: list[tuple[Any, ...]] = [(name, TEXT_FIELD)]
        self._checked = checked

    def pack(self, value: Any, texts: Texts) -> bytes:
        if self._checked:
            _check_action(self.name, self.space, value)
        if isinstance(self.space, spaces.Text):
            return text_key(str(value), texts)
        return text_key(canonical_json(value_to_json(self.space, value, cast=not self._checked)), texts)

    def fill(self, rows: NDArray[Any], batch: Any, texts: Texts) -> None:
        if isinstance(batch, str) or len(batch) != len(rows):
            raise ValueError(f"{self.name} is not a batch of {len(rows)} values")
        rows[self.name] = [self.pack(value, texts) for value in batch]

    def column(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Any:
        return tuple(self.values(rows, texts))

    def values(self, rows: NDArray[Any], texts: Mapping[bytes, str]) -> Iterable[Any]:
        stored = (texts[key] for key in rows[self.name].tolist())
        if isinstance(self.space, spaces.Text):
            return stored
        with reading(f"The column {self.name}"):
            return [value_from_json(self.space, json.loads(text)) for text in stored]


Leaf: TypeAlias = ArrayLeaf | TextLeaf


def leaf_for(name: str, space: Space, *, actions: bool) -> Leaf:
    if not isinstance(space, ARRAY_SPACES):
        return TextLeaf(name, space, checked=actions)
    if not actions:
        return ArrayLeaf(name, space)
    return BoxActionLeaf(name, space) if isinstance(space, spaces.Box) else ChoiceActionLeaf(name, space)


def _check_action(name: str, space: Space, value: Any) -> None:
    """Apply the checks of array actions to the arrays inside a value of no fixed size."""

    def check(leaf: Space, item: Any) -> None:
        parts: Sequence[tuple[Any, Any]] = ()
        match leaf:
            case spaces.Text() if not isinstance(item, str):
                raise ValueError(f"{name} holds a {type(item).__name__}, where its space needs a str")
            case spaces.OneOf():
                parts = [(spaces.Discrete(len(leaf.spaces)), item[0]), (leaf.spaces[item[0]], item[1])]
            case spaces.Sequence():
                items = unstack(leaf.feature_space, item) if leaf.stack else item
                parts = [(leaf.feature_space, each) for each in items]
            case spaces.Graph():
                sides = [(leaf.node_space, item.nodes), (leaf.edge_space, item.edges)]
                parts = [
                    (sub, each) for sub, batch in sides if batch is not None for each in unstack(sub, batch)
                ]
            case _ if isinstance(leaf, ARRAY_SPACES):
                leaf_for(name, leaf, actions=True).pack(item, {})
        for sub, part in parts:
            map_leaves(check, sub, part)

    check(space, value)
