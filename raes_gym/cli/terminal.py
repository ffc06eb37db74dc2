"""Terminal output. Text from users and runs stays text: no markup, and no control characters."""

import json
import sys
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
