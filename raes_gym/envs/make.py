"""`make`, `make_vec` and `make_sb3_vec`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from gymnasium.vector import AutoresetMode

from raes_gym.core.checks import one_or_several, whole_number
from raes_gym.core.errors import InputError, ScenarioError, needs_extra
from raes_gym.envs.above_view import ViewVectorEnv, lift_wrappers
from raes_gym.envs.sb3_keywords import in_our_terms
from raes_gym.envs.shares.group import ShareGroup
from raes_gym.envs.shares.share_slots import VectorPlan
from raes_gym.envs.source import MAX_SLOTS, Env, EnvName, EnvSource
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.wrappers.env_wrapper import RaesWrapper

if TYPE_CHECKING:
    from raes_gym.envs.sb3_vec_env import RaesVecEnv


def make(
    env: EnvName,
    record: Location | None = None,
    *,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    tags: Mapping[str, Any] | None = None,
    governed: bool = False,
    **env_kwargs: Any,
) -> RaesWrapper:
    """`gym.make` with a `RaesWrapper` on top. `env` is a Gymnasium id or a scenario file."""
    source = EnvSource.of(env, env_kwargs)
    scenario: Any = None if source.scenario_text is None else env
    chosen = {key: env_kwargs[key] for key in ("agent", "variables") if scenario and key in env_kwargs}
    return RaesWrapper(
        source.env(), record, scenario, keep=keep, info_keys=info_keys, tags=tags, governed=governed, **chosen
    )


def make_vec(
    env: EnvName,
    num_envs: int = 1,
    record: Location | None = None,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    workers: int | None = None,
    threads: int | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    tags: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    **env_kwargs: Any,
) -> RaesVectorEnv:
    """A vector env with the numbers of `gym.make_vec(..., vectorization_mode="sync")`, on the fastest engine.

    Args:
        env: A Gymnasium id, a scenario file, or a function that makes an env.
        record: A run directory. `keep`, `info_keys` and `tags` are as in `RaesWrapper`.
        autoreset_mode: An `AutoresetMode`, or "next_step", "same_step" or "disabled".
        workers: Processes that share the slots, with this one. By default 32 slots or more of an id or a
            scenario spread over the cores, and a function stays here. It changes no number.
        threads: The cores to use, in all processes together; by default all. It changes no number.
        wrappers: Applied to each slot's env, beneath the recorder. They need the plain engine.
    """
    mode = _autoreset_mode(autoreset_mode)
    destination = Destination.of(record, keep, tags)
    source, above = lift_wrappers(EnvSource.of(env, env_kwargs, wrappers))
    plan = VectorPlan(source, _count(num_envs), mode, destination, one_or_several(info_keys), for_sb3=False)
    envs = RaesVectorEnv(ShareGroup(plan, workers, threads))
    return cast(RaesVectorEnv, ViewVectorEnv(envs, above)) if above else envs


def _count(num_envs: int) -> int:
    return whole_number("num_envs", num_envs, 1, MAX_SLOTS)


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
    workers: int | None = None,
    threads: int | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    tags: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    **env_kwargs: Any,
) -> "RaesVecEnv":
    """`make_vec` as a Stable-Baselines3 `VecEnv`, with the numbers of SB3's own `make_vec_env`.

    Args:
        env: A Gymnasium id, a scenario file, or a function that makes an env.
        record: A run directory. It gets raw values, whatever normalises them further up.
        seed: Slot i starts from `seed + i`. A model that has a seed puts its own in place of this one.
        workers: This and the other arguments are as in `make_vec`.
        env_kwargs: Go to the env, but for `make_vec_env`'s own `n_envs`, `env_kwargs`, `wrapper_class` and
            `wrapper_kwargs`, which mean what they do there.
    """
    with needs_extra("sb3"):
        from stable_baselines3.common.monitor import Monitor

        from raes_gym.envs.sb3_above_view import ViewVecEnv
        from raes_gym.envs.sb3_vec_env import RaesVecEnv

    if "autoreset_mode" in env_kwargs:
        raise InputError("A VecEnv always resets in the step that ends an episode. Leave autoreset_mode out.")
    num_envs, wrappers, env_kwargs = in_our_terms(num_envs, wrappers, env_kwargs)
    destination = Destination.of(record, keep, tags)
    source, above = lift_wrappers(EnvSource.of(env, env_kwargs, wrappers))
    if source.wrappers:  # a Monitor goes where `make_vec_env` has it, so that statistics are the raw ones
        source = dataclasses.replace(source, wrappers=(Monitor, *source.wrappers))
    plan = VectorPlan(
        source,
        _count(num_envs),
        AutoresetMode.SAME_STEP,
        destination,
        one_or_several(info_keys),
        for_sb3=True,
    )
    envs = RaesVectorEnv(ShareGroup(plan, workers, threads))
    if envs.slots.rules and not envs.slots.rules.shows_reward:
        envs.close()
        raise ScenarioError(
            f"{env} hides the reward, so a learner would be paid 0 at every step. "
            "Train on a scenario that shows it, and keep this one for evaluation."
        )
    vec_env = RaesVecEnv(envs)
    if seed is not None:
        vec_env.seed(seed)
    return cast("RaesVecEnv", ViewVecEnv(vec_env, above)) if above else vec_env
