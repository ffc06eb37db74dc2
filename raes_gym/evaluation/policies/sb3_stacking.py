"""From an env's array to a model's: what SB3's `VecTransposeImage` and `VecFrameStack` did in training."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Shape = tuple[int, ...]


class Stacking(NamedTuple):
    transposed: bool  # channels move from last to first, before stacking
    frames: int
    axis: int  # on which frames are joined: 0 or -1

    @classmethod
    def between(cls, given: Shape, taken: Shape) -> "Stacking | None":
        """The simplest that turns the one shape into the other."""
        found = []
        for transposed in (False, True)[: 1 + (len(given) == 3)]:
            shape = (given[2], *given[:2]) if transposed else given
            if shape == taken:
                return cls(transposed, 1, 0)
            for axis in () if not shape or len(shape) != len(taken) else (0,) if transposed else (-1, 0):
                stacked = list(shape)
                stacked[axis] *= (frames := taken[axis] // max(shape[axis], 1))
                if tuple(stacked) == taken:
                    found.append(cls(transposed, frames, axis))
        return found[0] if found else None

    def turned(self, values: NDArray[Any]) -> NDArray[Any]:
        """For one array or a batch."""
        return np.moveaxis(values, -1, -3) if self.transposed else values

    def is_evident(self, given: spaces.Box, taken: spaces.Box) -> bool:
        """Whether the spaces show that frames were stacked, rather than that the env is another."""
        low, high = (self.turned(bound).repeat(self.frames, self.axis) for bound in (given.low, given.high))
        if given.dtype != taken.dtype or not (
            np.array_equal(low, taken.low) and np.array_equal(high, taken.high)
        ):
            return False
        if given.dtype == np.uint8 and len(given.shape) == 3:  # three grey frames look like one in colour
            return taken.shape[self.axis] != 3
        # SB3 repeats each bound in place, where any other way of joining frames repeats them as a whole.
        whole = [
            np.concatenate([self.turned(bound)] * self.frames, self.axis) for bound in (given.low, given.high)
        ]
        return not (np.array_equal(whole[0], low) and np.array_equal(whole[1], high))


class FrameStack:
    """Each row's latest frames, oldest first, with zeros for those before its episode began."""

    def __init__(self, stacking: Stacking) -> None:
        self._stacking = stacking
        self._frames: list[NDArray[Any]] = []

    def push(self, batch: NDArray[Any], starts: NDArray[np.bool_]) -> NDArray[Any]:
        earlier = self._frames[1:] or [np.zeros_like(batch) for _ in range(self._stacking.frames - 1)]
        for frame in earlier:
            frame[starts] = 0
        self._frames = [*earlier, batch.copy()]
        return np.concatenate(self._frames, 1 if self._stacking.axis == 0 else -1)
