"""The infos of several rows, as a simulator gives them and in Gymnasium's vector format."""

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import VectorEnv

from raes_gym.core.batches import Indices
from raes_gym.core.endings import SUCCESS_KEYS, success_in

# A dict for each row; or an array for each key, where an optional mask "_key" says which rows have it.
Infos: TypeAlias = list[dict[str, Any]] | dict[str, Any]


_SLOT = operator.itemgetter(0)


def info_of_row(infos: Infos, row: int, keys: Iterable[str]) -> dict[str, Any]:
    """Those of `keys` that one row has."""
    if isinstance(infos, list):
        return {key: infos[row][key] for key in keys if key in infos[row]}
    found = {}
    for key in keys:
        column, mask = infos.get(key), infos.get(f"_{key}")
        if column is None or (mask is not None and not mask[row]):
            continue
        if isinstance(column, dict):
            found[key] = info_of_row(column, row, [name for name in column if not _is_mask(column, name)])
        else:  # a custom vector env may give one value for all rows
            per_row = isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0
            found[key] = column[row] if per_row and row < len(column) else column
    return found


def _is_mask(infos: Mapping[Any, Any], name: Any) -> bool:
    return isinstance(name, str) and name.startswith("_") and name[1:] in infos


def successful_rows(infos: Infos) -> list[int]:
    """The rows whose info reports success."""
    if isinstance(infos, list):
        rows = [row for row, info in enumerate(infos) if "success" in info or "is_success" in info]
    elif infos.keys().isdisjoint(SUCCESS_KEYS):
        return []
    else:
        rows = sorted(
            {row for key in SUCCESS_KEYS if key in infos for row in infos[key].nonzero()[0].tolist()}
        )
    return [row for row in rows if success_in(info_of_row(infos, row, SUCCESS_KEYS))]


def take_infos(infos: Infos, rows: Indices) -> Infos:
    if isinstance(infos, list):
        return [infos[row] for row in rows]
    return {key: column[rows] for key, column in infos.items()}


def only_keys(infos: Infos, keys: Sequence[str]) -> Infos:
    if isinstance(infos, list):
        return [{key: copy.deepcopy(info[key]) for key in keys if key in info} for info in infos]
    return {key: infos[key] for key in keys if key in infos}


def in_columns(infos: Infos) -> Infos:
    """An array for each key, if all rows have the same keys with numbers of one type each. Else `infos`."""
    if not isinstance(infos, list):
        return infos
    if not any(infos):
        return {}
    if len({*map(len, infos)}) > 1:
        return infos
    columns = {}
    for key, first in infos[0].items():
        values = [info.get(key) for info in infos]
        if len({*map(type, values)}) > 1 or key == "final_obs" or not _is_plain(first, values):
            return infos
        columns[key] = np.array(values, first.dtype if type(first) is np.ndarray else type(first))
    return columns


def _is_plain(first: Any, values: list[Any]) -> bool:
    if type(first) is np.ndarray:
        return first.dtype.kind in "fiub" and len({(each.shape, each.dtype) for each in values}) == 1
    return type(first) in (float, int, bool) or isinstance(first, np.number)


def vector_infos(envs: VectorEnv[Any, Any, Any], *groups: tuple[Indices, Infos]) -> dict[str, Any]:
    """Gymnasium's format, from the infos of one or two groups of slots. A key's first slot sets its dtype."""
    merged: dict[str, Any] = {}
    rows: list[tuple[int, dict[str, Any]]] = []
    width = envs.num_envs
    if len(groups) == 2 and len(groups[0][0]) and groups[1][0][0] < groups[0][0][0]:
        groups = groups[::-1]
    columns = [(slots, in_columns(infos)) for slots, infos in groups]
    for slots, infos in columns if all(isinstance(infos, dict) for _, infos in columns) else groups:
        if not (infos and len(slots)):
            continue
        if isinstance(infos, list):
            rows += [(slot, info) for slot, info in zip(slots.tolist(), infos, strict=True) if info]
            continue
        present = np.zeros(width, bool)
        present[slots] = True
        for key, column in infos.items():
            if key in merged:
                merged[key][slots] = column
                merged[f"_{key}"] |= present
                continue
            if len(slots) < width:
                spread = np.zeros((width, *column.shape[1:]), column.dtype)
                spread[slots] = column
                column = spread
            merged[key], merged[f"_{key}"] = column, present.copy()
    rows.sort(key=_SLOT)
    for slot, info in rows:
        envs._add_info(merged, info, slot)
    return merged
