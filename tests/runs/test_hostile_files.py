"""Damaged and forged files get a quick, clear refusal. Each case runs under a cap on memory and time."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa

import raes_gym
from raes_gym import RaesWrapper, open_run
from tests.toy import SPACES, Sampler, play

# Without its seal no file hash shields a part, so every mutation reaches the readers.
FUZZ = """
import json, random, resource, sys
from pathlib import Path
import raes_gym
from raes_gym.core.model import json_checksum
from raes_gym.runs.documents import _spell

def read_all():
    run = raes_gym.open_run("run")
    if run.verify(replay=True).integrity.status == "failed":
        refused.append(None)
    run.table(), str(run.summary())
    for episode in run.episodes:
        episode.observations, episode.actions, episode.infos, episode.closure

def damage_bytes(content):
    content, place = bytearray(content), chance.randrange(len(content))
    huge = chance.choice([2**31 - 1, 2**40, 2**63 - 1, 2**64 - 1]).to_bytes(8, "little")
    if chance.random() < 0.5:
        content[place] ^= 1 << chance.randrange(8)
    else:
        content[place // 4 * 4 : place // 4 * 4 + 8] = huge
    return content

def forge_json(content):
    data = node = json.loads(content)
    del data["checksum"]
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or chance.random() < 0.1:
            break
        node = node[key]
    node[key] = chance.choice([None, -1, 0, 10**30, 1.5, "", "x", "O", [], {}, [[]], [10**9] * 3, True])
    return _spell({**data, "checksum": json_checksum(data)})

chance, refused = random.Random(0), []
read_all()
size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, size + 2**31))
for case in range(int(sys.argv[1])):
    path = chance.choice(sorted(Path("run/writers/0000").iterdir()))
    content = path.read_bytes()
    path.write_bytes((forge_json if path.suffix == ".json" else damage_bytes)(content))
    try:
        read_all()
    except raes_gym.RaesGymError:
        pass
    path.write_bytes(content)
print(len(refused))
"""


def fuzz(env, cases):
    with env:
        play(env, 2)
    Path("run/writers/0000/seal.json").unlink()
    child = subprocess.run(
        [sys.executable, "-c", FUZZ, str(cases)], capture_output=True, text=True, timeout=200
    )
    assert child.returncode == 0, child.stderr[-3000:]
    assert int(child.stdout) > cases / 4


def test_fuzzed_files_of_a_plain_env_raise_only_our_errors():
    fuzz(raes_gym.make("CartPole-v1", "run", info_keys=["x"]), 150)


def test_fuzzed_files_of_nested_spaces_raise_only_our_errors():
    fuzz(RaesWrapper(Sampler(SPACES["nested"]), "run"), 150)


def test_a_compressed_stream_is_refused_unopened():
    with raes_gym.make("CartPole-v1", "run") as env:
        play(env)
    Path("run/writers/0000/seal.json").unlink()
    path = Path("run/writers/0000/actions.arrows")
    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    with pa.ipc.new_stream(
        str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write(table)
    assert "uncompressed" in open_run("run").verify().integrity.problems[0]
