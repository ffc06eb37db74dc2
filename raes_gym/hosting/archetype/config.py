"""v1's canonical configuration, and its quarantine of keys about timing, placement, secrets and paths."""

import json
import re
from functools import lru_cache
from typing import Any

from raes_gym.hosting.archetype.contract import ContractError, canonical_json, digest

_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

# The contract's rules, on a key in snake_case. `(?<![^_])` and `(?![^_])` are the two ends of a word.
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
