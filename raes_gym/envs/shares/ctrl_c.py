"""Keeps Ctrl-C from cutting an exchange between processes in half."""

import _signal  # type: ignore[import-not-found]  # `signal` would spend 10 us a step on its enums
import threading
from typing import Any


class CtrlCHeldBack:
    """A first Ctrl-C waits for the end of this context. A second, as for an env that hangs, does not."""

    def __init__(self) -> None:
        self._usual: Any = None
        self._held: tuple[Any, ...] | None = None

    def __enter__(self) -> None:
        self._usual, self._held = _signal.getsignal(_signal.SIGINT), None
        if callable(self._usual) and threading.get_ident() == threading.main_thread().ident:
            _signal.signal(_signal.SIGINT, self._hold)
        else:
            self._usual = None

    def __exit__(self, *_: object) -> None:
        if self._usual:
            _signal.signal(_signal.SIGINT, self._usual)
            held, self._held = self._held, None
            if held:
                self._usual(*held)

    def _hold(self, *arguments: Any) -> None:
        self._held = arguments
        _signal.signal(_signal.SIGINT, self._usual)
