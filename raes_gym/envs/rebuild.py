"""Builds an env from a run's recipe. A run is data: it never chooses a module to import or a path to open."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.argument_json import argument_from_json
from raes_gym.core.errors import NotReplayable, RaesGymError, describe
from raes_gym.core.wording import listed
from raes_gym.envs.mujoco.compiler_warnings import warning_once
from raes_gym.envs.seeding import trial_env, with_seeding
from raes_gym.envs.source import IMPORT_IT, Env, EnvName, EnvSource
from raes_gym.episodes.recipe import Layer, Recipe, layers_of
from raes_gym.episodes.task import Task
from raes_gym.runs.part import Part
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.simulator import Simulator
from raes_gym.wrappers.env_wrapper import RaesWrapper

BATCHED = "mujoco.batch"  # the engine's name
# These load a library that their arguments name.
_CONVERSIONS = {"ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch"}
_PATH_KEY = re.compile(
    r"(?i)(^|_)(file|filename|path|dir|directory|folder|xml|url|module|entry_point)s?($|_)"
)
_PATH_TEXT = re.compile(r"[/\\:~]|\.[A-Za-z]")
_REMEDY = "Pass the env, with env= or --env module:function."


class Rebuilder:
    """Makes a slot's env again: from the run alone, or with what the caller gave as `env=`.

    An id only registers the env, and the run gives its arguments and wrappers. A function or an env is taken
    as it comes. `doubt` says why an env that was made may be another than the recorded one. With `only`, what
    was given counts only if it is the env of that name, as the caller gives one env for a whole suite.
    """

    def __init__(
        self,
        given: Env | EnvName | None,
        overrides: Mapping[str, Any] | None = None,
        engine: str = BATCHED,
        only: str | None = None,
    ) -> None:
        self._only = only
        if isinstance(given, gym.Env) and self._is_another(given):
            given = None
        self.doubt: str | None = None
        self.left_out: set[str] = set()  # wrappers of another's vector env, which no single env can have
        self._is_foreign = engine not in (BATCHED, PlainSimulator.engine)
        self._overrides = dict(overrides or {})
        self._borrowed: Env | None = given if isinstance(given, gym.Env) else None
        self._source = None if given is None or isinstance(given, gym.Env) else EnvSource.of(given)
        if only and self._source and isinstance(spec := self._source.origin, EnvSpec) and spec.id != only:
            self._source = None
        self.is_borrowed = self._borrowed is not None

    @classmethod
    def of(cls, part: Part, given: Env | EnvName | None, **overrides: Any) -> "Rebuilder":
        header = part.header
        return cls(
            given, overrides, header.provenance.engine, header.task.env.name if part.in_suite else None
        )

    def env(self, task: Task, slot: int) -> Env:
        recipe = task.recipe_of(slot)
        if recipe.seeding and recipe.seeding.by == "vector":
            raise NotReplayable("They were played on a vector env, whose slots cannot be played alone.")
        if self._borrowed is not None:
            env = with_seeding(_beneath_the_recorder(self._borrowed), recipe.seeding)
        else:
            env = trial_env(lambda: _beneath_the_recorder(self._make(recipe)), recipe)
        if recipe.seeding and recipe.seeding.by == "nothing":
            self.doubt = "No seed reaches the env, and it does not repeat itself."
        elif task.slot_recipes and not _fits(Recipe.of(env), recipe):
            self.doubt = "The slots had different envs, and one that was given is not its slot's."
        made = [layer.name for layer in layers_of(env)] if self._is_foreign else None
        if made is not None and (lacking := {layer.name for layer in recipe.wrappers} - {*made}):
            self.left_out |= lacking
            self.doubt = f"The wrappers {listed(sorted(lacking))} cannot be rebuilt. {_REMEDY}"
        return env

    def batched(self, recipe: Recipe, slots: int, threads: int | None) -> Simulator | None:
        """The batched engine, if the run names an env that it plays."""
        if not self._goes_by(recipe) or [layer.name for layer in recipe.wrappers] not in ([], ["TimeLimit"]):
            return None
        limit = (recipe.wrappers[0].kwargs or {}) if recipe.wrappers else {"max_episode_steps": -1}
        spec = _checked_spec(recipe)
        return EnvSource.of(spec, {**argument_from_json(recipe.kwargs), **limit}).simulator(slots, threads)

    def _is_another(self, env: Env) -> bool:
        return self._only is not None and Recipe.of(env).name != self._only

    def _goes_by(self, recipe: Recipe) -> bool:
        if self._source is None:
            return not self.is_borrowed
        return isinstance(self._source.origin, EnvSpec) and self._source.origin.id == recipe.name

    def _make(self, recipe: Recipe) -> Env:
        source = self._source
        if self._goes_by(recipe):
            changes: dict[str, Any] = {}
            if source and recipe.withheld:  # the registration may supply them
                changes["withheld"] = None
                self.doubt = f"The run does not hold {listed(recipe.withheld)} of {recipe.name}. {_REMEDY}"
            if self._is_foreign:
                changes["wrappers"] = [layer for layer in recipe.wrappers if _is_rebuildable(layer)]
            try:
                return rebuild(recipe.model_copy(update=changes), **self._overrides)
            except NotReplayable as error:
                if source is None:
                    raise
                self.doubt = str(error)
        assert source
        arguments = {**source.kwargs, **self._overrides}
        if not isinstance(source.origin, EnvSpec):
            arguments |= _factory_arguments(source.origin, recipe)
        try:
            env = dataclasses.replace(source, kwargs=arguments).env()
        except RaesGymError:
            raise
        except Exception as error:
            raise NotReplayable(f"Making the env raised {describe(error)}.") from error
        if not self._is_another(env):
            return env
        env.close()
        self._source = None
        return self._make(recipe)


def _beneath_the_recorder(env: Env) -> Env:
    return env.env if isinstance(env, RaesWrapper) else env


def _fits(made: Recipe, recorded: Recipe) -> bool:
    return (made.name, made.kwargs, made.wrappers) == (recorded.name, recorded.kwargs, recorded.wrappers)


def _factory_arguments(factory: Callable[..., Env], recipe: Recipe) -> dict[str, Any]:
    """Those that the recorded function or class was given, if this one takes them."""
    stored = recipe.factory_kwargs or {}
    try:
        inspect.signature(factory).bind_partial(**stored)
    except (TypeError, ValueError):
        return {}
    stored = {key: value for key, value in stored.items() if key not in getattr(factory, "keywords", ())}
    _refuse_paths(stored, {})
    return dict(argument_from_json(stored))


def _checked_spec(recipe: Recipe) -> EnvSpec:
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    if spec is None and recipe.registered:
        raise NotReplayable(f"{recipe.name} is not in Gymnasium's registry here. {IMPORT_IT}")
    if spec is None:
        raise NotReplayable(
            f"{recipe.name} is not an env that Gymnasium's registry can rebuild here. {_REMEDY}"
        )
    if recipe.withheld:
        raise NotReplayable(f"The run does not hold {listed(recipe.withheld)} of {recipe.name}. {_REMEDY}")
    if recipe.kwargs is None:
        raise NotReplayable(f"The arguments of {recipe.name} could not be stored. {_REMEDY}")
    _refuse_paths(recipe.kwargs, spec.kwargs)
    return spec


def _refuse_paths(arguments: Mapping[str, Any], registered: Mapping[str, Any]) -> None:
    for key, value in arguments.items():
        if _may_name_a_path(key, value) and value != registered.get(key):
            raise NotReplayable(
                f"The argument {key} may name a path, which a run cannot make us open. {_REMEDY}"
            )


def rebuild(recipe: Recipe, **overrides: Any) -> Env:
    """A registered env beneath Gymnasium's own wrappers. `overrides` are arguments such as `render_mode`."""
    spec = _checked_spec(recipe)
    try:
        # The registered time limit comes back only if it lay where the run says.
        for limit in (None, -1):
            with warning_once(spec.entry_point):
                env = gym.make(spec, limit, True, **{**argument_from_json(recipe.kwargs), **overrides})
            built = layers_of(env)
            if recipe.wrappers[: len(built)] == built:
                return rewrap(env, recipe.wrappers[len(built) :])
            env.close()
    except NotReplayable:
        raise
    except Exception as error:
        raise NotReplayable(f"Making {recipe.name} raised {error!r}. {_REMEDY}") from error
    raise NotReplayable(f"{recipe.name} is now registered with other wrappers than the run had. {_REMEDY}")


def rewrap(env: Env, layers: Sequence[Layer]) -> Env:
    """`env` beneath Gymnasium's own wrappers, innermost first. Any other raises `NotReplayable`."""
    for layer in layers:
        if not _is_rebuildable(layer):
            raise NotReplayable(
                f"The wrapper {layer.name} cannot be rebuilt from what the run holds. {_REMEDY}"
            )
        env = layer.restore(getattr(gym.wrappers, layer.name)(env, **argument_from_json(layer.kwargs)))
    return env


def _is_rebuildable(layer: Layer) -> bool:
    own = layer.name in {*gym.wrappers.__all__} - _CONVERSIONS and not layer.passive
    kind = getattr(gym.wrappers, layer.name) if own else None
    return isinstance(kind, type) and kind.__module__ == layer.module and layer.kwargs is not None


def _may_name_a_path(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_may_name_a_path(f"{key}_{name}", item) for name, item in value.items())
    if isinstance(value, list):
        return any(_may_name_a_path(key, item) for item in value)
    return isinstance(value, str) and bool(_PATH_KEY.search(key) or _PATH_TEXT.search(value))
