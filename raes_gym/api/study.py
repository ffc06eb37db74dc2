"""`study`: from the runs of several algorithms to a paper's table, or from entrants to a leaderboard."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from raes_gym.api.run import Run, as_run
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.core.wording import listed, one_line
from raes_gym.results.studies import texts
from raes_gym.results.studies.findings import Findings, Normalisation
from raes_gym.results.studies.outputs import write_study
from raes_gym.runs.store import Location

Runs: TypeAlias = Run | Location | Iterable["Runs"]
MAX_RESAMPLES = 10**6


class Study(Findings):
    """Print it, read its fields, or `write` it."""

    def write(self, out: Location, *, figure: str | None = None, overwrite: bool = False) -> Path:
        """Write a .json, .csv, .md, .tex, .pdf, .png or .html file. With no suffix, a directory with all.

        Args:
            figure: For .pdf and .png: "aggregates", "profiles", "improvement", "curves" or "leaderboard".
        """
        return write_study(self, out, figure=figure, overwrite=overwrite)

    def __repr__(self) -> str:
        return texts.as_terminal(self)

    def _repr_html_(self) -> str:
        return texts.as_notebook(self)


def study(
    groups: Mapping[str, Runs] | Runs,
    normalise: Normalisation = None,
    *,
    by: str | None = None,
    resamples: int = 10_000,
    replay: bool = False,
    signer: Location | None = None,
) -> Study:
    """Compare algorithms over their training seeds. Groups of one run under one request are also ranked.

    Args:
        groups: By name, each algorithm's runs, paths or patterns such as "runs/ppo-*". Evaluations, of a
            suite or of one task, give scores. Recordings give learning curves.
        normalise: For each task, the returns that count as 0 and as 1; or "raw" to average raw returns.
        by: A tag by whose values to group the runs, which are then given without names.
        resamples: Of the four aggregates. Other intervals take 2,000 of them at most.
        replay: For a leaderboard: also check each entrant's replay claim.
        signer: For a leaderboard: the public key with which each run must have been signed.
    """
    resamples = whole_number("resamples", resamples, 100, MAX_RESAMPLES)
    if not (normalise is None or isinstance(normalise, Mapping) or normalise == "raw"):
        raise InputError(f"normalise takes {{task: (low, high)}} or 'raw', not {normalise!r:.80}.")
    if isinstance(groups, Mapping) == (by is not None):
        raise InputError(
            "Give either runs by name, as in {'PPO': 'runs/ppo-*'} or --group 'PPO=runs/ppo-*', "
            "or runs and a tag to group them by, as in by='algorithm' or --by algorithm."
        )
    opened = _named(groups) if isinstance(groups, Mapping) else _tagged(_opened(groups), str(by))
    if not opened:
        raise InputError("A study needs at least one run.")
    found = Study.of(opened, normalise, resamples, replay=replay, signer=signer)
    if (replay or signer) and not found.leaderboard:
        raise InputError(
            "Replay and a signer are checked for a leaderboard, whose entrants have one evaluation each, "
            "with the same seed and episodes. These runs form none. Check them with `raes-gym verify`."
        )
    return found


def _named(groups: Mapping[str, Runs]) -> dict[str, list[Run]]:
    opened: dict[str, list[Run]] = {}
    for name, runs in groups.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A group's name must be some text, not {name!r:.80}.")
        opened[name] = _opened(runs)
        if not opened[name]:
            raise InputError(f"The group {one_line(name)} has no runs. Give it some, or leave it out.")
    return opened


def _tagged(runs: Iterable[Run], tag: str) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if tag not in (tags := run.tags):
            raise InputError(
                f"The run {one_line(run.store)} has no tag {tag!r}; its tags are {listed(tags)}. "
                "Leave it out, or name the groups yourself."
            )
        groups.setdefault(str(tags[tag]), []).append(run)
    return groups


def _opened(runs: Runs) -> list[Run]:
    if isinstance(runs, Run):
        return [runs]
    if isinstance(runs, str | os.PathLike):
        if not (found := matches(os.fspath(runs))):
            raise InputError(f"No directory matches {os.fspath(runs)!r}. Check the path or pattern.")
        return [as_run(each) for each in found]
    if isinstance(runs, bytes) or not isinstance(runs, Iterable):
        raise InputError(f"A study takes runs or their paths, not {runs!r:.80}.")
    return [run for each in runs for run in _opened(each)]


def matches(pattern: str) -> list[str]:
    """The directories that a pattern matches. Files beside them, such as checkpoints, are no runs."""
    path = Path(pattern).expanduser()
    if re.match(r"\w+://", pattern) or path.is_dir():
        return [pattern]
    return sorted(each for each in glob.glob(str(path)) if Path(each).is_dir())  # noqa: PTH207
