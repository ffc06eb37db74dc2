"""Rollouts to and from the trajectory payload, a column at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.hosting.archetype.contract import (
    ACTION_SIZE,
    CAMERAS,
    FRAME,
    PROPRIO,
    PROPRIO_SIZES,
    SCHEMAS,
    ContractError,
    read_batch,
    step_identities,
    write_batch,
)
from raes_gym.hosting.archetype.hosted_request import HostedRequest
from raes_gym.hosting.archetype.rollout import Frame, Rollout

_SCHEMA = SCHEMAS["trajectory"]
_ACTION = _SCHEMA.field("action").type
_ECHOED_COUNTS = ("trial_id", "task_id", "seed", "max_transitions")
_ECHOED_TEXTS = (
    *("operation_id", "episode_id", "episode_result_id", "request_digest"),
    *("suite", "instruction", "environment_id", "policy_id", "config_digest"),
)
_COLUMN_BYTES = 2**31 - 2  # what the 32-bit offsets of a text column can address
_NO_ACTION = np.zeros((1, ACTION_SIZE))


class TrialRollout(NamedTuple):
    """A rollout joined to the request row that it answers."""

    row: Mapping[str, Any]
    rollout: Rollout
    step_ids: list[str]


def pair_with_trials(request: HostedRequest, rollouts: Sequence[Rollout]) -> list[TrialRollout]:
    """Pair trials with rollouts, or raise where a rollout is not what its trial asked for."""
    if len(rollouts) != len(request.trials):
        raise ContractError(
            f"There are {len(rollouts)} episodes for {len(request.trials)} trials. v1 needs one for each."
        )
    if max(_text_bytes(request, [len(rollout.actions) + 1 for rollout in rollouts])) > _COLUMN_BYTES:
        raise ContractError("A column of this trajectory would pass v1's limit of 2 GiB. Split the request.")
    paired = []
    for row, rollout in zip(request.rows, rollouts, strict=True):
        steps, budget = len(rollout.actions), row["max_transitions"]
        if steps > budget or (steps < budget and rollout.termination_reason == "transition_budget"):
            raise ContractError(
                f"Trial {row['trial_id']} took {steps} actions of a budget of {budget}. In v1 an episode "
                "stops at its budget, or before it with success or environment_done."
            )
        step_ids = step_identities(request.operation_id, row["episode_id"], steps + 1)
        paired.append(TrialRollout({**row, "request_digest": request.digest}, rollout, step_ids))
    return paired


def _text_bytes(request: HostedRequest, lengths: Sequence[int]) -> Iterator[int]:
    """The size of each text column that repeats the request, for episodes of these numbers of rows."""
    for name in request.rows[0].keys() & _ECHOED_TEXTS:
        yield sum(len(row[name].encode()) * n for row, n in zip(request.rows, lengths, strict=True))


def write_trajectory(paired: Sequence[TrialRollout]) -> bytes:
    """The canonical bytes. Every array is built afresh, because a slice of one encodes to other bytes."""
    rollouts = [each.rollout for each in paired]
    lengths = [len(each.step_ids) for each in paired]
    last_rows = np.cumsum(lengths) - 1
    step_index = np.concatenate([np.arange(length) for length in lengths], dtype=np.int64)
    is_reset = step_index == 0

    def joined(lists: Iterator[list[Any]], arrow_type: pa.DataType) -> pa.Array:
        return pa.array(list(chain.from_iterable(lists)), arrow_type)

    def on_last_rows(flags: bool | list[bool]) -> pa.Array:
        column = np.zeros(len(step_index), bool)
        column[last_rows] = flags
        return pa.array(column)

    def proprio(field: pa.Field) -> pa.Array:
        values = pa.array(np.concatenate([rollout.proprio[field.name] for rollout in rollouts]).ravel())
        if values.type == field.type:
            return values
        return pa.FixedSizeListArray.from_arrays(values, type=field.type)

    actions = np.concatenate([part for rollout in rollouts for part in (_NO_ACTION, rollout.actions)])
    rewards = np.concatenate([part for each in rollouts for part in ([each.reset_reward], each.rewards)])
    columns = {
        "step_id": joined((each.step_ids for each in paired), pa.string()),
        "step_index": pa.array(step_index),
        # Beneath a null action the seven numbers are null too, and their bytes are zero.
        "action": pa.FixedSizeListArray.from_arrays(
            pa.array(actions.ravel(), mask=is_reset.repeat(ACTION_SIZE)),
            type=_ACTION,
            mask=pa.array(is_reset),
        ),
        "proprio": pa.StructArray.from_arrays([proprio(field) for field in PROPRIO], fields=list(PROPRIO)),
        "reward": pa.array(rewards),
        "environment_done": on_last_rows([rollout.environment_done for rollout in rollouts]),
        "success": on_last_rows([rollout.success for rollout in rollouts]),
        "terminal": on_last_rows(True),
        "termination_reason": joined(
            ([None] * len(rollout.actions) + [rollout.termination_reason] for rollout in rollouts),
            pa.string(),
        ),
    }
    columns.update(_echoed_texts(paired, lengths))
    for name in _ECHOED_COUNTS:
        columns[name] = pa.array(np.array([each.row[name] for each in paired], np.int64).repeat(lengths))
    for camera in CAMERAS:
        columns[f"{camera}_frame"] = joined((_frame_rows(rollout, camera) for rollout in rollouts), FRAME)
    return write_batch(pa.RecordBatch.from_arrays([columns[name] for name in _SCHEMA.names], schema=_SCHEMA))


def _echoed_texts(paired: Sequence[TrialRollout], lengths: list[int]) -> Iterator[tuple[str, pa.Array]]:
    """Most of a trajectory's bytes. pyarrow's `take` and `repeat` give the same, but slow the codec down."""
    texts = [[each.row[name].encode() for each in paired] for name in _ECHOED_TEXTS]
    sizes = np.array([list(map(len, column)) for column in texts], np.int32).repeat(lengths, axis=1)
    offsets = np.zeros((len(texts), sum(lengths) + 1), np.int32)
    sizes.cumsum(axis=1, out=offsets[:, 1:])
    for name, column, ends in zip(_ECHOED_TEXTS, texts, offsets, strict=True):
        characters = b"".join(map(mul, column, lengths))
        yield name, pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(characters))


def _frame_rows(rollout: Rollout, camera: str) -> list[Any]:
    if camera not in rollout.frames:
        return [None] * (len(rollout.actions) + 1)
    return [
        frame and {"content_id": f"sha256:{frame.sha256}", **vars(frame)} for frame in rollout.frames[camera]
    ]


def read_rollouts(request: HostedRequest, payload: bytes) -> list[Rollout]:
    """The values that a trajectory is free to choose. Encoding them again checks all the rest."""
    batch = read_batch("trajectory", payload)
    edges = [*np.flatnonzero(_numbers(batch["step_index"]) == 0).tolist(), len(batch)]
    if edges[0] != 0 or len(edges) - 1 != len(request.trials):
        raise ContractError(
            f"The trajectory has {len(edges) - 1} rows of step_index 0 for {len(request.trials)} trials. "
            "v1 needs every trial, each starting with one. Pass the request that it answers."
        )
    # Checked now, or a small payload could make us repeat a long instruction millions of times.
    if sum(_text_bytes(request, np.diff(edges).tolist())) > len(payload):
        raise ContractError(
            "The trajectory is too small to repeat its request. Pass the request that it answers."
        )
    actions, rewards = _numbers(batch["action"]), _numbers(batch["reward"])
    done, success = _numbers(batch["environment_done"]), _numbers(batch["success"])
    proprio = {name: _numbers(batch["proprio"].field(name)) for name in PROPRIO_SIZES}
    frames = {
        camera: [
            row and Frame(row["sha256"], row["media_type"], row["size_bytes"]) for row in column.to_pylist()
        ]
        for camera in CAMERAS
        if (column := batch[f"{camera}_frame"]).null_count < len(batch)
    }
    return [
        Rollout(
            actions[start + 1 : stop],
            rewards[start + 1 : stop],
            {name: values[start:stop] for name, values in proprio.items()},
            bool(done[stop - 1]),
            bool(success[stop - 1]),
            {camera: references[start:stop] for camera, references in frames.items()},
            float(rewards[start]),
        )
        for start, stop in pairwise(edges)
    ]


def _numbers(column: pa.Array) -> NDArray[Any]:
    """A column of numbers, flags or vectors as an array with a row for each row. A null number is NaN."""
    if pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        return _numbers(column.values)[: len(column) * size].reshape(-1, size)
    return np.asarray(column.to_numpy(zero_copy_only=False))
