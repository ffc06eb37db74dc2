"""Whether an env is the one that a scenario was written for.

A channel names positions. On another env, or beneath another wrapper, they may hold what it meant to hide.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.argument_json import argument_to_json
from raes_gym.core.errors import ScenarioError
from raes_gym.episodes.recipe import Layer, Recipe, stored_arguments
from raes_gym.scenarios.key_paths import ENV
from raes_gym.scenarios.rules import Rules

_HARMLESS_ARGUMENTS = {"render_mode", "max_episode_steps", "disable_env_checker"}
# Elsewhere a `width` may be that of a grid.
_MUJOCO_CAMERA = {"width", "height", "camera_id", "camera_name", "default_camera_config", "visual_options"}
_HARMLESS_WRAPPERS = {"TimeLimit", "ClipReward", "NormalizeReward", "TransformReward"}
_ABSENT = object()


def check_fit(rules: Rules, recipe: Recipe, env: gym.Env[Any, Any] | None = None) -> None:
    """Raises `ScenarioError`. A scenario that hides nothing is bound to its spaces alone."""
    stated = rules.scenario.extensions.env
    differences = [
        f"its {name} is {found}, not {wanted}"
        for name, found in rules.outlines.items()
        if (wanted := getattr(stated, name)) not in (None, found)
    ]
    if rules.hides_something:
        differences += _differences(stated, with_visible_arguments(recipe, env))
    if differences:
        raise ScenarioError(
            f"{rules.scenario.source} was written for another env, so it could show what it means to hide: "
            f"{'; '.join(differences)}. Wrappers such as frame stacking go above the view: pass them as "
            f"wrappers=, or wrap what make() returns. For a changed env, write a new scenario, or check the "
            f"channels and state the change in {ENV}."
        )


def with_visible_arguments(recipe: Recipe, env: gym.Env[Any, Any] | None) -> Recipe:
    """Only `gym.make` notes arguments. Of another env, take those that it keeps under their names."""
    if recipe.registered or env is None:
        return recipe
    bare, found = env.unwrapped, {}
    for name, parameter in inspect.signature(type(bare).__init__).parameters.items():
        value = vars(bare).get(name, vars(bare).get(f"_{name}"))
        if type(value) in (bool, int, float, str) and value != parameter.default:
            found[name] = value
    stored, _ = stored_arguments(found)
    return recipe.model_copy(update={"kwargs": stored | (recipe.factory_kwargs or {})})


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
    if name is not None and not _is_named(recipe, name):
        yield f"it is {recipe.name}, not {name}"
    elif name is not None:
        yield from _argument_differences(stated.kwargs, stated.free_kwargs, recipe, gym.registry.get(name))
    found = binding_wrappers(recipe)
    names, wanted = [each["name"] for each in found], [each.name for each in stated.wrappers]
    if names != wanted:
        yield f"the `wrappers` beneath the view are [{', '.join(names)}], not [{', '.join(wanted)}]"
        return
    for layer, wrapper in zip(found, stated.wrappers, strict=True):
        if wrapper.kwargs is not None and layer["kwargs"] != _as_json(wrapper.kwargs):
            yield f"its wrapper {wrapper.name} has other arguments"


def _is_named(recipe: Recipe, name: str) -> bool:
    if recipe.registered:
        return name in (recipe.name, recipe.name.rpartition("-v")[0])  # no version stands for the latest
    made_by = getattr(gym.registry.get(name), "entry_point", None)
    return recipe.name in (name, getattr(made_by, "__name__", str(made_by).rpartition(":")[2]))


def _argument_differences(
    stated: Mapping[str, Any], free: list[str], recipe: Recipe, spec: EnvSpec | None
) -> Iterator[str]:
    registered = _registered_arguments(recipe)
    wanted, found = registered | _as_json(stated), registered | binding_arguments(recipe)
    # Where its class was called, it lacks the registration's arguments.
    if spec is not None and not recipe.registered:
        wanted = (Recipe.of_spec(spec).kwargs or {}) | wanted
    is_mujoco = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco.")
    harmless = {*free, *_HARMLESS_ARGUMENTS, *(_MUJOCO_CAMERA if is_mujoco else ())}
    unstorable = unstorable_arguments(recipe)
    for key in sorted({*wanted, *found, *unstorable} - harmless):
        if key in unstorable:
            if key not in stated:  # the value is not kept, so only its presence can be compared
                yield f"it has the argument {key}, which `kwargs` and `free_kwargs` lack"
        elif wanted.get(key, _ABSENT) != found.get(key, _ABSENT):
            doubt = "" if recipe.registered or key in found else " (or unknown, without gym.make)"
            yield f"its argument {key} is {_shown(found, key)}{doubt}, not {_shown(wanted, key)}"


def unstorable_arguments(recipe: Recipe) -> list[str]:
    """Objects and credentials that the env was given beyond those of its registration."""
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    registered = (Recipe.of_spec(spec).withheld or ()) if spec else ()
    return [key for key in recipe.withheld or () if key not in registered]


def _registered_arguments(recipe: Recipe) -> dict[str, Any]:
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    return (Recipe.of_spec(spec).kwargs or {}) if spec else {}


def _is_harmless(layer: Layer) -> bool:
    return layer.module.startswith("gymnasium.") and layer.name in _HARMLESS_WRAPPERS


def _as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: argument_to_json(value) for key, value in arguments.items()}


def _shown(arguments: Mapping[str, Any], key: str) -> str:
    return f"{json.dumps(arguments[key]):.60}" if key in arguments else "the default"
