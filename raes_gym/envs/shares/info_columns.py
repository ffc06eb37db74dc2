"""Infos as columns: the form in which those of several shares are joined.

A column holds the values of one key that have one type, so none is cast before all slots are in view.
"""

import copy
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, KeyPath
from raes_gym.core.infos import Infos

# What a path starts with: a slot's info, the one that an ending left before a reset, or its totals.
LATEST, FINAL, TOTALS = range(3)

_UNBATCHED = "final_obs"  # Gymnasium keeps whatever has this key as an object
_OBJECT, _BOOL = np.dtype(object), np.dtype(bool)
_PYTHON_NUMBERS = {int: np.dtype(int), float: np.dtype(float), bool: _BOOL}


class Heading(NamedTuple):
    path: KeyPath
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    kind: type | None  # of each value: `dict` for the column that only marks one, None from a batched engine


# A value for every slot, and which slots have one. The other values are zero or None.
Column: TypeAlias = tuple[NDArray[Any], NDArray[np.bool_]]
Columns: TypeAlias = dict[Heading, Column]


def blank_column(heading: Heading, width: int) -> Column:
    shape = (width, *heading.shape)
    values = np.full(shape, None) if heading.kind is object else np.zeros(shape, heading.dtype)
    return values, np.zeros(width, bool)


class Tabulator:
    """Makes the columns of `width` slots. With `copies`, they share no object with an env."""

    def __init__(self, width: int, copies: bool) -> None:
        self._width, self._copies = width, copies
        self._everywhere = np.ones(width, bool)

    def add(self, columns: Columns, section: int, *groups: tuple[Indices, Infos]) -> None:
        """Add the infos of one or two groups of slots. Columns come in the order of their first slots."""
        if len(groups) == 2 and len(groups[0][0]) and groups[1][0][0] < groups[0][0][0]:
            groups = groups[::-1]
        rows: list[tuple[int, Any]] = []
        for slots, infos in groups:
            if isinstance(infos, list):
                rows += itertools.compress(zip(slots.tolist(), infos, strict=True), infos) if infos else ()
            elif infos and len(slots):
                self._add_arrays(columns, section, slots, infos)
        if rows:
            self._add_rows(columns, (section,), sorted(rows) if len(groups) == 2 else rows)

    def _add_arrays(self, columns: Columns, section: int, slots: Indices, infos: Mapping[str, Any]) -> None:
        is_whole = len(slots) == self._width
        for key, values in infos.items():
            heading = _new(Heading, ((section, key), values.dtype, values.shape[1:], None))
            if is_whole:
                columns[heading] = values, self._everywhere.copy()
            else:
                self._put(columns, heading, slots, values)

    def _add_rows(self, columns: Columns, path: KeyPath, rows: Iterable[tuple[int, Any]]) -> None:
        alike: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
        for slot, info in rows:
            values = info.values()
            alike.setdefault((*info, *map(type, values)), []).append((slot, *values))
        nested: dict[Any, list[tuple[int, Any]]] = {}
        for keys, group in alike.items():
            slots, *by_key = zip(*group, strict=True)
            at = np.array(slots)
            for key, values in zip(keys, by_key, strict=False):
                if isinstance(values[0], dict) and key != _UNBATCHED:
                    self._put(columns, Heading((*path, key), _BOOL, (), dict), at, True)
                    nested.setdefault(key, []).extend(zip(slots, values, strict=True))
                else:
                    self._add_values(columns, (*path, key), at, values)
        for key, inner in nested.items():
            self._add_rows(columns, (*path, key), sorted(inner))

    def _add_values(self, columns: Columns, path: KeyPath, slots: Indices, values: Sequence[Any]) -> None:
        """`values` have one type."""
        kind = object if path[-1] == _UNBATCHED else type(values[0])
        if issubclass(kind, np.ndarray):
            forms = [(each.dtype, each.shape) for each in values]
            for form in dict.fromkeys(forms):
                rows = [row for row, each in enumerate(forms) if each == form]
                self._put(
                    columns, Heading(path, *form, np.ndarray), slots[rows], [values[row] for row in rows]
                )
        elif (dtype := _number_dtype(kind, values)) is not None:
            self._put(columns, Heading(path, dtype, (), kind), slots, values)
        else:
            objects = copy.deepcopy(values) if self._copies else values
            self._put(columns, Heading(path, _OBJECT, (), object), slots, np.fromiter(objects, object))

    def _put(self, columns: Columns, heading: Heading, slots: Indices, values: Any) -> None:
        column = columns.get(heading) or columns.setdefault(heading, blank_column(heading, self._width))
        column[0][slots] = values
        column[1][slots] = True


