"""Minari's own reader judges its datasets. The other formats are judged in tests/contracts and hosting."""

import contextlib
import errno
import json
import shutil
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest

import raes_gym
from raes_gym.core.batches import stack
from raes_gym.core.errors import DamagedRun, InputError, NotStored, RaesGymError, StorageError
from raes_gym.results.exports import formats, minari_export
from tests.results.support import CRASH, OTHER, PAYS, Pays, flip_a_reward, recorded, scored
from tests.toy import SPACES, Sampler, play

UNHELD = {"dict": "HDF5", "sequence": "Sequence", "graph": "Graph", "one_of": "OneOf", "nested": "Sequence"}
HELD = {name: SPACES[name] for name in SPACES.keys() - {*UNHELD, "stacked", "edgeless"}} | {
    "keys": gym.spaces.Dict(z=SPACES["tuple"], a=SPACES["text"]),
    "camera": gym.spaces.Box(0, 255, (64, 64, 3), np.uint8),  # which Minari would store as lossy JPEG
}


@pytest.fixture(autouse=True)
def _datasets_here(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def as_minari(run, **options):
    run.export("datasets/mine-v0", "minari", **options)
    return minari.load_dataset("mine-v0")


def everything_here():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_minari_reads_equal_values_and_recovers_the_env():
    run = raes_gym.evaluate("Hopper-v5", lambda observation: np.tanh(observation[:3] * 9), 4, max_steps=12)
    dataset = as_minari(run)
    assert dataset.total_steps == sum(each.steps for each in run.episodes)
    metadata = dataset.storage.get_episode_metadata(range(4))
    env = dataset.recover_environment()
    for theirs, noted, ours in zip(dataset, metadata, run.episodes, strict=True):
        for name in ("observations", "actions", "rewards"):  # float64 actions, in a float32 space
            np.testing.assert_array_equal(getattr(theirs, name), getattr(ours, name), strict=True)
        assert theirs.terminations.tolist() == [False] * (ours.steps - 1) + [ours.ending == "terminated"]
        assert theirs.truncations.tolist() == [False] * (ours.steps - 1) + [ours.ending == "truncated"]
        assert (noted["episode_id"], noted["ending"]) == (ours.episode_id, ours.ending)
        np.testing.assert_array_equal(env.reset(seed=noted["seed"])[0], theirs.observations[0])


@pytest.mark.parametrize("name", sorted(HELD))
def test_every_space_that_minari_has_comes_back_equal(name):
    with raes_gym.RaesWrapper(Sampler(HELD[name]), record="run") as env:
        seen = play(env)
    run = raes_gym.open_run("run")
    dataset = as_minari(run)
    assert dataset.observation_space == HELD[name]
    np.testing.assert_equal(dataset[0].observations, stack(HELD[name], [each[0] for each in seen]))
    np.testing.assert_equal(dataset[0].actions, run.episodes[0].actions)


@pytest.mark.parametrize("name", UNHELD)
def test_a_space_that_minari_lacks_is_refused(name):
    with raes_gym.RaesWrapper(Sampler(SPACES[name]), record="run") as env:
        play(env)
    with pytest.raises(InputError, match=UNHELD[name]):
        as_minari(raes_gym.open_run("run"))


def test_under_a_scenario_the_dataset_holds_the_participants_view_unless_asked():
    scenario = raes_gym.write_scenario(
        PAYS, "s.sdl.yaml", env_kwargs={"length": 2}, hide=["1", "reward"], show_info=["height"]
    )
    run = scored([3, 4], env=scenario, episodes=1, info_keys=["word"])
    dataset = as_minari(run)
    assert (dataset[0].observations.tolist(), dataset[0].rewards.tolist()) == ([[0], [1], [2]], [0, 0])
    np.testing.assert_equal(dataset[0].infos, {"height": [np.nan, 2, 4]})
    stored = b"".join(path.read_bytes() for path in Path("datasets/mine-v0/data").iterdir())
    (episode,) = run.episodes
    for secret in (episode.observations[0, 1], np.int64(episode.seed)):
        assert secret.tobytes() not in stored
    assert dataset.env_spec is None

    run.export("datasets/whole-v0", "minari", view="simulator")
    (whole,) = minari.load_dataset("whole-v0")
    np.testing.assert_equal((whole.observations, whole.rewards), (episode.observations, [3, 4]))
    assert whole.infos["word"].tolist() == [b"null", b'"up"', b'"up"']


def test_a_suite_becomes_a_dataset_for_each_task_that_minari_lists():
    remarks = scored([1, CRASH, 3, 4], env=[PAYS, OTHER], episodes=2).export("datasets/suite", "minari")
    found = {name: each["total_episodes"] for name, each in minari.list_local_datasets().items()}
    assert found == {"suite/resultspays-v0-v0": 1, "suite/resultsother-v0-v0": 2}
    assert "load_dataset('suite/resultspays-v0-v0')" in remarks[0]
    assert "Left out 1 episode without a step" in remarks[-1]


def test_the_remark_says_how_to_open_a_dataset_anywhere(monkeypatch):
    (remark,) = scored([7]).export("elsewhere", "minari")
    assert f"MINARI_DATASETS_PATH={Path('elsewhere').resolve()}," in remark
    monkeypatch.setenv("MINARI_DATASETS_PATH", "elsewhere")
    assert minari.load_dataset(remark.split("'")[1])[0].rewards.tolist() == [7]


def test_observations_that_were_not_kept_are_restored_by_replay():
    whole = recorded(range(5), "whole", Pays(length=2))
    lean = recorded(range(5), "lean", Pays(length=2), keep="actions")
    with pytest.raises(RaesGymError, match="Pass the env"):
        as_minari(lean)
    with pytest.raises(RaesGymError, match="differs"):
        as_minari(lean, env=Pays(length=3))
    dataset = as_minari(lean, env=lambda: Pays(length=2))
    np.testing.assert_equal(
        [each.observations for each in dataset], [each.observations for each in whole.episodes]
    )
    assert dataset[2].truncations.tolist() == [True]  # interrupted
    with pytest.raises(NotStored, match="keep='digests'"):
        recorded([1], "bare", keep="digests").export("out", "minari")


@pytest.mark.parametrize("format", ["raes", "minari", "archetype"])
def test_a_damaged_run_is_not_exported(format):
    run = scored([1.5, 2.5], "run")
    flip_a_reward(run, 2.5)
    before = everything_here()
    with pytest.raises(DamagedRun, match="was changed"):
        run.export("new/out", format)
    assert everything_here() == before


@pytest.mark.parametrize(
    ("out", "reason"),
    [
        ("full", "not an empty"),
        ("full/notes", "not an empty"),
        ("run/out", "inside the run"),
        ("s3://a/b", "local"),
    ],
)
def test_an_export_never_writes_over_or_among_other_files(out, reason):
    run = scored([1], "run")
    Path("full").mkdir()
    Path("full/notes").write_text("mine")
    before = everything_here()
    with pytest.raises(InputError, match=reason):
        run.export(out, "minari")
    assert everything_here() == before


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), StorageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_an_export_that_fails_midway_leaves_nothing(failure, raised, monkeypatch):
    def fail(*_):
        raise failure

    run = scored([1, 2], "run")
    before = everything_here()
    monkeypatch.setattr(minari_export, "_metadata", fail)
    with pytest.raises(raised):
        run.export("new/out", "minari")
    assert everything_here() == before


