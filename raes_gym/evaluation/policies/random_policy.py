"""The policy that "random" names."""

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
        if action_masks is not None and isinstance(self._space, spaces.Discrete):
            return self._space.sample(action_masks.view(np.int8))
        return self._space.sample()
