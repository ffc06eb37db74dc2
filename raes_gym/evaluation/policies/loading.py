"""What a caller gives as a policy, with its identity and the way that it is called."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.core.space_json import space_from_json
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.arm.experts import expert_for
from raes_gym.envs.references import object_named
from raes_gym.envs.source import MAX_SLOTS
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.evaluation.policies.random_policy import RandomPolicy
from raes_gym.evaluation.policies.sb3_policy import SB3Policy

DEFAULT_WIDTH = 64
MASKS = "action_masks"
_FORMS = "a function of the observation, 'random', 'expert', 'module:name', 'file.py:name' or an SB3 .zip"


@dataclass(frozen=True)
class LoadedPolicy:
    policy: Any
    identity: str
    pinned: bool  # whether the same identity means the same behaviour
    batched: bool
    width: int

    @property
    def takes_masks(self) -> bool:
        function = self.policy.forward if _is_torch_module(self.policy) else self.policy
        try:
            return MASKS in inspect.signature(function).parameters
        except (ValueError, TypeError):  # compiled code
            return False

    @property
    def reset(self) -> Callable[..., None] | None:
        """`reset_rows(rows, seeds)` of a batched policy, `reset(seed)` of another, or None."""
        return getattr(self.policy, "reset_rows" if self.batched else "reset", None)

    @property
    def act(self) -> Callable[..., Any]:
        """The policy, from NumPy observations to NumPy actions."""
        return _numpy_calls(self.policy) if _is_torch_module(self.policy) else self.policy


def load_policy(given: Any) -> Any:
    """The object that a name or an SB3 model stands for. "random" and "expert" wait for their task."""
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        if name.lower().endswith(".zip"):
            return SB3Policy(name)
        if name in ("random", "expert"):
            return name
        if name.endswith(".py"):
            raise InputError(f"Say which object of {name} is the policy, as in {name}:act.")
        if ":" not in name:
            raise InputError(f"{name!r} is not a policy. Give {_FORMS}.")
        given = object_named(name)
    if inspect.isclass(given):
        raise InputError(f"The policy {given.__name__} is a class. Give an instance of it.")
    if _is_sb3_model(given):
        return SB3Policy(given)
    if _is_sb3_model(getattr(given, "__self__", None)) and given.__name__ == "predict":
        raise InputError("An SB3 model's predict returns more than an action. Give the model itself.")
    if not callable(given):
        raise InputError(f"A {type(given).__name__} is not a policy. Give {_FORMS}.")
    return given


def policy_for(policy: Any, task: Task, policy_id: str | None) -> LoadedPolicy:
    """`policy` comes from `load_policy`."""
    if isinstance(policy, str):
        policy = _built_in(policy, task)
    if isinstance(policy, SB3Policy):
        seen = task.rules.observation_space if task.bounds else task.codecs[OBSERVATIONS].space
        policy.check_spaces(seen, task.codecs[ACTIONS].space)
    batched = bool(getattr(policy, "batched", False))
    if batched and hasattr(policy, "reset") and not hasattr(policy, "reset_rows"):
        raise InputError(
            "A batched policy's reset(seed) would never be called. Give it reset_rows(rows, seeds)."
        )
    width = getattr(policy, "width", DEFAULT_WIDTH) if batched else 1
    width = whole_number("A batched policy's width", width, 1, MAX_SLOTS)
    if policy_id is None:
        policy_id = getattr(policy, "policy_id", None)
    if policy_id is None and _is_torch_module(policy):
        policy_id = f"torch:{_torch_digest(policy)}"
    if policy_id is None:
        name = getattr(policy, "__qualname__", type(policy).__qualname__)
        return LoadedPolicy(policy, f"unpinned:{name}", False, batched, width)
    return LoadedPolicy(policy, check_policy_id(policy_id), True, batched, width)


def check_policy_id(policy_id: object) -> str:
    if not isinstance(policy_id, str) or not 0 < len(policy_id.strip()) <= 256 or not policy_id.isprintable():
        raise InputError(f"policy_id must be a text of 1 to 256 printable characters, not {policy_id!r:.80}.")
    return policy_id


def _built_in(name: str, task: Task) -> Any:
    if name == "random":
        return RandomPolicy(space_from_json(task.bounds.action_space if task.bounds else task.action_space))
    if expert := expert_for(task.env.name):
        return expert
    raise InputError(f"{task.env.name} ships no expert. These do: {', '.join(ARM_TASKS)}.")


def _is_sb3_model(policy: Any) -> bool:
    return any(base.__module__ == "stable_baselines3.common.base_class" for base in type(policy).__mro__)


def _is_torch_module(policy: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(policy, torch.nn.Module)


def _torch_digest(module: Any) -> str:
    torch = sys.modules["torch"]
    modes = [each.training for each in module.modules()]
    hasher = hashlib.sha256(f"{module!r}{modes}".encode())
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        hasher.update(f"\0{name}\0{tensor.dtype}\0{tuple(tensor.shape)}\0".encode())
        hasher.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _numpy_calls(module: Any) -> Callable[..., Any]:
    torch = sys.modules["torch"]
    # PyTorch's own modules take only tensors. A forward() that the user wrote gets what any policy gets.
    is_stock = isinstance(module, torch.jit.ScriptModule) or module.forward.__module__.startswith("torch.")
    weights = next(module.parameters(), None) if is_stock else None

    def act(observation: Any, **masks: Any) -> Any:
        if weights is not None:
            observation = torch.as_tensor(observation, dtype=weights.dtype, device=weights.device)
        with torch.no_grad():
            action = module(observation, **masks)
        return action.cpu().numpy() if isinstance(action, torch.Tensor) else action

    return act
