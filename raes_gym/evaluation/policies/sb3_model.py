"""What decides a Stable-Baselines3 model's actions, copied out of a live model or its files."""

import copy
import dataclasses
import hashlib
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecNormalize

from raes_gym.core.batches import Space
from raes_gym.core.errors import InputError
from raes_gym.core.model import json_checksum
from raes_gym.core.space_json import space_to_json
from raes_gym.evaluation.policies.process_state import one_torch_thread


@dataclasses.dataclass(frozen=True)
class Normaliser:
    """The statistics of a `VecNormalize` for one array of an observation."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    clip: float

    def __call__(self, values: Any) -> Any:
        return ((values - self.mean) / self.deviation).clip(-self.clip, self.clip).astype(np.float32)


Normalisers = dict[str | None, Normaliser]  # by key of a Dict observation; None for a plain array


@dataclasses.dataclass(frozen=True)
class FrozenModel:
    """It leaves out the algorithm, whose own `load` allocates replay buffers and reseeds the process."""

    policy_class: Any
    policy_kwargs: dict[str, Any]
    observation_space: Space
    action_space: Space
    weights: dict[str, NDArray[Any]]
    exploration_rate: float  # DQN's share of random actions
    normalisers: Normalisers

    def network(self) -> Any:
        """A new SB3 policy with these weights. It leaves PyTorch's random state as it was."""
        with torch.random.fork_rng(devices=[]), one_torch_thread():
            network = self.policy_class(
                self.observation_space, self.action_space, ConstantSchedule(0), **self.policy_kwargs
            )
            network.load_state_dict({name: torch.tensor(values) for name, values in self.weights.items()})
        return network

    def digest(self, deterministic: bool) -> str:
        with _reading("The model's network"):
            network = self.network()
        return json_checksum(
            {
                "layers": [type(layer).__name__ for layer in network.modules()],
                "squash_output": network.squash_output,
                "normalize_images": network.normalize_images,
                "action_space": space_to_json(self.action_space),
                "weights": {name: _fingerprint(values) for name, values in self.weights.items()},
                "normalisers": [
                    [key, _fingerprint(each.mean), _fingerprint(each.deviation), each.clip.hex()]
                    for key, each in sorted(self.normalisers.items())
                ],
                "deterministic": deterministic,
                "exploration_rate": 0 if deterministic else self.exploration_rate,
            }
        )


def freeze(model: Any, vecnormalize: Any) -> FrozenModel:
    """The arguments are `SB3Policy`'s."""
    if isinstance(model, BaseAlgorithm):
        settings, weights, name = vars(model), model.get_parameters()["policy"], "This model"
        path = None
        if vecnormalize is None:
            vecnormalize = model.get_vec_normalize_env()
    elif isinstance(model, str | os.PathLike):
        path, name = Path(model), str(model)
        settings, weights = _load_model(path)
    else:
        raise InputError(f"Expected a Stable-Baselines3 model or the path of its .zip, not {model!r}.")
    if vecnormalize is None:
        _refuse_to_guess(name, settings, path)
        vecnormalize = False
    kwargs = {**settings["policy_kwargs"], **({"use_sde": True} if settings["use_sde"] else {})}
    return FrozenModel(
        settings["policy_class"],
        *copy.deepcopy((kwargs, settings["observation_space"], settings["action_space"])),
        {key: tensor.numpy(force=True).copy() for key, tensor in weights.items()},
        float(settings.get("exploration_rate", 0)),
        {} if vecnormalize is False else _normalisers(vecnormalize, settings["observation_space"]),
    )


def _load_model(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not path.is_file():
        if not Path(f"{path}.zip").is_file():  # `model.save` adds the suffix
            raise InputError(f"There is no model at {path}. Give the .zip that model.save() wrote.")
        path = Path(f"{path}.zip")
    with _reading(path):
        settings, parameters, _ = load_from_zip_file(path, device="cpu")
    needed = {"policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde"}
    if not settings or needed - settings.keys() or "policy" not in parameters:
        raise InputError(
            f"{path} holds no Stable-Baselines3 model that can be loaded here. Give the .zip that "
            "model.save() wrote, and make any class of your own that it uses importable."
        )
    return settings, parameters["policy"]


def _refuse_to_guess(name: str, settings: Mapping[str, Any], path: Path | None) -> None:
    beside = list(_normaliser_files(path)) if path else []
    if len(beside) > 1:  # as checkpoints have; to name one would be a guess
        sign = f"has {len(beside)} normalisers beside it"
    elif beside:
        sign = f"has a normaliser beside it, {beside[0]}"
    elif _trained_normalised(settings):
        sign = "was trained under VecNormalize"
    else:
        return
    raise InputError(
        f"{name} {sign}. A saved model lacks those statistics, and scores wrongly without them. Name their "
        "file (vecnormalize=FILE, or --vecnormalize FILE), or say that it needs none (vecnormalize=False, "
        "or --vecnormalize none)."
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


def _normalisers(given: Any, space: Space) -> Normalisers:
    source = given
    if isinstance(given, str | os.PathLike):
        with _reading(given), Path(given).open("rb") as file:
            source = pickle.load(file)
    if not isinstance(source, VecNormalize):
        raise InputError(f"{given} is not a VecNormalize. Give one, or the file that its save() wrote.")
    if not source.norm_obs:
        return {}
    statistics: Any = source.obs_rms if isinstance(source.obs_rms, dict) else {None: source.obs_rms}
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    for key, each in statistics.items():
        # Sorted, because SB3 moves an image's channels to the front above the normaliser.
        if key not in parts or sorted(each.mean.shape) != sorted(parts[key].shape):
            raise InputError(
                f"The normaliser is for observations in {source.observation_space}, but the model takes "
                f"{space}. Give the one that this model was trained under."
            )
    return {
        key: Normaliser(each.mean.copy(), np.sqrt(each.var + source.epsilon), float(source.clip_obs))
        for key, each in statistics.items()
    }


def _fingerprint(values: NDArray[Any]) -> list[Any]:
    return [values.dtype.str, values.shape, hashlib.sha256(values.tobytes()).hexdigest()]


@contextmanager
def _reading(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # unpickling can raise anything
        raise InputError(
            f"{what} cannot be loaded ({type(error).__name__}: {error}). Give what Stable-Baselines3 saved, "
            "and install the packages that it was trained with."
        ) from error
