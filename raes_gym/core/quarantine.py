"""Keeps credentials out of every run, and placement, wall-clock timing and host paths out of a request.

They would give one benchmark another identity on each machine, and publish secrets with its results.
The rules are narrow, so that `time_limit`, `goal_region`, `path_length` and `keyframe` pass.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from raes_gym.core.errors import InputError

MAX_DEPTH = 32
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-. ]")
# Each is searched in a key as "_its_words_".
_KEYS = {
    "a credential": re.compile(
        r"password|passwd|passphrase|credential|_secrets?_$|^_token_$|_authorization_$"
        r"|^_(auth|pwd|cookies?)_$|_connection_string_$"
        r"|_(api|access|secret|private|ssh|licen[cs]e|auth|client|account|wandb|openai)_?keys?_"
        r"|_(api|access|auth|bearer|hf|hub|session|refresh|secret|security|oauth|jwt|github|bot|user)_?token_"
    ),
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
    "a credential": re.compile(
        r"\A[\w+.-]+://[^/\s:]*:[^/\s]+@|\A(Bearer|Basic) \S{8,}\Z|-----BEGIN [A-Z ]*PRIVATE KEY"
        r"|(?i:[?&;][\w-]*(token|key|secret|password|signature|sig|credential)=)[^&\s]"
        r"|\A(sk-|hf_|gh[pousr]_|xox[abp]-|AKIA|eyJ)(?=[\w.-]*[A-Z0-9])[\w.-]{16,}\Z"
    ),
    "placement": re.compile(r"\A(cuda|xpu)(:\d+)?\Z"),
}
_REMEDIES = {"a host path": "Give a path relative to the working directory, such as './robot.xml'"}


def quarantined(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """The place and kind of each offending key or value. The values themselves are never repeated."""
    if depth > MAX_DEPTH:
        raise InputError(f"The env's arguments are nested more than {MAX_DEPTH} deep. Flatten them.")
    if isinstance(value, Mapping):
        for key, item in value.items():
            place, words = f"{path}.{key}".lstrip("."), f"_{_JOINT.sub('_', str(key)).casefold().strip('_')}_"
            yield from ((place, kind) for kind, rule in _KEYS.items() if rule.search(words))
            yield from quarantined(item, place, depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from quarantined(item, f"{path}[{index}]", depth + 1)
    elif isinstance(value, str | PurePath):
        yield from ((path, kind) for kind, rule in _VALUES.items() if rule.search(str(value)))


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
