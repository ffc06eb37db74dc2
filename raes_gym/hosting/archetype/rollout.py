"""What a simulator contributes to one v1 episode. The rest of a trajectory derives from the request."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raes_gym.hosting.archetype.contract import (
    ACTION_SIZE,
    CAMERAS,
    PROPRIO_SIZES,
    ContractError,
    check_count,
    check_text,
)

_SHA256 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Frame:
    """A reference to an image that is stored elsewhere."""

    sha256: str
    media_type: str
    size_bytes: int

    def __post_init__(self) -> None:
        if not (isinstance(self.sha256, str) and _SHA256.fullmatch(self.sha256)):
            raise ContractError(f"A frame's sha256 is {self.sha256!r:.80}, not 64 lower-case hex digits.")
        check_text("A frame's media_type", self.media_type, limit=255)
        check_count("A frame's size_bytes", self.size_bytes)

    @classmethod
    def of(cls, image: bytes, media_type: str) -> "Frame":
        return cls(hashlib.sha256(image).hexdigest(), media_type, len(image))


@dataclass(frozen=True, eq=False)
class Rollout:
    """T `actions` and `rewards`, with T + 1 rows of each `proprio` value and of each camera's `frames`.

    `environment_done` and `success` describe the last row. With neither, the episode must have used its
    whole budget. Keys of `proprio` that v1 lacks are ignored, so an episode's observations can be passed.
    """

    actions: NDArray[Any]
    rewards: NDArray[Any]
    proprio: Mapping[str, NDArray[Any]]
    environment_done: bool = False
    success: bool = False
    frames: Mapping[str, Sequence[Frame | None]] = field(default_factory=dict)
    reset_reward: float = 0.0  # v1 stores one, and leaves it out of the total

    def __post_init__(self) -> None:
        steps = len(self.actions)
        proprio = {
            name: _floats(name, self.proprio.get(name), steps + 1, size)
            for name, size in PROPRIO_SIZES.items()
        }
        object.__setattr__(self, "proprio", proprio)
        object.__setattr__(self, "actions", _floats("actions", self.actions, steps, ACTION_SIZE))
        object.__setattr__(self, "rewards", _floats("rewards", self.rewards, steps, 1))
        _floats("reset_reward", [self.reset_reward], 1, 1)
        for camera, frames in self.frames.items():
            if camera not in CAMERAS or len(frames) != steps + 1:
                raise ContractError(
                    f"Camera {camera!r} has {len(frames)} frames, but v1 takes {steps + 1} (a frame or None "
                    f"for each row) from {' or '.join(CAMERAS)}."
                )

    @property
    def termination_reason(self) -> str:
        if self.success:
            return "success"
        return "environment_done" if self.environment_done else "transition_budget"


def _floats(name: str, values: Any, rows: int, size: int) -> NDArray[np.float64]:
    """`values` as finite doubles of shape (rows, size), or (rows,) for one number a row."""
    shape = (rows, size) if size > 1 else (rows,)
    array = np.asarray(values, np.float64)
    if array.shape not in (shape, (rows, size)) and (rows or array.size):
        found = "is missing" if values is None else f"has shape {array.shape}"
        raise ContractError(f"{name} {found}, but v1 needs shape {shape}.")
    if not np.isfinite(array).all():
        raise ContractError(f"{name} holds NaN, infinity or a null, but v1 takes only finite numbers.")
    return array.reshape(shape)
