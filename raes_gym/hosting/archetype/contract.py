"""The fixed parts of Archetype's hosted-episode contract: schemas, encoding, hashes and limits on values."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.errors import InputError
from raes_gym.runs.framing import may_be_compressed

VERSION = "archetype.physical-ai.hosted-episode/v1"
ACTION_SIZE = 7
PROPRIO_SIZES = {"eef_pos": 3, "eef_quat": 4, "gripper": 1, "gripper_qpos": 2}
CAMERAS = ("agentview", "wrist")

_CONTROL_CHARACTER_OR_SURROGATE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class ContractError(InputError):
    """A value that the v1 contract cannot express, or a payload that breaks it."""


def _fields(names: str, types: Mapping[str, Any]) -> list[pa.Field]:
    """A field for each word. It is text unless `types` names it, and nullable if it ends in `?`."""
    return [
        pa.field(name := word.rstrip("?"), types.get(name, pa.string()), nullable=word.endswith("?"))
        for word in names.split()
    ]


FRAME = pa.struct(_fields("content_id sha256 media_type size_bytes", {"size_bytes": pa.int64()}))
PROPRIO = pa.struct(
    pa.field(name, pa.list_(pa.float64(), size) if size > 1 else pa.float64(), nullable=False)
    for name, size in PROPRIO_SIZES.items()
)
_COLUMN_TYPES = {
    **dict.fromkeys(("trial_id", "task_id", "seed", "max_transitions"), pa.int64()),
    **dict.fromkeys(("step_index", "terminal_step_index"), pa.int64()),
    **dict.fromkeys(
        ("episode_count", "trajectory_row_count", "transition_count", "success_count"), pa.int64()
    ),
    **dict.fromkeys(("reward", "total_reward"), pa.float64()),
    **dict.fromkeys(("environment_done", "success", "terminal"), pa.bool_()),
    **dict.fromkeys(("agentview_frame", "wrist_frame"), FRAME),
    "action": pa.list_(pa.float64(), ACTION_SIZE),
    "proprio": PROPRIO,
}


def _schema(payload: str, columns: str) -> pa.Schema:
    metadata = {"archetype.contract": VERSION, "archetype.payload": payload}
    return pa.schema(_fields(columns, _COLUMN_TYPES), metadata)


SCHEMAS = {
    "request": _schema(
        "request",
        """operation_id episode_id trial_id suite task_id seed instruction max_transitions environment_id
        policy_id config_json config_digest""",
    ),
    "trajectory": _schema(
        "trajectory",
        """operation_id episode_id trial_id episode_result_id step_id request_digest suite task_id seed
        instruction max_transitions environment_id policy_id config_digest step_index action? proprio reward
        environment_done success terminal termination_reason? agentview_frame? wrist_frame?""",
    ),
    "results": _schema(
        "episode-result",
        """operation_id episode_id trial_id episode_result_id request_digest trajectory_digest
        episode_trajectory_digest terminal_step_index trajectory_row_count transition_count environment_done
        success termination_reason total_reward""",
    ),
    "manifest": _schema(
        "manifest",
        """contract_version operation_id manifest_id request_digest trajectory_digest episode_results_digest
        episode_count trajectory_row_count transition_count success_count""",
    ),
}

# Python's own JSON, as v1 defines it. RFC 8785 would write 1.0 and 1e-07 differently.
canonical_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
).encode


def digest(kind: str, content: bytes) -> str:
    hashed = hashlib.sha256(f"{VERSION}\0{kind}\0".encode())
    hashed.update(content)
    return hashed.hexdigest()


def identity(kind: str, *parts: str | int) -> str:
    return f"physical-{kind}-{hashlib.sha256(canonical_json([VERSION, kind, *parts]).encode()).hexdigest()}"


def step_identities(operation_id: str, episode_id: str, rows: int) -> list[str]:
    """`identity("step", operation_id, episode_id, k)` of each row, hashing the common start only once."""
    start = hashlib.sha256(canonical_json([VERSION, "step", operation_id, episode_id])[:-1].encode())
    identities = []
    for index in range(rows):
        hashed = start.copy()
        hashed.update(b",%d]" % index)
        identities.append("physical-step-" + hashed.hexdigest())
    return identities


def check_text(name: str, value: object, limit: int = 4096) -> None:
    if not (
        isinstance(value, str)
        and 0 < len(value) <= limit
        and value == value.strip()
        and not _CONTROL_CHARACTER_OR_SURROGATE.search(value)
    ):
        raise ContractError(
            f"{name} is {value!r:.80}, but v1 takes text of 1 to {limit} characters, "
            "with no control characters and no space at either end."
        )


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value < 2**63:
        raise ContractError(f"{name} is {value!r:.80}, but v1 takes an integer from 0 to 2**63 - 1.")


# Explicit, because the defaults follow environment variables that change the bytes.
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions()


def write_batch(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE_OPTIONS) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue().to_pybytes())


def write_rows(name: str, rows: Sequence[Mapping[str, Any]]) -> bytes:
    """The payload `name`. Keys that are not its columns are left out."""
    return write_batch(pa.RecordBatch.from_pylist(rows, SCHEMAS[name]))


def read_batch(name: str, payload: bytes) -> pa.RecordBatch:
    """The one batch of a payload that others may have made. It takes no more memory than the payload."""
    try:
        schema, *messages = pa.ipc.MessageReader.open_stream(payload)
        if not pa.ipc.read_schema(schema).equals(SCHEMAS[name], check_metadata=True):
            problem = "has other columns or metadata"
        elif [message.type for message in messages] != ["record batch"]:
            problem = "does not hold exactly one record batch"
        elif may_be_compressed(messages[0].metadata):
            problem = "is compressed, or in an older version of Arrow's format"
        else:
            batch = pa.ipc.read_record_batch(messages[0], SCHEMAS[name])
            batch.validate(full=True)
            return batch
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        problem = f"is not a whole Arrow IPC stream ({error})"
    raise ContractError(f"The {name} {problem}. Pass the {name} payload of {VERSION}, unchanged.")


def require_same(name: str, given: bytes, expected: bytes) -> None:
    """Raise unless the bytes are equal, naming the first column and row that differ."""
    if given == expected:
        return
    theirs, ours = read_batch(name, given), read_batch(name, expected)
    problem = "has the right values, but not in v1's one canonical encoding"
    if len(theirs) != len(ours):
        problem = f"has {len(theirs)} rows where v1 requires {len(ours)}"
    elif column := next((c for c in ours.schema.names if not theirs[c].equals(ours[c])), None):
        pairs = enumerate(zip(theirs[column], ours[column], strict=True))
        row, (found, wanted) = next((row, pair) for row, pair in pairs if not pair[0].equals(pair[1]))
        problem = (
            f"has {column} {found.as_py()!r:.100} in row {row} where v1 requires {wanted.as_py()!r:.100}"
        )
    raise ContractError(f"The {name} {problem}. Get it again from whoever made it.")
