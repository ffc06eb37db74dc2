import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym import evaluate
from raes_gym.core.errors import DamagedRun, IncompleteRun, InputError, StorageError
from raes_gym.envs.source import EnvSource
from raes_gym.evaluation import shards
from raes_gym.evaluation.policies.loading import policy_for
from raes_gym.evaluation.worker import Job, work
from raes_gym.runs.store import LocalStore
from raes_gym.verification.integrity import integrity_problems
from tests.evaluation.support import (
    CRASHES,
    WALK,
    Noisy,
    Walk,
    check_recovery,
    python,
    resets,
    walk,
)


@pytest.mark.parametrize("crash", CRASHES)
def test_a_kill_never_plays_a_trial_twice_unasked(crash):
    check_recovery(crash, workers=2)


def test_a_driver_that_is_killed_in_its_own_process_is_recovered():
    assert python("crashing_walk('result published but not collected', workers=1)").wait() == -signal.SIGKILL
    partial = raes_gym.open_run("run")
    assert (len(partial.episodes), partial.manifest) == (4, None)
    checked = partial.verify()
    assert (checked.ok, checked.integrity.status) == (False, "passed")
    assert walk().verify().ok
    assert list(resets().values()) == [1] * 6


def test_the_workers_of_a_killed_driver_end_and_leave_their_shards_unknown():
    driver = python("walk(pause=30, workers=2)", stderr=subprocess.PIPE)
    while len(list(Path().glob("run/shards/*/start-0.json"))) < 2 and driver.poll() is None:
        time.sleep(0.01)
    driver.kill()
    assert driver.communicate()[1] == b""  # the workers share this pipe, so it closes when they have ended
    assert raes_gym.open_run("run").unknown_shards == [0, 1]


def test_an_env_that_kills_every_worker_leaves_most_shards_unplayed():
    with pytest.raises(IncompleteRun, match=r"A worker was lost .*signal 9"):
        evaluate(WALK, lambda _: os.kill(os.getpid(), signal.SIGKILL), 30, out="run", workers=2)
    assert 2 <= len(raes_gym.open_run("run").unknown_shards) <= 6


def test_two_racing_drivers_play_each_trial_once():
    code = """
import contextlib
from raes_gym.api.evaluate import evaluate
from raes_gym.core.errors import IncompleteRun
played = []
class Counting(Noisy):
    def reset(self, seed):
        played.append(super().reset(seed))
print(flush=True), input()
with contextlib.suppress(IncompleteRun):
    evaluate(logged_walk(0.02), Counting(), 16, out="run", workers=1)
print(len(played))
"""
    drivers = [python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for driver in drivers:
        driver.stdout.readline()
    for driver in drivers:
        driver.stdin.write(b"\n")
        driver.stdin.flush()
    shares = [int(driver.communicate()[0]) for driver in drivers]
    assert sum(shares) == 16
    assert min(shares) > 0
    assert list(resets().values()) == [1] * 16
    assert raes_gym.open_run("run").verify().ok


@pytest.mark.parametrize(
    ("number", "workers"),
    [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGHUP, 1)],
)
def test_a_signal_lets_running_shards_publish_and_then_has_its_usual_effect(number, workers):
    # The shards in hand wait for the signal, which goes to the whole group as a terminal's does.
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
class Waiting(Noisy):
    def reset(self, seed):
        while not Path("sent").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        super().reset(seed)
