"""The progress bar of every long job. It is drawn in a terminal or a notebook, and nowhere else."""

import html
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_drawing = threading.Lock()
_NOTEBOOK_SECONDS = 0.2  # between two updates


@contextmanager
def progress(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to `done`. Only the main thread's outermost job gets a bar."""
    in_notebook = hasattr(_shell(), "kernel")
    has_a_viewer = in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
    if threading.current_thread() is not threading.main_thread() or _drawing.locked() or not has_a_viewer:
        yield lambda count: None
        return
    with _drawing, (_in_a_notebook if in_notebook else _in_a_terminal)(label, total, done) as advance:
        yield advance


def _shell() -> object:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


@contextmanager
def _in_a_terminal(label: str, total: int | None, done: int) -> Iterator[Callable[[int], None]]:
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
    with bar:
        yield lambda count: bar.advance(task, count)


@contextmanager
def _in_a_notebook(label: str, total: int | None, done: int) -> Iterator[Callable[[int], None]]:
    """An output that is updated in place. Rich would need ipywidgets, which a kernel often lacks."""

    drawn_at = time.monotonic()

    def bar() -> dict[str, str]:
        state, count = (f' value="{done}" max="{total}"', f" {done:,}/{total:,}") if total else ("", "")
        return {"text/html": f"{html.escape(label)} <progress{state}></progress>{count}"}

    def advance(count: int) -> None:
        nonlocal done, drawn_at
        done += count
        if done == total or time.monotonic() - drawn_at > _NOTEBOOK_SECONDS:
            output.update(bar(), raw=True)
            drawn_at = time.monotonic()

    output = sys.modules["IPython.display"].display(bar(), raw=True, display_id=True)
    try:
        yield advance
    finally:
        output.update({"text/html": ""}, raw=True)
