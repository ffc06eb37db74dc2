"""Shows each warning of MuJoCo's compiler once, though every shard and slot compiles its model anew."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from raes_gym.core.opengl import keep_renderers_apart


@contextmanager
def warning_once(entry_point: object) -> Iterator[None]:
    """Build an env within this, which also readies it to draw. It loads MuJoCo only for an env that does."""
    if "mujoco" not in sys.modules and "mujoco" not in str(entry_point):
        yield
        keep_renderers_apart()
        return
    import mujoco

    mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _show)
    try:
        yield
        keep_renderers_apart()
    finally:
        if mujoco.get_mju_user_warning() is _show:  # a handler of the user's or the env's stays
            mujoco.set_mju_user_warning(None)


@functools.lru_cache(maxsize=256)
def _show(message: str) -> None:
    logging.getLogger("raes_gym").warning("MuJoCo warns: %s", message)
