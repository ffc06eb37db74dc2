"""`SB3Policy`. Stable-Baselines3 and PyTorch load when one is made."""

import functools
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from gymnasium import spaces

from raes_gym.core.batches import Space, dig, leaves
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError, needs_extra
from raes_gym.core.packages import versions_behind
from raes_gym.evaluation.policies.sb3_stacking import Stacking

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecNormalize

    from raes_gym.evaluation.policies.sb3_player import Player

_REMEDY = "Give the env or scenario that it was trained on, with the same arguments and wrappers."


class SB3Policy:
    """A Stable-Baselines3 model as a batched policy, frozen as it is now. It runs on one CPU thread.

    Args:
        model: A model, or the path of a saved one. Loading a file unpickles it, which can run any code.
        vecnormalize: The `VecNormalize` that it was trained under, or its file; False to use none. By default
            a live model's own. A saved model that shows signs of needing one is refused without it.
        deterministic: If not, each episode's actions are drawn from its own seed.
        frame_stack: The `n_stack` of the `VecFrameStack` that it was trained under. A live model knows it,
            and a saved one is refused without it unless its spaces show it.

    Attributes:
        policy_id: A digest of the network, its weights, the normaliser's statistics and `deterministic`.
            None if the network has code of your own, which no digest covers.
    """

    batched = True

    def __init__(
        self,
        model: "BaseAlgorithm | str | os.PathLike[str]",
        vecnormalize: "VecNormalize | str | os.PathLike[str] | Literal[False] | None" = None,
        deterministic: bool = True,
        frame_stack: int | None = None,
    ) -> None:
        with needs_extra("sb3"):
            from raes_gym.evaluation.policies.sb3_model import freeze

        frames = None if frame_stack is None else whole_number("frame_stack", frame_stack, 1)
        self._model = freeze(model, vecnormalize, frames)
        self._deterministic = bool(deterministic)
        self.digest = f"sb3:{self._model.digest(self._deterministic)}"
        self.ignores_masks = not self._model.is_maskable
        self.policy_id = self.digest if self._model.is_pinned else None

    @property
    def versions(self) -> dict[str, str]:
        """Of the packages behind its network."""
        return versions_behind(
            self._model.policy_class, *self._model.policy_kwargs.values(), sys.modules["torch"]
        )

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Refuse an env that this model cannot play, before its every episode ends in a fault."""
        for name, ours, theirs in (
            ("observations", self._model.observation_space, observation_space),
            ("actions", self._model.action_space, action_space),
        ):
            if not _alike(ours, theirs, name == "observations"):
                raise InputError(
                    f"The model's {name} are {_outline(ours)}, but this env's are {_outline(theirs)}. "
                    f"{_REMEDY}"
                )
        self._check_frames(observation_space)

    def _check_frames(self, given: Space) -> None:
        taken, stated = self._model.observation_space, self._model.frames
        boxes = [
            (stacking, part, dig(taken, path))
            for path, part in leaves(given)
            if isinstance(part, spaces.Box)
            and (stacking := Stacking.between(part.shape, dig(taken, path).shape))
        ]
        counts = {stacking.frames for stacking, _, _ in boxes}
        if counts <= {1} or counts == {stated}:
            return
        if (
            stated is None
            and len(counts) == 1
            and any(stacking.is_evident(*pair) for stacking, *pair in boxes)
        ):
            return
        question = ""
        if stated is None and len(counts) == 1:
            count = max(counts)
            question = f"For VecFrameStack, give frame_stack={count}, or --frame-stack {count}. "
        raise InputError(
            f"The model's observations are {_outline(taken)}, but this env's are {_outline(given)}. "
            f"{question}{_REMEDY}"
        )

    def reset_rows(self, rows: Iterable[int], seeds: Iterable[int]) -> None:
        """Each of `rows` starts an episode with the next call."""
        self._player.reset_rows(rows, seeds)

    def __call__(self, observations: Any, action_masks: Any = None) -> Any:
        """Actions for a batch of raw observations, whose width stays the same during an episode.

        A maskable model needs `action_masks`, with a row for each observation. Others ignore it.
        """
        return self._player.act(observations, action_masks)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_player"}

    @functools.cached_property
    def _player(self) -> "Player":
        from raes_gym.evaluation.policies.sb3_player import Player

        return Player(self._model, self._deterministic)


def _alike(ours: Space, theirs: Space, is_observed: bool) -> bool:
    """Bounds may differ, and an observation may have been transposed or stacked."""
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):
        return set(ours) == set(theirs) and all(_alike(ours[key], theirs[key], is_observed) for key in ours)
    if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box):
        return bool(Stacking.between(theirs.shape, ours.shape)) if is_observed else ours.shape == theirs.shape
    return isinstance(theirs, type(ours)) and spaces.flatdim(ours) == spaces.flatdim(theirs)


def _outline(space: Space) -> str:
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {_outline(part)}" for key, part in space.items()) + "}"
    return f"a Box of shape {space.shape}" if isinstance(space, spaces.Box) else str(space)
