"""The binary form of a message: MessagePack, with an array as {"dtype", "shape", "data"}, little-endian."""

import json
import math
from typing import Any

import msgpack
import numpy as np
from gymnasium import spaces

from raes_gym.core.argument_json import array_to_json
from raes_gym.core.batches import Space, as_array, children, is_nested
from raes_gym.core.space_json import value_from_json, value_to_json

MEDIA_TYPE = "application/msgpack"
_ARRAY_KEYS = {"dtype", "shape", "data"}


def value_to_binary(space: Space, value: Any, *, cast: bool = False) -> Any:
    """As `value_to_json`, but a Box value keeps its bytes."""
    if is_nested(space):
        inside = {
            str(key): value_to_binary(sub, value[key], cast=cast) for key, sub in children(space).items()
        }
        return inside if isinstance(space, spaces.Dict) else list(inside.values())
    if not isinstance(space, spaces.Box):
        return value_to_json(space, value, cast=cast)
    array = np.asarray(as_array(value), space.dtype if cast else None)
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}


def value_from_binary(space: Space, data: Any) -> Any:
    """The inverse of `value_to_binary`. Data of the wrong form raises one of `MALFORMED`."""
    if isinstance(space, spaces.Dict):
        return {key: value_from_binary(sub, data[str(key)]) for key, sub in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(value_from_binary(sub, item) for sub, item in zip(space, data, strict=True))
    return _array_of(data).copy() if isinstance(space, spaces.Box) else value_from_json(space, data)


def pack(message: Any) -> bytes:
    return bytes(msgpack.packb(message, unicode_errors="surrogatepass", default=_long_integer))


def unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, unicode_errors="surrogatepass")


def as_json(body: bytes) -> bytes:
    """A request in the form that the routes read. Actions are small, so little is lost by that."""

    def spelled(item: dict[str, Any]) -> Any:
        return {"dtype": item["dtype"], "values": array_to_json(_array_of(item))} if _is_array(item) else item

    return json.dumps(msgpack.unpackb(body, object_hook=spelled, unicode_errors="surrogatepass")).encode()


def _is_array(item: dict[str, Any]) -> bool:
    return item.keys() == _ARRAY_KEYS and isinstance(item["data"], bytes)


def _array_of(item: dict[str, Any]) -> Any:
    dtype = np.dtype(str(item["dtype"]))
    # An empty array of huge sides would cost nothing to send, and all memory to spell.
    if (
        dtype.kind not in "fiub"
        or math.prod(max(side, 1) for side in item["shape"]) > len(item["data"]) + 1024
    ):
        raise ValueError("that is no array of numbers")
    return np.frombuffer(item["data"], dtype).reshape(item["shape"])


def _long_integer(value: Any) -> str:
    """MessagePack's integers have 64 bits, and an info value may have more."""
    return str(value)
