"""What decides a Stable-Baselines3 model's actions, copied out of a live model or its files."""

import copy
import dataclasses
import hashlib
import inspect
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
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

from raes_gym.core.batches import Space
from raes_gym.core.errors import InputError
from raes_gym.core.model import json_checksum
from raes_gym.core.space_json import space_to_json
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.evaluation.policies.sb3_stacking import Stacking
from raes_gym.evaluation.policies.torch_module import is_plain

_OWN_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "torch.")
# Arguments of a network that only its training reads, or that show in its layers and weights.
_NOT_FOR_THE_DIGEST = {
    *("net_arch", "activation_fn", "ortho_init", "log_std_init", "optimizer_class", "optimizer_kwargs"),
    *("n_critics", "use_sde", "squash_output", "normalize_images", "lstm_hidden_size", "n_lstm_layers"),
}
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
    frames: int | None  # that `VecFrameStack` joined; None where only its spaces could tell

    def network(self) -> Any:
        """A new SB3 policy with these weights. It leaves PyTorch's random state as it was."""
        parameters = inspect.signature(self.policy_class).parameters.values()
        has_rate = any(each.name == "lr_schedule" or each.kind is each.VAR_POSITIONAL for each in parameters)
        rate = [ConstantSchedule(0)] if has_rate else []  # ARS has none
        with borrowed_globals():
            network = self.policy_class(
                self.observation_space, self.action_space, *rate, **self.policy_kwargs
            )
            network.load_state_dict({name: torch.tensor(values) for name, values in self.weights.items()})
        return network

    @property
    def is_maskable(self) -> bool:
        return "action_masks" in inspect.signature(self.policy_class.predict).parameters

    @property
    def is_pinned(self) -> bool:
        """Whether the digest covers all that decides its actions: none of its code is the user's own."""
        deciding = [value for key, value in self.policy_kwargs.items() if not key.startswith("optimizer_")]
        return all(map(_is_stock, [self.policy_class, *deciding]))

    def digest(self, deterministic: bool) -> str:
        with _reading("The model's network"):
            network = self.network()
        settings = {
            key: repr(value)
            for key, value in self.policy_kwargs.items()
            if key not in _NOT_FOR_THE_DIGEST and _is_stock(value)
        }
        return json_checksum(
            {
                **({"settings": settings} if settings else {}),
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


def freeze(model: Any, vecnormalize: Any, frames: int | None) -> FrozenModel:
    """The arguments are `SB3Policy`'s."""
    if isinstance(model, BaseAlgorithm):
        settings, weights, name = vars(model), model.get_parameters()["policy"], "This model"
        path = None
        if vecnormalize is None:
            vecnormalize = model.get_vec_normalize_env()
        frames = frames or _frames_of(model)
    elif isinstance(model, str | os.PathLike):
        path, name = Path(model), str(model)
        settings, weights = _load_model(path)
    else:
        raise InputError(f"Expected a Stable-Baselines3 model or the path of its .zip, not {model!r}.")
    if vecnormalize is None:
        _refuse_to_guess(name, settings, path)
        vecnormalize = False
    kwargs = {**settings["policy_kwargs"], **({"use_sde": True} if settings["use_sde"] else {})}
    frozen = FrozenModel(
        settings["policy_class"],
        *copy.deepcopy((kwargs, settings["observation_space"], settings["action_space"])),
        {key: tensor.numpy(force=True).copy() for key, tensor in weights.items()},
        float(settings.get("exploration_rate", 0)),
        {} if vecnormalize is False else _normalisers(vecnormalize, settings["observation_space"], frames),
        frames,
    )
    if isinstance(model, BaseAlgorithm):
        _refuse_alterations(model, frozen)
    return frozen


def _is_stock(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_stock, value.values() if isinstance(value, dict) else value))
    return value.__module__.startswith(_OWN_PACKAGES) if isinstance(value, type) else is_plain(value)


def _frames_of(model: BaseAlgorithm) -> int | None:
    env, counts = model.env, []
    while isinstance(env, VecEnvWrapper):
        counts += [env.stacked_obs.n_stack] if isinstance(env, VecFrameStack) else []
        env = env.venv
    if len(counts) > 1:
        raise InputError("This model is beneath two VecFrameStacks. Use one, or a Gymnasium wrapper.")
    return None if env is None else next(iter(counts), 1)


def _refuse_alterations(model: BaseAlgorithm, frozen: FrozenModel) -> None:
    """The network is built anew from its arguments, which would drop what was done to it since."""
    live = model.policy
    with _reading("The model's network"):
        is_altered = repr(frozen.network()) != repr(live)
    if is_altered:
        found = "layers that were changed after it was made"
    elif not getattr(model.predict, "__module__", "").startswith(_OWN_PACKAGES):
        found = "a predict() of its own"
    elif any(each._forward_hooks or each._forward_pre_hooks for each in live.modules()) and frozen.is_pinned:
        found = "forward hooks"
    else:
        return
    raise InputError(
        f"This model has {found}, which a copy of its network would lack. "
        "Give a function that calls model.predict and returns the action."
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


def _normalisers(given: Any, space: Space, frames: int | None) -> Normalisers:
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
