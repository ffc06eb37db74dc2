"""`raes-gym report`."""

from typing import Annotated

import typer

from raes_gym.cli.options import Normalise, Overwrite, ReplayEnv, named_env, ranges_of
from raes_gym.cli.terminal import progress_bar, say


def report(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs. Later ones are compared with the first.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[bool, typer.Option("--replay", help="Also check the replay claim.")] = False,
    env: ReplayEnv = None,
    videos: Annotated[bool, typer.Option(help="Film the best, median and worst episodes.")] = True,
    normalise: Normalise = None,
    overwrite: Overwrite = False,
) -> None:
    """Verify runs, and write one HTML page about them that works offline."""
    from raes_gym.api.report import report as write_report

    with progress_bar("Verifying and drawing", None):
        written = write_report(
            directories,
            out,
            replay=replay,
            env=named_env(env),
            videos=videos,
            normalise=ranges_of(normalise),
            overwrite=overwrite,
        )
    say("\n".join([f"Wrote {written.path}", *written.remarks]))
    raise typer.Exit(0 if written.ok else 1)
