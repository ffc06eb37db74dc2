"""Infos as columns: the form in which those of several shares are joined.

A column holds the values of one key that have one type, so none is cast before all slots are in view.
"""

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, KeyPath
from raes_gym.core.infos import Infos

# What a path starts with: a slot's info, the one that an ending left before a reset, or its totals.
LATEST, FINAL, TOTALS = range(3)

_UNBATCHED = "final_obs"  # Gymnasium keeps whatever has this key as an object
_FORM = operator.attrgetter("dtype", "shape")
_new = tuple.__new__  # a third of the time of `Heading(...)`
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
        at: list[int] = []
        dicts: list[Any] = []
        for slots, infos in groups:
            if not isinstance(infos, list):
                if infos and len(slots):
                    self._add_arrays(columns, section, slots, infos)
            elif any(infos):
                if at:
                    at, dicts = _by_slot(at + slots.tolist(), dicts + infos)
                else:
                    at, dicts = slots.tolist(), infos
        if at:
            self._add_dicts(columns, (section,), at, dicts)

    def _add_arrays(self, columns: Columns, section: int, slots: Indices, infos: Mapping[str, Any]) -> None:
        width, present = self._width, self._everywhere
        if len(slots) < width:
            present = np.zeros(width, bool)
            present[slots] = True
        for key, values in infos.items():
            shape = values.shape[1:]
            heading = _new(Heading, ((section, key), values.dtype, shape, None))
            if len(slots) == width:
                columns[heading] = values, present.copy()
            elif column := columns.get(heading):
                column[0][slots] = values
                column[1][slots] = True
            else:
                spread = np.zeros((width, *shape), values.dtype)
                spread[slots] = values
                columns[heading] = spread, present.copy()

    def _add_dicts(self, columns: Columns, path: KeyPath, slots: list[int], infos: list[Any]) -> None:
        nested: dict[Any, tuple[list[int], list[Any]]] = {}
        for keys, (holders, alike) in _grouped(tuple, slots, infos).items():
            for key in keys:
                for kind, (at, values) in _grouped(type, holders, [info[key] for info in alike]).items():
                    if issubclass(kind, dict) and key != _UNBATCHED:
                        self._put(columns, Heading((*path, key), _BOOL, (), dict), at, True)
                        earlier_slots, earlier = nested.get(key, ([], []))
                        nested[key] = _by_slot(earlier_slots + at, earlier + values)
                    else:
                        self._add_values(columns, (*path, key), at, values)
        for key, inner in nested.items():
            self._add_dicts(columns, (*path, key), *inner)

    def _add_values(self, columns: Columns, path: KeyPath, slots: list[int], values: list[Any]) -> None:
        """`values` have one type."""
        kind = object if path[-1] == _UNBATCHED else type(values[0])
        if issubclass(kind, np.ndarray):
            for (own_dtype, shape), (at, arrays) in _grouped(_FORM, slots, values).items():
                self._put(columns, Heading(path, own_dtype, shape, np.ndarray), at, arrays)
        elif (dtype := _number_dtype(kind, values)) is not None:
            self._put(columns, Heading(path, dtype, (), kind), slots, values)
        else:
            objects = copy.deepcopy(values) if self._copies else values
            self._put(columns, Heading(path, _OBJECT, (), object), slots, np.fromiter(objects, object))

    def _put(self, columns: Columns, heading: Heading, slots: list[int], values: Any) -> None:
        whole, mask = columns.get(heading) or columns.setdefault(heading, blank_column(heading, self._width))
        at = ... if len(slots) == self._width else np.array(slots)
        whole[at], mask[at] = values, True


def _grouped(
    trait: Callable[[Any], Any], slots: list[int], values: list[Any]
) -> dict[Any, tuple[list[int], list[Any]]]:
    """The slots and values that have each trait, which is nearly always one."""
    traits = list(map(trait, values))
    if traits.count(traits[0]) == len(traits):
        return {traits[0]: (slots, values)}
    groups: dict[Any, tuple[list[int], list[Any]]] = {each: ([], []) for each in dict.fromkeys(traits)}
    for each, slot, value in zip(traits, slots, values, strict=True):
        groups[each][0].append(slot)
        groups[each][1].append(value)
    return groups


def _by_slot(slots: list[int], values: list[Any]) -> tuple[list[int], list[Any]]:
    of_slot, ascending = dict(zip(slots, values, strict=True)), sorted(slots)
    return ascending, list(map(of_slot.get, ascending))


def _number_dtype(kind: type, values: Sequence[Any]) -> np.dtype[Any] | None:
    if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
        return None
    return np.dtype(kind) if issubclass(kind, np.number | np.bool_) else _PYTHON_NUMBERS.get(kind)


def vector_format(columns: Columns, section: int) -> dict[Any, Any]:
    """What Gymnasium's vector envs make of the same infos. It uses the columns up."""
    infos: dict[Any, Any] = {}
    dicts: dict[KeyPath, dict[Any, Any]] = {}
    for (path, _, _, kind), (values, mask) in columns.items():
        if path[0] != section:
            continue
        parent, key = infos if len(path) == 2 else dicts[path[:-1]], path[-1]
        if kind is dict:
            values = dicts[path] = {}  # type: ignore[assignment]
        elif kind is np.bool_:
            values = _as_objects(values, mask)
        if key in parent and isinstance(mask_so_far := parent.get(f"_{key}"), np.ndarray):
            if kind is not dict:
                _join(parent[key], values, mask, kind)
            elif any(other.path[:-1] == path for other in columns):  # Gymnasium raises here
                _join(values, parent[key], mask_so_far, None)
                parent[key] = values
            values, mask = parent[key], mask_so_far | mask
        parent[key], parent[f"_{key}"] = values, mask
    return infos


def _as_objects(values: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    objects = np.fromiter(values, object)
    objects[~mask] = None
    return objects


def _join(first: Any, values: NDArray[Any], mask: NDArray[np.bool_], kind: type | None) -> None:
    """Put a further column of a key into its first, which sets the dtype: 0 and then 0.7 become 0 and 0.

    If the first is a dict, Gymnasium puts the others into it by slot.
    """
    if (
        not isinstance(first, dict)
        and first.ndim == values.ndim
        and _OBJECT not in (first.dtype, values.dtype)
    ):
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
