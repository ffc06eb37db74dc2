import hashlib
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest

import raes_gym
from raes_gym import RaesGymError, RaesWrapper, open_run
from raes_gym.core.errors import NotStored
from raes_gym.episodes import recent, recorder
from tests.toy import Counter, act, assert_same, play, play_vector


def python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def test_a_run_is_plain_arrow():
    with RaesWrapper(Counter(2), "run") as env:
        env.reset()
        env.step(act(0.5))
        env.step(act(1))
    read = lambda name: pa.ipc.open_stream(f"run/writers/0000/{name}.arrows").read_all().to_pydict()  # noqa: E731
    assert read("observations") == {"episode": [0, 0, 0], "step": [0, 1, 2], "observation": [[0], [1], [2]]}
    assert read("actions") == {
        "episode": [0, 0], "step": [1, 2], "action": [[0.5], [1]], "action#dtype": [0, 0], "reward": [0.5, 1]
    }  # fmt: skip
    assert (read("episodes")["total_reward"], read("episodes")["ending"]) == ([1.5], ["terminated"])


def test_the_digest_is_the_one_that_the_format_describes():
    env = RaesWrapper(Counter(1))
    env.reset()
    env.step(act(0.5))
    sha = lambda data: hashlib.sha256(data).digest()  # noqa: E731
    layout = b'[[["observation","<f8",[1]]],[["action","<f8",[1]],["action#dtype","|u1"],["reward","<f8"]]]'
    half = np.float64(0.5).tobytes()
    values = sha(layout) + sha(np.array([0.0, 1.0]).tobytes()) + sha(half + b"\0" + half)
    ending = b'["terminated",true,false,null,null,null]'
    assert env.last_episode.digest == sha(b"raes-gym/episode/v1\0" + values + ending).hex()


def test_keep_changes_what_is_stored_and_no_digest():
    for keep in ("all", "actions", "digests"):
        with raes_gym.make("Hopper-v5", keep, keep=keep) as env:
            play(env, 5)
    whole, actions, digests = map(open_run, ("all", "actions", "digests"))
    assert whole.digest == actions.digest == digests.digest
    assert actions.episodes[3].decision_surface(0) == whole.episodes[3].decision_surface(0)
    with pytest.raises(NotStored, match="restore"):
        _ = actions.episodes[3].observations
    assert_same(actions.restore(3).observations, whole.episodes[3].observations)
    with pytest.raises(NotStored, match="keep='digests'"):
        _ = digests.episodes[3].rewards
    assert actions.verify(replay=True).ok
    assert digests.verify().ok
    assert digests.verify(replay=True).replay.status == "not checked"


def test_blocks_and_spilling_change_nothing(monkeypatch):
    def record(name):
        envs = raes_gym.make_vec("Hopper-v5", 3, name)
        play_vector(envs, 80)
        envs.close()
        with raes_gym.make("Pendulum-v1", name) as env:
            env.slot._capacity = 10
            play(env)
            return env.last_episode

    held = record("large")
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 500)
    monkeypatch.setattr(recent, "HELD_BYTES", 500)
    assert_same(record("small").observations, held.observations)
    assert len(list(open_run("small").episodes[-1].pieces("actions"))) > 5
    for small, large in zip(open_run("small").episodes, open_run("large").episodes, strict=True):
        assert (small.digest, small.total_reward) == (large.digest, large.total_reward)
        assert_same(small.observations, large.observations)
    assert open_run("small").verify(replay=True).ok


def test_an_ended_episode_reaches_the_disk_while_the_program_does_something_else(cli):
    env = RaesWrapper(Counter(), "run")
    play(env)
    env.reset()
    while not open_run("run").episodes:  # the test's time limit stops a wait in vain
        time.sleep(0.05)
    verification = open_run("run").verify()
    assert (verification.ok, verification.integrity.status, len(verification.unsealed)) == (
        False,
        "passed",
        1,
    )
    code, printed = cli("verify", "run")
    assert (code, "unsealed" in printed) == (1, True)


def test_exit_without_close_interrupts_the_episode_and_seals():
    child = python(
        "import raes_gym; env = raes_gym.make('CartPole-v1', 'run'); env.reset(); env.step(0); 1 / 0"
    )
    assert "ZeroDivisionError" in child.communicate()[1]
    run = open_run("run")
    assert [(episode.ending, episode.steps) for episode in run.episodes] == [("interrupted", 1)]
    assert run.verify(replay=True).ok


