"""The progress bar, which the library's functions draw themselves."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from raes_gym.core.progress import progress
from tests.results.support import scored


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def on_a_terminal(monkeypatch):
    """Calls a function, and returns what it drew."""

    def call(job):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", Terminal())
        job()
        return sys.stderr.getvalue()

    return call


def test_library_functions_draw_on_a_terminal(on_a_terminal):
    drawn = on_a_terminal(lambda: scored([1, 2, 3], "run").verify(replay=True))
    lines = drawn.splitlines()
    for label in ("Evaluating", "Replaying"):
        assert any(label in line and "3/3" in line for line in lines), drawn


def test_nothing_is_drawn_elsewhere(capsys):
    scored([1, 2, 3], "run").verify(replay=True)
    assert tuple(capsys.readouterr()) == ("", "")


def test_only_the_outermost_job_of_the_main_thread_draws(on_a_terminal, capsys):
    def job(label):
        with progress(label, 2) as advance:
            advance(2)

    def jobs():
        with suppress(KeyboardInterrupt), progress("outer"):
            job("inner")
            print("a policy's own output")
            raise KeyboardInterrupt
        with ThreadPoolExecutor(1) as pool:
            pool.submit(job, "background").result()
        job("later")

    drawn = on_a_terminal(jobs)
    assert [label for label in ("outer", "inner", "background", "later") if label in drawn] == [
        "outer",
        "later",
    ]
    assert capsys.readouterr().out == "a policy's own output\n"


def test_a_notebook_gets_one_output_that_counts_and_is_then_blank(monkeypatch):
    shown = []

    def display(bundle, **how):
        shown.append(bundle["text/html"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    with progress("Playing", 2000) as advance:
        advance(2000)
    assert shown[1:] == ['Playing <progress value="2000" max="2000"></progress> 2,000/2,000', ""]
