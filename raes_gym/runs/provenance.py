"""Where and when episodes were played. None of it is part of their identity."""

import functools
import hashlib
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from raes_gym.core.model import Model

# Physics repeats bit for bit only where these agree.
_PACKAGES = ("gymnasium", "mujoco", "numpy")


class Provenance(Model):
    started_at: str
    engine: str
    model_digest: str | None = None  # of the compiled MuJoCo model
    platform: dict[str, str]
    versions: dict[str, str]

    @classmethod
    def here(cls, engine: str = "gymnasium", model: Any = None) -> "Provenance":
        return cls(
            started_at=now(),
            engine=engine,
            model_digest=None if model is None else _model_digest(model),
            platform=_platform(),
            versions=_versions(),
        )

    def differences(self, other: "Provenance") -> list[str]:
        """What differs that can change the bits of a simulation, as "name: ours, theirs"."""
        ours, theirs = (
            {**each.platform, **{name: each.versions.get(name) for name in _PACKAGES}}
            for each in (self, other)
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


def _model_digest(model: Any) -> str:
    import mujoco

    compiled = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, compiled)
    return hashlib.sha256(compiled.data).hexdigest()
