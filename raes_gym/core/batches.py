"""Batches of space values in Gymnasium's vector layout.

Unlike `gymnasium.vector.utils`, nothing here casts to the space's dtype: a Box action keeps its own.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray

Space: TypeAlias = spaces.Space[Any]
Indices: TypeAlias = NDArray[np.intp]

# The Dict keys and Tuple positions that lead from a space to a part of it.
KeyPath: TypeAlias = tuple[Any, ...]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def is_nested(space: Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def children(space: Space) -> dict[Any, Space]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Space, path: KeyPath = (), *, sort: bool = False) -> Iterator[tuple[KeyPath, Space]]:
    """Each space beneath every Dict and Tuple, in the order of declaration or with Dict keys sorted."""
    if not is_nested(space):
        yield path, space
    inside = children(space)
    for key in sorted(inside, key=str) if sort and isinstance(space, spaces.Dict) else inside:
        yield from leaves(inside[key], (*path, key), sort=sort)


def map_leaves(function: Callable[..., Any], space: Space, *values: Any) -> Any:
    """Call `function(leaf_space, *leaves)` beneath every Dict and Tuple, and nest the results alike."""
    if isinstance(space, ARRAY_SPACES):  # first, as testing for Dict and Tuple goes through slow ABC hooks
        return function(space, *values)
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, sub, *(v[key] for v in values)) for key, sub in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, sub, *(v[i] for v in values)) for i, sub in enumerate(space))
    return function(space, *values)


def as_array(values: Any) -> NDArray[Any]:
    """Values as NumPy's. Another library's may be on a device, have gradients or be in bfloat16."""
    if type(values) is np.ndarray:
        return values
    if type(values) in (list, tuple) and values and _is_foreign(values[0]):
        return np.array([as_array(item) for item in values])
    if not _is_foreign(values):
        return np.asarray(values)
    from array_api_compat import array_namespace

    values = values.detach() if hasattr(values, "detach") else values
    if "bfloat16" in str(values.dtype):  # NumPy lacks it, and float32 holds it exactly
        library = array_namespace(values)
        values = library.astype(values, library.float32)
    return np.from_dlpack(values, device="cpu")


def _is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def in_arrays(space: Space, values: Any) -> Any:
    """A value or batch with NumPy's arrays in place of any other library's."""
    if type(values) is np.ndarray:
        return values
    return map_leaves(lambda leaf, x: as_array(x) if isinstance(leaf, ARRAY_SPACES) else x, space, values)


def in_dtype(values: Any, dtype: Any) -> NDArray[Any]:
    """Observed values in their space's dtype. ValueError if that loses more than precision."""
    given = values if type(values) is np.ndarray else as_array(values)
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
            return in_dtype(items, leaf.dtype) if cast else np.array(as_array(items))
        return items

    return map_leaves(stack_leaf, space, *values)


def pick(space: Space, batch: Any, row: int) -> Any:
    """The single value in one row. Arrays are views of the batch."""
    return map_leaves(lambda _, items: items[row], space, batch)


def batch_length(space: Space, batch: Any) -> int:
    """The number of rows, or ValueError if the parts of the batch disagree."""
    if type(batch) is np.ndarray:
        return len(batch)
    lengths = set[int]()
    map_leaves(lambda _, items: lengths.add(len(items)), space, batch)
    if len(lengths) > 1:
        raise ValueError(f"the parts of one batch have {sorted(lengths)} rows")
    return max(lengths, default=0)


def unstack(space: Any, batch: Any) -> list[Any]:
    """The single value in each row."""
    if isinstance(space, ARRAY_SPACES):
        return list(batch)
    return [pick(space, batch, row) for row in range(batch_length(space, batch))]


def take(space: Space, batch: Any, rows: Indices) -> Any:
    """A new batch of the chosen rows, in the form of the old one."""
    if type(batch) is np.ndarray and isinstance(space, ARRAY_SPACES):
        return batch.take(rows, axis=0)

    def take_leaf(leaf: Space, items: Any) -> Any:
        if not isinstance(leaf, ARRAY_SPACES):
            return tuple(items[row] for row in rows)
        return [items[row] for row in rows] if isinstance(items, list | tuple) else items[rows]

    return map_leaves(take_leaf, space, batch)


def blank_value(space: Space) -> Any:
    """A value of the space that stands where nothing was observed."""

    def blank_leaf(leaf: Any) -> Any:
        if isinstance(leaf, ARRAY_SPACES):
            return np.zeros(leaf.shape or (), leaf.dtype) + getattr(leaf, "start", 0)
        try:
            leaf = copy.deepcopy(leaf)
            leaf.seed(0)
            return leaf.sample()
        except NotImplementedError:  # a space of the env's own
            return None

    return map_leaves(blank_leaf, space)


def unknown_value(space: Space) -> Any:
    """`blank_value`, with NaN wherever the space can hold that."""

    def unknown_leaf(leaf: Space, value: Any) -> Any:
        return (
            np.full_like(value, np.nan) if isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" else value
        )

    return map_leaves(unknown_leaf, space, blank_value(space))


def blank(space: Space, count: int) -> Any:
    """A batch to `put` rows into."""

    def blank_leaf(leaf: Space) -> Any:
        return create_empty_array(leaf, count) if isinstance(leaf, ARRAY_SPACES) else [None] * count

    return map_leaves(blank_leaf, space)


def put(space: Space, batch: Any, rows: Indices, new: Any) -> None:
    """Overwrite ascending `rows` of a batch that `blank` made."""
    if isinstance(space, ARRAY_SPACES):
        batch[... if len(rows) == len(batch) else rows] = new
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


def transposed(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """The columns of some rows. `zip(*rows)` would give the garbage collector an iterator for each row."""
    flat, width = list(itertools.chain.from_iterable(rows)), len(rows[0])
    return [flat[column::width] for column in range(width)]
