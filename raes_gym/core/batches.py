"""Batches of space values in Gymnasium's vector layout.

Unlike `gymnasium.vector.utils`, nothing here casts to the space's dtype: a Box action keeps its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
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


def stack(space: Space, values: Sequence[Any], *, cast: bool = False) -> Any:
    """One new batch from single values; with `cast`, in the space's dtypes, as observations are."""

    def stack_leaf(leaf: Space, *items: Any) -> Any:
        if isinstance(leaf, ARRAY_SPACES):
            return np.array(items, leaf.dtype if cast else None)
        return items

    return map_leaves(stack_leaf, space, *values)


def pick(space: Space, batch: Any, row: int) -> Any:
    """The single value in one row. Arrays are views of the batch."""
    return map_leaves(lambda _, items: items[row], space, batch)


def take(space: Space, batch: Any, rows: Indices) -> Any:
    """A new batch of the chosen rows."""

    def take_leaf(leaf: Space, items: Any) -> Any:
        if isinstance(leaf, ARRAY_SPACES):
            return np.asarray(items).take(rows, axis=0)
        return tuple(items[row] for row in rows)

    return map_leaves(take_leaf, space, batch)


def replace(space: Space, batch: Any, rows: Indices, new: Any) -> Any:
    """A new batch in which `rows` hold the rows of `new`."""

    def replace_leaf(leaf: Space, items: Any, new_items: Any) -> Any:
        if isinstance(leaf, ARRAY_SPACES):
            items = items.copy()
            items[rows] = new_items
            return items
        changed = dict(zip(rows.tolist(), new_items, strict=True))
        return tuple(changed.get(row, item) for row, item in enumerate(items))

    return map_leaves(replace_leaf, space, batch, new)
