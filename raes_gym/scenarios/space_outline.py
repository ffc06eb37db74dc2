"""The keys, kinds and shapes of a space as a short text: what a file's slices were cut from."""

import hashlib
from typing import Any

from gymnasium import spaces

from raes_gym.core.batches import Space, children, is_nested

_LONGEST = 400


def outline_of(space: Space) -> str:
    """Such as "Box(11)" or "(goal=Box(3) seen=Discrete(2))". Bounds and dtypes move no value."""
    text = _described(space)
    if len(text) > _LONGEST or not text.isascii() or not text.isprintable() or "${" in text:
        return "sha256-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return text


def _described(space: Any) -> str:
    if is_nested(space):
        return "(" + " ".join(f"{key}={_described(part)}" for key, part in children(space).items()) + ")"
    sizes = [space.n] if isinstance(space, spaces.Discrete) else space.shape or ()
    return f"{type(space).__name__}({'x'.join(map(str, sizes))})"
