"""The process that `video.film` starts. It reads its job from standard input, and logs each take."""

import dataclasses
import gc
import itertools
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from raes_gym.core.errors import Diverged, NoVideo, RaesGymError, describe
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.episode import Episode
from raes_gym.results.video import ENCODINGS, Shot, Take
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.replay import Replayer

MODE = "rgb_array"
FULL_RATE = 50  # frames a second, roughly
PREVIEW_RATE = 15
PREVIEW_SECONDS = 2, 8  # shorter episodes are slowed down, and longer ones sped up
PREVIEW_WIDTH = 480
POSTER_SIDE = 360


def shoot(part: Part, row: int, shot: Shot, env: EnvName | None) -> Take:
    episode = part.episode_at(row)
    # A factory need not take a render mode, so its env is told afterwards.
    with Replayer(part, env, **({} if callable(env) else {"render_mode": MODE})) as replayer:
        metadata = replayer.env.metadata
        if MODE not in metadata.get("render_modes", ()):
            raise NoVideo(f"{episode.task.env.name} has no render mode {MODE!r}.")
        seconds = episode.task.step_seconds or 1 / (metadata.get("render_fps") or 30)
        steps = max(episode.steps, 1)
        length = float(np.clip(steps * seconds, *PREVIEW_SECONDS)) if shot.most_bytes else steps * seconds
        stride = max(1, round(steps / length / (PREVIEW_RATE if shot.most_bytes else FULL_RATE)))
        frames = _frames(replayer, episode, stride, preview=bool(shot.most_bytes))
        last = _encode(frames, shot, steps / stride / length, length)
    if shot.most_bytes:
        poster = Image.fromarray(last)
        poster.thumbnail((POSTER_SIDE, POSTER_SIDE))
        poster.save(shot.poster, quality=70)
    return Take(speed=steps * seconds / length)


def _frames(replayer: Replayer, episode: Episode, stride: int, *, preview: bool) -> Iterator[NDArray[Any]]:
    observes_pixels = "render_mode" in (episode.task.env.kwargs or {})
    for step, _ in enumerate(replayer.play_alone(episode)):
        if step == 0:
            replayer.env.unwrapped.render_mode = MODE
            if preview and not observes_pixels:
                _spare_a_software_renderer(replayer.env)
        if step % stride == 0 or step == episode.steps:
            frame = np.asarray(replayer.env.render())
            if frame.ndim != 3 or frame.shape[2] != 3:
                raise NoVideo(f"render() gave a value of shape {frame.shape}, which is no RGB picture.")
            yield frame.astype(np.uint8, copy=False)


def _spare_a_software_renderer(env: Env) -> None:
    """Shadows and reflections are two thirds of its work."""
    model = getattr(env.unwrapped, "model", None)
    if os.environ.get("MUJOCO_GL") == "osmesa" and hasattr(model, "light_castshadow"):
        model.light_castshadow[:], model.mat_reflectance[:] = 0, 0  # type: ignore[union-attr]


def _encode(frames: Iterator[NDArray[Any]], shot: Shot, rate: float, seconds: float) -> NDArray[Any]:
    """Returns the last frame."""
    first = frame = next(frames)
    height, width, _ = first.shape
    source = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        f"{width}x{height}",
        "-r",
        f"{rate:.6f}",
        "-i",
        "-",
    ]
    options = ENCODINGS[shot.file.suffix.lower()]
    if shot.most_bytes:
        bits = shot.most_bytes * 8 // 2  # half for the stream, and half for the buffer that it starts with
        scale = f"scale='2*floor(min(iw,{PREVIEW_WIDTH})/2)':-2"
        options = [*options, "-vf", scale, "-maxrate", f"{bits / seconds:.0f}", "-bufsize", str(bits)]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *source, *options, f"file:{shot.file}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
        assert encoder.stdin
        with suppress(BrokenPipeError):  # its own message says why
            for frame in itertools.chain([first], frames):
                encoder.stdin.write(frame.tobytes())
        complaint = encoder.communicate()[1].decode(errors="replace").strip()
    if encoder.returncode:
        raise NoVideo(f"ffmpeg failed: {complaint[-300:]}")
    return frame


def main(log: Path) -> None:
    # From the parent process, and never from a run.
    store, shots, places, env, specs = pickle.load(sys.stdin.buffer)
    gym.registry.update(specs)
    parts = {part.name: part for part in StoredRun(store).parts}
    for shot, (name, row) in zip(shots, places, strict=True):
        # MuJoCo frees a closed env's shapes in whichever OpenGL context is current, so do it before the next.
        gc.collect()
        try:
            take = shoot(parts[name], row, shot, env)
        except Diverged as error:
            take = Take(f"It would show another episode than was recorded: on replay, {error}")
        except RaesGymError as error:
            take = Take(str(error))
        except Exception as error:
            take = Take(f"Drawing raised {describe(error)}")
        with log.open("a") as file:
            print(json.dumps(dataclasses.asdict(take)), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
