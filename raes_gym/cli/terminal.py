"""What the verbs share: options, the reading of their values, and output."""

import ast
import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raes_gym.core.errors import InputError
from raes_gym.core.wording import one_line

if TYPE_CHECKING:
    from raes_gym.envs.source import EnvName

RunPath = Annotated[str, typer.Argument(metavar="DIR", help="A run: a directory, or s3://bucket/prefix.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]
Normalise = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TASK=LOW:HIGH", help="For a suite's aggregate: the returns of a task that count as 0 and 1."
    ),
]
ReplayEnv = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="Replay on this env: module:function, file.py:function, or an id such as module:Env-v0.",
    ),
]
EnvKwargs = Annotated[
    list[str] | None,
    typer.Option("--env-kwarg", metavar="K=V", help="An env argument, as in frame_skip=4. May be repeated."),
]


def parse_env_kwargs(pairs: list[str] | None) -> dict[str, Any]:
    """Values are Python or JSON literals, as in 0.5, (1, 2), False and false. Anything else is text."""
    arguments = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key.isidentifier():
            raise InputError(f"--env-kwarg takes NAME=VALUE, as in frame_skip=4, not {pair!r:.80}.")
        arguments[key] = text
        for parse in (json.loads, ast.literal_eval):
            try:
                arguments[key] = parse(text)
                break
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return arguments


def named_env(option: str | None) -> "EnvName | None":
    from raes_gym.envs.references import env_named

    return env_named(option) if option else None


def ranges_of(options: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    for option in options or ():
        task, _, span = option.rpartition("=")
        try:
            low, high = map(float, span.split(":"))
        except ValueError:
            raise InputError(
                f"--normalise takes TASK=LOW:HIGH, as in Hopper-v5=0:3800, not {option!r}."
            ) from None
        ranges[task] = low, high
    return ranges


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
