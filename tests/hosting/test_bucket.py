import socket
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from obstore.store import S3Store

import raes_gym
from raes_gym.core.errors import DamagedRun, IncompleteRun, InputError, StorageError
from raes_gym.runs import bucket as buckets
from tests.evaluation.support import WALK, evidence, neural, resets, stochastic, walk

HTTP = {"allow_http": True}


def test_a_bucket_holds_the_same_result(bucket):
    assert evidence(stochastic(out=bucket.url, workers=2)) == evidence(stochastic())
    assert evidence(neural(out=f"{bucket.url}b", workers=1)) == evidence(neural(workers=1))
    assert raes_gym.open_run(bucket.url).verify(replay=True).ok
    assert not list(Path().iterdir())


def test_a_summary_downloads_no_trajectory(bucket):
    tables = {f"/runs/a/{part.files['episodes']}" for part in walk(bucket.url).parts}
    bucket.requests.clear()
    assert "6 episodes" in str(raes_gym.open_run(bucket.url).summary())
    assert sorted(path for _, path in bucket.requests if "/data/" in path) == sorted(tables)


def test_a_lost_reply_to_every_write_is_survived(bucket):
    bucket.loses_replies = True
    run = raes_gym.evaluate(WALK, lambda _: np.zeros(1), 2, out=bucket.url)
    assert {f"/runs/a/{key}" for key in run.keys} == bucket.lost
    assert (run.manifest.retried, run.manifest.vouched) == ([], False)
    assert run.verify().ok


@pytest.mark.parametrize("status", [409, 429, 503])
def test_a_hiccup_at_every_request_costs_nothing(bucket, monkeypatch, status):
    monkeypatch.setattr(buckets, "_LONGEST_PAUSE", 0.001)
    asked = Counter()

    def refusal(method, path):
        asked[method, path] += 1
        hiccups = 9 if path.endswith("00001/result.json") else 1
        return status if asked[method, path] <= hiccups and (method == "PUT" or status != 409) else None

    bucket.refusal = refusal
    run = walk(bucket.url, workers=1)
    assert (run.verify().ok, run.manifest.retried, set(resets().values())) == (True, [], {1})


def test_a_shard_outlasts_a_long_outage_and_the_same_command_publishes_it(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.2)
    bucket.refusal = lambda _, path: 503 if "/data/" in path else None
    with pytest.raises(StorageError, match=r"503.*Shard 0 was played, and is kept in .*state/raes-gym"):
        walk(bucket.url, workers=1)
    bucket.refusal = lambda *_: None
    run = walk(bucket.url, workers=1)
    assert (run.verify().ok, run.manifest.retried, set(resets().values())) == (True, [], {1})
    assert not list(Path("state/raes-gym").iterdir())


@pytest.mark.parametrize("status", [400, 403])
def test_a_refusal_that_will_not_pass_is_not_repeated(bucket, status):
    bucket.refusal = lambda *_: status
    with pytest.raises(StorageError, match="AWS_"):
        walk(bucket.url)
    assert len(bucket.requests) == 1


def test_an_endpoint_that_never_answered_is_soon_given_up(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "_LONGEST_PAUSE", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StorageError, match="AWS_"):
            walk(bucket.url)


def test_an_incomplete_run_reads_and_recovers(bucket):
    digest = walk(bucket.url).digest
    for key in ("manifest.json", "shards/00001/result.json"):
        S3Store.from_url(bucket.url, client_options=HTTP).delete(key)
    with pytest.raises(IncompleteRun, match="shard 1"):
        walk(bucket.url)
    partial = raes_gym.open_run(bucket.url)
    assert (len(partial.episodes), partial.verify().integrity.status) == (4, "passed")
    assert "unknown" in str(partial.summary())
    assert set(resets().values()) == {1}
    assert walk(bucket.url, retry_unknown=True).digest == digest


def test_a_corrupted_blob_is_caught_even_by_a_run_that_has_read_it(bucket):
    run = walk(bucket.url)
    assert run.verify().ok
    key = run.parts[0].files["actions"]
    objects = S3Store.from_url(bucket.url, client_options=HTTP)
    objects.put(key, run.store.read(key)[::-1])
    assert key in run.verify().integrity.problems[0]
    objects.delete("manifest.json")
    with pytest.raises(DamagedRun, match="not sealed"):
        walk(bucket.url)


def test_a_large_file_goes_up_in_parts(bucket):
    store, content = raes_gym.runs.store.open_store(bucket.url), np.random.default_rng(0).bytes(11 * 2**20)
    Path("large").write_bytes(content)
    assert [store.create("data/large", Path("large")) for _ in range(2)] == [True, False]
    assert store.path("data/large").read_bytes() == content
    assert ("POST", "/runs/a/data/large") in bucket.requests


def test_a_store_that_ignores_conditions_is_refused(bucket):
    bucket.ignores_conditions = True
    with pytest.raises(StorageError, match="ignores conditional writes"):
        walk(bucket.url)
    assert not resets()


def test_mistakes_are_named(bucket, monkeypatch):
    with pytest.raises(StorageError, match="Check that the bucket exists"):
        walk("s3://absent/a")
    with pytest.raises(InputError, match="no run at s3://runs/a"):
        raes_gym.open_run(bucket.url)
    with pytest.raises(InputError, match="the text s3://"):
        walk(Path(bucket.url))
    with pytest.raises(InputError, match="names no bucket"):
        walk("s3://")
