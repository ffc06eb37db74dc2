"""Whether an env is the one that a scenario was written for.

A channel names positions. On another env, or beneath another wrapper, they may hold what it meant to hide.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym

from raes_gym.core.argument_json import argument_to_json
from raes_gym.core.errors import ScenarioError
from raes_gym.episodes.recipe import Layer, Recipe
from raes_gym.scenarios.key_paths import ENV
from raes_gym.scenarios.rules import Rules

_HARMLESS_ARGUMENTS = {"render_mode", "max_episode_steps", "disable_env_checker"}
# Elsewhere a `width` may be that of a grid.
_MUJOCO_CAMERA = {"width", "height", "camera_id", "camera_name", "default_camera_config", "visual_options"}
_HARMLESS_WRAPPERS = {"TimeLimit", "ClipReward", "NormalizeReward", "TransformReward"}
_ABSENT = object()


def check_fit(rules: Rules, recipe: Recipe) -> None:
    """Raises `ScenarioError` with every difference. A scenario that hides nothing is bound to its spaces alone."""
    stated = rules.scenario.extensions.env
    differences = [
        f"its {name} is {found}, not {wanted}"
        for name, found in rules.layouts.items()
        if (wanted := getattr(stated, name)) not in (None, found)
    ]
    if rules.hides_something:
        differences += _differences(stated, recipe)
    if differences:
        raise ScenarioError(
            f"{rules.scenario.source} was written for another env, so it could show what it means to hide: "
            f"{'; '.join(differences)}. Wrappers such as frame stacking go above the view: pass them as "
            f"wrappers=, or wrap what make() returns. For a changed env, write a new scenario, or check the "
            f"channels and state the change in {ENV}."
        )


def binding_wrappers(recipe: Recipe) -> list[dict[str, Any]]:
    """The wrappers that may move or make a value, as a scenario file states them."""
    return [
        {"name": layer.name, "kwargs": layer.kwargs} for layer in recipe.wrappers if not _is_harmless(layer)
    ]


def binding_arguments(recipe: Recipe) -> dict[str, Any]:
    """The arguments that differ from the registration's, as JSON."""
    registered = _registered_arguments(recipe)
    given = recipe.kwargs or recipe.factory_kwargs or {}
    return {key: value for key, value in given.items() if registered.get(key, _ABSENT) != value}


def _differences(stated: Any, recipe: Recipe) -> Iterator[str]:
    name = stated.id or stated.name
    if name is not None and not _is_named(recipe, name, by_id=stated.id is not None):
        yield f"it is {recipe.name}, not {name}"
    elif name is not None:
        yield from _argument_differences(stated.kwargs, recipe)
    found = binding_wrappers(recipe)
    names, wanted = [each["name"] for each in found], [each.name for each in stated.wrappers]
    if names != wanted:
        yield f"the `wrappers` beneath the view are [{', '.join(names)}], not [{', '.join(wanted)}]"
        return
    for layer, wrapper in zip(found, stated.wrappers, strict=True):
        if wrapper.kwargs is not None and layer["kwargs"] != _as_json(wrapper.kwargs):
            yield f"its wrapper {wrapper.name} has other arguments"


def _is_named(recipe: Recipe, name: str, by_id: bool) -> bool:
    if not by_id:
        return recipe.name == name
    # An id without a version stands for the latest.
    return recipe.registered and name in (recipe.name, recipe.name.rpartition("-v")[0])


def _argument_differences(stated: Mapping[str, Any], recipe: Recipe) -> Iterator[str]:
    if recipe.registered and recipe.kwargs is None and _registered_spec_is_storable(recipe):
        yield "it has an argument that a file cannot state"
        return
    registered = _registered_arguments(recipe)
    wanted, found = registered | _as_json(stated), registered | binding_arguments(recipe)
    spec = gym.registry.get(recipe.name)
    is_mujoco = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco.")
    harmless = _HARMLESS_ARGUMENTS | (_MUJOCO_CAMERA if is_mujoco else set())
    withheld = set(recipe.withheld or ())
    for key in sorted((wanted.keys() | found.keys() | withheld) - harmless):
        if key in withheld:
            # Its value is not kept, so all that can be asked is that the scenario expects one.
            if key not in stated and not (spec and key in spec.kwargs):
                yield f"it has the argument {key}, which the file's `kwargs` lack"
        elif wanted.get(key, _ABSENT) != found.get(key, _ABSENT):
            yield f"its argument {key} is {_shown(found, key)}, not {_shown(wanted, key)}"


def _registered_arguments(recipe: Recipe) -> dict[str, Any]:
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    return (Recipe.of_spec(spec).kwargs or {}) if spec else {}


def _registered_spec_is_storable(recipe: Recipe) -> bool:
    spec = gym.registry.get(recipe.name)
    return spec is None or Recipe.of_spec(spec).kwargs is not None


def _is_harmless(layer: Layer) -> bool:
    return layer.module.startswith("gymnasium.") and layer.name in _HARMLESS_WRAPPERS


def _as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: argument_to_json(value) for key, value in arguments.items()}


def _shown(arguments: Mapping[str, Any], key: str) -> str:
    return f"{json.dumps(arguments[key]):.60}" if key in arguments else "the default"
