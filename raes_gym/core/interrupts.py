"""Changes that Ctrl-C cannot cut in half.

Python runs signal handlers, and so raises KeyboardInterrupt, only between bytecodes of the main thread.
"""

import _thread
import threading
from collections import deque
from collections.abc import Callable, Iterable
from itertools import starmap
from operator import call
from typing import Any


def atomically(calls: Iterable[tuple[Any, ...]]) -> None:
    """Make each call, a function and its arguments. The functions must be built in, so no bytecode runs."""
    deque(starmap(call, calls), 0)


def in_background(function: Callable[[], None]) -> None:
    # `Thread.start` takes locks in Python code, which an interrupt can leave locked.
    _thread.start_new_thread(function, ())


def uninterrupted(function: Callable[[], None]) -> None:
    """Call a function that runs to its end even if the wait for it is interrupted."""
    main = threading.main_thread()
    if _thread.get_ident() != main.ident or not main.is_alive():  # at exit, no new thread may start
        function()
        return
    errors: list[BaseException] = []
    finished = _thread.allocate_lock()
    finished.acquire()

    def run() -> None:
        try:
            function()
        except BaseException as error:
            errors.append(error)
        finally:
            finished.release()

    in_background(run)
    finished.acquire()
    if errors:
        raise errors[0]
