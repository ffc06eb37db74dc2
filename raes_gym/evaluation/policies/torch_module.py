"""A `torch.nn.Module` as a policy: how it is called, and how far a digest identifies it."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

_TENSORS_AND_LAYERS = ("_parameters", "_buffers", "_modules")


def is_torch_module(policy: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(policy, torch.nn.Module)


def numpy_calls(module: Any) -> Callable[..., Any]:
    torch = sys.modules["torch"]
    # PyTorch's own modules take only tensors. A forward() that the user wrote gets what any policy gets.
    home = getattr(module.forward, "__module__", None) or ""
    is_stock = isinstance(module, torch.jit.ScriptModule) or home.startswith("torch.")
    weights = next(module.parameters(), None) if is_stock else None

    def act(observation: Any, **masks: Any) -> Any:
        if weights is not None:
            observation = torch.as_tensor(observation, dtype=weights.dtype, device=weights.device)
        with torch.no_grad():
            action = module(observation, **masks)
        if not isinstance(action, torch.Tensor):
            return action
        return (action.float() if action.dtype is torch.bfloat16 else action).numpy(force=True)

    return act


def torch_digest(module: Any) -> str:
    """Covers its layers, their tensors and their plain settings."""
    torch = sys.modules["torch"]
    layers = [
        (name, type(layer).__name__, sorted((key, repr(x)) for key, x in _settings(layer) if is_plain(x)))
        for name, layer in module.named_modules(remove_duplicate=False)
    ]
    hasher = hashlib.sha256(repr(layers).encode())
    for name, tensor in (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ):
        hasher.update(f"\0{name}\0{tensor.dtype}\0{tuple(tensor.shape)}\0".encode())
        if not torch.nn.parameter.is_lazy(tensor):
            dense = tensor.detach().cpu().to_dense()
            hasher.update(dense.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def is_pinned(module: Any) -> bool:
    """Whether the digest covers all that decides its actions: no code, hook or value is the user's own."""
    everywhere = vars(sys.modules["torch.nn.modules.module"])
    if everywhere["_global_forward_hooks"] or everywhere["_global_forward_pre_hooks"]:
        return False
    return all(
        type(layer).__module__.startswith("torch.nn.modules.")
        and all(is_plain(value) for _, value in _settings(layer))
        for layer in module.modules()
    )


def is_plain(value: Any) -> bool:
    """Whether its `repr` says all there is to it."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _settings(layer: Any) -> Iterator[tuple[str, Any]]:
    for key, value in vars(layer).items():
        # Empty tables of hooks are left out, as they differ between releases of PyTorch.
        is_unused = key.startswith("_") and (value is None or (isinstance(value, dict | set) and not value))
        if key not in _TENSORS_AND_LAYERS and not is_unused:
            yield key, value
