"""Builds an env from a run's recipe. A run is data: it never chooses a module to import or a path to open."""

import re
from typing import Any

import gymnasium as gym

from raes_gym.core.argument_json import argument_from_json
from raes_gym.core.errors import NotReplayable
from raes_gym.envs.mujoco.compiler_warnings import warning_once
from raes_gym.envs.source import Env
from raes_gym.episodes.recipe import Layer, Recipe, layers_of

# These load a library that their arguments name.
_CONVERSIONS = {"ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch"}
_PATH_KEY = re.compile(
    r"(?i)(^|_)(file|filename|path|dir|directory|folder|xml|url|module|entry_point)s?($|_)"
)
_PATH_TEXT = re.compile(r"[/\\:~]|\.[A-Za-z]")
_REMEDY = "Pass the env, with env= or --env module:function."


def rebuild(recipe: Recipe, **overrides: Any) -> Env:
    """A registered env beneath Gymnasium's own wrappers. `overrides` are arguments such as `render_mode`."""
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    if spec is None:
        raise NotReplayable(
            f"{recipe.name} is not an env that Gymnasium's registry can rebuild here. {_REMEDY}"
        )
    if recipe.kwargs is None:
        raise NotReplayable(f"The arguments of {recipe.name} could not be stored. {_REMEDY}")
    for key, value in recipe.kwargs.items():
        if _may_name_a_path(key, value) and value != spec.kwargs.get(key):
            raise NotReplayable(
                f"The argument {key} may name a path, which a run cannot make us open. {_REMEDY}"
            )
    try:
        # The registered time limit comes back only if it lay where the run says.
        for limit in (None, -1):
            with warning_once(spec.entry_point):
                env = gym.make(spec, limit, True, **{**argument_from_json(recipe.kwargs), **overrides})
            built = layers_of(env)
            if recipe.wrappers[: len(built)] == built:
                for layer in recipe.wrappers[len(built) :]:
                    env = _wrapper(layer)(env, **argument_from_json(layer.kwargs))
                return env
            env.close()
    except NotReplayable:
        raise
    except Exception as error:
        raise NotReplayable(f"Making {recipe.name} raised {error!r}. {_REMEDY}") from error
    raise NotReplayable(f"{recipe.name} is now registered with other wrappers than the run had. {_REMEDY}")


def _wrapper(layer: Layer) -> Any:
    own = layer.name in {*gym.wrappers.__all__} - _CONVERSIONS and not layer.passive
    kind = getattr(gym.wrappers, layer.name) if own else None
    if not isinstance(kind, type) or kind.__module__ != layer.module or layer.kwargs is None:
        raise NotReplayable(f"The wrapper {layer.name} cannot be rebuilt from what the run holds. {_REMEDY}")
    return kind


def _may_name_a_path(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_may_name_a_path(f"{key}_{name}", item) for name, item in value.items())
    if isinstance(value, list):
        return any(_may_name_a_path(key, item) for item in value)
    return isinstance(value, str) and bool(_PATH_KEY.search(key) or _PATH_TEXT.search(value))
