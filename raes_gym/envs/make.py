"""`make`, `make_vec` and `make_sb3_vec`."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from raes_gym.core.errors import InputError, ScenarioError, needs_extra
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.wrappers.env_wrapper import RaesWrapper

if TYPE_CHECKING:
    from raes_gym.envs.sb3_vec_env import RaesVecEnv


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
    task = Task.of(simulator, source.scenario, info_keys)
    new_recorder = None
    if destination:
        new_recorder = functools.partial(
            destination.recorder, task, simulator.engine, simulator.model, num_envs
        )
    return RaesVectorEnv(EpisodeSlots(task, simulator, new_recorder), mode)


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given in (mode, mode.value, mode.name.lower()):
            return mode
    raise InputError(f"autoreset_mode={given!r} is not one of 'next_step', 'same_step' and 'disabled'.")


def make_sb3_vec(
    env: EnvName,
    num_envs: int = 1,
    record: Location | None = None,
    *,
    seed: int | None = None,
    **make_vec_kwargs: Any,
) -> "RaesVecEnv":
    """`make_vec` as a Stable-Baselines3 `VecEnv`, with the numbers of SB3's own `make_vec_env`.

    Args:
        env: A Gymnasium id, a scenario file, or a function that makes an env.
        record: A run directory. It gets raw values, whatever normalises them further up.
        seed: Slot i starts from `seed + i`. A model that has a seed puts its own in place of this one.
        make_vec_kwargs: `threads`, `keep`, `info_keys`, `wrappers` and the env's own arguments.
    """
    with needs_extra("sb3"):
        from stable_baselines3.common.monitor import Monitor

        from raes_gym.envs.sb3_vec_env import RaesVecEnv

    if "autoreset_mode" in make_vec_kwargs:
        raise InputError("A VecEnv always resets in the step that ends an episode. Leave autoreset_mode out.")
    if wrappers := list(make_vec_kwargs.pop("wrappers", ())):
        wrappers.insert(0, Monitor)  # where `make_vec_env` has it, so that statistics are the raw ones
    envs = make_vec(env, num_envs, record, autoreset_mode="disabled", wrappers=wrappers, **make_vec_kwargs)
    if envs.slots.rules and not envs.slots.rules.shows_reward:
        envs.close()
        raise ScenarioError(
            f"{env} hides the reward, so a learner would be paid 0 at every step. "
            "Train on a scenario that shows it, and keep this one for evaluation."
        )
    vec_env = RaesVecEnv(envs)
    if seed is not None:
        vec_env.seed(seed)
    return vec_env
