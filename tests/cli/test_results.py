"""The verbs show, compare, report and export."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import raes_gym
from raes_gym.verification.validators import schema_violations
from tests.hosting.conftest import bucket  # noqa: F401
from tests.results.support import (
    CRASH,
    MARKUP,
    OTHER,
    PAYS,
    Pays,
    flip_a_reward,
    recorded,
    scored,
    unfinished,
)


def test_show_prints_scores_and_what_was_resampled(cli):
    run = scored([4, 4, 4], "run", env_kwargs={"goal": 0})
    code, text = cli("show", "run")
    assert code == 0
    for line in (
        "mean return  4.000  [4.000, 4.000]",
        "100.0%  [43.9%, 100.0%]",
        "over the episodes",
        run.digest,
    ):
        assert line in text
    assert json.loads(cli("show", "run", "--json")[1])["tasks"][0]["iqm_return"]["value"] == 4


def test_show_reads_only_the_episode_tables_of_a_bucket(cli, bucket):  # noqa: F811
    (part,) = scored([4, 6], bucket.url, shard_size=2).parts
    bucket.requests.clear()
    code, text = cli("show", bucket.url, "--json")
    assert (code, json.loads(text)["tasks"][0]["mean_return"]["value"]) == (0, 5)
    assert {path for _, path in bucket.requests if "/data/" in path} == {f"/runs/a/{part.files['episodes']}"}


def test_show_takes_ranges_for_a_suite(cli):
    scored([1, 30], "run", [PAYS, OTHER], 1)
    _, text = cli("show", "run", "--normalise", f"{PAYS}=-1:1", "--normalise", f"{OTHER}=0:60", "--json")
    assert json.loads(text)["aggregate"]["mean"]["value"] == 0.75


def test_show_exits_1_on_a_run_that_is_not_complete(cli):
    unfinished(scored([1, 2], "evaluation"))
    recorded([1, 2], "recording")
    Path("recording/writers/0000/seal.json").unlink()
    for name, said in (("evaluation", "1 of 2 planned episodes"), ("recording", "was not closed")):
        code, text = cli("show", name)
        assert (code, said in text) == (1, True)


@pytest.mark.parametrize("verb", [["show"], ["show", "--episode", "0"], ["compare", "run"]])
def test_text_from_a_run_stays_text_in_the_terminal(cli, verb):
    nasty = f"{MARKUP}\x1b[2J\nmean return 9"
    scored([CRASH], "run", type(nasty, (Pays,), {}), policy_id=MARKUP, message=nasty)
    _, text = cli(*verb, "run")
    assert f"{MARKUP}\\x1b[2J\\nmean return 9" in text
    assert "\x1b" not in text
    assert "\nmean return 9" not in text


def test_show_prints_one_episodes_records(cli):
    scenario = raes_gym.write_scenario(PAYS, "s.sdl.yaml", env_kwargs={"length": 4}, hide=["1"])
    episode = recorded(range(8), "run", gym.make(PAYS, length=4), scenario=scenario).episodes[1]
    code, text = cli("show", "run", "--episode", 1)
    timeline = text.partition("RAES timeline\n")[2].partition("\n\n")[0]
    events = [
        "episode_restarted",
        "episode_running",
        "D(p,e,0)",
        "step 1",
        "...",
        "step 4",
        "episode_completed",
    ]
    assert (code, [line[2:].partition("  ")[0] for line in timeline.splitlines()]) == (
        0,
        [*events, "closure"],
    )
    records = json.loads(cli("show", "run", "--episode", -1, "--json")[1])
    assert records["behavior_history"][-1]["post_state_digest"][7:19] in timeline.splitlines()[5]
    assert (records["digest"], records["closure"]) == (episode.digest, episode.closure.to_payload())
    assert not [*schema_violations("participant-decision-surface-v2", records["decision_surface"])]


@pytest.mark.parametrize(("keep", "has_surface"), [("actions", True), ("digests", False)])
def test_an_episode_shows_the_records_that_its_kept_values_allow(cli, keep, has_surface):
    recorded([1, 1], "run", gym.make(PAYS, length=2), keep=keep)
    records = json.loads(cli("show", "run", "--episode", 0, "--json")[1])
    assert (bool(records["decision_surface"]), records["behavior_history"]) == (has_surface, None)
    assert "keep= left out" in cli("show", "run", "--episode", 0)[1]


def test_a_damaged_episode_is_not_shown(cli):
    flip_a_reward(recorded([1.5, 2.5], "run"), 2.5)
    assert [cli("show", "run", "--episode", index)[0] for index in (0, 1)] == [0, 1]


def test_show_writes_a_video(cli):
    recorded([1], "run", Pays())
    code, text = cli("show", "run", "--episode", 0, "--video", "a.mp4", "--env", "tests.results.support:Pays")
    assert (code, "Wrote" in text, Path("a.mp4").read_bytes()[4:8]) == (0, True, b"ftyp")


def test_compare_exits_1_only_where_runs_should_be_identical_and_are_not(cli):
    scored([1, 2], "a", policy_id="one"), scored([2, 3], "b"), scored([1, 3], "c", policy_id="one")
    code, text = cli("compare", "a", "b")
    assert (code, "B - A        1.000  [1.000, 1.000]  over 2 pairs" in text) == (0, True)
    code, text = cli("compare", "a", "c", "--json")
    assert (code, json.loads(text)["first_difference"]["episodes"]) == (1, [1, 1])


def test_report_exits_1_if_a_run_does_not_verify(cli):
    scored([1], "sound"), flip_a_reward(scored([1.5], "damaged"), 1.5)
    assert cli("report", "sound", "--out", "a.html", "--no-videos")[0] == 0
    code, text = cli("report", "sound", "damaged", "--out", "b.html", "--no-videos")
    assert (code, "damaged did not verify" in text, Path("b.html").exists()) == (1, True, True)


@pytest.mark.parametrize(
    ("options", "file"),
    [
        (["raes"], "task-0/experiment/run.json"),
        (["minari"], "raes_gym-armreach-v0-v0/data/main_data.hdf5"),
        (["archetype", "--operation-id", "mine"], "manifest.arrow"),
    ],
)
def test_export_writes_each_format(cli, options, file):
    raes_gym.evaluate("raes_gym/ArmReach-v0", "expert", 1, out="run")
    assert cli("export", "run", "--out", "out", "--format", *options)[0] == 0
    assert Path("out", file).stat().st_size
    assert cli("export", "run", "--out", "out", "--format", *options)[0] == 2


def test_exporting_an_incomplete_run_says_so(cli):
    unfinished(scored([1, 2], "run"))
    code, text = cli("export", "run", "--format", "minari", "--out", "out")
    assert (code, "incomplete" in text) == (1, True)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("show nowhere", "There is no run"),
        ("show run --episode 5", "no episode 5"),
        ("show run --video a.mp4", "--episode 0"),
        ("show run --normalise Hopper-v5", "TASK=LOW:HIGH"),
        ("compare run nowhere", "There is no run"),
        ("report run --out .", "not a file"),
        ("export run --format csv --out out", "Choose one of raes, minari"),
        ("export run --format raes --out out --frames 8", "no option frames"),
        ("export run --format minari --out out --view all", "participant, simulator"),
        ("export run --format archetype --out out", "v1"),
    ],
)
def test_mistakes_exit_2_with_a_remedy_and_leave_nothing(cli, line, said):
    scored([1], "run")
    code, text = cli(*line.split())
    assert (code, said in text) == (2, True), text
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("line", "package", "module", "extra"),
    [
        ("report run --out a.html", "jinja2", "report", "report"),
        ("export run --format minari --out out", "h5py", "exports.minari_export", "minari"),
    ],
)
def test_a_missing_extra_is_named(cli, monkeypatch, line, package, module, extra):
    scored([1], "run")
    monkeypatch.setitem(sys.modules, package, None)
    for name in [each for each in sys.modules if each.startswith(f"raes_gym.results.{module}")]:
        monkeypatch.delitem(sys.modules, name)
    code, text = cli(*line.split())
    assert (code, f'".[{extra}]"' in text) == (2, True)
