"""One record batch to and from the bytes of a v1 payload."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raes_gym.hosting.archetype.contract import SCHEMAS, VERSION, ContractError
from raes_gym.runs.streams import may_be_compressed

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
        elif may_be_compressed(messages[0]):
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
