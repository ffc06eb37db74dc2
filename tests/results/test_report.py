"""The page, as headless Chromium shows it."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import raes_gym
from raes_gym.core.errors import InputError
from raes_gym.episodes.entry import TRANSCRIPT, USAGE
from raes_gym.results import video
from tests.results import support
from tests.results.support import CRASH, MARKUP, OTHER, PAYS, Pays, recorded, scored

pytestmark = pytest.mark.chromium
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def opened(browser):
    """Opens a report offline. It must log nothing, ask for nothing, draw every figure and fit a phone."""
    page, events = browser.new_page(offline=True, viewport={"width": 360, "height": 700}), []
    for name in ("console", "pageerror", "dialog"):
        page.on(name, lambda event: events.append(event))
    page.on("request", lambda each: each.url.startswith("data:") or events.append(each.url))

    def open_report(report):
        page.goto(report.path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert events == [report.path.as_uri()]
        return page

    yield open_report
    page.close()
    assert len(events) == 1


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_a_bounded_evaluation_has_scores_claims_timelines_views_and_videos_that_play(opened):
    arguments = {"length": 2, "goal": 2}
    scenario = raes_gym.write_scenario(PAYS, "s.sdl.yaml", env_kwargs=arguments, hide=["1"], max_effort=100)
    run = scored([2, 2, 3, 3, 1, 1], "home/run", scenario, 3, env_kwargs=arguments)
    report = raes_gym.report(run, "report.html", replay=True)
    page = opened(report)
    assert (report.ok, report.remarks) == (True, ())
    assert texts(page, ".scores td b") == ["4.000", "4.000", "66.7%"]
    assert texts(page, ".claim .tag")[:3] == ["passed"] * 3
    assert texts(page, "figcaption b") == ["Returns.", "Budget effort."]
    roles = [each.partition(",")[0] for each in texts(page, "h4")]
    assert roles == ["Best episode 1", "Median episode 0", "Worst episode 2"]
    events = [
        "episode_initialized",
        "episode_running",
        "D(p,e,0)",
        "step 1",
        "step 2",
        "episode_completed",
        "closure",
    ]
    assert texts(page, ".timeline code") == events * 3
    assert f"{run.episodes[1].observations[0, 1]:.3g}" in texts(page, "tr:has(.withheld)")[0]
    assert gym.__version__ in texts(page, ".platform dd")
    assert str(Path.cwd()) not in page.content()
    page.evaluate("Promise.all([...document.querySelectorAll('video')].map(video => video.play()))")
    assert page.evaluate("[...document.querySelectorAll('video')].map(video => video.videoWidth)") == [46] * 3


def test_names_and_messages_with_markup_stay_text(opened):
    env = type(MARKUP + "$\\frac", (Pays,), {})
    name = "<b onclick='x'>\"&lt;"
    run = scored([1, CRASH], name, lambda: env(), policy_id=MARKUP, message=MARKUP + "x" * 200)
    page = opened(raes_gym.report([run, run], "report.html"))
    for selector, text in (("h1", name), ("h2 code", MARKUP), (".task h3", MARKUP), ("dd", MARKUP)):
        assert any(text in each for each in texts(page, selector))
    assert page.locator("script, [onerror], [onclick]").count() == 0
    assert page.title() == f"Results of {name}, {name}"


def test_several_runs_are_compared_and_training_runs_are_curves(opened):
    runs = [
        scored([1, 2, 10, 20], "a/run", [PAYS, OTHER], 2),
        scored([2, 3, 30, 40], "b/run", [PAYS, OTHER], 2),
        scored([5], "c/run", keep="digests"),
        recorded(range(9), "d/run", gym.make(PAYS, goal=4), keep="actions"),
        recorded([3] * 4, "e/run", gym.make(PAYS, goal=4)),
    ]
    page = opened(raes_gym.report(runs, "report.html", videos=False))
    assert texts(page, "h1") == ["Results of 5 runs"]
    assert texts(page, "[data-label='Gain in return'] b") == ["1.000", "4.000", "20.00", "0.1500"]
    assert texts(page, ".task h3") == [PAYS, OTHER, f"{PAYS}, training", "Aggregate"]
    assert texts(page, ".key") == ["a/run", "b/run", "c/run", "a/run", "b/run", "d/run", "e/run"]
    assert texts(page, "#run-4 figcaption b") == ["Training curve.", "Success.", "Returns."]
    assert texts(page, "#run-4 .claim .tag")[:3] == ["passed", "passed", "not checked"]


def test_many_runs_are_paired_by_task_and_keep_their_colours_apart(opened):
    runs = [scored([k, k + 1], f"run-{k}", (PAYS, OTHER)[k % 2]) for k in range(9)]
    runs.append(scored([1, 2], "limited", max_steps=5))
    page = opened(raes_gym.report(runs, "report.html", videos=False))
    assert texts(page, "h1") == ["Results of 10 runs"]
    assert texts(page, ".task:nth-of-type(2) th bdi") == ["run-1", "run-3", "run-5", "run-7"]
    assert texts(page, ".task:nth-of-type(2) [data-label='Gain in return'] b") == ["2.000", "4.000", "6.000"]
    assert "run-0, which differs in max_steps: 100000 against 5" in texts(page, ".remark")[0]
    assert len({each.get_attribute("style") for each in page.locator("h2 .swatch").all()}) == 10
    assert not page.locator("#run-4").is_visible()
    page.get_by_role("link", name="run-3").click()
    assert page.locator("#run-4").is_visible()


def test_a_transcript_is_shown_as_text_with_its_tokens(opened, cli):
    env = raes_gym.RaesWrapper(gym.make(PAYS, length=2), "run")
    env.reset(seed=0)
    for said in (MARKUP, "so\x1b[2J\ndigest  forged"):
        env.slot.empty_buffer()
        env.slot.episodes.note(0, TRANSCRIPT, said)
        env.slot.episodes.note(0, USAGE, '{"input_tokens": 700, "output_tokens": 4}')
        env.step(np.ones(1))
    env.close()
    page = opened(raes_gym.report("run", "report.html", videos=False))
    assert texts(page, ".transcript dd")[:2] == [MARKUP, "(tokens: 700 in, 4 out, self-reported)"]
    _, shown = cli("show", "run", "--episode", 0)
    assert "step 2  so\\x1b[2J\\ndigest  forged" in shown
    assert "1,400 in, 8 out, self-reported" in shown


def test_a_damaged_run_shows_no_score_and_an_incomplete_one_says_so(opened):
    support.flip_a_reward(scored([1234.5, 1234.5], "damaged"), 1234.5)
    support.unfinished(scored([1], "empty"))
    report = raes_gym.report(["damaged", "empty"], "report.html")
    page = opened(report)
    assert not report.ok
    assert texts(page, "#run-1 .claim .tag")[:3] == ["failed", "not checked", "not checked"]
    assert texts(page, ".scores td b, #run-1 figure, #run-1 dl") == []
    assert "shard 0 is unknown" in " ".join(texts(page, "#run-2 .note"))


def test_where_nothing_can_render_the_page_says_what_to_install(opened, monkeypatch):
    monkeypatch.setattr(video, "opengl_backend", lambda preferred: None)
    report = raes_gym.report(raes_gym.evaluate("InvertedPendulum-v5", "random", 1), "report.html")
    (note,) = texts(opened(report), ".no-video")
    assert "apt-get install libosmesa6" in note
    assert report.ok


def test_a_file_is_replaced_only_on_request():
    Path("report.html").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        raes_gym.report(scored([1], "run"), "report.html")
    with pytest.raises(InputError, match="inside the run"):
        raes_gym.report("run", "run/report.html")
    assert Path("report.html").read_text() == "mine"
    raes_gym.report("run", "report.html", videos=False, overwrite=True)
    assert Path("report.html").read_text().startswith("<!doctype html>")


def test_the_page_of_a_study_fits_a_phone_and_keeps_names_as_text(opened):
    groups = {name: [scored([k + len(name)]) for k in (1, 2)] for name in (MARKUP, "$\\frac$")}
    groups[MARKUP] += [recorded(range(k + 3), f"training-{k}") for k in (1, 2)]
    page = opened(SimpleNamespace(path=raes_gym.study(groups).write("study.html")))
    assert texts(page, "section:first-of-type [data-label=Group]") == list(groups)
    assert texts(page, "[data-label=IQM] b") == [f"{len(MARKUP) + 1.5:.2f}", "8.50"]
    assert texts(page, "figcaption b")[3:] == ["Performance profile", "Probability of improvement", PAYS]
    assert page.locator("script, [onerror]").count() == 0
