"""Which parts of an observation become LeRobot's state, its videos and its task."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import ARRAY_SPACES, KeyPath, Space, dig, leaves
from raes_gym.core.checks import one_or_several
from raes_gym.core.errors import InputError
from raes_gym.core.wording import listed
from raes_gym.results.exports.lerobot_dataset import Column


class Vector:
    """Some parts of a space, flattened side by side."""

    def __init__(self, parts: dict[KeyPath, Space], unnamed: str) -> None:
        self._paths = list(parts)
        names = []
        for path, leaf in parts.items():
            if not isinstance(leaf, ARRAY_SPACES):
                raise InputError(f"LeRobot cannot hold a {type(leaf).__name__} space. Export as raes.")
            name, size = _name(path) or unnamed, int(np.prod(leaf.shape or ()))
            names += [name] if size == 1 else [f"{name}.{index}" for index in range(size)]
        whole_numbers = unnamed == "action" and all(np.dtype(x.dtype).kind != "f" for x in parts.values())
        self.column = Column("int64" if whole_numbers else "float32", names)

    def of(self, value: Any) -> NDArray[Any]:
        return np.concatenate([np.ravel(dig(value, path)) for path in self._paths])


class ObservationFeatures:
    """`state` names the keys that make up the state, in order. By default it is all but pictures and text."""

    def __init__(self, space: Space, state: Sequence[str] | None) -> None:
        parts = dict(leaves(space))
        pictures = [path for path, leaf in parts.items() if _is_picture(path, leaf)]
        self.videos = video_keys([_name(path[path[:1] == ("images",) :]) for path in pictures], pictures)
        texts = [path for path, leaf in parts.items() if isinstance(leaf, spaces.Text)]
        self.instruction = ("instruction",) if ("instruction",) in texts else next(iter(texts), None)
        rest = {path: leaf for path, leaf in parts.items() if path not in (*pictures, self.instruction)}
        if state is not None:
            rest = _chosen(rest, one_or_several(state))
        self.state = Vector(rest, "state") if rest else None


def video_keys(names: Sequence[str], sources: Sequence[Any]) -> dict[str, Any]:
    """LeRobot's key for each source of pictures. It becomes the name of a directory."""
    keys = ["observation.images." + (re.sub(r"[^\w-]", "_", name)[:100] or "image") for name in names]
    if len({key.lower() for key in keys}) < len(keys):
        raise InputError(f"Two of the cameras {listed(names)} would share a directory. Rename one.")
    return dict(zip(keys, sources, strict=True))


def _chosen(parts: dict[KeyPath, Space], keys: Sequence[str]) -> dict[KeyPath, Space]:
    chosen: dict[KeyPath, Space] = {}
    for key in keys:
        found = {path: leaf for path, leaf in parts.items() if f"{_name(path)}.".startswith(f"{key}.")}
        if not found:
            known = listed(name for path in parts if (name := _name(path)))
            raise InputError(f"The exported observation has no numbers under {key!r}. Its keys: {known}.")
        chosen |= found
    return chosen


def _is_picture(path: KeyPath, space: Space) -> bool:
    """RGB or grey, with the channels last. A small grid of bytes is a state."""
    shape = space.shape or ()
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and (space.high == 255).all()):
        return False
    is_large = path[:1] == ("images",) or min(shape[:2], default=0) >= 16
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and is_large


def _name(path: KeyPath) -> str:
    return ".".join(map(str, path))
