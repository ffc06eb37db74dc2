"""The keywords of Stable-Baselines3's `make_vec_env`, which `make_sb3_vec` takes too."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from raes_gym.core.errors import InputError
from raes_gym.envs.source import Env

_PROCESSES = "Leave it out, or choose the number of processes with workers=."
_MONITOR = "Put SB3's VecMonitor on top of the result."
_INSTEAD = {
    "monitor_dir": _MONITOR,
    "monitor_kwargs": _MONITOR,
    "start_index": "Add it to the seed.",
    "vec_env_cls": _PROCESSES,
    "vec_env_kwargs": _PROCESSES,
}


def in_our_terms(
    num_envs: int, wrappers: Iterable[Callable[[Env], Env]], keywords: Mapping[str, Any]
) -> tuple[int, list[Callable[[Env], Env]], dict[str, Any]]:
    """The number of slots, their wrappers, and the arguments that are the env's."""
    rest = dict(keywords)
    for name, remedy in _INSTEAD.items():
        if rest.pop(name, None):
            raise InputError(f"make_sb3_vec has no {name}. {remedy}")
    count = rest.pop("n_envs", num_envs)
    if num_envs not in (1, count):
        raise InputError(f"num_envs is {num_envs!r}, and n_envs is {count!r}. Give one of them.")
    wrapper, arguments = rest.pop("wrapper_class", None), rest.pop("wrapper_kwargs", None)
    innermost = [functools.partial(wrapper, **arguments) if arguments else wrapper] if wrapper else []
    nested = rest.pop("env_kwargs", None) or {}
    return count, [*innermost, *wrappers], {**nested, **rest}
