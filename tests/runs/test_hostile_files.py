"""Damaged and forged files get a quick, clear refusal. Each case runs under a cap on memory and time."""

import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pyarrow as pa
import pytest

import raes_gym
from raes_gym import RaesWrapper, open_run
from tests.runs.test_images import Film, slopes
from tests.runs.test_seal import flush
from tests.runs.test_signature import make_keys
from tests.toy import SPACES, Sampler, play

# Mutates one of the files that a pattern names, runs each reader, and prints how many cases were refused.
FUZZ = """
import base64, json, random, resource, shutil, signal, sys
from pathlib import Path
import pyarrow as pa
import raes_gym
from raes_gym.core.model import json_checksum
from raes_gym.runs.documents import _spell

ODD = [None, -1, 0, 10**30, 2**40, 1.5, "", "x", "O", [], {}, [[]], [10**9] * 3, True]

def attempt(read):
    try:
        return read()
    except raes_gym.RaesGymError as error:
        assert "Out of memory" not in str(error), error

def verify():
    result = raes_gym.open_run("run").verify(replay=True, signer="a.pub" if Path("a.pub").exists() else None)
    assert "memory" not in str(result), result
    return all(claim.status != "failed" for claim in result.claims.values())

def read_values():
    run = raes_gym.open_run("run")
    run.table(), str(run.summary()), run.tags, run.digest
    for episode in run.episodes:
        episode.observations, episode.actions, episode.infos, episode.closure, list(episode.sent_actions())
        episode.notes("transcript"), episode.notes("usage")

def read_all():
    held = attempt(verify)
    attempt(read_values)
    if "seal" in sys.argv and attempt(lambda: raes_gym.seal("run", force=True)):
        held = attempt(verify) and held
        attempt(read_values)
    return held

def damage_bytes(content):
    content, place = bytearray(content), chance.randrange(len(content))
    huge = chance.choice([2**31 - 1, 2**40, 2**63 - 1, 2**64 - 1]).to_bytes(8, "little")
    if chance.random() < 0.5:
        content[place] ^= 1 << chance.randrange(8)
    else:
        content[place // 4 * 4 : place // 4 * 4 + 8] = huge
    return bytes(content)

def forge(data):
    node = data
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or chance.random() < 0.1:
            break
        node = node[key]
    node[key] = chance.choice(ODD)
    return data

def forge_json(content):
    data = json.loads(content)
    if "payload" in data and chance.random() < 0.5:
        statement = json.dumps(forge(json.loads(base64.b64decode(data["payload"]))))
        return _spell({**data, "payload": base64.b64encode(statement.encode()).decode()})
    is_document = data.pop("checksum", None)
    forge(data)
    return _spell({**data, "checksum": json_checksum(data)} if is_document else data)

def forge_cell(content):
    table = pa.ipc.open_stream(content).read_all()
    rows, field = table.to_pylist(), chance.choice(list(table.schema))
    row = chance.choice(rows)
    value = row[field.name]
    if isinstance(value, bytes):
        row[field.name] = damage_bytes(value)[: len(value)]
    elif isinstance(value, str) and value.startswith('{"'):
        row[field.name] = json.dumps(forge(json.loads(value)))
    elif field.type in (pa.int64(), pa.float64()):
        numbers = [-1, 0, 1, 2**40] + ([2**63 - 1] if field.type == pa.int64() else [float("nan"), 1e308])
        row[field.name] = chance.choice(numbers)
    elif field.type in (pa.string(), pa.bool_()):
        row[field.name] = not value if field.type == pa.bool_() else chance.choice(["", "[]", "[" * 5000])
    batch = pa.RecordBatch.from_pylist(rows, table.schema)
    return table.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()

chance, refused = random.Random(0), 0
shutil.copytree("run", "intact")
assert read_all()
size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, size + 2**31))
for case in range(int(sys.argv[1])):
    shutil.rmtree("run")
    shutil.copytree("intact", "run")
    path = chance.choice([path for path in sorted(Path("run").glob(sys.argv[2])) if path.stat().st_size])
    forgers = {".json": [forge_json] * 3, ".arrows": [forge_cell]}.get(path.suffix, [])
    path.write_bytes(chance.choice([damage_bytes, *forgers])(path.read_bytes()))
    print(case, path, file=sys.stderr)
    signal.alarm(20)
    refused += not read_all()
print(refused)
"""
WRITER = "writers/0000/*"


def fuzz(cases, *arguments):
    command = [sys.executable, "-c", FUZZ, str(cases), *arguments]
    child = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert child.returncode == 0, child.stderr[-3000:]
    assert int(child.stdout) > cases / 4


ENVS = {
    "plain": lambda: RaesWrapper(
        gym.make("CartPole-v1"), "run", info_keys=["success"], tags={"a": [1, {"b": 2}]}
    ),
    "nested": lambda: RaesWrapper(Sampler(SPACES["nested"]), "run"),
    "images": lambda: RaesWrapper(Film(slopes(3, (32, 32, 3))), "run"),
}


@pytest.mark.parametrize("name", ENVS)
def test_fuzzed_files_raise_only_our_errors(name):
    with ENVS[name]() as env:
        play(env, 2)
    Path("run/writers/0000/seal.json").unlink()  # so that no file's hash shields the readers
    fuzz(100, WRITER)


@pytest.mark.parametrize("keep", ["all", "actions"])
def test_fuzzed_files_of_a_killed_writer_raise_only_our_errors_in_seal(keep):
    envs = raes_gym.make_vec("CartPole-v1", 2, record="live", keep=keep)
    envs.reset(seed=0)
    for _ in range(12):
        envs.step([0, 1])
    flush()
    shutil.copytree("live", "run")
    envs.close()
    fuzz(80, WRITER, "seal")


def test_a_fuzzed_signature_raises_only_our_errors():
    make_keys()
    with RaesWrapper(gym.make("CartPole-v1", max_episode_steps=1), "run") as env:
        play(env)
    raes_gym.sign("run", "a.pem")
    fuzz(60, "signatures/*")


@pytest.mark.parametrize("name", ["training", "evaluation", "served"])
def test_fuzzed_shares_rules_and_transcripts_raise_only_our_errors(name):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v2" / name, "run")
    for seal in Path("run").glob("writers/*/seal.json"):
        seal.unlink()
    fuzz(30, "**/[!.]*.*")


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
