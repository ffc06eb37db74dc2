"""Waits for another process without sleeping, as a sleeping core is slow to wake."""

import os
import select
from multiprocessing.connection import Connection
from socket import socket
from time import perf_counter

# On a crowded core, spinning pauses for a multiple of the time that it has lost.
_PAUSE_FACTOR, _LONGEST_PAUSE_SECONDS = 20, 0.1


class Spinner:
    """Polls for at most `seconds`, giving its core to anyone who wants it.

    A yield of over `slow_yield` seconds shows that the core is crowded. There a process that yields waits its
    turn and a sleeper goes first, so it does not poll for a while.
    """

    def __init__(self, incoming: Connection | socket, seconds: float, slow_yield: float) -> None:
        self._seconds, self._slow_yield = seconds, slow_yield
        self._crowded_until = 0.0
        self._incoming = select.poll()
        self._incoming.register(incoming, select.POLLIN)

    def until_readable(self) -> bool:
        """False if it gave up first."""
        now = perf_counter()
        until = now + self._seconds
        while self._crowded_until < now < until:
            if self._incoming.poll(0):
                return True
            os.sched_yield()
            before, now = now, perf_counter()
            if now - before > self._slow_yield:
                self._crowded_until = now + min(_PAUSE_FACTOR * (now - before), _LONGEST_PAUSE_SECONDS)
        return False
