"""`raes-gym verify`."""

from typing import Annotated

import typer

from raes_gym.cli.terminal import AsJson, RunPath, progress_bar, say, say_json


def verify(
    directory: RunPath,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also play every episode's actions again.")
    ] = False,
    env: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME",
            help="Replay on this env: module:function, file.py:function, or an id such as module:Env-v0.",
        ),
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Check every history and surface, not a sample.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a run's integrity and its conformance to RAES, and with --replay its physics."""
    from raes_gym.api import verify as checks
    from raes_gym.api.run import open_run
    from raes_gym.evaluation.naming import env_named

    run = open_run(directory)
    with progress_bar("Verifying", None) as progress:
        result = checks.verify(run, replay=replay, env=env and env_named(env), full=full, progress=progress)
    if as_json:
        say_json(result.to_json())
    else:
        say(result)
        if result.digest:
            say(f"digest       {result.digest}")
    raise typer.Exit(0 if result.ok else 1)
