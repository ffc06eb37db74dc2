"""What a caller gives as a policy, with its identity and the way that it is called."""

import inspect
import os
from typing import Any

from raes_gym.core.batches import Space
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.core.packages import versions_behind
from raes_gym.core.space_json import space_from_json
from raes_gym.envs.above_view import AboveView
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.arm.experts import expert_for
from raes_gym.envs.references import object_named
from raes_gym.envs.source import MAX_SLOTS
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy, failure_text
from raes_gym.evaluation.policies.model_server import SCHEMES, ModelServer
from raes_gym.evaluation.policies.random_policy import RandomPolicy
from raes_gym.evaluation.policies.sb3_policy import SB3Policy
from raes_gym.evaluation.policies.torch_module import is_pinned, is_torch_module, torch_digest

DEFAULT_WIDTH = 64
_FORMS = (
    "a function of the observation, 'random', 'expert', 'module:name', 'file.py:name', "
    "an SB3 .zip or ws://HOST:PORT"
)


def load_policy(given: Any) -> Any:
    """The object that a name or an SB3 model stands for. "random" and "expert" wait for their task."""
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        if name.startswith(SCHEMES):
            return ModelServer.at(name)
        if name.lower().endswith(".zip"):
            return SB3Policy(name)
        if name in ("random", "expert"):
            return name
        if name.endswith(".py"):
            raise InputError(f"Say which object of {name} is the policy, as in {name}:act.")
        if ":" not in name:
            raise InputError(f"{name!r} is not a policy. Give {_FORMS}.")
        try:
            given = object_named(name)
        except SystemExit as error:
            raise InputError(
                f"Cannot load {name}. {failure_text(error)}. Put a script's own work beneath "
                "`if __name__ == '__main__':`."
            ) from None
    if inspect.isclass(given):
        raise InputError(f"The policy {given.__name__} is a class. Give an instance of it.")
    if _is_sb3_model(given):
        return SB3Policy(given)
    if _is_sb3_model(getattr(given, "__self__", None)) and given.__name__ == "predict":
        raise InputError("An SB3 model's predict returns more than an action. Give the model itself.")
    if not callable(given):
        raise InputError(f"A {type(given).__name__} is not a policy. Give {_FORMS}.")
    return given


def policy_for(
    policy: Any, task: Task, policy_id: str | None, above: AboveView | None = None
) -> LoadedPolicy:
    """`policy` comes from `load_policy`."""
    if isinstance(policy, str):
        policy = _built_in(policy, task)
    if isinstance(policy, SB3Policy):
        policy.check_spaces(shown_space(task, above), task.codecs[ACTIONS].space)
    if isinstance(policy, ModelServer):
        policy = policy.for_task(task.name, shown_space(task, above), task.codecs[ACTIONS].space)
    batched = bool(getattr(policy, "batched", False))
    if batched and hasattr(policy, "reset") and not hasattr(policy, "reset_rows"):
        raise InputError(
            "A batched policy's reset(seed) would never be called. Give it reset_rows(rows, seeds)."
        )
    width = getattr(policy, "width", DEFAULT_WIDTH) if batched else 1
    width = whole_number("A batched policy's width", width, 1, MAX_SLOTS)
    chunked = bool(getattr(policy, "chunked", False))
    horizon = getattr(policy, "horizon", None) if chunked else None
    if horizon is not None:
        horizon = whole_number("A chunked policy's horizon", horizon, 1)
    versions = policy.versions if isinstance(policy, SB3Policy) else versions_behind(policy)
    identity, pinned = _identity(policy, policy_id)
    return LoadedPolicy(policy, identity, pinned, batched, width, chunked, horizon, versions, above)


def shown_space(task: Task, above: AboveView | None) -> Space:
    """The space of what a participant observes."""
    if above:
        return above.space
    return task.rules.observation_space if task.bounds else task.codecs[OBSERVATIONS].space


def _identity(policy: Any, policy_id: str | None) -> tuple[str, bool]:
    """Where a digest covers only a part, it still tells apart the policies that differ in that part."""
    if policy_id is None:
        policy_id = getattr(policy, "policy_id", None)
    if policy_id is not None:
        return check_policy_id(policy_id), True
    if isinstance(policy, ModelServer):
        return f"unpinned:vla-eval:{''.join(filter(str.isprintable, policy.name))}", False
    if isinstance(policy, SB3Policy):
        return f"unpinned:{policy.digest}", False
    if is_torch_module(policy):
        digest = f"torch:{torch_digest(policy)}"
        return (digest, True) if is_pinned(policy) else (f"unpinned:{digest}", False)
    return f"unpinned:{getattr(policy, '__qualname__', type(policy).__qualname__)}", False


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
