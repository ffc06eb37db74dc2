"""`make` and `make_vec`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import AutoresetMode

from raes_gym.core.errors import InputError
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.stepping.machine import Slots
from raes_gym.wrappers.env_wrapper import RaesWrapper


def make(
    env: EnvName,
    record: Location | None = None,
    *,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    governed: bool = False,
    **env_kwargs: Any,
) -> RaesWrapper:
    """`gym.make` with a `RaesWrapper` on top. `env` is a Gymnasium id or a scenario file."""
    source = EnvSource.of(env, env_kwargs)
    scenario: Any = None if source.scenario_text is None else env
    return RaesWrapper(source.env(), record, scenario, keep=keep, info_keys=info_keys, governed=governed)


def make_vec(
    env: EnvName,
    num_envs: int = 1,
    record: Location | None = None,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    threads: int | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    wrappers: Iterable[Callable[[Env], Env]] = (),
    **env_kwargs: Any,
) -> RaesVectorEnv:
    """A vector env with the numbers of `gym.make_vec(..., vectorization_mode="sync")`, on the fastest engine.

    Args:
        env: A Gymnasium id, a scenario file, or a function that makes an env.
        record: A run directory. `keep` and `info_keys` are as in `RaesWrapper`.
        autoreset_mode: An `AutoresetMode`, or "next_step", "same_step" or "disabled".
        threads: For the batched engine; all cores by default. It changes no number.
        wrappers: Applied to each slot's env, beneath the recorder. They need the plain engine.
    """
    mode = _autoreset_mode(autoreset_mode)
    destination = Destination.of(record, keep)
    source = EnvSource.of(env, env_kwargs, wrappers)
    simulator = source.simulator(num_envs, threads)
    task = source.task(simulator, info_keys)
    opener = None
    if destination:
        opener = functools.partial(destination.recorder, task, simulator.engine, simulator.model, num_envs)
    return RaesVectorEnv(Slots(simulator, task, opener), mode)


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given in (mode, mode.value, mode.name.lower()):
            return mode
    raise InputError(f"autoreset_mode={given!r} is not one of 'next_step', 'same_step' and 'disabled'.")
