"""From an env and some numbers to the tasks of a request. Nothing here depends on where they are played."""

import math
import numbers
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from raes_gym.core.checks import whole_number
from raes_gym.core.endings import SECONDS
from raes_gym.core.errors import InputError, RaesGymError, describe
from raes_gym.envs.source import EnvSource
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.task import Task
from raes_gym.evaluation.quarantine import quarantined, refuse_quarantined
from raes_gym.runs.destination import check_keep
from raes_gym.runs.request import MAX_EPISODES, Keep, PlannedTask, Request
from raes_gym.wrappers.env_wrapper import RaesWrapper, task_of

# For an env with no time limit of its own, where a policy that never ends an episode would run forever.
DEFAULT_MAX_STEPS = 100_000
MAX_SHARDS = 200_000  # the manifest lists them all, and must stay a document that can be read


class Described(NamedTuple):
    task: Task
    unpinned: str | None  # what about the env the task does not identify


def describe_env(source: EnvSource, info_keys: Iterable[str] = ()) -> Described:
    """Builds the env once, to see its spaces and wrappers."""
    refuse_quarantined(source.kwargs)
    try:
        env = source.env()
    except RaesGymError:
        raise
    except Exception as error:
        raise InputError(f"Making the env raised {describe(error)}") from error
    with env:
        if isinstance(env, RaesWrapper):
            raise InputError("An evaluation records by itself. Give it the env without a RaesWrapper.")
        task = task_of(env, source.scenario, info_keys)
    recipe = _without_quarantined(task.env, source)
    return Described(task.model_copy(update={"env": recipe}), next(_unpinned(recipe, source), None))


def _without_quarantined(recipe: Recipe, source: EnvSource) -> Recipe:
    """What a registration or a factory sets is not the caller's to remove, so the request omits it."""
    registered = source.origin.kwargs if isinstance(source.origin, EnvSpec) else {}
    kwargs = recipe.kwargs and {
        key: value for key, value in recipe.kwargs.items() if key not in registered or _is_clean({key: value})
    }
    wrappers = [
        layer if _is_clean(layer.kwargs) else layer.model_copy(update={"kwargs": None})
        for layer in recipe.wrappers
    ]
    return recipe.model_copy(update={"kwargs": kwargs if _is_clean(kwargs) else None, "wrappers": wrappers})


def _is_clean(arguments: Any) -> bool:
    return not any(quarantined(arguments))


def _unpinned(recipe: Recipe, source: EnvSource) -> Iterator[str]:
    if not isinstance(source.origin, EnvSpec):
        yield "the function that makes the env"
    if recipe.kwargs is None:
        yield f"an argument of {recipe.name}"
    yield from (f"the file {name}" for name in _texts(dict(source.kwargs)) if os.path.isfile(name))  # noqa: PTH113
    for layer in recipe.wrappers if source.wrappers else ():
        if layer.kwargs is None or not layer.module.startswith("gymnasium."):
            yield f"the wrapper {layer.name}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def plan_task(
    task: Task, episodes: int, max_steps: int | None = None, width: int = 1, shard_size: int | None = None
) -> PlannedTask:
    episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    if max_steps is not None:
        max_steps = whole_number("max_steps", max_steps, 1)
    elif not _has_time_limit(task):
        max_steps = DEFAULT_MAX_STEPS
    if shard_size is not None:
        rounds = math.ceil(whole_number("shard_size", shard_size, 1, MAX_EPISODES) / width)
    elif task.env.keeps_state:
        rounds = 1  # so each episode gets a new env, and depends on no other
    elif width == 1:
        rounds = min(math.ceil(episodes / 16), 1000)
    else:
        # A row idles once it has played its share, and longer shards waste less of the batch on that.
        rounds = min(math.ceil(episodes / width / 4), 16)
    return PlannedTask(task=task, episodes=episodes, max_steps=max_steps, shard_size=rounds * width)


def _has_time_limit(task: Task) -> bool:
    limits = task.bounds.limits if task.bounds else {}
    return (
        "steps" in limits or SECONDS in limits or any(each.name == "TimeLimit" for each in task.env.wrappers)
    )


def plan_request(
    tasks: list[PlannedTask],
    policy: str,
    seed: int = 0,
    width: int = 1,
    fault_return: float | None = None,
    keep: Keep = "all",
) -> Request:
    check_keep(keep)
    if fault_return is not None and not (
        isinstance(fault_return, numbers.Real) and math.isfinite(fault_return)
    ):
        raise InputError(f"fault_return must be a finite number, not {fault_return!r}.")
    request = Request(
        tasks=tasks,
        seed=whole_number("seed", seed, 0, 2**128 - 1),
        policy=policy,
        width=width,
        fault_return=None if fault_return is None else float(fault_return),
        keep=keep,
    )
    if request.shard_count > MAX_SHARDS:
        raise InputError(
            f"The request has {request.shard_count:,} shards, and may have {MAX_SHARDS:,}. "
            "Ask for fewer episodes, or a larger shard_size."
        )
    return request