def test_the_export_stops_before_hdf5_meets_a_full_disk(monkeypatch):
    run = recorded(range(3), "run")
    monkeypatch.setattr(minari_export, "_SPARE_BYTES", shutil.disk_usage(".").total)
    with pytest.raises(StorageError, match="Free some space"):
        as_minari(run)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_raes_records_are_the_same_from_observations_that_replay_restored():
    for keep in ("all", "actions"):
        recorded(range(2), keep, Pays(length=2), keep=keep).export(f"{keep}-raes", "raes", env=Pays(length=2))
    whole, lean = (
        {p.relative_to(d): p.read_bytes() for p in d.rglob("*.json")} for d in Path().glob("*-raes")
    )
    assert whole == lean != {}


def test_files_that_appear_meanwhile_are_not_replaced(monkeypatch):
    def intrude(*_):
        Path("out/notes").write_text("mine")
        return {}

    Path("out").mkdir()
    monkeypatch.setattr(minari_export, "_metadata", intrude)
    with pytest.raises(StorageError):
        scored([1]).export("out", "minari")
    assert everything_here() == {Path("out"): False, Path("out/notes"): b"mine"}


def swung(options):
    with raes_gym.make("Pendulum-v1", record="run", max_episode_steps=1) as env:
        env.reset(seed=7, options=options)
        env.step(np.zeros(1, np.float32))
    return raes_gym.open_run("run")


def test_the_seed_and_the_reset_options_give_the_episode_again():
    dataset = as_minari(
        swung({"x_init": np.array(0.1), "y_init": 0.2, "more": {"name": "a", "list": [1, 2]}})
    )
    (noted,) = dataset.storage.get_episode_metadata([0])
    assert (noted["options"]["y_init"], noted["options"]["more"]["list"].tolist()) == (0.2, [1, 2])
    again, _ = dataset.recover_environment().reset(seed=int(noted["seed"]), options=noted["options"])
    np.testing.assert_array_equal(again, dataset[0].observations[0])


def test_options_that_minari_cannot_hold_take_the_seed_with_them():
    remarks = swung({"x_init": 0.1, "goal": None}).export("datasets/mine-v0", "minari")
    (noted,) = minari.load_dataset("mine-v0").storage.get_episode_metadata([0])
    assert not {"seed", "options"} & noted.keys()
    assert json.loads(noted["reset_options"]) == {"x_init": 0.1, "goal": None}
    assert "reset options of 1 episode" in remarks[1]


@pytest.mark.parametrize("format", ["raes", "archetype", "minari"])
def test_every_format_moves_the_progress_bar(format, monkeypatch):
    counts = []
    monkeypatch.setattr(formats, "progress", lambda label, total: contextlib.nullcontext(counts.append))
    raes_gym.evaluate("raes_gym/ArmReach-v0", "random", 2, max_steps=2).export("out", format)
    assert counts == [1, 1]
