"""Whether a request really identifies its env, so that a later call may go on with its run."""

import functools
import os
import site
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from raes_gym.envs.source import EnvSource
from raes_gym.episodes.recipe import Recipe, layers_of, wrappers_of
from raes_gym.runs.documents import Result, result_key
from raes_gym.runs.provenance import BYSTANDERS, Provenance
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import Request
from raes_gym.runs.store import Store

_KNOWN = ("gymnasium", "raes_gym")
# What lies here changes only with a package's version.
PACKAGE_HOMES = [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]


def unpinned_parts(recipe: Recipe, source: EnvSource) -> Iterator[str]:
    """Code is pinned by the version of its package, and all else by what the request holds of it."""
    origin = source.origin
    if not isinstance(origin, EnvSpec):
        yield "the function that makes the env"
        return
    for entry_point in (origin.entry_point, *(each.entry_point for each in origin.additional_wrappers)):
        if not _is_released(_module_of(entry_point)):
            yield f"the code of {recipe.name}"
    # A registration's plain words, such as a task's name, may well be those of a directory.
    for name in (*_texts(source.kwargs), *filter(os.path.isfile, _texts(origin.kwargs))):
        if _names_content(name) and not _is_in_a_package(Path(name)):
            yield f"the file {name}"
    for wrapper in source.wrappers:
        kind = wrapper.func if isinstance(wrapper, functools.partial) else wrapper
        if not (isinstance(kind, type) and _is_released(kind.__module__)):
            yield f"the wrapper {getattr(kind, '__name__', type(kind).__name__)}"
    for layer in recipe.wrappers if source.wrappers else ():
        if layer.kwargs is None:
            yield f"the wrapper {layer.name}"
    yield from (f"the argument {name} of {recipe.name}" for name in recipe.withheld or ())


def changed_package(store: Store, request: Request) -> str | None:
    """A package behind the envs whose version is not the one that played the shards in `store`."""
    run, looked_at = StoredRun(store), set()
    for shard in run.finished_shards if run.request == request else ():
        if (task := request.shard(shard).task) not in looked_at:
            looked_at.add(task)
            then = run.load(result_key(shard), Result).header.provenance.versions
            now = Provenance.here(recipe=request.tasks[task].task.env).versions
            for name in sorted((then.keys() & now.keys()) - BYSTANDERS):
                if then[name] != now[name]:
                    return f"the env ({name} was {then[name]}, and is {now[name]})"
    return None


def is_known_code(source: EnvSource, env: Any) -> bool:
    """Whether only Gymnasium's code and our own runs in a step. Neither draws from a global generator."""
    base = env.unwrapped
    modules = [type(each).__module__ for each in (base, *wrappers_of(env))]
    # A function among the arguments, or one that was handed the env, may have put other code in.
    patched = any({"step", "reset"} & vars(each).keys() for each in (base, *wrappers_of(env)))
    has_functions = any(map(callable, source.kwargs.values())) or any(
        layer.kwargs is None for layer in layers_of(env)
    )
    is_users = type(base).__module__.startswith("raes_gym") and base.spec is None
    return all(name.partition(".")[0] in _KNOWN for name in modules) and not (
        patched or has_functions or is_users
    )


def _module_of(entry_point: Any) -> str:
    """Empty for what holds state of its own, such as a closure or a partial."""
    if isinstance(entry_point, str):
        return entry_point.partition(":")[0]
    is_named = "<" not in getattr(entry_point, "__qualname__", "<")
    return entry_point.__module__ if is_named else ""


def _is_released(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module.partition(".")[0] in _KNOWN or (file is not None and _is_in_a_package(Path(file)))


def _is_in_a_package(path: Path) -> bool:
    return any(path.resolve().is_relative_to(Path(home).resolve()) for home in PACKAGE_HOMES)


def _names_content(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (these take any text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