raes_gym.evaluate(logged_walk(), Waiting(), 6, out="run", shard_size=2, workers={workers})
"""
    driver = python(code, start_new_session=True, stderr=subprocess.PIPE)
    while len(resets()) < workers and driver.poll() is None:
        time.sleep(0.01)
    os.killpg(driver.pid, number)
    Path("sent").touch()
    assert b"Stopping once the running shards have published" in driver.communicate()[1]
    assert driver.returncode == -number
    with pytest.raises(ProcessLookupError):  # no worker is left
        os.killpg(driver.pid, 0)
    stopped = raes_gym.open_run("run")
    assert (len(stopped.finished_shards), stopped.unknown_shards, stopped.manifest) == (workers, [], None)
    assert walk().manifest.retried == []
    assert list(resets().values()) == [1] * 6


def test_a_handler_of_the_callers_keeps_its_signal():
    got = []
    before = signal.signal(signal.SIGTERM, lambda *_: got.append(1))
    try:
        run = evaluate(WALK, lambda _: signal.raise_signal(signal.SIGTERM) or np.zeros(1), 3, max_steps=1)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (len(got), len(run.episodes)) == (3, 3)


def test_a_lost_reply_to_any_write_is_survived(monkeypatch):
    create = LocalStore.create
    monkeypatch.setattr(LocalStore, "create", lambda *arguments: create(*arguments) and create(*arguments))
    run = evaluate(WALK, lambda _: np.zeros(1), 3, out="run")
    assert (run.manifest.vouched, run.manifest.retried, len(run.episodes)) == (False, [], 3)


@pytest.mark.parametrize("table", ["observations", "actions", "episodes"])
def test_a_corrupted_blob_is_caught_before_sealing(table):
    key = walk().parts[1].files[table]
    Path("run/manifest.json").unlink()
    content = Path("run", key).read_bytes()
    Path("run", key).write_bytes(content[:-20] + bytes([content[-20] ^ 1]) + content[-19:])
    with pytest.raises(DamagedRun, match=f"{key} was changed.*not sealed"):
        walk()
    assert not Path("run/manifest.json").exists()


def test_the_result_of_another_shard_is_caught_before_sealing():
    walk()
    Path("run/manifest.json").unlink()
    shutil.copy("run/shards/00000/result.json", "run/shards/00001/result.json")
    with pytest.raises(DamagedRun, match="does not hold trial 2"):
        walk()


def test_any_changed_removed_or_added_file_of_an_evaluation_is_named():
    evaluate(WALK, Noisy(), 2, out="run")

    def complaints():
        return (
            " ".join([*integrity_problems(raes_gym.open_run("run"))]) or raes_gym.open_run("run").unsealed[0]
        )

    for key in raes_gym.open_run("run").keys:
        path, content = Path("run", key), Path("run", key).read_bytes()
        for place in (0, len(content) // 2, -1):
            changed = bytearray(content)
            changed[place] ^= 1
            path.write_bytes(changed)
            assert key in complaints()
        path.unlink()
        assert key in complaints()
        path.write_bytes(content)
    for key in ("shards/00000/start-1.json", "shards/00002/result.json", f"data/{'0' * 64}.arrows"):
        Path("run", key).parent.mkdir(exist_ok=True)
        Path("run", key).write_text("{}")
        assert f"{key} is no part" in complaints()


def test_the_first_of_two_results_stands():
    template = evaluate(WALK, Noisy(), 1)
    request = template.request
    accepted = shards.accept(LocalStore("run"), request)

    class Overtaken(Noisy):
        def reset(self, seed):  # while this attempt runs, a retry begins and seals the run
            evaluate(WALK, Noisy(), 1, out="run", retry_unknown=True)
            super().reset(seed + 1)

    job = Job(accepted, [EnvSource.of(WALK)], [policy_for(Overtaken(), request.tasks[0].task, None)])
    assert work(job, shards.Attempt(0, 0))
    run = raes_gym.open_run("run")
    assert json.loads(Path("run/shards/00000/result.json").read_text())["attempt"] == 1
    assert (run.digest, run.manifest.retried) == (template.digest, [0])
    assert run.verify().ok


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"episodes": 3}, r"tasks\[0\].episodes is 2 there and 3 here"),
        ({"policy_id": "retrained"}, "policy is 'noisy' there and 'retrained' here"),
        ({"env_kwargs": {"pause": 0}}, r"env.kwargs.pause is None there and 0 here"),
        ({"env": [WALK, WALK]}, "tasks has 1 items there and 2 here"),
    ],
)
def test_another_request_is_refused_with_the_difference(change, named):
    arguments = {"env": WALK, "policy": Noisy(), "episodes": 2, "out": "run"}
    evaluate(**arguments)
    with pytest.raises(InputError, match=named):
        evaluate(**{**arguments, **change})


@pytest.mark.parametrize(
    ("arguments", "doubt"),
    [
        ({"policy": lambda _: np.zeros(1)}, "the policy"),
        ({"env": Walk}, "the function that makes the env"),
        ({"wrappers": [lambda env: gym.wrappers.TransformReward(env, abs)]}, "the wrapper <lambda>"),
        ({"env_kwargs": {"xml_file": "./robot.xml"}}, "the file ./robot.xml"),
        ({"env_kwargs": {"shape": object()}}, "the argument shape of"),
    ],
)
def test_what_cannot_be_pinned_inherits_scores_only_if_vouched_for(arguments, doubt):
    Path("robot.xml").touch()
    arguments = {"env": WALK, "policy": Noisy(), "episodes": 2, "out": "run", **arguments}
    assert not evaluate(**arguments, resume=True).manifest.vouched
    with pytest.raises(InputError, match=f"{doubt}.*--resume"):
        evaluate(**arguments)
    Path("run/manifest.json").unlink()
    assert evaluate(**arguments, resume=True).manifest.vouched


def test_of_two_unpinned_commands_that_begin_together_one_is_refused():
    request, store = evaluate(WALK, Noisy(), 1).request, LocalStore("run")
    first, second = (shards.propose(store, request, "the policy", resume=False) for _ in range(2))
    shards.establish(first)
    with pytest.raises(InputError, match="Another command"):
        shards.establish(second)


def test_a_recording_or_other_files_are_never_written_among():
    with raes_gym.make(WALK, record="recording") as env:
        env.reset(seed=0)
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    for out, message in [
        ("recording", "holds a recording"),
        ("mine", "is not a run"),
        ("mine/notes.txt", "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            walk(out)
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("batched", [False, True])
def test_a_full_disk_stops_the_evaluation_and_blames_no_policy(batched, monkeypatch):
    def policy(observation):
        return observation[..., :1] * 0

    policy.batched = batched
    monkeypatch.setattr("raes_gym.episodes.recorder.BLOCK_BYTES", 1)
    with (
        mock.patch("raes_gym.runs.writer._Stream.append", side_effect=OSError(28, "No space left on device")),
        pytest.raises(StorageError, match="No space left"),
    ):
        evaluate(WALK, policy, 3, out="run")
    assert raes_gym.open_run("run").finished_shards == []


def test_results_from_different_platforms_are_reported(monkeypatch):
    assert python("crashing_walk('before the start marker', workers=1)").wait() == -signal.SIGKILL
    elsewhere = {"system": "Plan9", "machine": "mips", "simd": ""}
    monkeypatch.setattr("raes_gym.runs.provenance._platform", lambda: elsewhere)
    assert "Plan9" in str(walk().summary())
