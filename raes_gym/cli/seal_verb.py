"""`raes-gym seal`."""

from typing import Annotated

import typer

from raes_gym.cli.options import AsJson
from raes_gym.cli.terminal import say_result


def seal(
    path: Annotated[str, typer.Argument(metavar="DIR", help="A recording.")],
    force: Annotated[
        bool,
        typer.Option("--force", help="Also seal writers on other machines, which you know to have ended."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Close the writers of a recording whose processes are gone."""
    from raes_gym.api.seal import seal

    result = seal(path, force=force)
    say_result(result, as_json)
    if not result:
        raise typer.Exit(1)
