"""Studies and leaderboards of runs whose scores are written down here."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import trim_mean

import raes_gym
from raes_gym import study
from raes_gym.core import dealing
from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.results.intervals import Estimate
from raes_gym.results.studies import leaderboard, reading, statistics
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

# The thresholds are 10 and 100, so A scores .1 .2 .3 and .4 .5 1.6, and B .3 .5 .7 and .5 .6 .7.
RETURNS = {"A": [(1, 40), (2, 50), (3, 160)], "B": [(3, 50), (5, 60), (7, 70)]}
NASTY = [MARKUP, "=HYPERLINK(1)", "a;@b", "[x] TD(λ) é 中 50%_#&$~^\\input{/x} | -- *", "two\nlines\x1b[2J"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A's runs are suites, and B has one for each task."""
    home = tmp_path_factory.mktemp("runs")
    for seed, returns in enumerate(RETURNS["A"]):
        scored(returns, home / f"A-{seed}", [PAYS, OTHER], 1, tags={"algorithm": "A"})
    for seed, returns in enumerate(RETURNS["B"]):
        for task, each in zip((PAYS, OTHER), returns, strict=True):
            scored([each - 1, each + 1], home / f"B-{seed}-{task}", task, seed=seed, tags={"algorithm": "B"})
    (home / "A-0.zip").touch()
    return home


@pytest.fixture(scope="module")
def found(home):
    return study({"A": home / "A-*", "B": home / "B-*"})


def test_the_aggregates_are_over_runs_and_tasks(found):
    values = [getattr(found, name)["A"].value for name in statistics.AGGREGATES]
    assert values == pytest.approx([0.35, 3.1 / 6, 3.1 / 6, 3.5 / 6])
    assert (found.mean["B"].low, found.mean["B"].high) == pytest.approx((0.45, 0.65), abs=0.017)
    assert found.by_task["B"][OTHER] == Estimate(60, pytest.approx(50), pytest.approx(70))
    assert found.seeds == {"A": 3, "B": 3}
    assert (found.profiles["A"].value[0], found.profiles["A"].value[-1]) == (1, 0)
    assert "over the 3 training runs of each task, with 10,000 resamples" in " ".join(str(found).split())


def test_the_probability_of_improvement_counts_ties_as_half(found):
    gain, loss = found.probability_of_improvement("B", "A"), found.probability_of_improvement("A", "B")
    assert gain.value == pytest.approx((8.5 + 5.5) / 18)
    assert (gain.low, gain.high) == pytest.approx((1 - loss.high, 1 - loss.low))
    with pytest.raises(InputError, match="These do: 'A', 'B'"):
        found.probability_of_improvement("A", "C")


def test_the_bootstrap_draws_each_task_s_runs_apart():
    rng = np.random.default_rng(1)
    scores = rng.random((6, 1)) + np.arange(5)  # whole rows would spread over twice as far
    drawn = (np.take_along_axis(scores, rng.integers(6, size=(6, 5)), 0) for _ in range(2000))
    ends = np.quantile([trim_mean(each, 0.25, axis=None) for each in drawn], [0.025, 0.975])
    iqm = statistics.aggregates(scores, 5000)["iqm"]
    assert (iqm.low, iqm.high) == pytest.approx(ends, abs=np.ptp(ends) / 12)


def test_a_tag_groups_runs_in_whichever_order(home, found):
    tagged = study(sorted(home.glob("*/"), reverse=True), by="algorithm")
    assert tagged.mean["A"].value == pytest.approx(found.mean["A"].value)
    assert study({"A": sorted(home.glob("A-?"), reverse=True)}).iqm["A"] == found.iqm["A"]
    with pytest.raises(InputError, match="no tag 'algo'; its tags are 'algorithm'"):
        study(home / "*", by="algo")


def test_workers_read_the_same_study(home, found, monkeypatch):
    monkeypatch.setattr(reading, "_START", 1)
    monkeypatch.setattr(dealing, "usable_cores", lambda: 2)
    assert study({"A": home / "A-*", "B": home / "B-*"}).to_json() == found.to_json()


def test_a_worker_finds_a_damaged_entrant(monkeypatch):
    monkeypatch.setattr(leaderboard, "_RUNS_WHILE_RAES_LOADS", 0.5)
    monkeypatch.setattr(dealing, "usable_cores", lambda: 2)
    for name in "AB":
        raes_gym.evaluate("CartPole-v1", lambda _, name=name: int(name == "A"), 1, out=name)
    stream = next(path for path in Path("B/data").iterdir() if b"total_reward" not in path.read_bytes())
    stream.write_bytes(stream.read_bytes() + b"\0")
    standings = study({"A": "A", "B": "B"}).leaderboard
    assert [(each.entrant, each.rank, each.unranked) for each in standings] == [
        ("A", 1, None),
        ("B", None, "its integrity claim did not pass"),
    ]