_new = tuple.__new__  # a third of the time of `Heading(...)`


def _number_dtype(kind: type, values: Sequence[Any]) -> np.dtype[Any] | None:
    if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
        return None
    return np.dtype(kind) if issubclass(kind, np.number | np.bool_) else _PYTHON_NUMBERS.get(kind)


def vector_format(columns: Columns, section: int) -> dict[Any, Any]:
    """What Gymnasium's vector envs make of the same infos. It uses the columns up."""
    infos: dict[Any, Any] = {}
    dicts: dict[KeyPath, dict[Any, Any]] = {(section,): infos}
    for (path, _, _, kind), (values, mask) in columns.items():
        if path[0] != section:
            continue
        parent, key = dicts[path[:-1]], path[-1]
        if kind is dict:
            values = dicts[path] = {}  # type: ignore[assignment]
        elif kind is np.bool_:
            values = _as_objects(values, mask)
        if key in parent and isinstance(mask_so_far := parent.get(f"_{key}"), np.ndarray):
            _join(parent[key], values, mask, kind)
            values, mask = parent[key], mask_so_far | mask
        parent[key], parent[f"_{key}"] = values, mask
    return infos


def _as_objects(values: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    objects = np.fromiter(values, object)
    objects[~mask] = None
    return objects


def _join(first: NDArray[Any], values: NDArray[Any], mask: NDArray[np.bool_], kind: type | None) -> None:
    """Put a further column of a key into its first, which sets the dtype: 0 and then 0.7 become 0 and 0."""
    if first.ndim == values.ndim and _OBJECT not in (first.dtype, values.dtype):
        np.copyto(first.T, values.T, "unsafe", mask)
    else:
        for row in mask.nonzero()[0].tolist():
            first[row] = values.item(row) if kind in _PYTHON_NUMBERS else values[row]


def dict_format(
    columns: Columns, section: int, width: int, slots: Indices | None = None
) -> list[dict[Any, Any]]:
    """A dict for each slot, or for each of `slots`, with values of the types that the env gave."""
    count = width if slots is None else len(slots)
    whole: dict[Any, Iterable[Any]] = {}
    others = []
    for (path, _, shape, kind), (values, mask) in columns.items():
        if path[0] != section:
            continue
        if slots is not None:
            values, mask = values[slots], mask[slots]
        if kind is dict:
            items: Any = [{} for _ in range(count)]
        elif shape or kind is np.ndarray:
            items = values if shape else [values[row, ...] for row in range(count)]
        else:
            items = values if kind and issubclass(kind, np.generic) else values.tolist()
        if len(path) == 2 and np.count_nonzero(mask) == count:
            whole[path[1]] = items
        else:
            others.append((path[1:-1], path[-1], items, mask))
    # `map` spares a Python loop, which would run for every slot at every step.
    pairs = map(zip, itertools.repeat(tuple(whole)), zip(*whole.values(), strict=True))
    infos = list(map(dict, pairs)) if whole else [{} for _ in range(count)]
    for parents, key, items, mask in others:
        for row in mask.nonzero()[0].tolist():
            info = infos[row]
            for parent in parents:
                info = info[parent]
            info[key] = items[row]
    return infos
