"""Runs as people keep them: on odd file systems, in archives and git, and among other files."""

import errno
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raes_gym
from raes_gym import InputError, StorageError, open_run
from raes_gym.runs import local_files
from raes_gym.runs.arrow_columns import column_of_values
from raes_gym.runs.store import LocalStore
from raes_gym.runs.tags import checked_tags
from raes_gym.verification.integrity import integrity_problems, stray_files
from tests.evaluation.support import resets, walk
from tests.toy import play

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1"


def record(where="run"):
    with raes_gym.make("CartPole-v1", where) as env:
        play(env)


def problems(where="run"):
    return list(integrity_problems(open_run(where)))


def refusing(number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.fixture(params=[errno.EPERM, errno.ENOTSUP])
def no_links(request, monkeypatch):
    monkeypatch.setattr(os, "link", refusing(request.param))


def test_recording_and_evaluating_need_no_hard_links(no_links):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, ["recording"] * 8))
    assert (len(open_run("recording").parts), problems("recording")) == (8, [])
    assert walk(workers=1).verify().ok
    assert set(resets().values()) == {1}
    assert sorted(path.name for path in Path("run").rglob(".*")) == [".gitattributes", ".gitignore"]


def race(name, start):
    start.wait()
    won = [key for key in range(150) if LocalStore("store").create(str(key), name.encode() * 1000)]
    assert all(len(LocalStore("store").read(str(key))) == 1000 for key in range(150))
    Path(name).write_text(" ".join(map(str, won)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_without_hard_links_each_key_has_one_winner(no_links):
    forking = multiprocessing.get_context("fork")
    start = forking.Barrier(4)
    racers = [forking.Process(target=race, args=(name, start)) for name in "abcd"]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    winners = sorted((int(key), name) for name in "abcd" for key in Path(name).read_text().split())
    assert winners == [(key, Path(f"store/{key}").read_text()[0]) for key in range(150)]


def test_without_hard_links_a_killed_winner_stands_and_blocks_nobody(no_links, monkeypatch):
    store = LocalStore("store")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(local_files, "_complete", lambda *_: sys.exit())
        store.create("key", b"first")
    assert store.read("key") is None
    assert (store.create("key", b"second"), store.read("key")) == (False, b"first")


def test_a_run_survives_a_zip_and_a_path_that_is_not_utf_8():
    digest, place = walk(workers=1).digest, os.fsdecode(b"caf\xe9")
    shutil.unpack_archive(shutil.make_archive("archive", "zip", "run"), place)
    verification = open_run(place).verify()
    assert (verification.ok, verification.digest) == (True, digest)
    assert len(open_run(place).episodes[0].observations)
    with pytest.raises(InputError, match="unpack it"):
        open_run("archive.zip")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("rule", ["", "* text eol=crlf"])
def test_a_run_survives_git_on_windows(rule):
    walk("project/run", workers=1)
    Path("project/.gitignore").write_text("data/\n")
    Path("project/.gitattributes").write_text(rule)
    shutil.copytree(VERSION_1 / "training", "project/old")
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in ("-C project init", "-C project add .", "-C project commit -m run", "clone project clone"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    assert open_run("clone/run").verify().ok
    assert Path("clone/old/run.json").read_bytes().endswith(b"\r\n")
    assert rule or problems("clone/old") == []


def test_stray_files_are_named_and_block_nothing():
    strays = [
        "Thumbs.db",
        "data/notes.txt",
        "model.zip",
        "writers/0000 copy/header.json",
        "writers/0000/Thumbs.db",
        "writers/0007/Thumbs.db",
    ]
    Path("run").mkdir()
    Path("run/Thumbs.db").touch()
    env = raes_gym.make("CartPole-v1", "run")
    for key in strays:
        Path("run", key).parent.mkdir(parents=True, exist_ok=True)
        Path("run", key).write_bytes(b"{}")
    with env:
        play(env)
    record()
    run = open_run("run")
    assert (stray_files(run), run.writer_numbers) == (strays, [0, 1])
    assert run.verify(replay=True).ok


def test_an_evaluation_resumes_among_stray_files_and_windows_line_ends():
    digest = walk(workers=1).digest
    shutil.rmtree("run/shards/00001")
    Path("run/manifest.json").unlink()
    Path("run/run.json").write_bytes(Path("run/run.json").read_bytes().replace(b"\n", b"\r\n"))
    for key in ("model.zip", "shards/Thumbs.db", "shards/00000/start-00.json", "data/Thumbs.db"):
        Path("run", key).write_bytes(b"x")
    assert walk(workers=1).digest == digest


def test_a_file_under_a_name_of_ours_is_no_stray():
    record()
    Path("run/manifest.json").write_text("{}")
    assert problems() == ["manifest.json is no part of this run."]


@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_copied_renumbered_or_foreign_writer_fails(is_sealed):
    for where in ("run", "other", "other"):
        record(where)
    for path in [] if is_sealed else Path().glob("*/writers/*/seal.json"):
        path.unlink()
    shutil.copytree("run/writers/0000", "run/writers/0001")
    assert problems() == ["writers/0001 was written as writer 0, and has been copied or renamed."]
    shutil.rmtree("run/writers/0001")
    shutil.move("other/writers/0001", "run/writers/0001")
    assert "writers/0001" in problems()[0]
    assert "another run" in problems()[0]
    Path("other/writers/0000").rename("other/writers/0001")
    assert len(problems("other")) == 2


def test_a_copied_writer_of_version_1_fails():
    shutil.copytree(VERSION_1 / "training", "run")
    copy = f"writers/{len(open_run('run').parts):04}"
    shutil.copytree("run/writers/0000", f"run/{copy}")
    assert problems() == [f"{copy} holds the episodes of another writer: it has been copied or renamed."]


@pytest.mark.parametrize("spare", range(4))
def test_a_lack_of_descriptors_is_no_damage(spare):
    record()
    run, limits, held = open_run("run"), resource.getrlimit(resource.RLIMIT_NOFILE), []
    assert not problems()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many"):  # noqa: PT012
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(spare):
            os.close(held.pop())
        try:
            found = list(integrity_problems(run))
        except StorageError as error:
            found = str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        list(map(os.close, held))
    assert (spare and found == []) or "Too many open files. Raise the limit" in found


def test_a_lack_of_memory_is_no_damage(monkeypatch):
    record()

    def refuse(*_):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    monkeypatch.setattr(pa.ipc, "read_record_batch", refuse)
    with pytest.raises(StorageError, match="Out of memory"):
        problems()


@pytest.mark.parametrize(
    ("number", "remedy"),
    [(errno.EDQUOT, "your quota"), (errno.EROFS, "can be written"), (errno.EIO, "or mount")],
)
def test_an_error_of_writing_names_its_cause(monkeypatch, number, remedy):
    monkeypatch.setattr(os, "fsync", refusing(number))
    with pytest.raises(StorageError, match=f"{os.strerror(number)}.*{remedy}"):
        record()


def test_a_shard_that_a_disk_refused_is_published_by_the_same_command(monkeypatch):
    link = os.link
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Shard 0 was played"):  # noqa: PT012
        patch.setattr(
            os, "link", lambda a, b: (refusing(errno.EIO) if b.name == "result.json" else link)(a, b)
        )
        walk(workers=1)
    run = walk(workers=1)
    assert (run.verify().ok, run.manifest.retried, set(resets().values())) == (True, [], {1})
    assert not Path("run/.unpublished").exists()


def test_recording_never_imports_pandas():
    Path("pandas.py").write_text("print('imported')")
    script = """
import raes_gym
env = raes_gym.make("CartPole-v1", record="run", info_keys=["success"])
env.reset(seed=0)
while not env.step(0)[2]: pass
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b""
    assert (len(open_run("run").episodes), open_run("run").unsealed) == (1, [])


KINDS = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(),
    pa.large_string(): st.text(),
    pa.large_binary(): st.binary(),
    pa.binary(32): st.binary(min_size=32, max_size=32),
}


@pytest.mark.parametrize("kind", KINDS, ids=str)
@given(data=st.data())
def test_columns_are_those_that_pyarrow_makes(kind, data):
    values = data.draw(st.lists(st.none() | KINDS[kind]))
    column = column_of_values(values, kind)
    column.validate(full=True)
    assert column.equals(pa.array(values, kind))


def test_tags_become_json_within_limits():
    tags = {"lr": np.float32(0.5), "net": (64, 64), "clip": np.inf, "log": Path("a/b"), "more": {"x": None}}
    assert checked_tags(tags) == {
        "lr": 0.5,
        "net": [64, 64],
        "clip": "inf",
        "log": "a/b",
        "more": {"x": None},
    }
    cycle = {}
    cycle["self"] = cycle
    for bad, cause in [
        ("PPO", "a mapping"),
        ({"a": print}, "no JSON"),
        (cycle, "deep"),
        ({"a": "x" * 70000}, "KiB"),
    ]:
        with pytest.raises(InputError, match=cause):
            checked_tags(bad)
