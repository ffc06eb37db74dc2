"""Where and when episodes were played. None of it is part of their identity."""

import functools
import platform
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.compiled_model import digest_of_model
from raes_gym.core.model import Model
from raes_gym.core.packages import versions_behind
from raes_gym.episodes.recipe import Recipe

# Physics repeats bit for bit only where these and the env's own packages agree.
_PACKAGES = ("gymnasium", "mujoco", "numpy")
BYSTANDERS = {"python", "raes", "raes-gym"}  # no simulation depends on their versions


class Provenance(Model):
    started_at: str
    engine: str
    model_digest: str | None = None  # of the compiled MuJoCo model
    platform: dict[str, str]
    versions: dict[str, str]  # of Python, this library, what it stands on, and the env's packages
    policy_versions: dict[str, str] | None = None

    @classmethod
    def here(
        cls,
        engine: str = "gymnasium",
        model: Any = None,
        recipe: Recipe | None = None,
        policy_versions: dict[str, str] | None = None,
    ) -> "Provenance":
        """Call it once the env has been made, as only packages that are loaded are named."""
        return cls(
            started_at=datetime.now(UTC).isoformat(timespec="microseconds"),
            engine=engine,
            model_digest=None if model is None else digest_of_model(model),
            platform=_platform(),
            versions={**_versions(), **(versions_behind(*_code_of(recipe)) if recipe else {})},
            policy_versions=policy_versions or None,
        )

    @property
    def env_packages(self) -> set[str]:
        """Those of the env that this library does not stand on itself."""
        return self.versions.keys() - {*_PACKAGES, *BYSTANDERS}

    def differences(self, other: "Provenance") -> list[str]:
        """What differs that can change the bits of a simulation, as "name: ours, theirs"."""
        packages = sorted((self.versions.keys() & other.versions.keys()) - BYSTANDERS)
        ours, theirs = (
            {**each.platform, **{name: each.versions[name] for name in packages}} for each in (self, other)
        )
        return [f"{key}: {ours[key]} and {theirs.get(key)}" for key in ours if ours[key] != theirs.get(key)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@functools.cache
def _platform() -> dict[str, str]:
    config: Any = np.show_config(mode="dicts")
    vector_units = " ".join(config.get("SIMD Extensions", {}).get("found", ()))
    return {"system": platform.system(), "machine": platform.machine(), "simd": vector_units}


@functools.cache
def _versions() -> dict[str, str]:
    names = (*_PACKAGES, "raes", "raes-gym")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


def _code_of(recipe: Recipe) -> Iterator[Any]:
    """The modules, classes and functions that an env is made of."""
    yield from (sys.modules.get(layer.module) for layer in recipe.wrappers)
    if spec := gym.registry.get(recipe.name):
        origin = spec.entry_point
        if isinstance(origin, str):
            module, _, name = origin.partition(":")
            origin = getattr(sys.modules.get(module), name, None)
        yield origin
        return
    kinds: list[type] = [gym.Env, gym.vector.VectorEnv]
    for kind in kinds:  # the recipe of an env that has no id holds the name of its class
        kinds += kind.__subclasses__()
    yield from (kind for kind in kinds if kind.__name__ == recipe.name)
