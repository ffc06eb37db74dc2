"""Videos of episodes, made by replay. A process of its own draws them, as a failing OpenGL can abort one."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from raes_gym.core.errors import InputError, NoVideo, RaesGymError, describe, needs_extra
from raes_gym.core.opengl import NO_OPENGL, opengl_backend
from raes_gym.core.progress import progress
from raes_gym.core.workers import Worker, WorkerLost
from raes_gym.envs.registrations import registrations
from raes_gym.envs.source import EnvName
from raes_gym.results.video_process import ENCODINGS, VideoRequest, VideoResult, VideoWorker
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.staging import local_target, staged_file
from raes_gym.runs.store import Location
from raes_gym.verification.divergence import DRAWING_TOLERANCE, checked_tolerance
from raes_gym.verification.integrity import checked_episode


def write_video(
    run: StoredRun,
    index: int,
    out: Location,
    env: EnvName | None,
    *,
    overwrite: bool,
    tolerance: float | None = None,
) -> Path:
    tolerance = DRAWING_TOLERANCE if tolerance is None else checked_tolerance(tolerance)
    target = local_target(out)
    if target.suffix.lower() not in ENCODINGS:
        raise InputError(f"A video's name ends in {', '.join(ENCODINGS)}, unlike {out}.")
    with staged_file(target, overwrite=overwrite) as draft:
        (result,) = draw_videos(run, [VideoRequest(index, draft, None, tolerance)], env)
        if result.failure:
            raise NoVideo(f"No video of episode {index}. {result.failure}")
    return target


def draw_videos(run: StoredRun, requests: Sequence[VideoRequest], env: EnvName | None) -> list[VideoResult]:
    with needs_extra("report"):
        import imageio_ffmpeg  # noqa: F401
    if not requests:
        return []
    headers = [checked_episode(run, request.episode)[0].header for request in requests]
    backend, provenances = None, [header.provenance for header in headers]
    needs_opengl = any(each.model_digest for each in provenances)
    if needs_opengl or any(each.env_packages for each in provenances):  # which may keep MuJoCo out of sight
        backend = opengl_backend(os.environ.get("MUJOCO_GL"))
    if needs_opengl and backend is None:
        return [VideoResult(NO_OPENGL)] * len(requests)
    specs = registrations(each.task.env.name for each in headers)
    # Importing MuJoCo sets PYOPENGL_PLATFORM, which would bind the other process to this one's backend.
    # Under the video driver "dummy", some envs switch their drawing off.
    variables = {"PYOPENGL_PLATFORM": None, "SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy"}
    variables |= {"PYGAME_HIDE_SUPPORT_PROMPT": "1", **({"MUJOCO_GL": backend} if backend else {})}
    try:
        worker = Worker(functools.partial(VideoWorker, run.store, env, specs), variables=variables)
    except Exception as error:
        failure = f"The env cannot be handed to the process that draws it: {error}."
        return [VideoResult(failure)] * len(requests)
    results: list[VideoResult] = []
    try:
        with progress("Drawing", len(requests)) as advance:
            worker.receive()
            for request in requests:
                # It opens the run anew, and an index would name another episode if a writer has gone on.
                part, row = run.episodes.locate(request.episode)
                results.append(worker.ask("draw", part.name, row, request))
                advance(1)
    except WorkerLost as error:
        results += [VideoResult(f"Drawing stopped, as {error}.")] * (len(requests) - len(results))
    except Exception as error:
        failure = str(error) if isinstance(error, RaesGymError) else f"Drawing raised {describe(error)}"
        results += [VideoResult(failure)] * (len(requests) - len(results))
    finally:
        worker.close()
    return results
