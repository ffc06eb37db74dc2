"""The identity of a compiled MuJoCo model."""

import hashlib
from typing import Any

import numpy as np


def digest_of_model(model: Any) -> str:
    """Equal for two models only if all their values are."""
    import mujoco

    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    return hashlib.sha256(saved.data).hexdigest()
