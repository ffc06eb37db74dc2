"""The shared memory in which the shares of a vector env meet. It has no name, so it ends with its users."""

import itertools
import math
import mmap
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import ARRAY_SPACES, Space, dig, leaves, map_leaves
from raes_gym.core.leaves import ACTION_DTYPES
from raes_gym.envs.shares.info_columns import Column, Columns, Heading, blank_column
from raes_gym.envs.shares.share_slots import VectorResult

_CACHE_LINE = 64
# Room for infos, of which only what is used takes memory. What does not fit travels as a pickle.
_INFO_BYTES_A_SLOT, _MOST_INFO_BYTES = 2**16, 2**27
_MOST_COLUMNS = 255  # each is numbered by a byte,
_NO_COLUMN = b"\xff"  # which leaves this one


def nameless_file() -> IO[bytes]:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("raes_gym"), "r+b", buffering=0)
    return tempfile.TemporaryFile()


class Leftovers(NamedTuple):
    """What one share's result holds that has no place in the shared arrays."""

    observations: list[Any]  # of each leaf of the space; None for an array
    last_observations: list[Any] | None
    headings: list[Heading]  # of all its infos, in order
    infos: Columns


class SharedArrays:
    """Arrays with a row for each slot. Each process has an object of its own, which writes one share's rows.

    A cue or reply between processes orders all reads and writes, so they need no lock.
    """

    def __init__(
        self, descriptor: int, spaces: tuple[Space, Space], shares: Sequence[range], own: int
    ) -> None:
        self._space, action_space = spaces
        self._shares = [slice(each.start, each.stop) for each in shares]
        self._own, self._rows, self._width = own, self._shares[own], shares[-1].stop
        self._paths, observed = zip(*leaves(self._space), strict=True)
        arrays = [leaf for leaf in observed if isinstance(leaf, ARRAY_SPACES)]
        self._all_are_arrays = len(arrays) == len(observed)
        action_shape = action_space.shape if isinstance(action_space, ARRAY_SPACES) else None
        forms: list[Any] = [(float, ()), (bool, ()), (bool, ()), (bool, ()), (np.int64, action_shape or ())]
        forms += 2 * [(leaf.dtype, leaf.shape) for leaf in arrays]
        self._used = _aligned(len(shares) * _MOST_COLUMNS)
        size = self._used + sum(self._bytes(*form) for form in forms)
        size += min(self._width * _INFO_BYTES_A_SLOT, _MOST_INFO_BYTES)
        if own == 0:
            os.ftruncate(descriptor, size)
        self._memory = mmap.mmap(descriptor, size)
        made = iter([self._array(*form) for form in forms])
        self._rewards, self._terminated, self._truncated, self.running, widest = itertools.islice(made, 5)
        self._observations, self._last = (
            [next(made) if isinstance(leaf, ARRAY_SPACES) else None for leaf in observed] for _ in range(2)
        )
        # By the index of a dtype in `ACTION_DTYPES`, as an action keeps its own.
        self.actions = [np.ndarray(widest.shape, dtype, widest) for dtype in ACTION_DTYPES]
        self.takes_actions = action_shape is not None
        self._numbers: dict[Heading, int] = {}
        self._columns: list[tuple[Heading, Column, Column]] = []  # whole, and this share's rows
        self._written: bytearray | None = None  # the numbers of this share's latest columns

    def lacks(self, headings: Iterable[Heading]) -> list[Heading]:
        """Those that it has no column for, and has room for."""
        wanted, room = [], len(self._memory) - self._used
        for heading in dict.fromkeys(headings):
            size = self._bytes(heading.dtype, heading.shape) + self._bytes(bool, ())
            if heading not in self._numbers and not heading.dtype.hasobject and size <= room:
                wanted.append(heading)
                room -= size
        return wanted[: _MOST_COLUMNS - len(self._columns)]

    def add(self, headings: list[Heading]) -> None:
        """Every process adds the same columns in the same order."""
        for heading in headings:
            values, mask = self._array(heading.dtype, heading.shape), self._array(bool, ())
            self._numbers[heading] = len(self._columns)
            self._columns.append((heading, (values, mask), (values[self._rows], mask[self._rows])))

    def write(self, played: VectorResult) -> Leftovers | None:
        rows = self._rows
        self._rewards[rows] = played.rewards
        self._terminated[rows] = played.terminated
        self._truncated[rows] = played.truncated
        observations = self._write_leaves(self._observations, played.observations, ...)
        last = None
        if played.last_observations is not None:
            ended = played.terminated | played.truncated
            last = self._write_leaves(self._last, played.last_observations, ended)
        infos = self._write_infos(played.infos)
        if self._all_are_arrays and not infos:
            return None
        return Leftovers(observations, last, list(played.infos), infos)

    def read(self, leftovers: Sequence[Leftovers | None], with_last: bool) -> VectorResult:
        """A copy of what all shares have written."""
        terminated, truncated = self._terminated.copy(), self._truncated.copy()
        given = list(filter(None, leftovers))
        observations = self._read_leaves(self._observations, None, [each.observations for each in given])
        last = None
        if with_last and len(ended := (terminated | truncated).nonzero()[0]):
            last = self._read_leaves(self._last, ended, [each.last_observations for each in given])
        is_mixed = any(each.infos for each in given)
        infos = self._read_mixed_infos(leftovers) if is_mixed else self._read_infos()
        return VectorResult(observations, self._rewards.copy(), terminated, truncated, infos, last)

    def _write_leaves(self, arrays: list[Any], batch: Any, chosen: Any) -> list[Any]:
        others = []
        for path, array in zip(self._paths, arrays, strict=True):
            values = dig(batch, path)
            if array is not None:
                array[self._rows][chosen] = values
            others.append(values if array is None else None)
        return others

    def _read_leaves(self, arrays: list[Any], rows: Any, others: list[Any]) -> Any:
        batches = []
        for index, array in enumerate(arrays):
            if array is None:
                batches.append(tuple(itertools.chain(*(share[index] for share in others if share))))
            else:
                batches.append(array.copy() if rows is None else array.take(rows, axis=0))
        if self._paths == ((),):
            return batches[0]
        in_order = iter(batches)
        return map_leaves(lambda _: next(in_order), self._space)

    def _write_infos(self, infos: Columns) -> Columns:
        """Returns those that have no column."""
        others, numbers = {}, bytearray()
        for heading, column in infos.items():
            if (number := self._numbers.get(heading)) is None:
                others[heading] = column
            else:
                values, mask = self._columns[number][2]
                values[...], mask[...] = column
                numbers.append(number)
        if numbers != self._written:
            for number in {*(self._written or b"")}.difference(numbers):
                values, mask = self._columns[number][2]
                values[...], mask[...] = 0, False
            self._written, start = numbers, self._own * _MOST_COLUMNS
            self._memory[start : start + _MOST_COLUMNS] = numbers.ljust(_MOST_COLUMNS, _NO_COLUMN)
        return others

    def _read_infos(self) -> Columns:
        """The whole of each column in which any share has written."""
        infos = {}
        for number in dict.fromkeys(self._written_by(0, len(self._shares))):
            heading, (values, mask), _ = self._columns[number]
            infos[heading] = values.copy(), mask.copy()
        return infos

    def _read_mixed_infos(self, leftovers: Sequence[Leftovers | None]) -> Columns:
        written, infos = self._read_infos(), Columns()
        for share, (rows, given) in enumerate(zip(self._shares, leftovers, strict=True)):
            numbers = self._written_by(share, share + 1)
            for heading in given.headings if given else [self._columns[number][0] for number in numbers]:
                if heading not in infos:
                    infos[heading] = written.get(heading) or blank_column(heading, self._width)
            for heading, column in given.infos.items() if given else ():
                values, mask = infos[heading]
                values[rows], mask[rows] = column
        return infos

    def _written_by(self, first_share: int, stop: int) -> bytes:
        return self._memory[first_share * _MOST_COLUMNS : stop * _MOST_COLUMNS].translate(None, _NO_COLUMN)

    def _bytes(self, dtype: Any, shape: Any) -> int:
        return _aligned(self._width * math.prod(shape) * np.dtype(dtype).itemsize)

    def _array(self, dtype: Any, shape: Any) -> NDArray[Any]:
        start, self._used = self._used, self._used + self._bytes(dtype, shape)
        return np.ndarray((self._width, *shape), dtype, self._memory, start)


def _aligned(size: int) -> int:
    return math.ceil(size / _CACHE_LINE) * _CACHE_LINE
