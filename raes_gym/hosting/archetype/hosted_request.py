"""A v1 request: the episodes that one operation asks for, each with its canonical configuration."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any

from raes_gym.hosting.archetype.contract import (
    ContractError,
    canonical_json,
    check_count,
    check_text,
    digest,
    identity,
    read_batch,
    require_same,
    write_rows,
)

_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

# The keys that v1 quarantines, in snake_case: those about timing, placement, secrets and paths.
# `(?<![^_])` and `(?![^_])` are the two ends of a word.
_QUARANTINED = re.compile(
    r"""
      \A(?: accelerator|device|gpu|hostname|node|pid|placement|region|zone|path
          | (?:created|finished|started|updated)_at | (?:function_call|process)_id
          | machine_type | wall_seconds )\Z
    | \A(?: accelerator|activation|attempt|container|cuda|device|gpu|host|instance|modal|node|path|placement
          | region|runtime|worker|zone )_
    | _(?: accelerator|device|gpu|gpu_uuid|hostname|instance|path|region|zone )\Z
    | _runtime(?![^_])
    | (?<![^_])(?: duration|elapsed|key|latency|time )(?![^_])
    | apikey|credential|hostpath|password|secret
    | (?!(?<![^_])tokens(?![^_]))token
    """,
    re.VERBOSE,
)


def is_quarantined(key: str) -> bool:
    folded = _CAMEL_CASE_JOINT.sub("_", key).casefold().replace("-", "_")
    return bool(_QUARANTINED.search(folded)) or "timestamp" in folded.replace("_", "")


def _without_quarantined_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    for key in filter(is_quarantined, mapping):
        raise ContractError(
            f"v1 quarantines the configuration key {key!r:.80}: it reads as timing, placement, a secret "
            "or a path. Rename it or leave it out."
        )
    return mapping


@lru_cache(maxsize=64)  # the trials of a request mostly share one
def canonical_config(text: str) -> tuple[str, str]:
    """The canonical JSON of a configuration, and its digest."""
    try:
        config = json.loads(text, object_hook=_without_quarantined_keys)
        if not isinstance(config, dict):
            raise ValueError(f"it is a {type(config).__name__}")
        canonical = canonical_json(config)
        return canonical, digest("config", canonical.encode())
    except ContractError:
        raise
    except (ValueError, RecursionError) as error:
        raise ContractError(f"config_json must be a JSON object of finite values: {error}.") from error


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One episode to play. `max_transitions` counts actions, and may be 0."""

    trial_id: int
    suite: str
    task_id: int
    seed: int
    instruction: str
    max_transitions: int
    environment_id: str
    policy_id: str
    config_json: str = "{}"

    def __post_init__(self) -> None:
        for name in ("trial_id", "task_id", "seed", "max_transitions"):
            check_count(name, getattr(self, name))
            object.__setattr__(self, name, int(getattr(self, name)))
        for name in ("suite", "instruction", "environment_id", "policy_id"):
            check_text(name, getattr(self, name))
        if not isinstance(self.config_json, str):
            raise ContractError(
                f"config_json is {self.config_json!r:.80}. Pass text, such as json.dumps gives."
            )
        object.__setattr__(self, "config_json", canonical_config(self.config_json)[0])


@dataclass(frozen=True)
class HostedRequest:
    """The trials of one operation. They are kept in order of `trial_id`, as every payload has them."""

    operation_id: str
    trials: Sequence[Trial]

    def __post_init__(self) -> None:
        check_text("operation_id", self.operation_id, limit=256)
        object.__setattr__(self, "trials", tuple(sorted(self.trials, key=attrgetter("trial_id"))))
        if not self.trials:
            raise ContractError("A v1 request needs at least one trial.")
        [(trial_id, count)] = Counter(trial.trial_id for trial in self.trials).most_common(1)
        if count > 1:
            raise ContractError(f"{count} trials have trial_id {trial_id}. Give each its own.")

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each trial with the ids derived from it, by column name."""
        return [
            {
                **vars(trial),
                "operation_id": self.operation_id,
                "episode_id": (episode_id := identity("episode", self.operation_id, trial.trial_id)),
                "episode_result_id": identity("episode-result", self.operation_id, episode_id),
                "config_digest": canonical_config(trial.config_json)[1],
            }
            for trial in self.trials
        ]

    @cached_property
    def payload(self) -> bytes:
        return write_rows("request", self.rows)

    @cached_property
    def digest(self) -> str:
        return digest("request", self.payload)


def read_request(payload: bytes) -> HostedRequest:
    """Decode a request, or raise `ContractError` unless it is canonical v1."""
    batch = read_batch("request", payload)
    if not len(batch):
        raise ContractError("The request has no rows, but v1 needs at least one trial.")
    trials = [Trial(**row) for row in batch.select([field.name for field in fields(Trial)]).to_pylist()]
    request = HostedRequest(batch["operation_id"][0].as_py(), trials)
    require_same("request", payload, request.payload)
    return request
