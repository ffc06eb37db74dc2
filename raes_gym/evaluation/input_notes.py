"""What a policy was given that no stored observation holds: an env's masks, and wrappers above the view."""

import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.envs.above_view import AboveView
from raes_gym.envs.rebuild import rewrap
from raes_gym.episodes.recipe import Layer, layers_of
from raes_gym.episodes.task import Task
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.single_slot import SingleSlot

ACTION_MASKS, ABOVE_VIEW = "action_masks", "above_view"  # kinds of notes


class MaskNotes:
    """Notes each change."""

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


def text_of_wrappers(above: AboveView) -> str:
    layers = [layer.model_dump(mode="json") for layer in layers_of(above.wrapped())]
    return json.dumps({"layers": layers, "max_steps": above.bare.spec and above.bare.spec.max_episode_steps})


def wrappers_of_text(text: str, task: Task) -> AboveView:
    """Using it raises `NotReplayable`, unless all are Gymnasium's own."""
    noted = json.loads(text)
    layers = [Layer.model_validate(each) for each in noted["layers"]]
    return AboveView.of(task.rules, noted["max_steps"], [lambda env: rewrap(env, layers)])


def mask_of(text: str) -> NDArray[np.bool_]:
    size, _, bits = text.partition(":")
    return np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8))[: int(size)].astype(bool)
