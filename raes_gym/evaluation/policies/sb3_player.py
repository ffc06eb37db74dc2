"""Runs a frozen Stable-Baselines3 model on batches in which each row is an episode of its own."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import (
    SquashedDiagGaussianDistribution,
    StateDependentNoiseDistribution,
)

from raes_gym.core.batches import Space
from raes_gym.core.errors import InputError
from raes_gym.evaluation.policies.process_state import one_torch_thread
from raes_gym.evaluation.policies.sb3_model import FrozenModel
from raes_gym.evaluation.policies.sb3_normaliser import Normaliser
from raes_gym.evaluation.policies.sb3_stacking import FrameStack, Shape, Stacking

Generator = np.random.Generator


class _Feed:
    def __init__(self, shape: Shape, taken: Space, normaliser: Normaliser | None) -> None:
        self.shape = shape
        stacking = Stacking.between(shape[1:], taken.shape) if isinstance(taken, spaces.Box) else None
        self._stacking = stacking or Stacking(False, 1, 0)
        self._stack = FrameStack(self._stacking) if self._stacking.frames > 1 else None
        self._before = self._after = None
        if normaliser:
            own = Stacking.between(normaliser.mean.shape, taken.shape or ()) or self._stacking
            if own.frames not in (1, self._stacking.frames):
                raise InputError("The normaliser is for other observations. Give the one of training.")
            turned = Normaliser(
                own.turned(normaliser.mean), own.turned(normaliser.deviation), normaliser.clip
            )
            self._before, self._after = (turned, None) if own.frames > 1 else (None, turned)

    def __call__(self, batch: Any, starts: Any) -> Any:
        batch = self._stacking.turned(batch)
        batch = self._before(batch) if self._before else batch
        batch = self._stack.push(batch, starts) if self._stack else batch
        return self._after(batch) if self._after else batch


class Player:
    """Holds each row's generator and, for a recurrent network, its state."""

    def __init__(self, model: FrozenModel, deterministic: bool) -> None:
        self._model = model
        self._deterministic = deterministic
        self._network = model.network()
        self._network.set_training_mode(False)
        # `predict` would walk all layers to do so again at each call. Nobody else has this network.
        self._network.set_training_mode = lambda mode: None
        self._maskable = model.is_maskable
        self._state: Any = None
        self._feeds: dict[str | None, _Feed] = {}
        self._starting: set[int] = set()
        # Rows that only pad the batch never get a seed.
        self._rngs: dict[int, Generator] = collections.defaultdict(np.random.default_rng)
        self._episode_noise: dict[int, Any] = {}
        actor = getattr(self._network, "actor", self._network)
        if not deterministic and (distribution := getattr(actor, "action_dist", None)):
            # SB3 draws all rows from one generator, which would tie an episode to its neighbours.
            distribution.sample = functools.partial(self._sample, actor)

    def reset_rows(self, rows: Iterable[int], seeds: Iterable[int]) -> None:
        for row, seed in zip(map(int, rows), seeds, strict=True):
            self._starting.add(row)
            if not self._deterministic:
                self._rngs[row] = np.random.default_rng(seed)
                self._episode_noise.pop(row, None)

    def act(self, observations: Any, action_masks: Any) -> Any:
        if self._maskable and action_masks is None:
            raise InputError(
                "This model learned with action masks, and would score wrongly without them. "
                "Evaluate it where they come from: on its scenario, or on an env with action_masks()."
            )
        parts = observations if isinstance(observations, dict) else {None: observations}
        width = len(next(iter(parts.values())))
        if self._state and self._state[0].shape[1] != width:  # another evaluation has begun
            self._state = None
        starts = np.zeros(width, bool)
        starts[list(self._starting)] = True
        self._starting.clear()
        parts = {key: self._fed(key, np.asarray(values), starts) for key, values in parts.items()}
        observations = parts.get(None, parts)
        masks = {"action_masks": action_masks} if self._maskable else {}
        with one_torch_thread():
            actions, self._state = self._network.predict(
                observations, self._state, starts, self._deterministic, **masks
            )
        if not self._deterministic and self._model.exploration_rate:
            self._explore(actions)
        return actions

    def _fed(self, key: str | None, batch: Any, starts: Any) -> Any:
        """One array of the observations, as the wrappers of training would have passed it on."""
        if key not in self._feeds or self._feeds[key].shape != batch.shape:
            space: Any = self._model.observation_space
            self._feeds[key] = _Feed(
                batch.shape, space if key is None else space[key], self._model.normalisers.get(key)
            )
        return self._feeds[key](batch, starts)

    def _explore(self, actions: Any) -> None:
        choices = self._network.action_space.n
        for row in range(len(actions)):
            if self._rngs[row].random() < self._model.exploration_rate:
                actions[row] = self._rngs[row].integers(choices)

    def _sample(self, actor: Any) -> Any:
        kind = actor.action_dist
        if isinstance(kind, StateDependentNoiseDistribution):
            actions = kind.distribution.mean + self._state_dependent_noise(kind, actor.log_std)
            return kind.bijector.forward(actions) if kind.bijector else actions
        law = getattr(kind, "distributions", None) or kind.distribution  # maskable ones differ
        actions = self._draw(law)
        return actions.tanh() if isinstance(kind, SquashedDiagGaussianDistribution) else actions

    def _draw(self, law: Any) -> Any:
        match law:
            case torch.distributions.Normal():
                return law.loc + law.scale * self._noise(Generator.standard_normal, law.loc)
            case torch.distributions.Categorical():
                return (law.logits + self._noise(Generator.gumbel, law.logits)).argmax(1)
            case torch.distributions.Bernoulli():
                return (self._noise(Generator.random, law.probs) < law.probs).float()
            case list():
                return torch.stack([self._draw(part) for part in law], 1)
        raise InputError(f"A {type(law).__name__} cannot be sampled by episode. Use deterministic=True.")

    def _noise(self, draw: Callable[..., Any], like: Any) -> Any:
        rows = [draw(self._rngs[row], size=like.shape[1:]) for row in range(len(like))]
        return torch.as_tensor(np.array(rows), dtype=like.dtype)

    def _state_dependent_noise(self, kind: Any, log_std: Any) -> Any:
        """gSDE, with one exploration matrix for a whole episode."""
        features, std = kind._latent_sde, kind.get_std(log_std)
        for row in range(len(features)):
            if row not in self._episode_noise:
                normal = torch.as_tensor(self._rngs[row].standard_normal(std.shape), dtype=std.dtype)
                self._episode_noise[row] = std * normal
        matrices = torch.stack([self._episode_noise[row] for row in range(len(features))])
        return torch.bmm(features.unsqueeze(1), matrices).squeeze(1)
