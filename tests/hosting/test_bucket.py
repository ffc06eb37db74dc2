from pathlib import Path

import numpy as np
import pytest
from obstore.store import S3Store

import raes_gym
from raes_gym.core.errors import DamagedRun, IncompleteRun, InputError, StorageError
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
