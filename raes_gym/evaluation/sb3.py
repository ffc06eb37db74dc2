"""`SB3Policy`. Stable-Baselines3 and PyTorch load when one is made."""

import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from raes_gym.core.errors import needs_extra

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecNormalize

    from raes_gym.evaluation.sb3_player import Player


class SB3Policy:
    """A Stable-Baselines3 model as a batched policy, frozen as it is now. It runs on one CPU thread.

    Args:
        model: A model, or the path of a saved one. Loading a file unpickles it, which can run any code.
        vecnormalize: The `VecNormalize` that it was trained under, or its file; False to use none. By default
            a live model's own. A saved model that shows signs of needing one is refused without it.
        deterministic: If not, each episode's actions are drawn from its own seed.

    Attributes:
        policy_id: A digest of the network, its weights, the normaliser's statistics and `deterministic`.
    """

    batched = True

    def __init__(
        self,
        model: "BaseAlgorithm | str | os.PathLike[str]",
        vecnormalize: "VecNormalize | str | os.PathLike[str] | Literal[False] | None" = None,
        deterministic: bool = True,
    ) -> None:
        with needs_extra("sb3"):
            from raes_gym.evaluation.sb3_model import freeze

        self._model = freeze(model, vecnormalize)
        self._deterministic = bool(deterministic)
        self.policy_id = f"sb3:{self._model.digest(self._deterministic)}"

    def reset_rows(self, rows: Iterable[int], seeds: Iterable[int]) -> None:
        """Each of `rows` starts an episode with the next call."""
        self._player.reset_rows(rows, seeds)

    def __call__(self, observations: Any) -> Any:
        """Actions for a batch of raw observations, whose width stays the same during an episode."""
        return self._player.act(observations)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_player"}

    @functools.cached_property
    def _player(self) -> "Player":
        from raes_gym.evaluation.sb3_player import Player

        return Player(self._model, self._deterministic)
