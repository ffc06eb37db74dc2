"""An episode whose reset raised has observed nothing, and no output says that it has."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym
from raes_gym.core.errors import InputError
from tests.results.support import Pays


class Offline(Pays):
    def reset(self, *, seed=None, options=None):
        raise RuntimeError("the robot is offline")


gym.register("ResultsOffline-v0", Offline, max_episode_steps=5)


@pytest.fixture(params=["all", "actions"])
def run(request):
    return raes_gym.evaluate("ResultsOffline-v0", "random", 1, out="run", workers=1, keep=request.param)


def test_the_raes_export_has_no_surface(run):
    run.export("out", format="raes")
    folder = Path("out/task-0/episodes/episode-0")
    assert sorted(path.stem for path in folder.iterdir()) == ["behavior-history", "lifecycle", "state"]
    assert json.loads((folder / "behavior-history.json").read_text()) == []


def test_show_has_no_surface_and_no_view(run, cli):
    code, text = cli("show", "run", "--episode", 0)
    assert (code, "D(p,e,0)" in text, "sees" in text) == (0, False, False)
    assert "Its reset failed, so nothing was observed." in text
    records = json.loads(cli("show", "run", "--episode", 0, "--json")[1])
    assert [records[key] for key in ("decision_surface", "context_view", "behavior_history")] == [
        None,
        None,
        [],
    ]


def test_the_report_has_no_surface_no_view_and_no_video(run):
    written = raes_gym.report(run, "page.html")
    page = written.path.read_text()
    assert [each for each in ("D(p,e,0)", ">sees<", "<video") if each in page] == []
    assert "Its reset failed, so nothing was observed." in page
    assert written.remarks == ("No video: Its reset failed, so there is nothing to draw.",)


def test_minari_gets_no_episode(run):
    with pytest.raises(InputError, match=r"No episode of .* has a step"):
        run.export("out", format="minari")
