"""The progress bar of every long job. It is drawn in a terminal or a notebook, and nowhere else."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_drawing = threading.Lock()


@contextmanager
def progress(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to `done`. Only the main thread's outermost job gets a bar."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or _drawing.locked() or not _has_a_viewer():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    counters = [TimeElapsedColumn()] if total is None else [MofNCompleteColumn(), TimeRemainingColumn()]
    bar = Progress(
        label,
        BarColumn(),
        *counters,
        console=Console(stderr=True),
        transient=True,
        # What the caller's policy or env prints goes where it would without a bar.
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(label, total=total, completed=done)
    with _drawing, bar:
        yield lambda count: bar.advance(task, count)


def _has_a_viewer() -> bool:
    if "ipykernel" in sys.modules and find_spec("ipywidgets"):  # rich draws in a notebook with a widget
        return True
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
