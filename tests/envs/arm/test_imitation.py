import runpy
import sys
from pathlib import Path

import pytest

import raes_gym

EXAMPLE = Path(__file__).parents[3] / "examples" / "arm_imitation.py"


@pytest.mark.opengl
def test_the_example_goes_from_demonstrations_to_a_report(monkeypatch):
    sizes = ["--demonstrations", "2", "--updates", "5", "--episodes", "1"]
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *sizes, "--out", "out"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    (episode,) = raes_gym.open_run("out/evaluation").episodes
    assert (episode.ending, episode.steps) == ("truncated", 50)
    assert "goal_pos" not in next(episode.turns()).observation
    assert "<video" in Path("out/report.html").read_text()
