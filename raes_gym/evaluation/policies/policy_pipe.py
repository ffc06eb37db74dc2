"""Messages between an evaluation and a policy's process, at a few microseconds each.

Waking a process that sleeps costs more than many a decision. So each side first polls for a moment, for as
long as the other side's answers come that soon. Unlike a `Worker`'s own connection, this one trusts nothing
of the other side: every wait has a deadline, also within a message.
"""

import select
import socket
import struct
from time import perf_counter
from typing import Any

from raes_gym.core.spinning import Spinner

_POLL_SECONDS = 0.001
_LONGEST_WAIT = 3600.0  # of one system call
_FIRST_READ = 2**16
_LENGTH = struct.Struct("<Q")


class PolicyPipe:
    """One end. The two sides take turns, so there is never more than one message under way."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._end = end
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(end, select.POLLIN)
        self._writable.register(end, select.POLLOUT)
        self._spinner = Spinner(end, _POLL_SECONDS, slow_yield=_POLL_SECONDS)
        self._was_slow = False  # the last message, so that the next is not worth polling for

    def send(self, message: bytes, until: float) -> None:
        """`until` is on `perf_counter`. Raises `TimeoutError` after it, or another `OSError`."""
        rest: Any = _LENGTH.pack(len(message)) + message
        while (sent := self._end.send(rest)) < len(rest):
            rest = memoryview(rest)[sent:]
            _wait(self._writable, until)

    def receive(self, until: float) -> memoryview:
        soon = perf_counter() + _POLL_SECONDS
        if self._was_slow or not self._spinner.until_readable():
            _wait(self._readable, until)
            self._was_slow = perf_counter() > soon
        data = self._read(_FIRST_READ)
        if len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
            data = self._rest(data, until)
        return memoryview(data)[_LENGTH.size :]

    def close(self) -> None:
        self._end.close()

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
