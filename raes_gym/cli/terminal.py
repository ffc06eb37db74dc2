"""Terminal output. Text from users and runs stays text: no markup, and no control characters."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def plain(text: object) -> str:
    """Text with what a terminal would obey spelled out."""
    return "".join(
        c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in str(text)
    )


def say(text: object, *, error: bool = False) -> None:
    print(plain(text), file=sys.stderr if error else sys.stdout)


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def say_result(result: Any, as_json: bool) -> None:
    """`result` has a `to_json()`."""
    if as_json:
        say_json(result.to_json())
    else:
        say(result)


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. It is drawn on standard error, and only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
