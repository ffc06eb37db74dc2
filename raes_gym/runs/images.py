"""An image as one cell of a track: a Zstandard frame of its bytes, or of each line less the one above it."""

import itertools
import math
import struct
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.core.errors import DamagedRun

LEAST_ELEMENTS = 1024
MOST_RATIO = 1024  # about PNG's. Cells are padded to it, so that no small file unpacks to any size.
_TRIAL_EVERY = 64
_ZSTD = pa.Codec("zstd", 1)
_SKIPPED = struct.Struct("<II")  # the head of a Zstandard frame that decoders pass over
_SKIPPED_MAGIC = 0x184D2A50
_POOL = pa.system_memory_pool()


def is_image(field: np.dtype[Any]) -> bool:
    return len(field.shape) >= 2 and math.prod(field.shape) >= LEAST_ELEMENTS and field.base.kind in "iuf"


def line_bytes(field: np.dtype[Any]) -> int:
    """A last axis of four or fewer holds a pixel's channels."""
    return field.base.itemsize * math.prod(field.shape[-2 if field.shape[-1] <= 4 else -1 :])


class ImagePacker:
    """Packs the images of one column. Now and then it tries which of the two forms is smaller."""

    def __init__(self, field: np.dtype[Any]) -> None:
        self._line, self._least = line_bytes(field), math.ceil(field.itemsize / MOST_RATIO)
        self._count = 0
        self._differenced = False

    def pack(self, image: NDArray[np.uint8]) -> tuple[bytes, bool]:
        """The cell for an image's bytes, and whether it holds differences."""
        if self._count % _TRIAL_EVERY:
            cell = _compress(self._differences(image) if self._differenced else image)
        else:
            plain, differenced = _compress(image), _compress(self._differences(image))
            # Differences are slower to write and to read, so they must pay.
            self._differenced = len(differenced) + 64 < 0.8 * len(plain)
            cell = differenced if self._differenced else plain
        self._count += 1
        if (lacking := self._least - len(cell)) > 0:
            cell += _SKIPPED.pack(_SKIPPED_MAGIC, lacking) + bytes(lacking)
        return cell, self._differenced

    def _differences(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        differences, line = np.empty_like(image), self._line
        differences[:line] = image[:line]
        np.subtract(image[line:], image[:-line], out=differences[line:])
        return differences


def _compress(content: NDArray[np.uint8]) -> bytes:
    return bytes(_ZSTD.compress(content, memory_pool=_POOL))


def unpack_image(cell: Any, differenced: bool, field: np.dtype[Any]) -> NDArray[Any]:
    """The cell must hold exactly an image's bytes. No more are ever unpacked."""
    try:
        content = np.frombuffer(_ZSTD.decompress(cell, field.itemsize, memory_pool=_POOL), np.uint8)
    except OSError as error:
        raise DamagedRun(f"An image does not unpack: {error}") from None
    if differenced:
        content = _summed(content.reshape(-1, line_bytes(field)))
    return content.reshape(-1).view(field.base).reshape(field.shape)


def _summed(lines: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if lines.shape[1] < 256:
        return lines.cumsum(axis=0, dtype=np.uint8)
    lines = lines.copy()
    for above, line in itertools.pairwise(lines):  # for long lines, several times faster than `cumsum`
        line += above
    return lines
