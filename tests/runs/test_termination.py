"""However a process ends, its recording is sealed, and it then ends as it would have."""

import os
import signal
import subprocess
import sys

import pytest

import raes_gym
from raes_gym.core.workers import import_path

RECORD = """
import multiprocessing, os, signal, sys, threading, time, raes_gym

def record():
    global env
    env = raes_gym.make("CartPole-v1", record="run", max_episode_steps=3)
    env.reset(seed=0)
    for _ in range(3):
        env.step(0)
    env.reset()
    env.step(0)

def record_on_a_thread():
    thread = threading.Thread(target=record)
    thread.start()
    thread.join()

def end_a_child():
    child = multiprocessing.get_context("fork").Process(target=wait_for, args=[15])
    child.start()
    child.join()
    assert child.exitcode == -15

def wait_for(signum):
    os.kill(os.getpid(), signum)
    time.sleep(20)
"""
ENDS = {
    "exit": ("record()", 0),
    "SIGTERM": ("record(); wait_for(signal.SIGTERM)", -signal.SIGTERM),
    "SIGHUP": ("record(); wait_for(signal.SIGHUP)", -signal.SIGHUP),
    "an earlier handler": ("signal.signal(15, lambda *_: sys.exit(7)); record(); wait_for(15)", 7),
    "a later handler that passes it on": (
        "record(); old = signal.signal(15, lambda *given: (old(*given), sys.exit(8))); wait_for(15)",
        8,
    ),
    "made on a thread": ("record_on_a_thread(); wait_for(15)", -signal.SIGTERM),
    "made on a thread, with a later handler": (
        "record_on_a_thread(); end_a_child(); signal.signal(15, lambda *_: sys.exit(7)); wait_for(15)",
        7,
    ),
    "a forked child": ("multiprocessing.get_context('fork').Process(target=record).start()", 0),
}


def run(script):
    return subprocess.run([sys.executable, "-c", RECORD + script], timeout=120).returncode


@pytest.mark.parametrize("end", ENDS)
def test_the_recording_is_sealed(end):
    script, status = ENDS[end]
    assert run(script) == status
    stored = raes_gym.open_run("run")
    assert [(each.steps, each.ending) for each in stored.episodes] == [(3, "truncated"), (1, "interrupted")]
    assert stored.verify(replay=True).ok


def test_a_signal_seals_an_env_that_another_thread_is_stepping():
    script = """
record()
def play():
    while True:
        if any(env.step(0)[2:4]):
            env.reset()
threading.Thread(target=play, daemon=True).start()
time.sleep(0.1)
wait_for(signal.SIGTERM)
"""
    assert run(script) == -signal.SIGTERM
    assert raes_gym.open_run("run").verify(replay=True).ok


def test_threads_that_play_on_begin_no_writer_while_the_process_ends():
    script = """
def play():
    env = raes_gym.make("CartPole-v1", record="run")
    env.reset()
    begun.release()
    while True:
        env.reset()
begun = threading.Semaphore(0)
for _ in range(2):
    threading.Thread(target=play).start()
    begun.acquire()
wait_for(signal.SIGTERM)
"""
    assert run(script) == -signal.SIGTERM
    assert not raes_gym.open_run("run").unsealed


def test_signals_get_their_default_back_once_nothing_records():
    script = "record(); env.close(); sys.exit(signal.getsignal(15) is not signal.SIG_DFL)"
    assert run(script) == 0


SIGNALLED_WHILE_SEALING = """
import functools, os, signal, sys
import raes_gym
from raes_gym.core.workers import Worker

def record(signum):
    from raes_gym.runs.recording_writer import RecordingWriter

    seal = RecordingWriter.close
    RecordingWriter.close = lambda writer: (os.kill(os.getpid(), signum), seal(writer))
    sys.kept = raes_gym.make("CartPole-v1", "run")
    sys.kept.reset()

if sys.argv[1] == "script":
    record(signal.SIGTERM)
else:
    worker = Worker(functools.partial(record, signal.SIGUSR1))  # as an orphan is dismissed
    worker.receive()
    worker.close(patience=20)
"""


@pytest.mark.parametrize("process", ["script", "worker"])
def test_a_signal_that_comes_while_an_exit_seals_lets_it_finish(process):
    environment = {**os.environ, "PYTHONPATH": import_path()}
    subprocess.run([sys.executable, "-c", SIGNALLED_WHILE_SEALING, process], env=environment, timeout=60)
    assert raes_gym.open_run("run").unsealed == []
