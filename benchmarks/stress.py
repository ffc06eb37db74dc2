"""A 20-million-step recording, and fifty kills at random moments. It fails if anything is lost."""

import collections
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_table

import raes_gym

LONG = """
import numpy as np, raes_gym
envs = raes_gym.make_vec("InvertedPendulum-v5", 1000, record="long")
observations, _ = envs.reset(seed=0)
noise = np.random.default_rng(0)
for call in range(1, 20_401):  # a few more than 20,000, as a call that opens an episode is no step
    observations = envs.step(observations @ [[0.3], [6.0], [0.5], [0.9]] + noise.normal(0, 0.7, (1000, 1)))[0]
    if call in (1_000, 10_000, 20_400):
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
envs.close()
"""

# Each job prints a line when its imports are done, so that the kill meets the work and not the start.
JOBS = {
    "recording": """
envs = raes_gym.make_vec("Hopper-v5", 16, record="out")
envs.reset(seed=0)
print(flush=True)
while True:
    envs.step(envs.action_space.sample())
""",
    "evaluation": """
evaluate = raes_gym.evaluate
print(flush=True)
evaluate("Hopper-v5", "random", 600, out="out", shard_size=10, workers=1)
""",
    "export": """
import minari
run = raes_gym.open_run("whole")
print(flush=True)
run.export("exports/hopper-v0", "minari")
""",
}


def long_recording():
    printed = subprocess.run([sys.executable, "-c", LONG], stdout=subprocess.PIPE, check=True).stdout
    run = raes_gym.open_run("long")
    assert run.verify().ok
    steps = sum(run.table()["steps"].to_pylist())
    peaks = [f"{int(kilobytes) / 1024:.0f}" for kilobytes in printed.split()]
    header = ["steps", "episodes", "peak MB after 5%", "after 50%", "at the end"]
    print_table("A long recording", header, [[f"{steps:,}", f"{len(run.episodes):,}", *peaks]])
    shutil.rmtree("long")


def state_after_kill(job, whole):
    if job == "export":
        if not Path("exports/hopper-v0").exists():
            return "no export"
        import minari

        assert minari.MinariDataset("exports/hopper-v0/data").total_episodes == len(whole.episodes)
        return "whole export"
    if Path("out/run.json").exists():
        verification = raes_gym.open_run("out").verify(replay=True)
        assert all(claim.status == "passed" for claim in verification.claims.values()), verification
    if job == "recording":
        return "unsealed, verifies"
    finished = raes_gym.evaluate(
        "Hopper-v5", "random", 600, out="out", shard_size=10, workers=1, retry_unknown=True
    )
    assert finished.digest == whole.digest
    assert finished.verify().ok
    return "finished with the undisturbed digest"


def kills():
    whole = raes_gym.evaluate("Hopper-v5", "random", 600, out="whole", shard_size=10, workers=1)
    moments, states = random.Random(0), collections.Counter()
    for attempt in range(50):
        job = list(JOBS)[attempt % len(JOBS)]
        command = [sys.executable, "-c", f"import raes_gym\n{JOBS[job]}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(moments.uniform(0, 2))
            child.send_signal(signal.SIGKILL)
        assert child.returncode in (0, -signal.SIGKILL)
        states[job, "killed" if child.returncode else "done first", state_after_kill(job, whole)] += 1
        for left in filter(os.path.exists, ("out", "exports")):
            shutil.rmtree(left)
    print_table(
        "Fifty kills", ["job", "", "afterwards", "times"], [[*key, n] for key, n in sorted(states.items())]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        long_recording()
        kills()
