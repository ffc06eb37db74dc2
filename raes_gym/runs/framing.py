"""Finds the messages of an Arrow IPC stream before pyarrow reads them.

pyarrow would allocate whatever length a message claims, and unpack a compressed one to any size.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_PREFIX = struct.Struct("<Ii")
_METADATA_V5, _RECORD_BATCH = 4, 3


class Span(NamedTuple):
    start: int
    stop: int


def message_spans(read: Callable[[int, int], Any], size: int, *, whole: bool) -> Iterator[Span]:
    """Where each message lies. `read` takes a length and an offset. Unless `whole`, the last may be torn."""
    start = 0
    while start + _PREFIX.size <= size:
        marker, length = _PREFIX.unpack(read(_PREFIX.size, start))
        if marker == length == 0 and not whole:  # a power cut can leave zeros where a file grew
            return
        if marker != 0xFFFFFFFF or length < 0:
            raise ValueError(f"no message begins at byte {start:,}")
        if length == 0:
            return
        stop = start + _PREFIX.size + length
        if stop > size:
            break
        stop += _body_length(read(length, start + _PREFIX.size), is_first=start == 0)
        if stop > size:
            break
        yield Span(start, stop)
        start = stop
    if whole and start < size:
        raise ValueError(f"the message at byte {start:,} claims more bytes than there are")


def _body_length(metadata: Any, *, is_first: bool) -> int:
    try:
        root = _number(metadata, "<I", 0)
        is_batch = _number(metadata, "<B", _field(metadata, root, 1)) == _RECORD_BATCH  # Message.header_type
        if not is_first and (not is_batch or may_be_compressed(metadata)):
            raise ValueError("it holds something other than uncompressed record batches")
        length = _field(metadata, root, 3)  # Message.bodyLength
        return length and _number(metadata, "<Q", length)
    except struct.error:
        raise ValueError("a message's metadata is cut short") from None


def may_be_compressed(metadata: Any) -> bool:
    """Whether a small record batch could unpack to any size. `metadata` is its message's flatbuffer."""
    root = _number(metadata, "<I", 0)
    version, header = _field(metadata, root, 0), _field(metadata, root, 2)
    older = _number(metadata, "<h", version) != _METADATA_V5  # had another way to say so
    return bool(older or _field(metadata, header + _number(metadata, "<I", header), 3))  # its compression


def _number(metadata: Any, kind: str, at: int) -> int:
    return int(struct.unpack_from(kind, metadata, at)[0])


def _field(metadata: Any, table: int, index: int) -> int:
    """The place of a table's field, or zero if it is absent."""
    offsets, slot = table - _number(metadata, "<i", table), 4 + 2 * index
    offset = _number(metadata, "<H", offsets + slot) if slot < _number(metadata, "<H", offsets) else 0
    return offset and table + offset
