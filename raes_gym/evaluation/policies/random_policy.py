"""The policy that "random" names."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import Space


class RandomPolicy:
    """Samples the action space from each episode's own seed, among the choices that are eligible."""

    policy_id = "random"

    def __init__(self, space: Space) -> None:
        self._space = space

    def reset(self, seed: int) -> None:
        self._space.seed(seed)

    def __call__(self, observation: Any, action_masks: NDArray[np.bool_] | None = None) -> Any:
        space = self._space
        allowed = None if action_masks is None else action_masks.astype(np.int8)
        if isinstance(space, spaces.Discrete):
            return int(space.sample(allowed))  # some envs take no other integer
        if allowed is None or allowed.all():
            return space.sample()
        if isinstance(space, spaces.MultiDiscrete):
            return _among(space, allowed, space.nvec.ravel()) + space.start
        if isinstance(space, spaces.MultiBinary):
            has_both_values = allowed.size == 2 * (bits := math.prod(space.shape))
            if not has_both_values:  # an entry for each bit says whether it may be set
                allowed = np.column_stack([np.ones(bits, np.int8), allowed]).ravel()
            return _among(space, allowed, np.full(bits, 2))
        return space.sample()


def _among(space: Space, allowed: NDArray[np.int8], counts: NDArray[Any]) -> NDArray[Any]:
    """`allowed` has an entry for each value of each component."""
    flat = spaces.MultiDiscrete(counts, seed=space.np_random)
    masks = tuple(np.split(allowed, counts.cumsum()[:-1]))
    return flat.sample(masks).reshape(space.shape or ()).astype(space.dtype)
