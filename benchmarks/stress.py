"""Ends jobs of every kind by exit, SIGINT, SIGTERM and SIGKILL at random moments, and checks their runs.

After the first three, every episode that a job saw end is stored, and the run verifies as it is. After
SIGKILL it verifies once it is sealed; an evaluation, once its command has been repeated.

    python benchmarks/stress.py [JOBS [SEED [KIND ...]]]
"""

import contextlib
import functools
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import print_table

import raes_gym

WAYS = ("exit", "SIGINT", "SIGTERM", "SIGKILL")
LONGEST_SECONDS = 2.0  # that a job runs once it is ready
PATIENCE_SECONDS = 120
TRIALS = 40


def cart_pole(**options):
    return raes_gym.make("CartPole-v1", record="run", **options)


def camera():
    return gym.wrappers.AddRenderObservation(gym.make("CartPole-v1", render_mode="rgb_array"))


RECORDINGS = {
    "single env": lambda: cart_pole(info_keys=["success"]),
    "actions only": lambda: raes_gym.make("Hopper-v5", record="run", keep="actions"),
    "images": lambda: raes_gym.RaesWrapper(camera(), record="run"),
    "batched MuJoCo": lambda: raes_gym.make_vec("Hopper-v5", 8, record="run", workers=1),
    "vector env on 2 workers": lambda: raes_gym.make_vec("CartPole-v1", 4, record="run", workers=2),
    "AsyncVectorEnv": lambda: gym.vector.AsyncVectorEnv([cart_pole] * 2, context="fork"),
}


def record(kind, seconds):
    """Never closes its env. It adds a byte to a file for each episode that it sees end."""
    env = RECORDINGS[kind]()
    with Path("ended").open("wb", buffering=0) as ended:
        end = time.monotonic() + seconds
        env.reset(seed=0)
        while time.monotonic() < end:
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if count := np.count_nonzero(terminated | truncated):
                ended.write(bytes(count))
                if isinstance(env, gym.Env):
                    env.reset()


def slow_policy(observation):
    time.sleep(0.005)
    return 0


def evaluate(workers, **options):
    return raes_gym.evaluate(
        "CartPole-v1",
        slow_policy,
        TRIALS,
        out="run",
        policy_id="slow",
        workers=workers,
        resume=True,
        **options,
    )


def participate(server):
    with (
        contextlib.suppress(raes_gym.RaesGymError),  # once the server has stopped
        raes_gym.connect(server.url, token=server.token) as env,
        Path("ended").open("ab", buffering=0) as ended,
    ):
        while env.episodes_left:
            env.reset()
            while not any(env.step(slow_policy(None))[2:4]):
                pass
            ended.write(bytes(1))


def serve(**options):
    with raes_gym.serve("CartPole-v1", TRIALS, "run", seed=0, resume=True, **options) as server:
        threading.Thread(target=participate, args=[server], daemon=True).start()
        return server.wait()


EVALUATIONS = {
    "evaluation": functools.partial(evaluate, 1),
    "evaluation on 2 workers": functools.partial(evaluate, 2),
    "served evaluation": serve,
}


def run_and_end(kind, way, chance):
    """Returns once every process of the job has gone."""
    moment = chance.uniform(0, LONGEST_SECONDS)
    command = [sys.executable, __file__, "job", kind, str(moment if way == "exit" else PATIENCE_SECONDS)]
    job = subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        ready = Path("run/run.json" if kind.startswith("evaluation") else "ended")
        while job.poll() is None and not ready.exists():
            time.sleep(0.01)
        if way != "exit":
            time.sleep(moment)
            # A terminal and SLURM signal all of a job's processes; Docker and the OOM killer only one.
            send = os.killpg if way == "SIGINT" or chance.random() < 0.5 else os.kill
            if job.poll() is None:
                send(job.pid, getattr(signal, way))
        said = job.communicate(timeout=PATIENCE_SECONDS)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        raise AssertionError("one of its processes did not end") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    assert ready.exists(), f"it never began: {said[-500:]}"
    assert way != "exit" or job.returncode == 0, f"it failed: {said[-500:]}"


def check_recording(way):
    """Returns the number of stored episodes."""
    seen = Path("ended").stat().st_size
    if not list(Path().glob("run/writers/*/header.json")):
        assert not seen, f"{seen} episodes ended, and nothing is stored"
        return 0
    if way == "SIGKILL":
        before = {episode.episode_id: episode.digest for episode in raes_gym.open_run("run").episodes}
        with cart_pole() as resumed:
            resumed.reset(seed=1)
        sealing = raes_gym.seal("run")
        assert sealing, sealing
    run = raes_gym.open_run("run")
    if way == "SIGKILL":
        after = {episode.episode_id: episode.digest for episode in run.episodes}
        assert before.items() <= after.items(), "sealing lost an episode"
    else:
        stored = sum(episode.outcome.by_step for episode in run.episodes)
        assert stored >= seen, f"{seen} episodes ended, and {stored} are stored"
    verification = run.verify(replay=True)
    assert verification.ok, verification
    return len(run.episodes)


def check_evaluation(kind, way):
    if way != "SIGKILL" and Path("ended").exists():
        seen, stored = Path("ended").stat().st_size, len(raes_gym.open_run("run").episodes)
        assert stored >= seen, f"{seen} episodes ended, and {stored} are stored"
    # A server that stops leaves the trial that was running unknown.
    run = EVALUATIONS[kind](retry_unknown=way == "SIGKILL" or kind == "served evaluation")
    verification = run.verify(replay=True)
    assert verification.ok, verification
    assert len(run.episodes) == TRIALS
    return TRIALS


def main(jobs=200, seed=0, *kinds):
    jobs, kinds, chance = int(jobs), kinds or [*RECORDINGS, *EVALUATIONS], random.Random(int(seed))
    # Each kind in turn, and another way to end it in each round.
    plan = (
        (kind, WAYS[(turn + k) % len(WAYS)]) for turn in itertools.count() for k, kind in enumerate(kinds)
    )
    tried, held, episodes = Counter(), Counter(), 0
    for number, (kind, way) in enumerate(itertools.islice(plan, jobs)):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            tried[kind, way] += 1
            try:
                run_and_end(kind, way, chance)
                episodes += check_recording(way) if kind in RECORDINGS else check_evaluation(kind, way)
                held[kind, way] += 1
            except (AssertionError, raes_gym.RaesGymError) as error:
                print(f"Job {number}, {kind}, ended by {way}: {error}", flush=True)
    rows = [[kind, *(f"{held[kind, way]} of {tried[kind, way]}" for way in WAYS)] for kind in kinds]
    print_table(
        f"Jobs whose runs held: {held.total()} of {jobs}, {episodes:,} episodes", ["Job", *WAYS], rows
    )
    return held.total() == jobs


if __name__ == "__main__":
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.argv[1:2] != ["job"]:
        sys.exit(not main(*sys.argv[1:]))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
    if sys.argv[2] in RECORDINGS:
        record(sys.argv[2], float(sys.argv[3]))
    else:
        EVALUATIONS[sys.argv[2]]()
