"""What a vector env's `reset(seed=, options=)` asks for."""

import operator
from typing import Any

import numpy as np

from raes_gym.core.batches import Indices
from raes_gym.core.errors import InputError


def slots_to_reset(options: dict[str, Any] | None, num_envs: int) -> tuple[Indices, dict[str, Any] | None]:
    """The slots that `options["reset_mask"]` chooses, and the other options. Changes no dict."""
    if options is None or "reset_mask" not in options:
        return np.arange(num_envs), options
    others = dict(options)
    mask = np.asarray(others.pop("reset_mask"))
    if mask.dtype != bool or mask.shape != (num_envs,) or not mask.any():
        raise InputError(f"reset_mask must be {num_envs} booleans, at least one of them true, not {mask!r}.")
    return np.flatnonzero(mask), others


def seeds_of(seed: Any, slots: Indices, num_envs: int) -> list[int | None]:
    """The seed of each of `slots`: `seed + slot` for a number, or the slot's item of a list."""
    if seed is None:
        return [None] * len(slots)
    try:
        given = list(seed) if np.iterable(seed) else [operator.index(seed) + slot for slot in range(num_envs)]
        seeds = [None if each is None else operator.index(each) for each in given]
        if len(seeds) == num_envs and all(each is None or each >= 0 for each in seeds):
            return [seeds[slot] for slot in slots]
    except TypeError:
        pass
    raise InputError(
        f"seed must be a whole number from 0, or a list of {num_envs} such or None, not {seed!r}."
    )
