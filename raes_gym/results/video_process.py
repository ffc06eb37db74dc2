"""What the process that draws videos does: it replays an episode, renders it and encodes the frames."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from raes_gym.core.errors import Diverged, NoVideo, RaesGymError, describe
from raes_gym.envs.registrations import register
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.episode import Episode
from raes_gym.results.ffmpeg import frame_writer, frames_in
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Store
from raes_gym.verification.divergence import DRAWING_TOLERANCE
from raes_gym.verification.replay import Replayer

MODE = "rgb_array"
FULL_RATE = 50  # frames a second, roughly
PREVIEW_RATE = 15
PREVIEW_SECONDS = 2, 8  # shorter episodes are slowed down, and longer ones sped up
PREVIEW_WIDTH = 480
POSTER_SIDE = 360
# Chroma is stored for pairs of pixels, so the sides must be even.
_EVEN = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]
# For each suffix: ffmpeg's codec, its pixel format, and further options.
ENCODINGS = {
    ".mp4": ("libx264", "yuv420p", ["-crf", "23", "-movflags", "+faststart", *_EVEN]),
    ".webm": ("libvpx-vp9", "yuv420p", ["-crf", "32", "-b:v", "0", *_EVEN]),
    ".gif": ("gif", "pal8", ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse"]),
}


@dataclass(frozen=True)
class VideoRequest:
    """An episode to draw. With `most_bytes` it is a preview: short, small and quick to draw."""

    episode: int
    file: Path
    most_bytes: int | None = None
    tolerance: float = DRAWING_TOLERANCE

    @property
    def poster(self) -> Path:
        """Where a preview's last frame goes."""
        return self.file.with_suffix(".jpg")


@dataclass(frozen=True)
class VideoResult:
    """Whether a video was drawn, and how fast it plays."""

    failure: str | None = None
    speed: float = 1  # seconds of the episode in a second of video


def draw_video(part: Part, row: int, request: VideoRequest, env: EnvName | None) -> VideoResult:
    episode = part.episode_at(row)
    if episode.entry.reset_failed:
        raise NoVideo("Its reset failed, so there is nothing to draw.")
    # A factory need not take a render mode, so its env is told afterwards.
    overrides = {} if callable(env) else {"render_mode": MODE}
    with Replayer(part, env, request.tolerance, **overrides) as replayer:
        replayer.enter_slot(episode.entry.slot)
        metadata = replayer.env.metadata
        if MODE not in metadata.get("render_modes", ()):
            raise NoVideo(f"{episode.task.env.name} has no render mode {MODE!r}.")
        step_seconds = episode.task.step_seconds or 1 / (metadata.get("render_fps") or 30)
        steps = max(episode.steps, 1)
        video_seconds, rate = steps * step_seconds, FULL_RATE
        if request.most_bytes:
            video_seconds, rate = float(np.clip(video_seconds, *PREVIEW_SECONDS)), PREVIEW_RATE
        stride = max(1, round(steps / video_seconds / rate))
        frames = _frames(replayer, episode, stride, preview=bool(request.most_bytes))
        last = _encode(frames, request, steps / stride / video_seconds, video_seconds)
    if request.most_bytes:
        from PIL import Image

        poster = Image.fromarray(last)
        poster.thumbnail((POSTER_SIDE, POSTER_SIDE))
        poster.save(request.poster, quality=70)
    return VideoResult(speed=steps * step_seconds / video_seconds)


def _frames(replayer: Replayer, episode: Episode, stride: int, *, preview: bool) -> Iterator[NDArray[Any]]:
    observes_pixels = "render_mode" in (episode.task.env.kwargs or {})
    shows_anything = False
    for step, _ in enumerate(replayer.play_alone(episode)):
        if step == 0:
            replayer.env.unwrapped.render_mode = MODE
            if preview and not observes_pixels:
                _spare_a_software_renderer(replayer.env)
        if step % stride == 0 or step == episode.steps:
            frame = np.asarray(replayer.env.render())
            if frame.ndim != 3 or frame.shape[2] != 3:
                raise NoVideo(f"render() gave a value of shape {frame.shape}, which is no RGB picture.")
            shows_anything = shows_anything or bool(frame.any())
            yield frame.astype(np.uint8, copy=False)
    if episode.steps and not shows_anything:
        raise NoVideo("Every frame that the env drew is black. Check that it can draw without a display.")


def _spare_a_software_renderer(env: Env) -> None:
    """Shadows and reflections are two thirds of its work."""
    model = getattr(env.unwrapped, "model", None)
    if os.environ.get("MUJOCO_GL") == "osmesa" and hasattr(model, "light_castshadow"):
        model.light_castshadow[:], model.mat_reflectance[:] = 0, 0  # type: ignore[union-attr]


def _encode(
    frames: Iterator[NDArray[Any]], request: VideoRequest, rate: float, seconds: float
) -> NDArray[Any]:
    """Returns the last frame."""
    first = frame = next(frames)
    codec, pixel_format, options = ENCODINGS[request.file.suffix.lower()]
    if request.most_bytes:
        bits = request.most_bytes * 8 // 2  # half for the stream, and half for the buffer that it starts with
        scale = f"scale='2*floor(min(iw,{PREVIEW_WIDTH})/2)':-2"
        options = [*options, "-vf", scale, "-maxrate", f"{bits / seconds:.0f}", "-bufsize", str(bits)]
    sent = 0
    with closing(frame_writer(request.file, frame.shape, rate, codec, pixel_format, options)) as writer:
        for frame in itertools.chain([first], frames):
            writer.send(frame.tobytes())
            sent += 1
    if frames_in(request.file) < sent:
        raise NoVideo("ffmpeg did not write every frame. Check that the disk has room.")
    return frame


class VideoWorker:
    """What the worker holds. Its arguments come from the calling process, and never from a run."""

    def __init__(self, store: Store, env: EnvName | None, specs: Mapping[str, EnvSpec]) -> None:
        register(specs)
        self._parts, self._env = {part.name: part for part in StoredRun(store).parts}, env

    def draw(self, part: str, row: int, request: VideoRequest) -> VideoResult:
        try:
            return draw_video(self._parts[part], row, request, self._env)
        except Diverged as error:
            return VideoResult(f"It would show another episode than was recorded: on replay, {error}")
        except RaesGymError as error:
            return VideoResult(str(error))
        except Exception as error:
            return VideoResult(f"Drawing raised {describe(error)}")
