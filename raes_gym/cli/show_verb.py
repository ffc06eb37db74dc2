"""`raes-gym show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from raes_gym.cli.options import AsJson, Normalise, Overwrite, ReplayEnv, RunPath, named_env, ranges_of
from raes_gym.cli.terminal import progress_bar, say, say_json, say_result
from raes_gym.core.errors import InputError

if TYPE_CHECKING:
    from raes_gym.api.run import Run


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
        say_result(run.summary(ranges_of(normalise)), as_json)
        raise typer.Exit(1 if run.unsealed else 0)
    _print_episode(run, episode, as_json)
    if video is not None:
        with progress_bar("Drawing", None):
            path = run.video(episode, video, named_env(env), overwrite=overwrite)
        say(f"Wrote {path}", error=as_json)


def _print_episode(run: "Run", index: int, as_json: bool) -> None:
    from raes_gym.results.timeline import records_of, story_of
    from raes_gym.verification.soundness import sound_episode

    _, episode = sound_episode(run, index)
    if as_json:
        say_json(records_of(episode))
    else:
        say(story_of(episode))
