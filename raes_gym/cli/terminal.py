"""What the verbs print."""

import json
import sys
from typing import Any

from raes_gym.core.wording import one_line


def say(text: object, *, error: bool = False) -> None:
    """Text from users and runs stays text: what a terminal would obey is spelled out."""
    print("\n".join(map(one_line, str(text).split("\n"))), file=sys.stderr if error else sys.stdout)


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def say_result(result: Any, as_json: bool) -> None:
    """`result` has a `to_json()`."""
    if as_json:
        say_json(result.to_json())
    else:
        say(result)
