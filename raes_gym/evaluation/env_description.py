"""What a request says of an env: its task, with every argument and the way that it takes its randomness."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from raes_gym.core.errors import InputError, RaesGymError, describe
from raes_gym.core.model import json_checksum
from raes_gym.core.quarantine import quarantined, refuse_quarantined
from raes_gym.envs.global_generators import OwnGlobals, drawn_since, global_states
from raes_gym.envs.probe import probe, probe_vector
from raes_gym.envs.source import Env, EnvSource
from raes_gym.envs.vector_rounds import VectorRounds
from raes_gym.envs.whole_games import play_whole_games
from raes_gym.episodes.recipe import Recipe, Seeding, stored_arguments, wrappers_of
from raes_gym.episodes.task import Task
from raes_gym.evaluation.pinning import is_known_code, unpinned_parts
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.wrappers.env_wrapper import RaesWrapper
from raes_gym.wrappers.vector_wrapper import RaesVectorWrapper

_SEED_NAME = re.compile(r"(?i)seed|rng|random_state")


def describe_env(source: EnvSource, info_keys: Iterable[str] = (), seed: int = 0) -> tuple[Task, str | None]:
    """The task, and what about the env it does not identify. Builds a spare env, and resets it.

    `seed` is the run's.
    """
    refuse_quarantined(source.kwargs)
    construction_seed = int(json_checksum(["construction", str(seed)])[:12], 16)
    in_place: list[str] = []
    noting = [functools.partial(_wrap_and_note, each, in_place) for each in source.wrappers]
    with borrowed_globals():
        env, drew, whole_games = _spare(dataclasses.replace(source, wrappers=noting), construction_seed)
        with contextlib.closing(env):
            _refuse_unfit(env)
            if isinstance(env, VectorEnv):
                simulator: Any = VectorRounds(env)
                seeding = _seeding_of_vector_env(simulator, source)
            else:
                seeding = probe(
                    env, lambda: _spare(source, construction_seed)[0], _has_seed_argument(env, source)
                )
                simulator = PlainSimulator([env])  # now, as a reset may have settled the spaces
            task = Task.of(simulator, source.scenario, info_keys)
            is_plain = seeding == Seeding() and not (drew or in_place) and is_known_code(source, env)
    seeding = seeding.model_copy(update={"construction_seed": construction_seed if drew else None})
    found = {"seeding": None if is_plain else seeding, "whole_games": whole_games or None}
    recipe = _with_arguments(task.env, source, in_place).model_copy(update=found)
    return task.model_copy(update={"env": recipe}), next(unpinned_parts(recipe, source), None)


def _has_seed_argument(env: Env, source: EnvSource) -> bool:
    arguments = {**getattr(env.unwrapped.spec, "kwargs", {}), **_given_arguments(source)}
    return any(_SEED_NAME.search(key) and value is not None for key, value in arguments.items())


def _seeding_of_vector_env(rounds: VectorRounds, source: EnvSource) -> Seeding:
    seeding, envs = probe_vector(rounds), rounds.envs
    plays_alone = type(envs) is SyncVectorEnv and all(is_known_code(source, each) for each in envs.envs)
    return seeding.model_copy(update={"by": "reset"}) if plays_alone else seeding


def _wrap_and_note(wrapper: Callable[[Env], Env], in_place: list[str], env: Env) -> Env:
    """A function that changes the env in place leaves no layer, so the run cannot rebuild that env."""
    if (wrapped := wrapper(env)) is env:
        in_place.append("wrappers")
    return wrapped


def _spare(source: EnvSource, seed: int) -> tuple[Any, bool, bool]:
    """A new env, whether making it drew from a global generator, and whether it split games into lives."""
    with explained_making(), OwnGlobals(seed):
        before = global_states()
        env = source.made()
        drew = bool(drawn_since(before))
    return env, drew, play_whole_games(env)


@contextlib.contextmanager
def explained_making() -> Iterator[None]:
    try:
        yield
    except RaesGymError:
        raise
    except Exception as error:
        raise InputError(f"Making the env raised {describe(error)}") from error


def _refuse_unfit(env: Any) -> None:
    if isinstance(env.unwrapped, AsyncVectorEnv):  # its envs are out of reach, so look at one like them
        with contextlib.closing(env.unwrapped.env_fns[0]()) as like_a_slot:
            _refuse_unfit(like_a_slot)
            if play_whole_games(like_a_slot):
                raise InputError(
                    "The envs in this AsyncVectorEnv end an episode at each lost life, and a score is that "
                    "of a whole game. Make them without that wrapper, or give a SyncVectorEnv."
                )
    slots = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else ()
    for wrapper in (wrapper for each in (env, *slots) for wrapper in wrappers_of(each)):
        if isinstance(wrapper, RaesWrapper | RaesVectorWrapper):
            raise InputError("An evaluation records by itself. Give it the env without a RaesWrapper.")
    for each in (env, *slots):
        refuse_moving_statistics(each)


def refuse_moving_statistics(env: Any) -> None:
    """An evaluation's episodes may not depend on each other."""
    normalisers = gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation
    if any(isinstance(each, normalisers) and each.update_running_mean for each in wrappers_of(env)):
        raise InputError(
            "NormalizeObservation would gather its statistics anew, and show the policy other values "
            "than it learned on. Give a wrapper function that makes it, sets its obs_rms to that of "
            "the training env, and sets its update_running_mean to False."
        )


def _given_arguments(source: EnvSource) -> dict[str, Any]:
    """With those that a `functools.partial` holds."""
    origin = source.origin
    if not isinstance(origin, functools.partial):
        return dict(source.kwargs)
    try:
        named = inspect.signature(origin.func).bind_partial(*origin.args).arguments
    except (TypeError, ValueError):
        named = {"args": origin.args} if origin.args else {}
    return {**named, **origin.keywords, **source.kwargs}


def _with_arguments(recipe: Recipe, source: EnvSource, in_place: list[str]) -> Recipe:
    """What a registration or a factory sets is not the caller's to remove, so the request omits it."""
    registered = source.origin.kwargs if isinstance(source.origin, EnvSpec) else {}
    kwargs, withheld = _clean(recipe.kwargs or {})
    withheld = [*in_place, *(recipe.withheld or ()), *(key for key in withheld if key not in registered)]
    update: dict[str, Any] = {"kwargs": None if recipe.kwargs is None else kwargs}
    if not isinstance(source.origin, EnvSpec) and (given := _given_arguments(source)):
        stored, unstored = stored_arguments(given)
        update["factory_kwargs"], unclean = _clean(stored)
        withheld += [*unstored, *unclean]
        if not recipe.registered:
            update["kwargs"] = update["factory_kwargs"]
    update["withheld"] = sorted(set(withheld)) or None
    update["wrappers"] = [
        layer.model_copy(update={"kwargs": None}) if any(quarantined(layer.kwargs)) else layer
        for layer in recipe.wrappers
    ]
    return recipe.model_copy(update=update)


def _clean(arguments: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that a request may hold, and the names of the others."""
    others = [key for key, value in arguments.items() if any(quarantined({key: value}))]
    return {key: value for key, value in arguments.items() if key not in others}, others
