"""Finds a way for MuJoCo to draw, and keeps the OpenGL contexts of envs apart. Importing it loads neither."""

import contextlib
import functools
import gc
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from raes_gym.core.errors import InputError
from raes_gym.core.workers import import_path

NO_OPENGL = (
    "MuJoCo finds no way to draw here. Install a software renderer (on Debian or Ubuntu: "
    "apt-get install libosmesa6), or your GPU's EGL driver."
)
_PROBE = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).render()"
_PROBE_SECONDS = 60


@functools.cache
def opengl_backend(preferred: str | None) -> str | None:
    """The first value of MUJOCO_GL with which MuJoCo draws a picture here.

    Each is tried in a process of its own, as a failing one can abort a process, or bind it for good.
    """
    inherited = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    for backend in filter(None, dict.fromkeys([preferred, "egl", "glfw", "osmesa"])):
        with contextlib.suppress(subprocess.SubprocessError):
            subprocess.run(
                [sys.executable, "-P", "-c", _PROBE],
                capture_output=True,
                env=inherited | {"MUJOCO_GL": backend, "PYTHONPATH": import_path()},
                timeout=_PROBE_SECONDS,
                check=True,
            )
            return backend
    return None


def choose_backend() -> None:
    """Set MUJOCO_GL, if it is unset on Linux, so that all that draws here and in workers uses one backend."""
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL"):
        return
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    backend = opengl_backend(os.environ.get("PYOPENGL_PLATFORM") or ("glfw" if has_display else None))
    if backend is None:
        raise InputError(NO_OPENGL)
    os.environ["MUJOCO_GL"] = backend


def new_context(width: int, height: int) -> Any:
    choose_backend()
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    try:
        # `mujoco.GLContext` is that of the backend which was named when MuJoCo was imported.
        home = f"mujoco.{backend}" if backend in ("egl", "glfw", "osmesa") else "mujoco"
        return importlib.import_module(home).GLContext(width, height)
    except Exception as error:
        raise InputError(f"{NO_OPENGL} MUJOCO_GL={backend} gave {error!r}; unset it to try all.") from error


@contextlib.contextmanager
def current(context: Any) -> Iterator[None]:
    """Draw in this context, and then give the earlier one back. MuJoCo 3 cannot do the latter."""
    with _no_collection(), getattr(context, "as_current", contextlib.nullcontext)():
        if not hasattr(context, "as_current"):
            context.make_current()
        yield


def release(context: Any, shapes: Any) -> None:
    """Free a context with its `MjrContext`, which deletes objects by number in whichever one is current."""
    if sys.is_finalizing():
        return
    if not context._context:  # closed or collected first, so an empty one stands in
        context = type(context)(1, 1)
    with current(context):
        shapes.free()
    context.free()


def keep_renderers_apart() -> None:
    """Mend Gymnasium's MuJoCo renderer, if it is loaded, for all envs of this process.

    As it comes, it draws into whichever context was used last, and frees its shapes there whenever it is
    collected. A live env then draws black.
    """
    if module := sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering"):
        _mend(module)


@functools.cache
def _mend(module: Any) -> None:
    viewer, renderer = module.OffScreenViewer, module.MujocoRenderer
    open_viewer, draw, close_viewers = viewer.__init__, viewer.render, renderer.close

    def start(self: Any, *arguments: Any, **keywords: Any) -> None:
        choose_backend()
        with _no_collection():
            open_viewer(self, *arguments, **keywords)

    def render(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with _no_collection():
            self.make_context_current()  # and it stays so, for callers that go on to upload a texture
            return draw(self, *arguments, **keywords)

    def free(self: Any) -> None:
        if (shapes := vars(self).pop("con", None)) is not None:
            release(self.opengl_context, shapes)

    def close(self: Any) -> None:
        close_viewers(self)
        self._viewers, self.viewer = {}, None  # so that a later frame opens a new one

    # The viewer's own `close` would also end GLFW, and with it the context of every other env.
    viewer.__init__, viewer.render, viewer.free, viewer.close = start, render, free, free
    renderer.close = close


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Another library's renderer, collected in the middle of a frame, would act on this context."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
