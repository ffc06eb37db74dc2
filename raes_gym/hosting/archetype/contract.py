"""The fixed parts of Archetype's hosted-episode contract: schemas, hashes, and limits on values."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.errors import InputError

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
