"""The options that several verbs take, and the reading of their values."""

import ast
import contextlib
import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raes_gym.core.errors import InputError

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
Variable = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="A value for a variable of a scenario. May be repeated."),
]


def _import_each(modules: list[str] | None) -> None:
    for module in modules or ():
        from raes_gym.envs.references import import_named

        import_named(module)


# No run or scenario file may import the package of its env, so the user does.
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import",
        metavar="MODULE",
        callback=_import_each,
        help="Import a module that registers envs, such as minigrid. May be repeated.",
    ),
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


def parse_variables(pairs: list[str] | None) -> dict[str, str]:
    """Values stay text, as the scenario declares their types."""
    variables = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--variable takes NAME=VALUE, as in hosts=3, not {pair!r:.80}.")
        variables[name.strip()] = value
    return variables


def parse_tags(pairs: list[str] | None) -> dict[str, Any] | None:
    """A value that is spelled as JSON spells it, such as 3 or true, is that. So 1.10 stays text."""
    tags: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals) or key in tags:
            raise InputError(
                f"--tag takes NAME=VALUE with each name once, as in algorithm=PPO, not {pair!r:.80}."
            )
        tags[key] = text
        with contextlib.suppress(ValueError, RecursionError):
            if json.dumps(value := json.loads(text), allow_nan=False) == text:
                tags[key] = value
    return tags or None


def named_policy(
    name: str | None, vecnormalize: str | None, stochastic: bool, frame_stack: int | None
) -> Any:
    from raes_gym.evaluation.policies.sb3_policy import SB3Policy

    if vecnormalize is None and frame_stack is None and not stochastic:
        return name
    if name is None or not name.lower().endswith(".zip"):
        raise InputError(
            "--vecnormalize, --stochastic and --frame-stack go with an SB3 model. Give --policy MODEL.zip."
        )
    return SB3Policy(name, False if vecnormalize == "none" else vecnormalize, not stochastic, frame_stack)
