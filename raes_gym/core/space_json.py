"""Gymnasium spaces and their values as strict JSON, without losing a bit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from raes_gym.core.argument_json import argument_from_json, argument_to_json
from raes_gym.core.argument_json import array_from_json as array_from_json
from raes_gym.core.argument_json import array_to_json as array_to_json
from raes_gym.core.argument_json import canonical_json as canonical_json
from raes_gym.core.batches import Space, as_array, blank_value, stack, unstack
from raes_gym.core.errors import DamagedRun, InputError, RaesGymError

# A description is read from files and replies, and building a Box allocates its bounds.
MAX_ELEMENTS = 2**26


class CustomSpace(spaces.Space[Any]):
    """Stands for a space of an env's own, of which a run keeps the name. Its values are plain data."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def contains(self, x: Any) -> bool:
        return True

    def __repr__(self) -> str:
        return f"CustomSpace({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSpace) and other.name == self.name


def value_to_json(space: Space, value: Any, *, cast: bool = False) -> Any:
    """A value as JSON.

    A Box value of another dtype than its space's becomes {"dtype": ..., "values": ...}, as an action must.
    With `cast` it takes the space's dtype, as an observation does.
    """

    def each(sub: Any, items: Any) -> list[Any]:
        return [value_to_json(sub, item, cast=cast) for item in items]

    match space:
        case spaces.Box():
            array = np.asarray(as_array(value), space.dtype if cast else None)
            values = array_to_json(array)
            return values if array.dtype == space.dtype else {"dtype": array.dtype.name, "values": values}
        case spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return as_array(value).astype(np.int64).tolist()
        case spaces.Text():
            return str(value)
        case spaces.Dict():
            return {str(key): value_to_json(sub, value[key], cast=cast) for key, sub in space.items()}
        case spaces.Tuple():
            return [value_to_json(sub, item, cast=cast) for sub, item in zip(space, value, strict=True)]
        case spaces.Sequence():
            return each(space.feature_space, unstack(space.feature_space, value) if space.stack else value)
        case spaces.Graph():
            edges = (
                None
                if value.edges is None
                else each(space.edge_space, unstack(space.edge_space, value.edges))
            )
            links = None if value.edge_links is None else np.asarray(value.edge_links).tolist()
            nodes = each(space.node_space, unstack(space.node_space, value.nodes))
            return {"nodes": nodes, "edges": edges, "edge_links": links}
        case spaces.OneOf():
            return [int(value[0]), value_to_json(space.spaces[int(value[0])], value[1], cast=cast)]
    return argument_to_json(value)


def value_from_json(space: Space, data: Any) -> Any:
    """The inverse of `value_to_json`. Data of the wrong form raises one of `MALFORMED`."""
    match space:
        case spaces.Box() if isinstance(data, dict):
            return array_from_json(data["values"], data["dtype"])
        case spaces.Discrete():
            return array_from_json(data, space.dtype)[()]
        case spaces.Box() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return array_from_json(data, space.dtype)
        case spaces.Text():
            return data
        case spaces.Dict():
            return {key: value_from_json(sub, data[str(key)]) for key, sub in space.items()}
        case spaces.Tuple():
            return tuple(value_from_json(sub, item) for sub, item in zip(space, data, strict=True))
        case spaces.Sequence():
            return _items_from_json(space.feature_space, data, space.stack)
        case spaces.Graph():
            edges, links = data["edges"], data["edge_links"]
            return spaces.GraphInstance(
                _items_from_json(space.node_space, data["nodes"], True),
                None if edges is None else _items_from_json(space.edge_space, edges, True),
                None if links is None else array_from_json(links, np.int32).reshape(-1, 2),
            )
        case spaces.OneOf():
            return np.int64(data[0]), value_from_json(space.spaces[data[0]], data[1])
    return argument_from_json(data)


# What a value, or its JSON, raises when it does not have its space's form.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn malformed content of a run into `DamagedRun`."""
    try:
        yield
    except RaesGymError:
        raise
    except MALFORMED as error:
        raise DamagedRun(f"{place} cannot be read: {str(error)[:300]}") from None


def _items_from_json(space: Any, data: list[Any], stacked: bool) -> Any:
    items = tuple(value_from_json(space, item) for item in data)
    if not stacked:
        return items
    return stack(space, items) if items else create_empty_array(space, 0)


def space_to_json(space: Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            low, high = (
                array_to_json(bound.flat[:1].reshape(()) if len(np.unique(bound)) == 1 else bound)
                for bound in (space.low, space.high)
            )
            return {
                "type": "Box",
                "dtype": str(space.dtype),
                "shape": [*space.shape],
                "low": low,
                "high": high,
            }
        case spaces.Discrete():
            return {
                "type": "Discrete",
                "dtype": str(space.dtype),
                "n": int(space.n),
                "start": int(space.start),
            }
        case spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", "charset": "".join(sorted(space.character_set)), **lengths}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [[key, space_to_json(sub)] for key, sub in space.items()]}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "spaces": [space_to_json(sub) for sub in space.spaces]}
        case spaces.Sequence():
            return {"type": "Sequence", "space": space_to_json(space.feature_space), "stack": space.stack}
        case spaces.Graph():
            edges = None if space.edge_space is None else space_to_json(space.edge_space)
            return {"type": "Graph", "nodes": space_to_json(space.node_space), "edges": edges}
        case CustomSpace():
            return {"type": "Custom", "name": space.name}
    try:
        argument_to_json(blank_value(space))
    except TypeError as error:
        raise InputError(
            f"Cannot record values of {type(space).__name__}: {error}. Convert them to text, numbers, "
            "arrays, lists or dicts first, with gymnasium.wrappers.TransformObservation or TransformAction."
        ) from None
    return {"type": "Custom", "name": type(space).__name__}


def space_from_json(description: dict[str, Any]) -> Space:
    """The inverse of `space_to_json`. A description of the wrong form or size raises one of `MALFORMED`."""
    elements = 0

    def counted(shape: Any) -> Any:
        nonlocal elements
        elements += abs(math.prod(map(int, np.atleast_1d(shape))))
        if elements > MAX_ELEMENTS:
            raise ValueError(f"the space has more than {MAX_ELEMENTS:,} elements")
        return shape

    def build(data: dict[str, Any]) -> Any:
        match data["type"]:
            case "Box":
                shape, dtype = tuple(counted(data["shape"])), data["dtype"]
                low, high = (np.broadcast_to(array_from_json(data[k], dtype), shape) for k in ("low", "high"))
                return spaces.Box(low.copy(), high.copy(), shape, dtype)
            case "Discrete":
                return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
            case "MultiDiscrete":
                return spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
            case "MultiBinary":
                return spaces.MultiBinary(counted(data["n"]))
            case "Text":
                return spaces.Text(data["max_length"], min_length=data["min_length"], charset=data["charset"])
            case "Dict":
                return spaces.Dict([(key, build(sub)) for key, sub in data["spaces"]])
            case "Tuple":
                return spaces.Tuple(map(build, data["spaces"]))
            case "OneOf":
                return spaces.OneOf(map(build, data["spaces"]))
            case "Sequence":
                return spaces.Sequence(build(data["space"]), stack=data["stack"])
            case "Graph":
                return spaces.Graph(build(data["nodes"]), data["edges"] and build(data["edges"]))
            case "Custom":
                return CustomSpace(str(data["name"]))
        raise ValueError(f"unknown kind of space {data['type']!r}")

    space: Space = build(description)
    return space
