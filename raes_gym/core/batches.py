"""Batches of space values in Gymnasium's vector layout.

Unlike `gymnasium.vector.utils`, nothing here casts to the space's dtype: a Box action keeps its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray

Space: TypeAlias = spaces.Space[Any]
Indices: TypeAlias = NDArray[np.intp]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def map_leaves(function: Callable[..., Any], space: Space, *values: Any) -> Any:
    """Call `function(leaf_space, *leaves)` beneath every Dict and Tuple, and nest the results alike."""
    if isinstance(space, ARRAY_SPACES):  # first, as testing for Dict and Tuple goes through slow ABC hooks
        return function(space, *values)
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, sub, *(v[key] for v in values)) for key, sub in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, sub, *(v[i] for v in values)) for i, sub in enumerate(space))
    return function(space, *values)


def in_dtype(values: Any, dtype: Any) -> NDArray[Any]:
    """Observed values in their space's dtype. ValueError if that loses more than precision."""
    given = np.asarray(values)
    if given.dtype == dtype:
        return given
    array = given.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):  # or an image scaled to 0..1 turns black
        raise ValueError(f"the observation holds values that its space's dtype {dtype} cannot")
    return array


def stack(space: Space, values: Sequence[Any], *, cast: bool = False) -> Any:
    """One new batch from single values; with `cast`, in the space's dtypes, as observations are."""

    def stack_leaf(leaf: Space, *items: Any) -> Any:
        if isinstance(leaf, ARRAY_SPACES):
            return in_dtype(items, leaf.dtype) if cast else np.array(items)
        return items

    return map_leaves(stack_leaf, space, *values)


def pick(space: Space, batch: Any, row: int) -> Any:
    """The single value in one row. Arrays are views of the batch."""
    return map_leaves(lambda _, items: items[row], space, batch)


def batch_length(space: Space, batch: Any) -> int:
    """The number of rows, or ValueError if the parts of the batch disagree."""
    lengths = set[int]()
    map_leaves(lambda _, items: lengths.add(len(items)), space, batch)
    if len(lengths) > 1:
        raise ValueError(f"the parts of one batch have {sorted(lengths)} rows")
    return max(lengths, default=0)


def unstack(space: Any, batch: Any) -> list[Any]:
    """The single value in each row."""
    if isinstance(space, ARRAY_SPACES):
        return list(np.asarray(batch))
    return [pick(space, batch, row) for row in range(batch_length(space, batch))]


def take(space: Space, batch: Any, rows: Indices) -> Any:
    """A new batch of the chosen rows."""
    if isinstance(space, ARRAY_SPACES):
        return np.asarray(batch).take(rows, axis=0)

    def take_leaf(leaf: Space, items: Any) -> Any:
        return (
            take(leaf, items, rows) if isinstance(leaf, ARRAY_SPACES) else tuple(items[row] for row in rows)
        )

    return map_leaves(take_leaf, space, batch)


def blank(space: Space, count: int) -> Any:
    """A batch to `put` rows into."""

    def blank_leaf(leaf: Space) -> Any:
        return create_empty_array(leaf, count) if isinstance(leaf, ARRAY_SPACES) else [None] * count

    return map_leaves(blank_leaf, space)


def put(space: Space, batch: Any, rows: Indices, new: Any) -> None:
    """Overwrite `rows` of a batch that `blank` made."""
    if isinstance(space, ARRAY_SPACES):
        batch[rows] = new
        return

    def put_leaf(leaf: Space, items: Any, new_items: Any) -> None:
        if isinstance(leaf, ARRAY_SPACES):
            put(leaf, items, rows, new_items)
        else:
            for row, item in zip(rows, new_items, strict=True):
                items[row] = item

    map_leaves(put_leaf, space, batch, new)


def dig(value: Any, path: Sequence[Any]) -> Any:
    """The part of a value or batch that some Dict keys and Tuple positions lead to."""
    for key in path:
        value = value[key]
    return value
