"""The code in the README and the docs runs, page by page, from top to bottom."""

import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RENDERS = re.compile(r"--video|\.render\(|frames")


def code_of(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def marked(page):
    renders = any(RENDERS.search(code) for _, code in code_of(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.opengl] * renders)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if code_of(page)])
def test_the_code_of_a_page_runs(page, cli, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    script = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)
    registered = set(gym.registry)
    for language, code in code_of(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(script))
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("raes-gym "):
                status, printed = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{printed}"
    for name in set(gym.registry) - registered:
        del gym.registry[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in raes_gym.__all__ if f"`{name}" not in reference] == []
    assert all(getattr(raes_gym, name) for name in raes_gym.__all__)