def test_what_was_written_before_kill_9_opens_and_verifies():
    # Forked, so that each kill costs no start of Python. Small blocks make a kill likely to meet a write.
    code = """
import os, random, signal, time, raes_gym
from raes_gym.episodes import recorder
recorder.BLOCK_BYTES = 3000
raes_gym.make_vec("CartPole-v1")
moments = random.Random(0)
for attempt in range(12):
    if not (child := os.fork()):
        envs = raes_gym.make_vec("CartPole-v1", 4, f"run{attempt}")
        envs.reset(seed=attempt)
        while True:
            envs.step(envs.action_space.sample())
    while not os.path.exists(f"run{attempt}/run.json"):
        time.sleep(0.001)
    time.sleep(moments.random() ** 3 * 0.3)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""
    assert python(code).wait() == 0
    runs = [open_run(f"run{attempt}") for attempt in range(12)]
    for run in runs:
        verification = run.verify(replay=True)
        assert verification.unsealed
        assert {claim.status for claim in verification.claims.values()} == {"passed"}, verification
    assert sum(len(run.episodes) for run in runs) > 0


def test_a_tail_torn_at_any_byte_reads_up_to_the_last_whole_episode():
    env = RaesWrapper(Counter(), "run")
    for _ in range(3):
        play(env)
        assert env.last_episode  # which flushes, so that each episode is a batch of its own
    table = Path("run/writers/0000/episodes.arrows")
    content, counts = table.read_bytes(), []
    for length in sorted(
        {0, 1, *random.Random(0).sample(range(len(content)), 60), len(content) - 1, len(content)}
    ):
        table.write_bytes(content[:length])
        counts.append(len(open_run("run").episodes))
        assert open_run("run").verify().integrity.status == "passed"
    assert (counts == sorted(counts), {*counts}, counts[-2:]) == (True, {0, 1, 2, 3}, [2, 3])


def test_a_full_disk_raises_a_clear_error_and_loses_nothing_written():
    # A limit on file size makes the system refuse a write half way, as a full disk does.
    code = """
import resource, raes_gym
from raes_gym.episodes import recorder
recorder.BLOCK_BYTES = 20_000
env = raes_gym.make("CartPole-v1", "run")
resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
try:
    while True:
        env.reset()
        while not env.step(0)[2]:
            pass
except raes_gym.RaesGymError as error:
    print(error)
"""
    printed, errors = python(code).communicate()
    assert ("Cannot write" in printed, "ulimit -f" in printed, errors) == (True, True, "")
    run = open_run("run")
    assert len(run.episodes) > 10
    assert (run.verify(replay=True).replay.status, len(run.unsealed)) == ("passed", 1)


def test_an_unwritable_directory_gives_a_clear_error(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    # Root may write anywhere, unless it gives up that capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    code = "import raes_gym; raes_gym.make('CartPole-v1', 'locked/run').reset()"
    errors = subprocess.run([*prefix, sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "StorageError: Cannot write" in errors
    assert "Permission denied" in errors


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "data/x.csv"])
def test_a_directory_that_holds_something_else_is_never_written_to(name):
    other = Path("mine", name)
    other.parent.mkdir(parents=True)
    other.write_text('{"mine": true}')
    with pytest.raises(RaesGymError, match="not a run"):
        RaesWrapper(Counter(), "mine")
    with pytest.raises(RaesGymError, match="is a file"):
        RaesWrapper(Counter(), other)
    assert [path for path in Path("mine").rglob("*") if path.is_file()] == [other]


def test_many_writers_share_one_directory():
    def write(seed):
        with raes_gym.make("CartPole-v1" if seed % 2 else "FrozenLake-v1", "run") as env:
            play(env, 3, seed)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(32)))
    run = open_run("run")
    assert len({episode.episode_id for episode in run.episodes}) == 96
    assert run.verify(replay=True).ok


def test_a_forked_child_neither_writes_to_nor_seals_its_parents_files():
    code = """
import os, sys, raes_gym
env = raes_gym.make("CartPole-v1", "run")
env.reset(seed=0)
if not (child := os.fork()):
    try:
        env.step(0)
        env.reset()
    except raes_gym.RaesGymError as error:
        print(error)
    sys.exit()
os.waitpid(child, 0)
env.step(1)
"""
    printed, errors = python(code).communicate()
    assert ("another process" in printed, errors) == (True, "")
    assert [episode.actions.tolist() for episode in open_run("run").episodes] == [[1]]
    assert open_run("run").verify().ok


def test_the_run_notes_the_stack_the_platform_and_the_model():
    stack = gym.wrappers.NormalizeReward(gym.wrappers.TimeLimit(gym.make("Hopper-v5", frame_skip=2), 5))
    with RaesWrapper(stack, "run") as env:
        play(env, 3)
    header = open_run("run").parts[0].header
    assert (header.task.env.name, header.task.env.kwargs) == ("Hopper-v5", {"frame_skip": 2})
    assert [(layer.name, layer.alters_rewards, layer.keeps_state) for layer in header.task.env.wrappers] == [
        ("TimeLimit", False, False),
        ("TimeLimit", False, False),
        ("NormalizeReward", True, True),
    ]
    assert header.provenance.versions["gymnasium"] == gym.__version__
    assert len(header.provenance.model_digest) == 64
    assert open_run("run").verify(replay=True).ok


def test_an_open_run_keeps_one_view_of_a_writer_that_goes_on():
    with RaesWrapper(Counter(1), "run") as env:

        def record_one():
            env.reset()
            env.step(act(1))
            assert env.last_episode  # which also writes it

        record_one()
        run = open_run("run")
        first = run.episodes[0]
        assert first.rewards.tolist() == [1]
        record_one()
        assert run.table()["digest"].to_pylist() == [first.digest]
        assert run.summary().episodes == len(run.episodes) == 1
        assert len(open_run("run").episodes) == 2
