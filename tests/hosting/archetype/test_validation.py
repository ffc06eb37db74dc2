"""On damaged payloads, our verdict is upstream's."""

import copy
import dataclasses
import itertools
import json
import random

import pyarrow as pa
import pytest

from raes_gym.hosting.archetype import ContractError, HostedRequest, build_payloads, read_request
from raes_gym.hosting.archetype.hosted_request import canonical_config, is_quarantined
from tests.hosting.archetype.oracle import generate, upstream, upstream_derive, upstream_validate

GOOD = build_payloads(*generate(3, [2, 0], frame_rate=0.6))
NAMES = list(vars(GOOD))


def batch_of(name):
    return pa.ipc.open_stream(getattr(GOOD, name)).read_next_batch()


def stream(*batches, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def accepts(check, *arguments, refusal=ContractError):
    try:
        check(*arguments)
    except refusal:
        return False
    return True


def upstream_accepts(check, *arguments):
    return accepts(check, *arguments, refusal=(ValueError, OverflowError))


def other_values(value):
    """Near misses for one cell, at any depth."""
    yield None
    if isinstance(value, dict):
        yield from ({**value, key: other} for key in value for other in other_values(value[key]))
    elif isinstance(value, list):
        yield from ([other, *value[1:]] for other in other_values(value[0]))
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (value + 1, -1)
    elif isinstance(value, float):
        yield from (value + 1, float("nan"), float("inf"))
    elif isinstance(value, str):
        yield from (value[:-1] + "0", value.upper(), value + " ", "")


def edited_payloads(name):
    """The payload with one cell, or its set of rows, changed. Each is still well-formed Arrow."""
    batch = batch_of(name)
    rows = batch.to_pylist()
    edits = [rows[1:], rows[:-1], rows[::-1], rows + rows[-1:], []]
    for index, row in enumerate(rows):
        for column, value in row.items():
            from_other_rows = [other[column] for other in rows if other[column] is not None][:1]
            for other in [*other_values(value), *from_other_rows]:
                edits.append(copy.deepcopy(rows))
                edits[-1][index][column] = other
    for edit in edits:
        yield stream(pa.RecordBatch.from_pylist(edit, batch.schema))


@pytest.mark.parametrize("name", NAMES)
def test_every_edited_cell_gets_upstreams_verdict(name):
    refused = 0
    for payload in edited_payloads(name):
        damaged = dataclasses.replace(GOOD, **{name: payload})
        verdict = accepts(damaged.validate)
        assert verdict == upstream_accepts(upstream_validate, damaged) == (damaged == GOOD)
        refused += not verdict
    assert refused > 40


def test_an_edited_request_is_read_exactly_when_upstream_reads_it():
    verdicts = [
        (accepts(read_request, payload), upstream_accepts(upstream.decode_hosted_episode_requests, payload))
        for payload in edited_payloads("request")
    ]
    assert set(verdicts) == {(True, True), (False, False)}


def test_an_edited_trajectory_is_judged_on_its_own_and_not_only_by_its_stale_digests():
    verdicts = []
    for trajectory in edited_payloads("trajectory"):
        try:
            resealed = upstream_derive(GOOD.request, trajectory)
        except ValueError:
            with pytest.raises(ContractError, match=r"^(?!The results|The manifest)"):
                dataclasses.replace(GOOD, trajectory=trajectory).validate()
            verdicts.append(False)
        else:
            verdicts.append(resealed.validate()["episode_count"] == 2)
            assert verdicts[-1]
    assert 20 < sum(verdicts) < len(verdicts) - 100


@pytest.mark.parametrize("name", NAMES)
def test_other_encodings_of_the_same_rows_are_refused(name):
    batch, payload = batch_of(name), getattr(GOOD, name)
    others = [
        b"",
        payload[:-8],
        payload[: len(payload) // 2],
        payload + bytes(8),
        stream(batch, batch.slice(0, 0)),
        stream(batch, compression="zstd"),
        stream(batch, metadata_version=pa.ipc.MetadataVersion.V4),
        stream(batch.replace_schema_metadata({})),
        stream(batch.drop_columns("operation_id")),
        getattr(GOOD, NAMES[NAMES.index(name) - 1]),
    ]
    for other in others:
        damaged = dataclasses.replace(GOOD, **{name: other})
        assert not upstream_accepts(upstream_validate, damaged)
        assert not accepts(damaged.validate)


@pytest.mark.parametrize("name", NAMES)
def test_any_flipped_bit_is_a_contract_error(name):
    rng, payload = random.Random(0), getattr(GOOD, name)
    for _ in range(300):
        damaged = bytearray(payload)
        damaged[rng.randrange(len(payload))] ^= 1 << rng.randrange(8)
        assert not accepts(dataclasses.replace(GOOD, **{name: bytes(damaged)}).validate)


def test_a_refusal_names_the_column_and_row():
    batch = batch_of("trajectory")
    rows = batch.to_pylist()
    rows[1]["terminal"] = True
    damaged = dataclasses.replace(GOOD, trajectory=stream(pa.RecordBatch.from_pylist(rows, batch.schema)))
    with pytest.raises(ContractError, match="trajectory has terminal True in row 1 where v1 requires False"):
        damaged.validate()


def test_small_payloads_that_would_grow_are_refused_unopened():
    with pytest.raises(ContractError, match="is compressed"):
        read_request(stream(batch_of("request"), compression="zstd"))
    wordy = [
        dataclasses.replace(trial, instruction="x" * 4096) for trial in read_request(GOOD.request).trials
    ]
    with pytest.raises(ContractError, match="too small"):
        dataclasses.replace(GOOD, request=HostedRequest("op", wordy).payload).validate()


def test_the_quarantine_is_upstreams():
    listed = [
        *upstream._QUARANTINED_CONFIG_KEYS,
        *upstream._QUARANTINED_CONFIG_PREFIXES,
        *upstream._QUARANTINED_CONFIG_SUFFIXES,
        *upstream._QUARANTINED_CONFIG_COMPOUND_TERMS,
    ]
    words = sorted(
        {word for key in listed for word in key.split("_")} | {"tokens", "runtime", "stamp", "ß\n"}
    )
    keys = [
        form.format(key) for key in listed + words for form in ("{}", "x{}", "{}s", "x_{}", "{}_x", "x_{}_x")
    ]
    for first, second in itertools.product(words, repeat=2):
        keys += [f"{first}-{second}", first + second.title(), first.upper() + second.title(), first + second]
    verdicts = {key: is_quarantined(key) for key in keys}
    assert verdicts == {
        key: not upstream_accepts(upstream.canonical_hosted_episode_config, {key: 0}) for key in keys
    }
    assert 0.1 < sum(verdicts.values()) / len(verdicts) < 0.9


def test_the_quarantine_reads_keys_at_any_depth_and_never_values():
    with pytest.raises(ContractError, match="simTime"):
        canonical_config(json.dumps({"a": [{"b": {"simTime": 1}}]}))
    assert canonical_config('{"b": "secret", "a": 1.0}')[0] == '{"a":1.0,"b":"secret"}'
