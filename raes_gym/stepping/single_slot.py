"""The quick lane of a single env: ordinary steps are noted raw, and packed many at a time.

A physics step leaves the processor's caches cold, so that each call after it costs several times its usual
price. The lane takes a step only where a few comparisons show that the codecs would accept it unchanged.
"""

import array
import struct
from typing import Any

import numpy as np
from gymnasium import spaces

from raes_gym.core.codec import REWARD
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task

_MOST_BYTES = 2**18
_pack_choice_and_reward = struct.Struct("<qd").pack


class Lane:
    """`EnvLoop.step` reads and fills these fields itself. It may take `room` more steps."""

    def __init__(self, task: Task) -> None:
        self._codec = task.codecs[ACTIONS]
        observed: Any = task.codecs[OBSERVATIONS].space
        acted: Any = self._codec.space
        self.continuous = isinstance(acted, spaces.Box) and acted.dtype.kind == "f"
        discrete = isinstance(acted, spaces.Discrete)
        plain = isinstance(observed, spaces.Box) and not task.info_keys
        width = task.codecs[OBSERVATIONS].row.itemsize + self._codec.row.itemsize
        self.capacity = _MOST_BYTES // (width + 128) if plain and (self.continuous or discrete) else 0
        self.room = 0
        self.observation_dtype, self.observation_shape = observed.dtype, observed.shape
        self.action_shape = acted.shape
        self.choices = range(int(acted.start), int(acted.start + acted.n)) if discrete else range(0)
        self.actions: list[Any] = []
        self.observations: list[bytes] = []
        self.rewards: array.array[Any] = array.array("d")
        self.expect(np.zeros((), np.float32))

    def expect(self, action: Any) -> None:
        """While the lane is empty: take Box actions of this one's dtype from now on."""
        if isinstance(action, np.ndarray) and action.dtype in (np.float32, np.float64):
            self.action_dtype = action.dtype
            # The byte of each number that holds its sign and top exponent bits: 0x7F or 0xFF if not finite.
            self.top_bytes = slice(action.itemsize - 1, None, action.itemsize)

    def drain(self) -> tuple[bytes, bytes]:
        """The rows of both tracks, which leaves the lane empty."""
        count = len(self.actions)  # noted last, so an interrupt cannot leave half a step among these
        if self.continuous:
            batch = np.ndarray((count, *self.action_shape), self.action_dtype, b"".join(self.actions))
            rows = self._codec.pack_batch(batch, count, {})
            rows[REWARD] = self.rewards[:count]
            acted = rows.tobytes()
        else:  # without NumPy, whose calls would cost a short episode more than its steps do
            acted = b"".join(map(_pack_choice_and_reward, self.actions, self.rewards))
        observed = b"".join(self.observations[:count])
        self.actions, self.observations, self.rewards = [], [], array.array("d")
        return observed, acted
