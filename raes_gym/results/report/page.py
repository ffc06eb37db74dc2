"""Gathers what the page shows, and fills its template."""

from collections.abc import Sequence

from raes_gym.core.wording import counted
from raes_gym.envs.source import EnvName
from raes_gym.results.comparison import ONLY_POLICIES, wins_text
from raes_gym.results.phrases import short_names
from raes_gym.results.report import charts
from raes_gym.results.report.by_task import suite_overviews, task_overviews
from raes_gym.results.report.chosen_episodes import VIDEO_BYTES, Clip, clips
from raes_gym.results.report.sections import run_section
from raes_gym.results.report.templates import filled
from raes_gym.results.scores import Ranges
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.claims import Verification

FEW_RUNS = 3  # are named in the title, and unfolded


def render(
    runs: Sequence[StoredRun],
    verifications: Sequence[Verification],
    *,
    env: EnvName | None,
    videos: bool,
    normalise: Ranges | None,
) -> tuple[str, list[str]]:
    """The page, and why videos are missing."""
    names = short_names(str(run.store) for run in runs)
    numbers, colours = range(1, len(runs) + 1), _colours(runs, verifications)
    sections = [
        run_section(*each, normalise)
        for each in zip(runs, numbers, names, colours, verifications, strict=True)
    ]
    chosen = [[index for task in each.tasks for index, _, _ in task.episodes] for each in sections]
    share = VIDEO_BYTES // max(1, sum(map(len, chosen)))
    run_clips: list[dict[int, Clip]] = [
        clips(run, episodes, env, share) if videos else {} for run, episodes in zip(runs, chosen, strict=True)
    ]
    few = len(runs) <= FEW_RUNS
    page = filled(
        "page.html",
        title=f"Results of {', '.join(names) if few else counted(len(runs), 'run')}",
        few=few,
        sections=sections,
        clips=run_clips,
        overviews=[*task_overviews(sections), *suite_overviews(sections, normalise)],
        wins_text=wins_text,
        only_policies=ONLY_POLICIES,
    )
    missing = (f"No video: {clip.caption}" for each in run_clips for clip in each.values() if not clip.video)
    return page, list(dict.fromkeys(missing))


def _colours(runs: Sequence[StoredRun], verifications: Sequence[Verification]) -> list[str]:
    """Neighbours in the palette differ most, so they go to the runs that share a chart."""
    charted = [
        (run.request is None, [part.header.task.name for part in run.parts[:1]])
        if check.digest
        else (True, [])
        for run, check in zip(runs, verifications, strict=True)
    ]
    order = sorted(range(len(runs)), key=charted.__getitem__)
    return [colour for _, colour in sorted(zip(order, charts.colours(len(runs)), strict=True))]
