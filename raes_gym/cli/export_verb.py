"""`raes-gym export`."""

from typing import Annotated, Any

import typer

from raes_gym.cli.options import ReplayEnv, RunPath, named_env
from raes_gym.cli.terminal import progress_bar, say


def export(
    directory: RunPath,
    format: Annotated[str, typer.Option(metavar="raes|minari|archetype", help="What to write.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty directory.")],
    view: Annotated[
        str | None,
        typer.Option(
            metavar="participant|simulator", help="Minari: 'simulator' adds what a scenario withheld."
        ),
    ] = None,
    env: ReplayEnv = None,
    operation_id: Annotated[str | None, typer.Option(help="Archetype: the id of the operation.")] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="Archetype: also render both cameras, at this size.")
    ] = None,
) -> None:
    """Write a run as RAES's JSON, as a Minari dataset or as Archetype's hosted episodes."""
    from raes_gym.api.run import open_run

    run = open_run(directory)
    choices: dict[str, Any] = {"format": format, "view": view}  # the library checks them
    with progress_bar("Exporting", None):
        remarks = run.export(out, **choices, env=named_env(env), operation_id=operation_id, frames=frames)
    say("\n".join([f"Wrote {out}", *remarks]))
    raise typer.Exit(1 if run.unsealed else 0)
