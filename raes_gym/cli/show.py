"""`raes-gym show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from raes_gym.cli.terminal import AsJson, RunPath, say, say_json
from raes_gym.core.errors import InputError

if TYPE_CHECKING:
    from raes_gym.api.run import Run

Normalise = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TASK=LOW:HIGH", help="For a suite's aggregate: the returns of a task that count as 0 and 1."
    ),
]


def show(directory: RunPath, normalise: Normalise = None, as_json: AsJson = False) -> None:
    """Print an evaluation's scores, or a training run's curve."""
    from raes_gym.api.run import open_run

    run = open_run(directory)
    print_run(run, as_json, ranges_of(normalise))
    raise typer.Exit(1 if run.unsealed else 0)


def print_run(run: "Run", as_json: bool, normalise: dict[str, tuple[float, float]] | None = None) -> None:
    summary = run.summary(normalise)
    if as_json:
        say_json(summary.to_json())
    else:
        say(summary)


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