def test_tasks_are_averaged_on_raw_returns_only_on_request():
    runs = {"A": [scored([k, 10 * k], env=[Pays, OTHER], episodes=1) for k in (1, 2)]}
    with pytest.raises(InputError, match="no common scale"):
        study(runs)
    assert (study(runs, "raw").mean["A"].value, study(runs, "raw").optimality_gap) == (8.25, {})
    assert study(runs, {"Pays": (1, 2), OTHER: (0, 20)}).mean["A"].value == 0.625


def test_one_seed_gets_no_interval(home):
    found = study({"A": home / "A-0", "B": home / "B-*"})
    assert (found.iqm["A"].low, found.profiles["A"].low, found.by_task["A"][PAYS].low) == (None,) * 3
    assert (found.probability_of_improvement("A", "B").low, found.improvements) == (None, {})
    assert found.iqm["B"].low is not None


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"env_kwargs": {"goal": 3}}, "argument goal: the default against 3"),
        ({"max_steps": 7}, "max_steps: 100000 against 7"),
        ({"success": "any"}, "different rules: success at step: last against any"),
        ({"env": OTHER}, f"A has no evaluation of '{OTHER}'"),
        ({"fault_return": 5}, "fault_return is 0.0 against 5.0"),
        ({}, "1 episode ended in a fault"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(options, named):
    ours = [scored([k, 2], f"a{k}", fault_return=0) for k in (1, 2)]
    with pytest.raises(InputError) as refusal:
        study({"A": ours, "B": [scored([k, CRASH], f"b{k}", **options) for k in (1, 2)]})
    assert named in str(refusal.value)


def test_a_missing_seed_and_a_run_given_twice_are_refused(home):
    with pytest.raises(InputError, match=f"B has 3 evaluations of {PAYS}, and 2 of {OTHER}"):
        study({"B": [home / "B-[01]-*", home / f"B-2-{PAYS}"]})
    shutil.copytree(home / "A-0", "copy")
    for groups in ({"A": [home / "A-*", "copy"]}, {"A": home / "A-*", "again": home / "A-1"}):
        with pytest.raises(InputError, match="A run is given twice"):
            study(groups)
    with pytest.raises(InputError, match="One policy is given twice"):
        study({"A": [scored([k], seed=k, policy_id="sb3:" + "f" * 64) for k in (1, 2)]})


def test_training_runs_may_arrive_at_equal_episodes():
    found = study({"A": [scored([5], f"a{k}") for k in range(2)]})
    assert found.iqm["A"] == Estimate(5, 5, 5)
    assert any("equal episodes" in note for note in found.notes)


def test_faults_count_as_in_any_score():
    runs = [scored([4, each], f"a{each}", fault_return=-10) for each in (CRASH, 6)]
    assert study({"A": runs}).mean["A"].value == 1
    plays = ([CRASH, CRASH], [9, CRASH])  # the first never reports success
    assert study({"A": [scored(each, env_kwargs={"goal": 5}) for each in plays]}).mean["A"].value == 0.25


def test_incomplete_and_damaged_runs_are_refused():
    with pytest.raises(InputError, match="1 of 2 planned episodes"):
        study({"A": [unfinished(scored([1, 2], "cut", shard_size=1)), scored([1, 2])]})
    scored([1, 2], "lost", shard_size=1)
    shutil.rmtree("lost/shards/00000")
    with pytest.raises(DamagedRun, match="lost is damaged"):
        study({"A": "lost"})


def test_recordings_give_curves_over_the_steps_that_every_seed_reached():
    for out, slope, steps in (("a0", 1, 10), ("a1", 3, 20)):
        recorded(slope * np.repeat(np.arange(1, steps // 2 + 1), 2), out, gym.make(PAYS, length=2))
    found = study({"A": "a?"})
    band = found.curves["A"][PAYS]
    assert band.x == tuple(range(2, 11))
    assert np.array([band.low, band.value, band.high]) == pytest.approx(np.outer([1, 2, 3], band.x))
    assert "stops with its shortest run, at 10 steps" in found.notes[0]
    assert found.write("curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_writes_every_format_and_lists_each_digest(home, cli):
    code, text = cli("study", "--group", f"lr=1={home}/A-*", "--group", f"B={home}/B-*", "--out", "paper")
    assert (code, "lr=1   3      0.350 [" in text) == (0, True), text
    figures = [
        f"{name}.{kind}" for name in ("aggregates", "improvement", "profiles") for kind in ("pdf", "png")
    ]
    tables = [f"study.{kind}" for kind in ("csv", "html", "json", "md", "tex")]
    assert sorted(path.name for path in Path("paper").iterdir()) == figures + tables
    digests = [raes_gym.open_run(each).digest for each in home.glob("*/")]
    for shown in (text, *(Path("paper", name).read_text() for name in tables)):
        assert all(digest in shown for digest in digests)
        assert str(home) not in shown
    assert json.loads(Path("paper/study.json").read_text())["iqm"]["lr=1"]["value"] == pytest.approx(0.35)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "runs by name"),
        ("--group run", "NAME=GLOB"),
        ("--group A=nothing*", "No directory matches"),
        ("--group A=run other", "Quote each pattern"),
        ("--group A=run --out a.docx", ".tex"),
        ("--group A=run --out run/a.md", "inside the run"),
        ("--group A=run --resamples 0", "resamples"),
        ("--group A=run --replay", "form none"),
    ],
)
def test_mistakes_exit_2_with_a_remedy(cli, line, said):
    scored([1], "run")
    code, text = cli("study", *line.split())
    assert (code, said in text) == (2, True), text


@pytest.fixture(scope="module")
def nasty():
    return study({name: [scored([-k - number]) for k in (1, 2)] for number, name in enumerate(NASTY)})


def test_names_stay_text_in_every_format(nasty):
    rows = list(csv.DictReader(io.StringIO(nasty.write("a.csv").read_text("utf-8"))))
    assert [row["group"] for row in rows[1:3]] == ["'=HYPERLINK(1)", "a;'@b"]
    assert rows[0]["value"] == "-1.5"
    markdown = nasty.write("a.md").read_text("utf-8")
    assert r"\<script\>" in markdown
    assert r"\| -- \* | 2 | -4.500 [-5.000, -4.000] |" in markdown
    assert r"50\%\_\#\&\$" in nasty.write("a.tex").read_text("utf-8")
    assert "<script" not in nasty._repr_html_()
    assert str(nasty).replace("\n", "").isprintable()
    assert "two\\nlines" in str(nasty)


@pytest.mark.latex
def test_the_latex_compiles_and_shows_names_as_they_are(nasty):
    nasty.write("table.tex")
    preamble = r"\documentclass{article}\usepackage{booktabs, graphicx}"
    Path("paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    for shown in ("<script>alert(1)</script>", "[x] TD(λ)", "(U+4E2D)", "\\input{/x}"):
        assert shown in text
    assert "Overfull" not in Path("paper.log").read_text(errors="replace")


SEED = 918273645
SPREAD = np.arange(0, 800, 100)


def test_a_leaderboard_ranks_by_pairs_and_gives_nothing_away(cli):
    plays = {
        "level": SPREAD,
        "wobbly": SPREAD + np.tile([-1, 1.2], 4),
        "best": SPREAD + np.tile([5, 6], 4),  # far within the others' own intervals
        "crashed": [*SPREAD[1:], CRASH],
        "cheat": SPREAD + 1234.5,
    }
    runs = {
        name: scored(
            list(each), f"{name}-{SEED}", seed=SEED, message="secret", policy_id=name, tags={"s": SEED}
        )
        for name, each in plays.items()
    }
    flip_a_reward(runs["cheat"], 1234.5)
    code, text = cli("study", *(f"--group={name}={name}-*" for name in plays), "--out", "board")
    board = json.loads(Path("board/study.json").read_text())["leaderboard"]
    assert [(each["entrant"], each["rank"], each["tied_with"]) for each in board] == [
        ("best", 1, []), ("wobbly", 2, ["level"]), ("level", 2, ["wobbly"]),
        ("crashed", None, []), ("cheat", None, []),
    ]  # fmt: skip
    assert (code, board[0]["score"]["value"], board[4]["claims"]["integrity"]) == (1, 355.5, "failed")
    assert "1 episode ended in a fault" in board[3]["unranked"]
    secrets = [str(SEED), "secret", str(runs["best"].episodes[0].seed)]
    for shown in (text, *(path.read_text() for path in Path("board").glob("study.*"))):
        assert [each for each in secrets if each in shown] == []


def test_entrants_with_other_seeds_are_not_ranked():
    found = study({name: scored([1, 2], name, seed=seed) for seed, name in enumerate("ab")})
    assert (found.leaderboard, found.iqm["a"].low) == ((), None)
    assert "evaluated with different seeds" in found.notes[0]


def test_a_leaderboard_says_whose_signature_was_proven():
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from raes_gym.verification.signature import key_id, sign

    key = Ed25519PrivateKey.generate()
    Path("key.pem").write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    Path("public.pem").write_bytes(public)
    sign(scored([1, 2], "signed"), "key.pem")
    scored([3, 4], "bare")
    entrants = {"signed": "signed", "bare": "bare"}
    assert f"{key_id('public.pem')[:16]} (not proven)" in str(study(entrants))
    signed, bare = study(entrants, signer="public.pem").leaderboard
    assert (signed.rank, signed.signers, signed.claims["signature"]) == (1, (key_id("public.pem"),), "passed")
    assert (bare.rank, bare.signers, bare.unranked) == (None, (), "its signature claim did not pass")
