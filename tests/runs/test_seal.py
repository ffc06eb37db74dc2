"""`seal` after a kill. A copy of a live writer's directory is what a kill at that moment would leave."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import typer

import raes_gym
from raes_gym import open_run, seal
from raes_gym.cli.seal_verb import seal as seal_verb
from raes_gym.core.endings import Ending, Outcome
from raes_gym.episodes import recorder
from raes_gym.runs import documents, recovery, writer
from raes_gym.runs.store import LocalStore
from raes_gym.verification.integrity import integrity_problems, recoveries

PUSH = np.ones((1, 1), np.float32)
VERSION_1 = Path(__file__).parents[1] / "fixtures/v1/training"


@pytest.fixture(autouse=True)
def _flush_only_when_told(monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 60)


def flush():
    for each in list(recorder._timely):
        if not each.closed:
            each.flush()


def pendulum(steps, where="live", **options):
    """A vector env, as it logs each step at once. After five steps it takes one call to reset."""
    env = raes_gym.make_vec("Pendulum-v1", 1, record=where, max_episode_steps=5, **options)
    env.reset(seed=0)
    for _ in range(steps + steps // 5):
        env.step(PUSH)
    flush()
    return closing(env)


def killed(steps, **options):
    with pendulum(steps, **options):
        shutil.copytree("live", "run")


def stories(where="run"):
    return [(each.episode_id, each.steps, each.ending) for each in open_run(where).episodes]


def contents(where="run"):
    files = Path(where).rglob("[!.]*.*")
    return {path.relative_to(where): path.read_bytes() for path in files}


@pytest.mark.parametrize("keep", ["all", "actions"])
def test_a_cut_episode_is_kept_as_if_it_had_been_closed(keep):
    killed(8, keep=keep)
    assert not open_run("run").verify().ok
    assert str(seal("run")).startswith(
        "writers/0000 was sealed after its process had gone: 1 cut episode kept."
    )
    assert stories() == [("w0-l0-e0", 5, "truncated"), ("w0-l0-e1", 3, "interrupted")]
    run = open_run("run")
    assert run.digest == open_run("live").digest
    assert run.verify(replay=True).ok
    assert len(recoveries(run)) == 1
    run.export("out", "raes")
    assert str(seal("run")) == "The run was sealed already."
    assert not [*Path("run/writers").rglob(".*"), *Path("live/writers").rglob(".*")]


def test_an_episode_of_which_no_step_is_stored_is_disclosed_as_lost():
    killed(8, keep="digests")
    assert seal("run").sealed["writers/0000"].lost == [1]
    assert stories() == [("w0-l0-e0", 5, "truncated")]
    assert open_run("run").verify().ok


@pytest.mark.parametrize("keep", ["all", "actions"])
def test_a_kill_within_any_write_of_a_vector_env_can_be_sealed(monkeypatch, keep):
    copies, write = [], writer._Stream._write

    def write_in_halves(stream, content):
        for half in np.array_split(np.frombuffer(content, np.uint8), 2):
            write(stream, half.data)
            copies.append(shutil.copytree("live", f"run{len(copies)}"))

    monkeypatch.setattr(writer._Stream, "_write", write_in_halves)
    envs = raes_gym.make_vec("CartPole-v1", 3, record="live", keep=keep, info_keys=["success"])
    envs.reset(seed=0)
    for steps in (4, 25):  # the second write has episodes that end, that begin, and that do both
        for _ in range(steps):
            envs.step(np.array([0, 1, 0]))
        flush()
    monkeypatch.setattr(writer._Stream, "_write", write)
    envs.close()
    whole = {each.episode_id: each for each in open_run("live").episodes}
    for copy in copies:
        ended = stories(copy)
        assert seal(copy)
        assert stories(copy)[: len(ended)] == ended
        assert (verification := open_run(copy).verify(replay=True)).ok, (copy, verification)
        for episode in open_run(copy).episodes:
            assert episode.rewards.tolist() == whole[episode.episode_id].rewards[: episode.steps].tolist()
    assert open_run(copies[-1]).digest == open_run("live").digest


def test_seal_may_itself_be_killed_at_any_change(monkeypatch):
    with pendulum(2) as env:
        actions = Path("live/writers/0000/actions.arrows").read_bytes()
        env.step(PUSH)
        flush()
        shutil.copytree("live", "cut")
    Path("cut/writers/0000/actions.arrows").write_bytes(
        actions + b"\xff\xff"
    )  # its observations went further
    copies = []

    def copying(function):
        def changed(*arguments, **options):
            result = function(*arguments, **options)
            copies.append(shutil.copytree("cut", f"run{len(copies)}"))
            return result

        return changed

    with monkeypatch.context() as patch:
        for name in ("truncate", "fsync", "link", "replace"):
            patch.setattr(os, name, copying(getattr(os, name)))
        seal("cut")
    assert stories("cut") == [("w0-l0-e0", 2, "interrupted")]
    assert len(copies) > 10
    for copy in copies:
        assert not list(integrity_problems(open_run(copy)))
        assert seal(copy)
        assert open_run(copy).digest == open_run("cut").digest
        assert not list(integrity_problems(open_run(copy)))
        assert open_run(copy).parts[0].seal.recovery.interrupted == [0]


def test_a_live_writer_is_never_touched(capsys):
    with pendulum(8, "run") as env:
        before = contents()
        assert "still running" in seal("run", force=True).left["writers/0000"]
        with pytest.raises(typer.Exit):
            seal_verb("run")
        assert "left as it is" in capsys.readouterr().out
        Path("run/writers/0000/.lock").unlink()
        assert not any(seal("run") for _ in range(2))
        assert contents() == before
        env.step(PUSH)
    assert stories()[-1] == ("w0-l0-e1", 4, "interrupted")
    assert not recoveries(open_run("run"))


def test_a_killed_job_is_sealed_though_its_forked_child_lives_and_another_resumes():
    script = """
