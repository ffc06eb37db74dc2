"""What `evaluate` and `serve` are asked for. A new option is a field here, and a parameter of theirs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from raes_gym.envs.source import Env
from raes_gym.runs.request import Keep


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """As the caller gave them. `evaluate` documents each, and planning checks them."""

    episodes: int | None
    seed: int | None  # None only when served, for a secret one
    env_kwargs: Mapping[str, Any] | None
    wrappers: Iterable[Callable[[Env], Env]]
    max_steps: int | None
    policy_id: str | None
    fault_return: float | None
    keep: Keep
    info_keys: Iterable[str]
    shard_size: int | None = 1  # a server publishes each trial by itself
    resume: bool
    retry_unknown: bool

    def __post_init__(self) -> None:
        # Each task of a suite reads these again, so an iterator would not do.
        info_keys = (self.info_keys,) if isinstance(self.info_keys, str) else tuple(self.info_keys)
        object.__setattr__(self, "info_keys", info_keys)
        object.__setattr__(self, "wrappers", tuple(self.wrappers))


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's arguments that are fields of `EvaluationOptions`."""
    names = [field.name for field in dataclasses.fields(EvaluationOptions)]
    return {name: arguments[name] for name in names if name in arguments}
