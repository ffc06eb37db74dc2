"""`report`: verifies runs, and writes one page about them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from raes_gym.api.run import Run, as_run
from raes_gym.core.errors import InputError, needs_extra
from raes_gym.core.wording import one_line
from raes_gym.envs.source import EnvName
from raes_gym.results.scores import Ranges
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.staging import local_target, staged_file
from raes_gym.runs.store import Location
from raes_gym.verification.claims import verify


@dataclass(frozen=True)
class Report:
    path: Path
    ok: bool  # every run is complete, and passed what was checked
    remarks: tuple[str, ...]  # which did not, and why videos are missing


def report(
    runs: Run | Location | Iterable[Run | Location],
    out: Location,
    *,
    replay: bool = False,
    env: EnvName | None = None,
    videos: bool = True,
    normalise: Ranges | None = None,
    overwrite: bool = False,
) -> Report:
    """Write one self-contained HTML page. Of a damaged run it shows the failed claim and nothing else.

    Args:
        runs: On each task, later ones are compared with the first that played it.
        replay: Also check the replay claim, on every episode.
        env: For replay and videos, where a run cannot rebuild it: an id, or a function that makes it.
        normalise: As for `Run.summary`.
    """
    with needs_extra("report"):
        from raes_gym.results.report.page import render

    given = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not given:
        raise InputError("A report needs at least one run.")
    # Afresh, so that the claims and the scores are about the same files.
    opened = [StoredRun(as_run(each).store) for each in given]
    target = local_target(out)
    with staged_file(target, overwrite=overwrite) as draft:
        checks = [verify(run, replay=replay, env=env if replay else None) for run in opened]
        page, remarks = render(opened, checks, env=env, videos=videos, normalise=normalise)
        draft.write_text(page, "utf-8", "backslashreplace")
    failed = [
        f"{one_line(run.store)} did not verify:\n{each}"
        for run, each in zip(opened, checks, strict=True)
        if not each
    ]
    return Report(target, not failed, (*failed, *remarks))
