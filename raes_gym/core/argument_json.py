"""Arrays, env arguments, reset options, generator states and infos as JSON. Nothing is ever pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import as_array

_TAG = "$type"


def canonical_json(value: Any) -> str:
    """The one spelling of a JSON value that is stored or hashed."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def array_to_json(array: NDArray[Any]) -> Any:
    """Nested lists. JSON has no NaN or infinity, so these become "nan", "inf" and "-inf"."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str).astype(object)).tolist()


def array_from_json(data: Any, dtype: Any) -> NDArray[Any]:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise ValueError(f"{dtype} is not a numeric dtype")
    parsed = np.array(data, dtype=object)
    array = parsed.astype(dtype)
    if dtype.kind != "f" and not (array == parsed).all():
        raise ValueError(f"the values are not whole numbers of type {dtype}")
    return array


def argument_to_json(value: Any) -> Any:
    """JSON that `argument_from_json` turns back into an equal value. Raises TypeError if there is none."""
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "fiub":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {_TAG: kind, "dtype": value.dtype.name, "values": array_to_json(np.asarray(value))}
        case float() if not np.isfinite(value):
            return {_TAG: "float", "values": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [argument_to_json(item) for item in value]
        case tuple():
            return {_TAG: "tuple", "values": [argument_to_json(item) for item in value]}
        case type() | np.dtype() if np.dtype(value).kind in "fiub":
            return {_TAG: "dtype", "values": np.dtype(value).name}
        case dict() if all(isinstance(key, str) and key != _TAG for key in value):
            return {key: argument_to_json(item) for key, item in value.items()}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def argument_from_json(data: Any) -> Any:
    match data:
        case list():
            return [argument_from_json(item) for item in data]
        case {"$type": "array"}:
            return array_from_json(data["values"], data["dtype"])
        case {"$type": "scalar"}:
            return array_from_json(data["values"], data["dtype"])[()]
        case {"$type": "float"}:
            return float(data["values"])
        case {"$type": "tuple"}:
            return tuple(argument_from_json(data["values"]))
        case {"$type": "dtype"}:
            return np.dtype(data["values"]).type
        case dict():
            return {key: argument_from_json(item) for key, item in data.items()}
    return data


def generator_state(generator: Any) -> Mapping[str, Any] | None:
    """The state of an env's `np_random`, or None if that is not one of NumPy's generators."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else None


def generator_to_text(state: Mapping[str, Any]) -> str:
    """A `bit_generator.state`. Gymnasium's own generator gets a short form, as one is noted at each reset."""
    if state["bit_generator"] == "PCG64" and "has_gauss" not in state:
        words = state["state"]
        return "PCG64 %x %x %x %x" % (words["state"], words["inc"], state["has_uint32"], state["uinteger"])  # noqa: UP031
    return canonical_json(argument_to_json(state))


def generator_from_text(text: str) -> Any:
    """A `Generator`, or the `RandomState` of an env that had one."""
    if text.startswith("PCG64 "):
        word, increment, has_uint32, uinteger = (int(part, 16) for part in text.split()[1:])
        words = {"state": word, "inc": increment}
        state = {"bit_generator": "PCG64", "state": words, "has_uint32": has_uint32, "uinteger": uinteger}
    else:
        state = argument_from_json(json.loads(text))
    kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
    bit_generator: Any = {kind.__name__: kind for kind in kinds}[str(state["bit_generator"])](0)
    if "has_gauss" in state:
        legacy = np.random.RandomState(bit_generator)
        legacy.set_state(state)
        return legacy
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def info_to_json(value: Any, depth: int = 16) -> Any:
    """Plain JSON for any info value, as none may stop a run. What has no JSON form is named by its type."""
    match value:
        case float() | np.ndarray() | np.generic() if np.asarray(value).dtype.kind in "fiub":
            return array_to_json(np.asarray(value))
        case None | bool() | int() | str():
            return value
        case dict() if depth:
            return {str(key): info_to_json(item, depth - 1) for key, item in value.items()}
        case list() | tuple() if depth:
            return [info_to_json(item, depth - 1) for item in value]
        case np.ndarray():
            return info_to_json(value.tolist(), depth - 1) if depth else None
        case _ if hasattr(value, "__dlpack__"):
            return info_to_json(as_array(value), depth)
    return f"<{type(value).__name__}>"
