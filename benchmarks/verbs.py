"""Seconds for each job through Python and through the command, when small and at ten times the usual size.

The envs are ones that no other benchmark uses. Arguments choose jobs by name, as in `verbs.py seal sign`.
"""

import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from timing import print_table, timed

import raes_gym

ENV = "MountainCar-v0"  # every episode of a random policy has 200 steps
EPISODES = (5, 1000)


def evaluated(episodes, out="run", seed=0):
    return raes_gym.evaluate(ENV, "random", episodes, seed, out)


def with_keys(episodes):
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    public = key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    Path("key.pem").write_bytes(private)
    Path("key.pub").write_bytes(public)
    evaluated(episodes)


def signed(episodes):
    with_keys(episodes)
    raes_gym.sign("run", "key.pem")


def unsealed(episodes):
    envs = raes_gym.make_vec(ENV, 5, "run", workers=1)
    envs.reset(seed=0)
    for _ in range(episodes * 200 // 5):
        envs.step(envs.action_space.sample())
    envs.close()
    Path("run/writers/0000/seal.json").unlink()


def training_seeds(episodes):
    for group in range(2):
        for seed in range(max(2, episodes // 20)):
            # Another evaluation seed stands in for another training run.
            raes_gym.evaluate(
                ENV, lambda seen: 0, 2, seed, f"runs/{group}-{seed}", policy_id=f"{group}-{seed}"
            )


def entrants(episodes):
    for entrant in range(max(2, episodes // 20)):
        raes_gym.evaluate(ENV, lambda seen: 0, 20, 0, f"runs/{entrant}", tags={"entrant": entrant})


def verified(**options):
    verification = raes_gym.open_run("run").verify(**options)
    assert verification.ok, verification


# For each job: what it needs, the call, and the command. The first two are given the size, in episodes.
JOBS = {
    "run": (
        None,
        lambda size: evaluated(size, "out"),
        f"run {ENV} --policy random --episodes SIZE --out out",
    ),
    "run --deadline": (
        None,
        lambda size: raes_gym.evaluate(ENV, "random", size, out="out", deadline=5),
        f"run {ENV} --policy random --episodes SIZE --deadline 5 --out out",
    ),
    "seal": (unsealed, lambda _: raes_gym.seal("run"), "seal run"),
    "sign": (with_keys, lambda _: raes_gym.sign("run", "key.pem"), "sign run --key key.pem"),
    "verify --signer": (signed, lambda _: verified(signer="key.pub"), "verify run --signer key.pub"),
    "verify --policy": (evaluated, lambda _: verified(policy="random"), "verify run --policy random"),
    "verify --replay --tolerance": (
        evaluated,
        lambda _: verified(replay=True, tolerance=1e-6),
        "verify run --replay --tolerance 1e-6",
    ),
    "export --format lerobot": (
        evaluated,
        lambda _: raes_gym.open_run("run").export("out", "lerobot"),
        "export run --format lerobot --out out",
    ),
    "study": (
        training_seeds,
        lambda _: raes_gym.study({"a": "runs/0-*", "b": "runs/1-*"}).write("out.html"),
        "study --group a=runs/0-* --group b=runs/1-* --out out.html",
    ),
    "study, as a leaderboard": (
        entrants,
        lambda _: raes_gym.study("runs/*", by="entrant").write("out.html"),
        "study runs/* --by entrant --out out.html",
    ),
}


def command(line):
    subprocess.run(
        [Path(sys.executable).with_name("raes-gym"), *shlex.split(line)],
        check=True,
        stdout=subprocess.DEVNULL,
    )


def seconds(job, size):
    """Of the call and of the command, each on its own copy of what the job needs."""
    prepare, call, line = JOBS[job]
    with tempfile.TemporaryDirectory() as python, tempfile.TemporaryDirectory() as shell:
        with contextlib.chdir(python):
            if prepare:
                prepare(size)
            shutil.copytree(python, shell, dirs_exist_ok=True)
            called = timed(call, size)
        with contextlib.chdir(shell):
            return called, timed(command, line.replace("SIZE", str(size)))


def row(job):
    small, large = EPISODES
    prepare, call, _ = JOBS[job]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # loads what the call needs
        if prepare:
            prepare(small)
        call(small)
    return f"`{job}`", *(f"{taken:.2f}" for size in (small, large) for taken in seconds(job, size))


if __name__ == "__main__":
    chosen = [job for job in JOBS if len(sys.argv) == 1 or job.split()[0] in sys.argv[1:]]
    header = ["Job", "Small: Python", "command", "Large: Python", "command"]
    title = f"Seconds on {ENV}: 5 and 1,000 episodes; 4 and 100 runs in a study; 2 and 50 entrants"
    print_table(title, header, map(row, chosen))
    rows = ([env, f"{timed(command, f'check {env}'):.2f}"] for env in (ENV, "CliffWalking-v1"))
    print_table("Seconds of `check`, which has no size", ["Env", "command"], rows)
