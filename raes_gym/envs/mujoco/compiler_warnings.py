"""Shows each warning of MuJoCo's compiler once, though every shard and slot compiles its model anew."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def warning_once(entry_point: object) -> Iterator[None]:
    """Build an env within this. It loads MuJoCo only for an env that is about to."""
    if "mujoco" not in sys.modules and "mujoco" not in str(entry_point):
        yield
        return
    import mujoco

    mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _show)
    try:
        yield
    finally:
        if mujoco.get_mju_user_warning() is _show:  # a handler of the user's or the env's stays
            mujoco.set_mju_user_warning(None)


@functools.lru_cache(maxsize=256)
def _show(message: str) -> None:
    logging.getLogger("raes_gym").warning("MuJoCo warns: %s", message)
