"""The `study` verb."""

from typing import Annotated, Any

import typer

from raes_gym.cli.options import AsJson, Imports, Overwrite, ranges_of
from raes_gym.cli.terminal import say, say_result
from raes_gym.core.errors import InputError


def study(
    directories: Annotated[
        list[str] | None, typer.Argument(metavar="[DIR]...", help="With --by: the runs to group.")
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=GLOB", help="An algorithm's runs, or an entrant's. May be repeated."),
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="TAG", help="Group the runs by this tag.")] = None,
    normalise: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TASK=LOW:HIGH",
            help="The returns of a task that count as 0 and 1. 'raw' averages returns.",
        ),
    ] = None,
    out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A .json, .csv, .md, .tex, .pdf, .png or .html file, or a directory for all. Repeatable.",
        ),
    ] = None,
    resamples: Annotated[int, typer.Option(help="Of the four aggregates.")] = 10_000,
    replay: Annotated[
        bool, typer.Option("--replay", help="Leaderboard: check the replay claim too.")
    ] = False,
    signer: Annotated[
        str | None, typer.Option(metavar="PUBLIC.pem", help="Leaderboard: check each run's signature.")
    ] = None,
    overwrite: Overwrite = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Compare algorithms over their training seeds, or rank entrants that played the same trials."""
    from raes_gym.api.study import study as compute
    from raes_gym.results.studies.outputs import target_of

    if group and directories:
        raise InputError(
            f"{directories[0]!r} belongs to no group. Quote each pattern, as in --group 'PPO=runs/ppo-*'."
        )
    for path in out or ():
        target_of(path)
    ranges: Any = "raw" if normalise == ["raw"] else ranges_of(normalise)
    runs = _groups(group) if group else directories or []
    found = compute(runs, ranges, by=by, resamples=resamples, replay=replay, signer=signer)
    say_result(found, as_json)
    for path in out or ():
        say(f"Wrote {found.write(path, overwrite=overwrite)}", error=as_json)
    raise typer.Exit(0 if found.ok else 1)


def _groups(options: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for option in options:
        name, pattern = _name_and_pattern(option)
        groups.setdefault(name, []).append(pattern)
    return groups


def _name_and_pattern(option: str) -> tuple[str, str]:
    """Both may hold an equals sign, as in 'lr=0.1=runs/lr=0.1/*'. The pattern is the longest that matches."""
    from raes_gym.api.study import matches

    splits = [(option[:at].strip(), option[at + 1 :].strip()) for at, c in enumerate(option) if c == "="]
    if not (splits := [each for each in splits if all(each)]):
        raise InputError(f"--group takes NAME=GLOB, as in 'PPO=runs/ppo-*', not {option!r:.80}.")
    return next((each for each in splits if matches(each[1])), splits[0])
