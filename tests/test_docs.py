"""The code in the README and the docs runs, page by page, from top to bottom, and prints what the page shows.

A block whose first line is a comment with a file's name is written to that file. Of a `bash` block, the
`raes-gym` and `openssl` lines are run. An `output` block holds what the block before it prints, with `...`
for what is left out. Under `output varies`, numbers may differ, as they do after training on another CPU.
"""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|toml|yaml))\n")
RENDERS = re.compile(r"--video|\.render\(|frames")
LINK = re.compile(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)')


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def code_of(page):
    return "".join(code for kind, code in blocks_of(page) if kind in ("python", "bash"))


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def marked(page):
    code = code_of(page)
    marks = [pytest.mark.opengl] if RENDERS.search(code) else []
    if "openssl " in code:
        marks.append(pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command"))
    return pytest.param(page, id=name_of(page), marks=marks)


def words_of(line):
    """As a shell has them, which expands the patterns that are not quoted."""
    words = []
    for word in shlex.split(line, comments=True):
        is_pattern = "*" in word and word in line.split()
        words += sorted(map(str, Path().glob(word))) if is_pattern else [word]
    return words


def run_commands(code, cli):
    transcript = ""
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("raes-gym "):
            status, printed = cli(*words_of(line)[1:])
            assert status == 0, f"{line}\n{printed}"
            transcript += printed
        elif line.startswith("openssl "):
            subprocess.run(words_of(line), check=True)
    return transcript


def shows(shown, printed, varies=False):
    if varies:
        figures = re.compile(r"\b[0-9a-f]{12,}\b|-?\d+(,\d{3})*(\.\d+)?(e-\d+)?|#+")
        shown, printed = figures.sub("0", shown), figures.sub("0", printed)
    return doctest.OutputChecker().check_output(
        shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if code_of(page)])
def test_the_code_of_a_page_runs_and_prints_what_it_shows(page, cli, capsys, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    script = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)
    registered = set(gym.registry)
    printed = ""
    for kind, text in blocks_of(page):
        if named := FILE_NAME.match(text):
            Path(named[1]).write_text(text, encoding="utf-8")
        elif kind == "python":
            capsys.readouterr()
            exec(compile(text, page.name, "exec"), vars(script))
            printed = capsys.readouterr().out
        elif kind == "bash":
            printed = run_commands(text, cli)
        elif kind.startswith("output"):
            assert shows(text, printed, kind == "output varies"), f"Shown:\n{text}\nPrinted:\n{printed}"
    for name in set(gym.registry) - registered:
        del gym.registry[name]


def test_shown_output_is_held_to_its_words_and_its_numbers():
    printed = "replay  passed\nsteps  1,200\n"
    assert shows("...\nsteps 1,200\n", printed)
    assert not shows("...\nsteps 1,300\n", printed)
    assert shows("replay passed\nsteps 7\n", printed, varies=True)
    assert not shows("replay failed\nsteps 7\n", printed, varies=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for file, anchor in LINK.findall(prose_of(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    linked = {file for file, _ in LINK.findall(prose_of(PAGES[0]))}
    assert [name_of(page) for page in PAGES[1:] if name_of(page) not in linked] == []


def test_the_table_of_endings_has_every_ending():
    rows = re.findall(r"^\| `(\w+)` \|", prose_of(ROOT / "docs/concepts.md"), re.MULTILINE)
    assert sorted(rows) == sorted(raes_gym.Ending)


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in raes_gym.__all__ if f"`{name}" not in reference] == []
    assert all(getattr(raes_gym, name) for name in raes_gym.__all__)
