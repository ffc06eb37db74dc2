"""What another process needs in order to make the envs that only this one has registered."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator


def registrations(names: Iterable[str]) -> dict[str, EnvSpec]:
    """What another process must add to Gymnasium's registry to make these envs as this one does."""
    return {name: by_value(gym.registry[name]) for name in sorted(set(names)) if name in gym.registry}


def register(specs: Mapping[str, EnvSpec]) -> None:
    """In a worker: take the caller's registrations, which an env's package repeats when it is imported."""
    gym.registry.update(specs)
    warnings.filterwarnings("ignore", ".*Overriding environment")


def by_value(origin: Any) -> Any:
    """A spec that names a class of `__main__` gets the class itself, as a worker has another `__main__`."""
    entry_point = origin.entry_point if isinstance(origin, EnvSpec) else None
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        return dataclasses.replace(origin, entry_point=load_env_creator(entry_point))
    return origin
