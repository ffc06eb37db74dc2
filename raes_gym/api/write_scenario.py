"""Write a scenario file for an env."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym

from raes_gym.core.checks import one_or_several
from raes_gym.core.errors import InputError, writing
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.episodes.frame_skip import step_seconds_of
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.scenario_fit import (
    binding_arguments,
    binding_wrappers,
    unstorable_arguments,
    with_visible_arguments,
)
from raes_gym.runs.staging import local_target, staged_file
from raes_gym.scenarios.generator import Options, scenario_text
from raes_gym.scenarios.scenario import (
    SUFFIXES,
    is_scenario_path,
    naming,
    parse_scenario,
    read_scenario_text,
)


def write_scenario(
    env: EnvName | gym.Env[Any, Any],
    out: str | os.PathLike[str],
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    hide: str | Sequence[str] = (),
    show_info: str | Sequence[str] = (),
    show_budgets: bool = False,
    action_limit: float | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    max_effort: float | None = None,
    max_uses: Mapping[int, int] | None = None,
    overwrite: bool = False,
    source: str | os.PathLike[str] | None = None,
    agent: str | None = None,
    variables: Mapping[str, Any] | None = None,
) -> Path:
    """Write a RAES scenario for an env, check that it fits, and return its path.

    Args:
        env: A Gymnasium id, a factory or an env. The file names it only if an id and arguments rebuild it.
        out: The file to write, such as "hopper.sdl.yaml".
        env_kwargs: Arguments for an env that is given by its id.
        hide: Parts of the observation: positions ("2:5", "3"), keys ("goal", "arm/0:3") or "reward".
        show_info: The keys of `info` that the participant gets. It gets no others.
        show_budgets: Add what is left of each budget to the observation.
        action_limit: The greatest magnitude of any value of a Box action.
        max_steps: Steps per episode.
        max_seconds: Simulated seconds per episode.
        max_effort: The sum, over an episode, of the squares of its actions' values.
        max_uses: For a Discrete env, {action: uses per episode}. What is left joins the observation.
        overwrite: Replace a file that holds something else.
        source: Someone else's scenario, to which is added what it lacks. The new file's head lists that.
        agent: The agent of `source` to play, if it has several.
        variables: Values for the variables of `source`.
    """
    path = Path(out).expanduser()
    if not path.name.lower().endswith(SUFFIXES):
        raise InputError(
            f"A scenario is told from an env id by its suffix. Name it like {path.stem}.sdl.yaml."
        )
    if is_scenario_path(env):
        raise InputError(f"{env} is a scenario already. Give a Gymnasium id, or copy the file and edit it.")
    if source is None and (agent is not None or variables):
        raise InputError("An agent and variables are those of someone else's scenario. Name it, with --from.")
    if source is not None and path.exists() and Path(source).expanduser().resolve() == path.resolve():
        raise InputError(f"{source} is to be left as it is. Name another file to write.")
    hide = list(map(str, one_or_several(hide)))
    show_info = list(map(str, one_or_several(show_info)))
    options = Options(
        hide, show_info, show_budgets, action_limit, max_steps, max_seconds, max_effort, max_uses or {}
    )
    with ExitStack() as stack:
        if not isinstance(env, gym.Env):
            env = stack.enter_context(EnvSource.of(env, env_kwargs).env())
        elif env_kwargs:
            raise InputError("env_kwargs go with an env id. This env has been made already.")
        recipe = with_visible_arguments(Recipe.of(env), env)
        spaces = env.observation_space, env.action_space
        if source is None:
            text = scenario_text(recipe.name, _maker(recipe), *spaces, options)
        else:
            from raes_gym.scenarios.adoption import adopt  # late, as importing raes takes seconds

            with naming(os.fspath(source)):
                theirs = read_scenario_text(os.fspath(source))
                text = adopt(theirs, agent, variables or {}, _maker(recipe), *spaces, options)
        parse_scenario(text, str(path)).bind(*spaces, step_seconds_of(env))
    with writing(path):
        unchanged = path.is_file() and path.read_bytes() == text.encode()
    with staged_file(local_target(out), overwrite=overwrite or unchanged) as draft:
        draft.write_bytes(text.encode())
    return path


def _maker(recipe: Recipe) -> dict[str, Any]:
    """Which env this is. It gets an `id` only if that and its arguments rebuild it."""
    spec = gym.registry.get(recipe.name) if recipe.registered else None
    stated: dict[str, Any] = {
        "kwargs": binding_arguments(recipe),
        "free_kwargs": unstorable_arguments(recipe),
        "wrappers": binding_wrappers(recipe),
    }
    wrappers = [layer.name for layer in recipe.wrappers]
    if spec is None or stated["free_kwargs"] or wrappers not in ([], ["TimeLimit"]):
        return {"name": recipe.name, **stated}
    if recipe.wrappers != Recipe.of_spec(spec).wrappers:
        stated["kwargs"] |= (recipe.wrappers[0].kwargs or {}) if wrappers else {"max_episode_steps": -1}
    return {"id": recipe.name, **stated}
