"""The verbs that read a run: `verify`, `show`, `compare`, `report` and `export`."""

from typing import Annotated, Any

import typer

from raes_gym.cli.options import (
    AsJson,
    Imports,
    Normalise,
    Overwrite,
    ReplayEnv,
    RunPath,
    named_env,
    named_policy,
    ranges_of,
)
from raes_gym.cli.terminal import say, say_json, say_result
from raes_gym.core.errors import InputError

Tolerance = Annotated[
    float | None, typer.Option(metavar="X", help="Numbers that are at most this far apart count as equal.")
]


def verify(
    directory: RunPath,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also play every episode's actions again.")
    ] = False,
    env: ReplayEnv = None,
    imports: Imports = None,
    full: Annotated[
        bool, typer.Option("--full", help="Check every history and surface, not a sample.")
    ] = False,
    tolerance: Tolerance = None,
    policy: Annotated[
        str | None,
        typer.Option(help="Check that this policy chooses the stored actions. Named as for `run`."),
    ] = None,
    vecnormalize: Annotated[str | None, typer.Option(help="For an SB3 model, as for `run`.")] = None,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="For an SB3 model, as for `run`.")] = False,
    frame_stack: Annotated[int | None, typer.Option(help="For an SB3 model, as for `run`.")] = None,
    signer: Annotated[
        str | None, typer.Option(metavar="PUBLIC.pem", help="Check that this key signed the run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a run's integrity and its conformance to RAES, and if asked its replay, policy and signature."""
    from raes_gym.api.run import open_run

    chooser = named_policy(policy, vecnormalize, stochastic, frame_stack)
    result = open_run(directory).verify(replay, named_env(env), full, tolerance, chooser, signer)
    say_result(result, as_json)
    if result.digest and not as_json:
        say(f"digest       {result.digest}")
    raise typer.Exit(0 if result.ok else 1)


def show(
    directory: RunPath,
    episode: Annotated[
        int | None, typer.Option(metavar="K", help="Print this episode's RAES records. They count from 0.")
    ] = None,
    video: Annotated[
        str | None, typer.Option(metavar="FILE", help="Replay that episode into an .mp4, .webm or .gif.")
    ] = None,
    env: ReplayEnv = None,
    imports: Imports = None,
    tolerance: Tolerance = None,
    overwrite: Overwrite = False,
    normalise: Normalise = None,
    as_json: AsJson = False,
) -> None:
    """Print an evaluation's scores, a training run's curve, or one episode."""
    from raes_gym.api.run import open_run
    from raes_gym.results.timeline import describe_episode, records_of
    from raes_gym.verification.integrity import checked_episode

    if video is not None and episode is None:
        raise InputError("--video needs an episode, as in --episode 0.")
    run = open_run(directory)
    if episode is None:
        say_result(run.summary(ranges_of(normalise)), as_json)
        raise typer.Exit(1 if run.unsealed else 0)
    _, chosen = checked_episode(run, episode)
    if as_json:
        say_json(records_of(chosen))
    else:
        say(describe_episode(chosen))
    if video is not None:
        path = run.video(episode, video, named_env(env), overwrite=overwrite, tolerance=tolerance)
        say(f"Wrote {path}", error=as_json)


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


def report(
    directories: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs. Later ones are compared with the first.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    replay: Annotated[bool, typer.Option("--replay", help="Also check the replay claim.")] = False,
    env: ReplayEnv = None,
    imports: Imports = None,
    videos: Annotated[bool, typer.Option(help="Film the best, median and worst episodes.")] = True,
    normalise: Normalise = None,
    overwrite: Overwrite = False,
) -> None:
    """Verify runs, and write one HTML page about them that works offline."""
    from raes_gym.api.report import report as write_report

    ranges = ranges_of(normalise)
    written = write_report(
        directories,
        out,
        replay=replay,
        env=named_env(env),
        videos=videos,
        normalise=ranges,
        overwrite=overwrite,
    )
    say("\n".join([f"Wrote {written.path}", *written.remarks]))
    raise typer.Exit(0 if written.ok else 1)


def export(
    directory: RunPath,
    format: Annotated[str, typer.Option(metavar="raes|minari|lerobot|archetype", help="What to write.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty directory.")],
    view: Annotated[
        str | None,
        typer.Option(
            metavar="participant|simulator", help="Minari, LeRobot: 'simulator' adds what is withheld."
        ),
    ] = None,
    env: ReplayEnv = None,
    imports: Imports = None,
    operation_id: Annotated[str | None, typer.Option(help="Archetype: the id of the operation.")] = None,
    frames: Annotated[
        int | None,
        typer.Option(metavar="PIXELS", help="Archetype, LeRobot: render the cameras at this size."),
    ] = None,
    successes_only: Annotated[
        bool, typer.Option("--successes-only", help="LeRobot: leave out episodes that did not succeed.")
    ] = False,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="LeRobot: a key that is part of observation.state; all by default."),
    ] = None,
) -> None:
    """Write a run as RAES's JSON, as a Minari or LeRobot dataset, or as Archetype's hosted episodes."""
    from raes_gym.api.run import open_run

    run = open_run(directory)
    choices: dict[str, Any] = {"format": format, "view": view}  # the library checks them
    remarks = run.export(
        out,
        **choices,
        successes_only=successes_only,
        state=state or None,
        env=named_env(env),
        operation_id=operation_id,
        frames=frames,
    )
    say("\n".join([f"Wrote {out}", *remarks]))
    raise typer.Exit(1 if run.unsealed else 0)
