"""A user's own labels for a run, such as its algorithm and training seed. No identity covers them."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.errors import InputError
from raes_gym.core.quarantine import holds_credential

MAX_TAG_BYTES = 2**16
MAX_TAG_DEPTH = 8


def checked_tags(tags: object) -> dict[str, Any] | None:
    """A JSON copy of what a user gave as `tags`, or None if there are none."""
    copied = _json_copy(tags)
    return copied and _without_credentials(copied)


def _without_credentials(tags: dict[str, Any]) -> dict[str, Any]:
    """Tags are often a script's whole configuration."""
    kept: dict[str, Any] = {}
    for key, value in tags.items():
        if isinstance(value, dict) and not holds_credential({key: None}):
            kept[key] = _without_credentials(value)
        else:
            is_secret = isinstance(value, str | list | dict) and holds_credential({key: value})
            kept[key] = "withheld" if is_secret else value
    return kept


def _json_copy(tags: object) -> dict[str, Any] | None:
    if tags is None:
        return None
    if not isinstance(tags, Mapping):
        raise InputError(f"tags= takes a mapping, as in tags={{'algorithm': 'PPO'}}, not {tags!r:.80}.")
    room = MAX_TAG_BYTES  # in values, each of which takes a byte at least

    def plain(value: Any, place: str, depth: int) -> Any:
        nonlocal room
        room -= 1
        if room < 0:
            raise _too_large()
        if depth > MAX_TAG_DEPTH:
            raise InputError(f"{place} is nested more than {MAX_TAG_DEPTH} deep. Flatten it.")
        if isinstance(value, np.generic | np.ndarray) and value.size <= room:
            value = value.tolist()
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: plain(each, f"{place}[{key!r:.80}]", depth + 1) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [plain(each, place, depth + 1) for each in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # JSON has no such number
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(
            f"{place} is a {type(value).__name__} that has no JSON form. "
            "Give text, numbers, lists, or mappings whose keys are text."
        )

    copied: dict[str, Any] = plain(tags, "tags", 0)
    if len(canonical_json(copied)) > MAX_TAG_BYTES:
        raise _too_large()
    return copied or None


def _too_large() -> InputError:
    return InputError(f"tags may take {MAX_TAG_BYTES >> 10} KiB as JSON. Keep larger values in a file.")


def _as_stored(tags: dict[str, Any]) -> dict[str, Any]:
    return _json_copy(tags) or {}


Tags = Annotated[dict[str, Any], AfterValidator(_as_stored)]
