"""`raes-gym verify`."""

from typing import Annotated

import typer

from raes_gym.cli.options import AsJson, ReplayEnv, RunPath, named_env
from raes_gym.cli.terminal import progress_bar, say, say_result


def verify(
    directory: RunPath,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also play every episode's actions again.")
    ] = False,
    env: ReplayEnv = None,
    full: Annotated[
        bool, typer.Option("--full", help="Check every history and surface, not a sample.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a run's integrity and its conformance to RAES, and with --replay its physics."""
    from raes_gym.api.run import open_run
    from raes_gym.verification import claims as checks

    run = open_run(directory)
    with progress_bar("Verifying", None) as progress:
        result = checks.verify(run, replay=replay, env=named_env(env), full=full, progress=progress)
    say_result(result, as_json)
    if result.digest and not as_json:
        say(f"digest       {result.digest}")
    raise typer.Exit(0 if result.ok else 1)
