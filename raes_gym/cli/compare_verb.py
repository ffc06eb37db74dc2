"""`raes-gym compare`."""

from typing import Annotated

import typer

from raes_gym.cli.options import AsJson, Normalise, ranges_of
from raes_gym.cli.terminal import say_result


def compare(
    a: Annotated[str, typer.Argument(help="The run to start from, such as a baseline.")],
    b: Annotated[str, typer.Argument(help="A run of the same tasks and bounds.")],
    normalise: Normalise = None,
    as_json: AsJson = False,
) -> None:
    """Say what run B gains over run A, or where two runs that should be identical first differ."""
    from raes_gym.api.run import open_run

    comparison = open_run(a).compare(b, ranges_of(normalise))
    say_result(comparison, as_json)
    raise typer.Exit(0 if comparison.ok else 1)
