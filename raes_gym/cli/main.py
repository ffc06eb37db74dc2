"""The `raes-gym` command. Exit 0: fine. 1: a check failed, or a run is incomplete. 2: bad usage or input."""

import sys
from typing import Annotated

import typer

from raes_gym.cli.check_verb import check
from raes_gym.cli.evaluation_verbs import run, serve
from raes_gym.cli.result_verbs import compare, export, report, show, verify
from raes_gym.cli.scenario_verb import scenario
from raes_gym.cli.seal_verb import seal
from raes_gym.cli.sign_verb import sign
from raes_gym.cli.study_verb import study
from raes_gym.cli.terminal import say
from raes_gym.core.errors import DamagedRun, Diverged, RaesGymError

app = typer.Typer(
    help="Run, record and verify Gymnasium episodes as RAES episodes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"raes-gym {version('raes_gym')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


# Each verb imports the library when it is called, so that `--help` is quick.
for verb in (run, verify, show, compare, study, report, export, scenario, serve, check, seal, sign):
    app.command(short_help=verb.__doc__)(verb)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="raes-gym")
    except (RaesGymError, OSError) as error:
        say(f"Error: {error}", error=True)
        sys.exit(1 if isinstance(error, DamagedRun | Diverged) else 2)
