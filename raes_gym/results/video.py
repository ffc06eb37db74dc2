"""Videos of episodes, made by replay. A process of its own draws them, as a failing OpenGL can abort one."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from raes_gym.core.errors import InputError, NoVideo, needs_extra
from raes_gym.core.progress import progress
from raes_gym.envs.source import EnvName
from raes_gym.evaluation.job_transfer import import_path, registrations
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.staging import local_target, staged_file
from raes_gym.runs.store import Location
from raes_gym.verification.integrity import checked_episode

# Chroma is stored for pairs of pixels, so the sides must be even.
_EVEN = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]
# For each suffix: ffmpeg's codec, its pixel format, and further options.
ENCODINGS = {
    ".mp4": ("libx264", "yuv420p", ["-crf", "23", "-movflags", "+faststart", *_EVEN]),
    ".webm": ("libvpx-vp9", "yuv420p", ["-crf", "32", "-b:v", "0", *_EVEN]),
    ".gif": ("gif", "pal8", ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse"]),
}
NO_OPENGL = (
    "MuJoCo finds no way to draw here. Install a software renderer (on Debian or Ubuntu: "
    "apt-get install libosmesa6), or your GPU's EGL driver."
)
_PROBE = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).render()"
_PROBE_SECONDS = 60


@dataclass(frozen=True)
class VideoRequest:
    """An episode to draw. With `most_bytes` it is a preview: short, small and quick to draw."""

    episode: int
    file: Path
    most_bytes: int | None = None

    @property
    def poster(self) -> Path:
        """Where a preview's last frame goes."""
        return self.file.with_suffix(".jpg")


@dataclass(frozen=True)
class VideoResult:
    """Whether a video was drawn, and how fast it plays."""

    failure: str | None = None
    speed: float = 1  # seconds of the episode in a second of video


def write_video(run: StoredRun, index: int, out: Location, env: EnvName | None, *, overwrite: bool) -> Path:
    target = local_target(out)
    if target.suffix.lower() not in ENCODINGS:
        raise InputError(f"A video's name ends in {', '.join(ENCODINGS)}, unlike {out}.")
    with staged_file(target, overwrite=overwrite) as draft:
        (result,) = draw_videos(run, [VideoRequest(index, draft)], env)
        if result.failure:
            raise NoVideo(f"No video of episode {index}. {result.failure}")
    return target


def draw_videos(run: StoredRun, requests: Sequence[VideoRequest], env: EnvName | None) -> list[VideoResult]:
    with needs_extra("report"):
        import imageio_ffmpeg  # noqa: F401
    if not requests:
        return []
    headers = [checked_episode(run, request.episode)[0].header for request in requests]
    backend = None
    if any(header.provenance.model_digest for header in headers):
        backend = opengl_backend(os.environ.get("MUJOCO_GL"))
        if backend is None:
            return [VideoResult(NO_OPENGL)] * len(requests)
    specs = registrations(each.task.env.name for each in headers)
    # It opens the run anew, and an index would then name another episode if an earlier writer has gone on.
    places = [
        (part.name, row) for part, row in (run.episodes.locate(request.episode) for request in requests)
    ]
    try:
        job = cloudpickle.dumps((run.store, requests, places, env, specs))
    except Exception as error:
        return [VideoResult(f"The env cannot be handed to the process that draws it: {error}.")] * len(
            requests
        )
    with TemporaryDirectory() as scratch, progress("Drawing"):
        log = Path(scratch, "results.jsonl")
        log.touch()
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "raes_gym.results.video_process", log],
            input=job,
            capture_output=True,
            env=_environment(backend),
            check=False,
        )
        results = [VideoResult(**json.loads(line)) for line in log.read_text().splitlines()]
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
    crash = VideoResult(f"The process that draws it ended with status {ended.returncode}. {last_line}")
    return results + [crash] * (len(requests) - len(results))


@functools.cache
def opengl_backend(preferred: str | None) -> str | None:
    """The first value of MUJOCO_GL with which MuJoCo draws a picture here."""
    for backend in filter(None, dict.fromkeys([preferred, "egl", "glfw", "osmesa"])):
        try:
            subprocess.run(
                [sys.executable, "-P", "-c", _PROBE],
                capture_output=True,
                env=_environment(backend),
                timeout=_PROBE_SECONDS,
                check=True,
            )
            return backend
        except subprocess.SubprocessError:
            continue
    return None


def _environment(backend: str | None) -> dict[str, str]:
    # Importing MuJoCo sets PYOPENGL_PLATFORM, which would bind the other process to this one's backend.
    inherited = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    own = {"PYTHONPATH": import_path(), "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    return inherited | own | ({"MUJOCO_GL": backend} if backend else {})
