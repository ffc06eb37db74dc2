"""The masks that an env itself gave a policy. No observation holds them, so a run notes each change."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.single_slot import SingleSlot

ACTION_MASKS = "action_masks"  # the kind of the notes


class MaskNotes:
    def __init__(self, slots: EpisodeSlots) -> None:
        self._slots = slots
        self._last: dict[int, bytes] = {}

    def forget(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._last.pop(slot, None)

    def note(self, shown: Indices, masks: NDArray[np.bool_]) -> None:
        for slot, mask in zip(shown.tolist(), masks, strict=True):
            if (flags := mask.tobytes()) != self._last.get(slot):
                self._last[slot] = flags
                if isinstance(self._slots, SingleSlot):
                    self._slots.empty_buffer()  # so that the note gets its step
                self._slots.episodes.note(
                    slot, ACTION_MASKS, f"{mask.size}:{np.packbits(mask).tobytes().hex()}"
                )


def mask_of(text: str) -> NDArray[np.bool_]:
    size, _, bits = text.partition(":")
    return np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8))[: int(size)].astype(bool)