import os, sys, numpy as np, raes_gym
env = raes_gym.make_vec("Pendulum-v1", 1, record="run")
env.reset(seed=0)
for _ in range(204):
    env.step(np.ones((1, 1), "f4"))
for each in raes_gym.episodes.recorder._timely:
    each.flush()
if not os.fork():
    print(flush=True), sys.stdin.read(), os._exit(0)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        assert not seal("run")
        job.kill()
        job.wait()
        with pendulum(1, "run"):
            result = seal("run")
    assert (list(result.sealed), list(result.left)) == (["writers/0000"], ["writers/0001"])
    assert [story[1:] for story in stories()] == [(200, "truncated"), (3, "interrupted"), (1, "interrupted")]
    assert open_run("run").verify(replay=True).ok


def test_a_writer_on_another_machine_needs_the_callers_word(monkeypatch):
    killed(8)
    monkeypatch.setattr(recovery, "kernel_id", lambda _: "another")
    monkeypatch.setattr(recovery, "is_on_a_local_disk", lambda _: False)
    before = contents()
    assert "--force" in seal("run").left["writers/0000"]
    assert contents() == before
    assert "sealed by force" in str(seal("run", force=True))


def test_a_writer_of_version_1_is_sealed_once_no_process_has_its_files_open():
    shutil.copytree(VERSION_1, "run")
    place = sorted(Path("run/writers").iterdir())[0]
    (place / "seal.json").unlink()
    table = pa.ipc.open_stream((place / "episodes.arrows").read_bytes()).read_all()
    with (place / "episodes.arrows").open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
        stream.write(table[:-1])
    with (place / "episodes.arrows").open("ab"):
        assert not seal("run")
    assert seal("run", force=not recovery.is_on_a_local_disk(place))
    run = open_run("run")
    cut = list(run.parts[0].entries())[-1]
    assert (cut.steps, cut.ending, cut.seed) == (table["steps"][-1].as_py(), "interrupted", None)
    assert run.verify().ok


def test_damage_is_not_sealed_over():
    killed(8)
    path = Path("run/writers/0000/actions.arrows")
    path.write_bytes(path.read_bytes().replace(np.float64(1).tobytes(), np.float64(2).tobytes(), 1))
    before = contents()
    assert "damaged" in seal("run").left["writers/0000"]
    assert contents() == before


def test_a_supervisor_states_the_ending():
    killed(8)
    recovery.recover_writer(LocalStore("run"), 0, Outcome(Ending.SIMULATOR_FAULT, detail="its worker died"))
    assert stories()[-1] == ("w0-l0-e1", 3, "simulator_fault")
    assert open_run("run").verify().ok


def test_an_evaluation_is_sent_back_to_its_command():
    raes_gym.evaluate("CartPole-v1", "random", 1, out="run", workers=1)
    Path("run", documents.MANIFEST_KEY).unlink()
    with pytest.raises(raes_gym.InputError, match="The same command"):
        seal("run")
