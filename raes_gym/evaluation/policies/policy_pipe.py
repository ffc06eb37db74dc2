"""Messages between an evaluation and a policy's process, at a few microseconds each.

Waking a process that sleeps costs more than many a decision. So each side first polls for a moment, giving
its core to anyone who wants it, for as long as the other side's answers come that soon.
"""

import io
import os
import pickle
import select
import socket
import struct
from time import perf_counter
from typing import Any

import numpy as np

from raes_gym.core.batches import as_array

_POLL_SECONDS = 0.001
_SLEEPS_WHEN_CROWDED = 50
_LONGEST_WAIT = 3600.0  # of one system call
_FIRST_READ = 2**16
_LENGTH = struct.Struct("<Q")
# All that a policy's reply may name. Anything else would run the policy's code in the evaluation's process.
_REPLY_NAMES = {("gymnasium.spaces.graph", "GraphInstance"), (__name__, "_array"), (__name__, "Unsendable")}


class PolicyPipe:
    """One end. The two sides take turns, so there is never more than one message under way."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._end = end
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(end, select.POLLIN)
        self._writable.register(end, select.POLLOUT)
        self._sleeps = 0  # how many of the next waits are not worth polling for

    def send(self, message: bytes, until: float) -> None:
        """`until` is on `perf_counter`. Raises `TimeoutError` after it, or another `OSError`."""
        rest: Any = _LENGTH.pack(len(message)) + message
        while (sent := self._end.send(rest)) < len(rest):
            rest = memoryview(rest)[sent:]
            _wait(self._writable, until)

    def receive(self, until: float) -> memoryview:
        soon = perf_counter() + _POLL_SECONDS
        if self._sleeps or not self._polled(soon):
            _wait(self._readable, until)
            self._sleeps = max(self._sleeps - 1, perf_counter() > soon)
        data = self._read(_FIRST_READ)
        if len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
            data = self._rest(data, until)
        return memoryview(data)[_LENGTH.size :]

    def close(self) -> None:
        self._end.close()

    def _polled(self, until: float) -> bool:
        """Whether a message has come."""
        now = perf_counter()
        while not self._readable.poll(0):
            if now > until:
                return False
            os.sched_yield()
            before, now = now, perf_counter()
            if now - before > _POLL_SECONDS:  # others want this core, and keep it for long once they have it
                self._sleeps = _SLEEPS_WHEN_CROWDED
        return True

    def _rest(self, start: bytes, until: float) -> Any:
        data = bytearray(start)
        while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
            _wait(self._readable, until)
            data += self._read(2**18)
        return data

    def _read(self, size: int) -> bytes:
        if not (data := self._end.recv(size)):
            raise ConnectionResetError
        return data


def _wait(events: select.poll, until: float) -> None:
    while not events.poll(1000 * min(max(until - perf_counter(), 0), _LONGEST_WAIT)):
        if perf_counter() >= until:
            raise TimeoutError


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
