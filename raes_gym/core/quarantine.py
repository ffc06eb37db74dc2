"""Keeps credentials out of every run, and placement, wall-clock timing and host paths out of a request.

They would give one benchmark another identity on each machine, and publish secrets with its results.
The rules are narrow, so that `time_limit`, `goal_region`, `path_length` and `keyframe` pass.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from raes_gym.core import credentials
from raes_gym.core.errors import InputError

MAX_DEPTH = 32
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-. ]")
# Each is searched in a key as "_its_words_".
_KEYS = {
    "placement": re.compile(
        r"^_(host|hostname|host_name|pid|process_id|placement|accelerator|machine_type|instance_type"
        r"|(num_)?(gpus?|cpus|workers)|(worker|gpu)_(id|ids|index|uuid)|cuda_visible_devices"
        r"|(aws|cloud|availability)_(region|zone)|(ray|modal)_(address|app|token|token_id))_$"
    ),
    "wall-clock timing": re.compile(
        r"_timestamp_$|_wall_?(clock|time|seconds)_|^_(created|started|finished|updated|submitted)_at_$"
    ),
}
_VALUES = {
    "a host path": re.compile(r"\A(/[^/\s]+/|~[^/\s]*/|[A-Za-z]:[\\/]|\\\\|file://)"),
    "a credential": credentials.TEXT,
    "placement": re.compile(r"\A(cuda|xpu)(:\d+)?\Z"),
}
_REMEDIES = {"a host path": "Give a path relative to the working directory, such as './robot.xml'"}


def quarantined(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """The place and kind of each offending key or value. The values themselves are never repeated."""
    if depth > MAX_DEPTH:
        raise InputError(f"The env's arguments are nested more than {MAX_DEPTH} deep. Flatten them.")
    if isinstance(value, Mapping):
        for key, item in value.items():
            place, words = f"{path}.{key}".lstrip("."), _words(key)
            if credentials.is_secret_under(words, item):
                yield place, "a credential"
            yield from ((place, kind) for kind, rule in _KEYS.items() if rule.search(words))
            yield from quarantined(item, place, depth + 1)
    elif isinstance(value, list | tuple):
        for index, (name, item) in enumerate(itertools.pairwise(value), 1):
            # A command's arguments, or a header as a pair.
            is_name = isinstance(name, str) and (
                name.startswith("--") or (len(value) == 2 and name[:1].isupper())
            )
            if is_name and isinstance(item, str) and credentials.is_secret_under(_words(name), item):
                yield f"{path}[{index}]", "a credential"
        for index, item in enumerate(value):
            yield from quarantined(item, f"{path}[{index}]", depth + 1)
    elif isinstance(value, str | PurePath):
        yield from ((path, kind) for kind, rule in _VALUES.items() if rule.search(str(value)))


def _words(name: object) -> str:
    return f"_{_JOINT.sub('_', str(name)).casefold().strip('_')}_"


def holds_credential(arguments: Any) -> bool:
    """Also true of what is nested too deep to tell."""
    try:
        return any(kind == "a credential" for _, kind in quarantined(arguments))
    except InputError:
        return True


def refuse_quarantined(arguments: Mapping[str, Any]) -> None:
    for place, kind in quarantined(arguments):
        remedy = _REMEDIES.get(kind, "Leave it out")
        raise InputError(
            f"The env argument {place} reads as {kind}, which is no part of a request. "
            f"{remedy}, or set it inside a function that makes the env."
        )
