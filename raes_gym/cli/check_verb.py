"""The verb `check`."""

import contextlib
import sys
from typing import Annotated

import typer

from raes_gym.cli.options import AsJson, EnvKwargs, Imports, parse_env_kwargs
from raes_gym.cli.terminal import say_result


def check(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, a scenario file or module:function.")],
    env_kwarg: EnvKwargs = None,
    video: Annotated[bool, typer.Option(help="Also try to draw a video, which takes longest.")] = True,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Play a few short episodes, and say what will work with this env."""
    from raes_gym.api.check import check
    from raes_gym.envs.references import env_named

    with contextlib.redirect_stdout(sys.stderr):  # what an env prints must not mix with the result
        result = check(env_named(env), parse_env_kwargs(env_kwarg), video=video)
    say_result(result, as_json)
    if not result.ok:
        raise typer.Exit(1)
