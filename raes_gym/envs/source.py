"""What a user names as an env (an id, a scenario file or a factory), made ready to build."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, _find_spec

from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError, RaesGymError
from raes_gym.envs.mujoco.catalog import batched_simulator
from raes_gym.envs.mujoco.compiler_warnings import warning_once
from raes_gym.scenarios.scenario import Scenario, is_scenario_path, load_scenario, parse_scenario
from raes_gym.stepping.plain_simulator import Env, PlainSimulator
from raes_gym.stepping.simulator import Simulator

__all__ = ["IMPORT_IT", "MAX_SLOTS", "Env", "EnvName", "EnvSource", "separate_envs"]

EnvName: TypeAlias = str | os.PathLike[str] | EnvSpec | Callable[..., Any]

MAX_SLOTS = 2**16
IMPORT_IT = "If a package registers it, import that first, or give --import MODULE."


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """It holds the spec itself, so that a worker builds an env that only its parent has registered."""

    origin: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Callable[[Env], Env]]
    scenario_text: str | None
    scenario_name: str  # for messages
    copies_arguments: bool = False

    @classmethod
    def of(
        cls,
        name: EnvName,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Iterable[Callable[[Env], Env]] = (),
    ) -> "EnvSource":
        kwargs, text, given = dict(kwargs or {}), None, str(name)
        if is_scenario_path(name):
            scenario = load_scenario(name, kwargs.pop("agent", None), kwargs.pop("variables", None))  # type: ignore[arg-type]
            if scenario.env_id is None:
                raise InputError(
                    f"{name} names no env. Add x-raes-gym:env, or use RaesWrapper(env, scenario=...)."
                )
            name, kwargs, text = scenario.env_id, {**scenario.env_kwargs, **kwargs}, scenario.text
        if isinstance(name, str):
            with _explained(name):
                name = _find_spec(name)  # as `gym.make` does, with "module:Env-v0" and advice on near misses
        if not (isinstance(name, EnvSpec) or callable(name)):
            raise InputError(
                f"Expected a Gymnasium id, a scenario file or a function that makes an env, not {name!r}. "
                "For an env that exists, use RaesWrapper, or pass a function that makes one like it."
            )
        return cls(name, kwargs, tuple(wrappers), text, given)

    def for_trials(self) -> "EnvSource":
        """Each env gets the arguments that the request states, even if it pops from a list or a dict."""
        return dataclasses.replace(self, copies_arguments=True)

    @property
    def scenario(self) -> Scenario | None:
        return None if self.scenario_text is None else parse_scenario(self.scenario_text, self.scenario_name)

    def env(self) -> Env:
        """A new env, without bounds or recorder."""
        env = self.made()
        if not isinstance(env, gym.Env):
            env.close()
            raise InputError(
                f"{self.origin} returned a vector env, and here it must return a gym.Env. "
                "evaluate and RaesVectorWrapper take a vector env."
            )
        return env

    def made(self) -> Any:
        """As `env`, but a function may make a vector env."""
        origin, kwargs = self.origin, self.kwargs
        if self.copies_arguments:
            origin, kwargs = _containers_copied((origin, kwargs))
        if isinstance(origin, EnvSpec):
            stated = _containers_copied(kwargs)
            with _explained(origin.id), warning_once(origin.entry_point):
                env = gym.make(origin, **kwargs)
            if spec := env.unwrapped.spec:  # the run reads it, and it holds only what the env left of them
                spec.kwargs.update({key: stated[key] for key in stated.keys() & spec.kwargs.keys()})
        else:
            with warning_once(None):
                env = origin(**kwargs)
        if not isinstance(env, gym.Env | gym.vector.VectorEnv):
            raise InputError(f"{self.origin} returned a {type(env).__name__}. It must return a gym.Env.")
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def simulator(self, num_envs: int, threads: int | None = None) -> Simulator:
        """The batched engine where it gives Gymnasium's numbers for this env, and else the plain one."""
        num_envs = whole_number("num_envs", num_envs, 1, MAX_SLOTS)
        return self.batched(num_envs, threads) or separate_envs(self.env, num_envs)

    def batched(self, num_envs: int, threads: int | None = None) -> Simulator | None:
        threads = None if threads is None else whole_number("threads", threads, 1, MAX_SLOTS)
        if isinstance(self.origin, EnvSpec) and not self.wrappers:
            kwargs = {**self.origin.kwargs, **self.kwargs}
            kwargs.pop("disable_env_checker", None)
            limit = kwargs.pop("max_episode_steps", None) or self.origin.max_episode_steps
            spec = dataclasses.replace(
                self.origin, kwargs=kwargs, max_episode_steps=None if limit == -1 else limit
            )
            with _explained(spec.id), warning_once(spec.entry_point):
                return batched_simulator(spec, num_envs, threads)
        return None


def separate_envs(make: Callable[[], Env], count: int) -> PlainSimulator:
    envs = [make() for _ in range(count)]
    if len({id(env.unwrapped) for env in envs}) < count:
        raise InputError(
            "The function returned the same env twice, so episodes that run side by side would move each "
            "other. Make a new one at each call, as `lambda: gym.make(...)` does."
        )
    return PlainSimulator(envs)


def _containers_copied(value: Any) -> Any:
    """Other objects stay as they are, as they may be shared on purpose or be impossible to copy."""

    def copied(part: Any) -> Any:
        if type(part) is dict:
            return {key: copied(item) for key, item in part.items()}
        if type(part) in (list, tuple):
            return type(part)(map(copied, part))
        if type(part) is functools.partial:
            return functools.partial(part.func, *copied(part.args), **copied(part.keywords))
        return part

    try:
        return copied(value)
    except RecursionError:  # it holds itself, and no run can hold it
        return value


@contextmanager
def _explained(env_id: str) -> Iterator[None]:
    try:
        yield
    except RaesGymError:
        raise
    except (gym.error.NameNotFound, gym.error.NamespaceNotFound) as error:
        raise InputError(f"Cannot make {env_id}: {error} {IMPORT_IT}") from error
    except (gym.error.Error, ImportError, OSError, TypeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"Cannot make {env_id}: {error}") from error
