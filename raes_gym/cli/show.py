"""`raes-gym show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from raes_gym.cli.terminal import AsJson, RunPath, progress_bar, say, say_json
from raes_gym.core.errors import InputError

if TYPE_CHECKING:
    from raes_gym.api.run import Run
    from raes_gym.envs.source import EnvName

Normalise = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TASK=LOW:HIGH", help="For a suite's aggregate: the returns of a task that count as 0 and 1."
    ),
]


ReplayEnv = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="Replay on this env, where the run cannot rebuild its own."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def show(
    directory: RunPath,
    episode: Annotated[
        int | None, typer.Option(metavar="K", help="Print this episode's RAES records. They count from 0.")
    ] = None,
    video: Annotated[
        str | None, typer.Option(metavar="FILE", help="Replay that episode into an .mp4, .webm or .gif.")
    ] = None,
    env: ReplayEnv = None,
    overwrite: Overwrite = False,
    normalise: Normalise = None,
    as_json: AsJson = False,
) -> None:
    """Print an evaluation's scores, a training run's curve, or one episode."""
    from raes_gym.api.run import open_run

    if video is not None and episode is None:
        raise InputError("--video needs an episode, as in --episode 0.")
    run = open_run(directory)
    if episode is None:
        print_run(run, as_json, ranges_of(normalise))
        raise typer.Exit(1 if run.unsealed else 0)
    _print_episode(run, episode, as_json)
    if video is not None:
        with progress_bar("Drawing", None):
            path = run.video(episode, video, named_env(env), overwrite=overwrite)
        say(f"Wrote {path}", error=as_json)


def _print_episode(run: "Run", index: int, as_json: bool) -> None:
    from raes_gym.results.soundness import sound_episode
    from raes_gym.results.timeline import records_of, story_of

    _, episode = sound_episode(run, index)
    if as_json:
        say_json(records_of(episode))
    else:
        say(story_of(episode))


def named_env(option: str | None) -> "EnvName | None":
    from raes_gym.evaluation.naming import env_named

    return env_named(option) if option else None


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
