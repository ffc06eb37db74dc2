"""The best, median and worst episodes of a task, each with its description and a video."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from raes_gym.envs.source import EnvName
from raes_gym.episodes.entry import CONTINUED
from raes_gym.results.report.charts import data_uri
from raes_gym.results.scores import usable, whole_episodes
from raes_gym.results.table import TaskTable
from raes_gym.results.video import draw_videos
from raes_gym.results.video_process import VideoRequest
from raes_gym.runs.reader import StoredRun

VIDEO_BYTES = 4_000_000  # for all videos of a page; Base64 adds a third
_MOST_BYTES_EACH = 600_000
_MOST_STEPS_TO_REPLAY = 200_000


@dataclass(frozen=True)
class Clip:
    video: str | None  # a data URI
    caption: str  # or why there is no video
    poster: str | None = None


def chosen_episodes(table: TaskTable) -> dict[int, str]:
    """Roles by index in the run. A fault is the worst; in training, only whole episodes count."""
    returns, rows = table.column("total_reward"), np.arange(len(table.rows))
    if table.planned is None and (whole := whole_episodes(table)).any():
        rows = rows[whole]
    merit = np.where(table.column("fault") | ~usable(returns), -np.inf, returns)
    ranked = table.column("episode")[rows[merit[rows].argsort(kind="stable")]].tolist()
    roles: dict[int, list[str]] = {}
    for role, place in (("best", -1), ("median", (len(ranked) - 1) // 2), ("worst", 0)) if ranked else ():
        roles.setdefault(ranked[place], []).append(role)
    return {index: " and ".join(names).capitalize() for index, names in roles.items()}


def clips(run: StoredRun, episodes: Sequence[int], env: EnvName | None, most_bytes: int) -> dict[int, Clip]:
    """`most_bytes` is for each video."""
    made = {
        index: Clip(
            None, f"Its replay is long. Ask for it: raes-gym show DIR --episode {index} --video FILE.mp4"
        )
        for index in episodes
        if _steps_to_replay(run, index) > _MOST_STEPS_TO_REPLAY
    }
    with TemporaryDirectory() as scratch:
        size = min(most_bytes, _MOST_BYTES_EACH)
        requests = [
            VideoRequest(index, Path(scratch, f"{index}.mp4"), size)
            for index in episodes
            if index not in made
        ]
        for request, result in zip(requests, draw_videos(run, requests, env), strict=True):
            made[request.episode] = (
                Clip(None, result.failure) if result.failure else _clip(request, result.speed)
            )
    return made


def _clip(request: VideoRequest, speed: float) -> Clip:
    tempo = "in real time" if abs(speed - 1) < 0.01 else f"at {float(f'{speed:.2g}'):g} times real speed"
    video, poster = request.file.read_bytes(), request.poster.read_bytes()
    caption = f"Replayed from its actions, {tempo}. The still is its end."
    return Clip(data_uri("video/mp4", video), caption, data_uri("image/jpeg", poster))


def _steps_to_replay(run: StoredRun, index: int) -> int:
    """At most: an episode that depends on earlier ones of its slot is played after them."""
    part, row = run.episodes.locate(index)
    entry = run.episodes[index].entry
    if entry.generator != CONTINUED and not part.header.task.env.keeps_state:
        return entry.steps
    slots, steps = (part.table[name].to_numpy()[: row + 1] for name in ("slot", "steps"))
    return int(steps[slots == entry.slot].sum())
