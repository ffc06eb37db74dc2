"""An env as an evaluation plays it, and as replay must: all of its randomness follows the trial's seed."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from raes_gym.envs.global_generators import OwnGlobals
from raes_gym.envs.held_generators import held_generators, reseed
from raes_gym.envs.whole_games import play_whole_games
from raes_gym.episodes.recipe import Recipe, Seeding
from raes_gym.stepping.plain_simulator import Env


class Seeded(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the env streams of its own from the global generators, which the policy neither moves nor knows.

    It does so for every step, as no reset can show that a step draws from them.
    """

    def __init__(self, env: Env, seeding: Seeding) -> None:
        super().__init__(env)
        self._seeds_generators = seeding.by == "generators"
        self._globals = OwnGlobals()
        if seeding.settles_spaces:
            self.reset(seed=0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._globals.seed(seed)
            for path, generator in held_generators(self.env).items() if self._seeds_generators else ():
                reseed(path, generator, seed)
        with self._globals:
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._globals:
            return self.env.step(action)


def with_seeding(env: Env, seeding: Seeding | None) -> Env:
    return env if seeding is None else Seeded(env, seeding)


def trial_env(make: Callable[[], Env], recipe: Recipe) -> Env:
    """A new env from `make`, treated as the recipe says that the evaluation treats it."""
    return with_seeding(made_for_trials(make, recipe), recipe.seeding)


def made_for_trials(make: Callable[[], Any], recipe: Recipe) -> Any:
    """The part of `trial_env` that also holds for a vector env."""
    seed = recipe.seeding.construction_seed if recipe.seeding else None
    with contextlib.nullcontext() if seed is None else OwnGlobals(seed):
        env = make()
    if recipe.whole_games:
        play_whole_games(env)
    return env
