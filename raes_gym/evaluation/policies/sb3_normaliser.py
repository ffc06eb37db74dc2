"""The `VecNormalize` of a Stable-Baselines3 model: its statistics, and the signs that a model needs one."""

import dataclasses
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecNormalize

from raes_gym.core.batches import Space
from raes_gym.core.errors import InputError
from raes_gym.evaluation.policies.sb3_stacking import Stacking

_REMEDY = (
    "Name their file (vecnormalize=FILE, or --vecnormalize FILE), or say that it needs none "
    "(vecnormalize=False, or --vecnormalize none)."
)


@dataclasses.dataclass(frozen=True)
class Normaliser:
    """The statistics of a `VecNormalize` for one array of an observation."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    clip: float

    def __call__(self, values: Any) -> Any:
        return ((values - self.mean) / self.deviation).clip(-self.clip, self.clip).astype(np.float32)


Normalisers = dict[str | None, Normaliser]  # by key of a Dict observation; None for a plain array


def refuse_to_guess(name: str, settings: Mapping[str, Any], path: Path | None) -> None:
    beside = list(_normaliser_files(path)) if path else []
    if len(beside) > 1:  # as checkpoints have; to name one would be a guess
        sign = f"has {len(beside)} normalisers beside it"
    elif beside:
        sign = f"has a normaliser beside it, {beside[0]}"
    elif _trained_normalised(settings):
        sign = "was trained under VecNormalize"
    elif _cannot_tell(settings):
        sign = "does not show whether it was trained under VecNormalize"
    else:
        return
    raise InputError(
        f"{name} {sign}. A saved model lacks those statistics, and scores wrongly without them. {_REMEDY}"
    )


def _cannot_tell(settings: Mapping[str, Any]) -> bool:
    """An off-policy model that was trained on float32 looks the same with a normaliser and without."""
    raw, seen = settings.get("_last_original_obs"), settings.get("_last_obs")
    if "buffer_size" not in settings or raw is None:
        return False
    if seen is not None and settings.get("env") is not None:  # it is still on the env that it learned in
        return False
    space = settings["observation_space"]
    parts = [(space[key], raw[key]) for key in raw] if isinstance(raw, dict) else [(space, raw)]
    return any(
        isinstance(part, spaces.Box)
        and part.dtype.kind == "f"
        and (seen is None or values.dtype == np.float32)
        for part, values in parts
    )


def _trained_normalised(settings: Mapping[str, Any]) -> bool:
    """A model does not say so, but under VecNormalize it keeps a raw observation beside its last one."""
    raw, seen = settings.get("_last_original_obs"), settings.get("_last_obs")
    if raw is None or "buffer_size" not in settings:
        return raw is not None
    # Off-policy algorithms always keep both. Only the normaliser's cast to float32 gives it away.
    if isinstance(seen, dict):
        return any(raw[key].dtype != seen[key].dtype for key in seen)
    return seen is not None and raw.dtype != seen.dtype


def _normaliser_files(model: Path) -> Iterator[Path]:
    """Known by their first bytes, as nothing is unpickled unasked. RL Zoo keeps one in a subfolder."""
    for folder in (model.parent, model.parent / model.stem):
        for path in sorted(folder.glob("*")):
            if path.is_file() and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    start = file.read(128)
                if start.startswith(pickle.PROTO) and b"VecNormalize" in start:
                    yield path


def normalisers_of(given: Any, space: Space, frames: int | None) -> Normalisers:
    source = given
    if isinstance(given, str | os.PathLike):
        with loading(given), Path(given).open("rb") as file:
            source = pickle.load(file)
    if not isinstance(source, VecNormalize):
        raise InputError(f"{given} is not a VecNormalize. Give one, or the file that its save() wrote.")
    if not source.norm_obs:
        return {}
    statistics: Any = source.obs_rms if isinstance(source.obs_rms, dict) else {None: source.obs_rms}
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    for key, each in statistics.items():
        if key not in parts or not _could_feed(each.mean.shape, parts[key].shape, frames):
            raise InputError(
                f"The normaliser is for observations in {source.observation_space}, but the model takes "
                f"{space}. Give the one that this model was trained under."
            )
    return {
        key: Normaliser(each.mean.copy(), np.sqrt(each.var + source.epsilon), float(source.clip_obs))
        for key, each in statistics.items()
    }


def _could_feed(shape: Any, taken: Any, frames: int | None) -> bool:
    """SB3 may have moved an image's channels, or stacked frames, above the normaliser."""
    stacking = Stacking.between(shape, taken)
    return stacking is not None and (frames is None or stacking.frames in (1, frames))


@contextmanager
def loading(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # unpickling can raise anything
        raise InputError(
            f"{what} cannot be loaded ({type(error).__name__}: {error}). Give what Stable-Baselines3 saved, "
            "and install the packages that it was trained with."
        ) from error
