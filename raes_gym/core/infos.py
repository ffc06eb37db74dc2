"""The infos of several rows, as a simulator gives them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from raes_gym.core.batches import Indices
from raes_gym.core.endings import SUCCESS_KEYS, success_in

# A dict for each row; or an array for each key, where an optional mask "_key" says which rows have it.
Infos: TypeAlias = list[dict[str, Any]] | dict[str, Any]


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
