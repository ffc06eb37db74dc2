import gc
import os
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

import raes_gym
from raes_gym.core import opengl
from raes_gym.core.errors import InputError
from raes_gym.results import video
from tests.results.support import PAYS, Pays, recorded


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    meta = next(reader)
    return meta, np.array(
        [np.frombuffer(frame, np.uint8).reshape(*meta["size"][::-1], 3) for frame in reader]
    )


def test_a_video_shows_each_state_of_its_episode_in_real_time():
    run = recorded([1] * 8, "run", gym.make(PAYS, length=4))
    meta, frames = frames_of(run.video(1, "new/a film.mp4"))
    assert meta["fps"] == 10
    assert frames[:, 5, 5, 0].tolist() == pytest.approx([0, 40, 80, 120, 160], abs=3)


def test_an_env_that_the_run_cannot_rebuild_is_passed_as_a_function():
    run = recorded([1, 1], "run", Pays(length=2))
    assert iio.imread(run.video(0, "film.gif", lambda: Pays(length=2)))[:, 5, 5, 0].tolist() == [0, 40, 80]


def test_a_video_that_ffmpeg_leaves_short_is_refused(monkeypatch):
    ffmpeg = Path("ffmpeg").absolute()
    real = imageio_ffmpeg.get_ffmpeg_exe()
    # It encodes the first of the three frames, drops the others, and fails.
    encode = f'head -c {33 * 47 * 3} | "{real}" "$@"; cat >/dev/null; exit 1'
    ffmpeg.write_text(f'#!/bin/sh\nif [ "$1" = -y ]; then {encode}; fi\nexec "{real}" "$@"\n')
    ffmpeg.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(ffmpeg))
    with pytest.raises(video.NoVideo, match="did not write every frame"):
        recorded([1, 1], "run", gym.make(PAYS, length=2)).video(0, "film.webm")
    assert not Path("film.webm").exists()


class Aborting(Pays):
    def render(self):
        os.abort()


@pytest.mark.parametrize(
    ("env", "reason"),
    [(lambda: Pays(length=3), "would show another episode"), (lambda: Aborting(2), "signal 6")],
)
def test_a_replay_that_differs_or_aborts_gives_a_reason_and_no_file(env, reason):
    with pytest.raises(video.NoVideo, match=reason):
        recorded([1, 1], "run", Pays(length=2)).video(0, "film.mp4", env)
    assert [path.name for path in Path().iterdir() if not path.name.startswith("core")] == ["run"]


@pytest.mark.opengl
def test_mujoco_is_drawn_on_a_headless_machine_without_any_setting(monkeypatch):
    for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    run = raes_gym.evaluate("InvertedPendulum-v5", lambda _: np.array([3.0]), 1)
    _, frames = frames_of(run.video(0, "film.webm"))
    assert len(frames) == run.episodes[0].steps + 1
    assert np.abs(frames[-1].astype(int) - frames[0]).max() > 50


class CollectingLate(HalfCheetahEnv):
    """Has earlier envs freed at the worst time: while its own OpenGL context is current."""

    def __init__(self, **options):
        gc.disable()
        super().__init__(**options)

    def render(self):
        frame = super().render()
        gc.collect()
        return frame


@pytest.mark.opengl
def test_later_videos_of_one_process_still_show_the_robot(monkeypatch):
    run = raes_gym.evaluate("HalfCheetah-v5", "random", 1, max_steps=2)
    monkeypatch.setattr(gym.spec("HalfCheetah-v5"), "entry_point", CollectingLate)
    requests = [video.VideoRequest(0, Path(f"{number}.mp4").absolute(), 10**5) for number in range(2)]
    assert [result.failure for result in video.draw_videos(run, requests, None)] == [None] * 2
    assert len({request.poster.read_bytes() for request in requests}) == 1


def test_where_mujoco_cannot_draw_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(opengl, "_PROBE", "import os; os._exit(134)")
    monkeypatch.setattr(video, "opengl_backend", video.opengl_backend.__wrapped__)
    with pytest.raises(video.NoVideo, match="apt-get install libosmesa6"):
        raes_gym.evaluate("InvertedPendulum-v5", "random", 1).video(0, "film.mp4")


@pytest.mark.parametrize(
    ("index", "out", "reason"),
    [(0, "kept.mp4", "exists"), (0, "film.txt", "ends in"), (1, "a.mp4", "no episode 1")],
)
def test_bad_requests_are_refused(index, out, reason):
    Path("kept.mp4").write_text("mine")
    with pytest.raises(InputError, match=reason):
        recorded([1], "run").video(index, out)
    assert Path("kept.mp4").read_text() == "mine"


def test_an_env_that_a_script_registers_by_name_is_drawn(monkeypatch):
    own = type("Own", (Pays,), {"__module__": "__main__"})
    monkeypatch.setattr("__main__.Own", own, raising=False)
    monkeypatch.setitem(gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", "__main__:Own"))
    run = recorded([1], "run", gym.make("Own-v0", disable_env_checker=True))
    assert iio.imread(run.video(0, "film.gif"))[:, 5, 5, 0].tolist() == [0, 40]


def test_a_video_is_of_the_chosen_episode_while_another_writer_goes_on():
    with raes_gym.make(PAYS, "run", length=1) as live:
        live.reset(seed=0)
        run = recorded([1, 1], "run", gym.make(PAYS, length=2))
        assert [episode.steps for episode in run.episodes] == [2]
        live.step(np.ones(1))
        assert live.last_episode  # which also writes it
        assert iio.imread(run.video(0, "film.gif"))[:, 5, 5, 0].tolist() == [0, 40, 80]


class Dark(Pays):
    def render(self):
        return 0 * super().render()


def test_a_video_that_would_be_all_black_is_refused():
    with pytest.raises(video.NoVideo, match="is black"):
        recorded([1], "run").video(0, "film.gif", Dark)
    assert not Path("film.gif").exists()
