"""The values that go to a policy's process, and its replies, which can run no code."""

import io
import pickle
from typing import Any

import numpy as np

from raes_gym.core.batches import as_array

# All that a policy's reply may name. Anything else would run the policy's code in the evaluation's process.
_REPLY_NAMES = {("gymnasium.spaces.graph", "GraphInstance"), (__name__, "_array"), (__name__, "Unsendable")}


def packed(value: Any) -> Any:
    """A lone array as bytes, which pickles several times sooner. Anything else is put into a list."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value.shape, value.dtype.str, value.tobytes()
    return [value]


def unpacked(value: Any) -> Any:
    return value[0] if type(value) is list else np.ndarray(value[0], value[1], bytearray(value[2]))


class Unsendable:
    """Stands for a value that is no action of any space."""

    def __init__(self, text: str) -> None:
        self._text = str(text)

    def __repr__(self) -> str:
        return self._text


def _array(value: Any, is_number: bool) -> Any:
    return unpacked(value)[()] if is_number else unpacked(value)


class _ReplyWriter(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Python's own numbers, texts and containers never get here."""
        if (getattr(value, "__module__", None), getattr(value, "__name__", None)) in _REPLY_NAMES:
            return NotImplemented
        if (type(value).__module__, type(value).__name__) in _REPLY_NAMES:
            return NotImplemented
        if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__"):
            array = as_array(value)
            sent = packed(array) if array.dtype.kind in "fiub" else [array.tolist()]
            return _array, (sent, isinstance(value, np.number | np.bool_))
        for kind in (int, float, str, list, tuple, dict):
            if isinstance(value, kind):  # of a subclass, such as an IntEnum or an OrderedDict
                return _array, ([str.__str__(value) if kind is str else kind(value)], False)  # type: ignore[arg-type]
        return Unsendable, (f"a {type(value).__name__}",)


class _ReplyReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _REPLY_NAMES:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return super().find_class(module, name)


def write_reply(seconds: float, failure: str | None, action: Any) -> bytes:
    sent = packed(action)
    if type(sent) is tuple or action is None or type(action) is int:
        return pickle.dumps((seconds, failure, sent))
    with io.BytesIO() as file:
        _ReplyWriter(file, 5).dump((seconds, failure, sent))
        return file.getvalue()


def read_reply(message: memoryview) -> tuple[float, str | None, Any]:
    seconds, failure, action = _ReplyReader(io.BytesIO(message)).load()
    if not seconds >= 0:
        raise ValueError("it states no time")
    return seconds, failure, unpacked(action)
