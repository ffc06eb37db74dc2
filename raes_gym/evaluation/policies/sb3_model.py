"""What decides a Stable-Baselines3 model's actions, copied out of a live model or its files."""

import copy
import dataclasses
import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack

from raes_gym.core.batches import Space
from raes_gym.core.errors import InputError
from raes_gym.core.model import json_checksum
from raes_gym.core.space_json import space_to_json
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.evaluation.policies.sb3_normaliser import Normalisers, loading, normalisers_of, refuse_to_guess
from raes_gym.evaluation.policies.torch_module import is_plain

_OWN_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "torch.")
# Arguments of a network that only its training reads, or that show in its layers and weights.
_NOT_FOR_THE_DIGEST = {
    *("net_arch", "activation_fn", "ortho_init", "log_std_init", "optimizer_class", "optimizer_kwargs"),
    *("n_critics", "use_sde", "squash_output", "normalize_images", "lstm_hidden_size", "n_lstm_layers"),
}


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
        with loading("The model's network"):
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
        refuse_to_guess(name, settings, path)
        vecnormalize = False
    kwargs = {**settings["policy_kwargs"], **({"use_sde": True} if settings["use_sde"] else {})}
    frozen = FrozenModel(
        settings["policy_class"],
        *copy.deepcopy((kwargs, settings["observation_space"], settings["action_space"])),
        {key: tensor.numpy(force=True).copy() for key, tensor in weights.items()},
        float(settings.get("exploration_rate", 0)),
        {} if vecnormalize is False else normalisers_of(vecnormalize, settings["observation_space"], frames),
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
    with loading("The model's network"):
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
    with loading(path):
        settings, parameters, _ = load_from_zip_file(path, device="cpu")
    needed = {"policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde"}
    if not settings or needed - settings.keys() or "policy" not in parameters:
        raise InputError(
            f"{path} holds no Stable-Baselines3 model that can be loaded here. Give the .zip that "
            "model.save() wrote, and make any class of your own that it uses importable."
        )
    return settings, parameters["policy"]


def _fingerprint(values: NDArray[Any]) -> list[Any]:
    return [values.dtype.str, values.shape, hashlib.sha256(values.tobytes()).hexdigest()]
