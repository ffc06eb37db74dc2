"""The `x-raes-gym:*` extensions: what SDL has no syntax for.

Names that a user chooses are values, never keys, because raes allows only lower_snake_case keys here.
"""

import difflib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from raes_gym.core.argument_json import argument_from_json
from raes_gym.core.space_json import MALFORMED
from raes_gym.scenarios.key_paths import (
    AGENT,
    BINDINGS,
    BUDGETS,
    CHANNELS,
    ENV,
    OWNER,
    SLICE,
    UNCHECKED,
    mistake,
)

Key = Annotated[list[str | int], BeforeValidator(lambda key: key if isinstance(key, list) else [key])]
Slice = Annotated[str, Field(pattern=SLICE)]
Positive = Annotated[float, Field(gt=0)]


def _keyword_arguments(given: Any) -> Any:
    """A mapping, or JSON text for one whose keys raes would refuse or rewrite."""
    try:
        return argument_from_json(json.loads(given) if isinstance(given, str) else given)
    except MALFORMED as error:
        raise ValueError(f"give a mapping, or JSON text of one: {error}") from None


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


KeywordArguments = Annotated[dict[str, Any], BeforeValidator(_keyword_arguments)]


class StatedWrapper(_Strict):
    name: str
    kwargs: KeywordArguments | None = None  # None where they cannot be stated


def _stated_wrapper(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


class EnvBinding(_Strict):
    """The env that the channels were written for."""

    id: str | None = None
    name: str | None = None  # of an env that an id and arguments do not rebuild
    kwargs: KeywordArguments = {}
    free_kwargs: list[str] = []  # arguments that a caller may choose
    wrappers: list[Annotated[StatedWrapper, BeforeValidator(_stated_wrapper)]] = []  # innermost first
    observation_space: str | None = None
    action_space: str | None = None
    step_seconds: Positive | None = None


class Channel(_Strict):
    ref: str
    of: Literal["observation", "info", "reward", "budget"] = "observation"
    key: Key = []
    slice: Slice | None = None


class ActionBinding(_Strict):
    contract: str
    argument: str | None = None
    key: Key = []
    slice: Slice | None = None
    values: Annotated[list[JsonValue], Field(min_length=1)] | None = None


class Uses(_Strict):
    contract: str
    limit: Annotated[int, Field(ge=0)]


class Budgets(_Strict):
    steps: Annotated[int, Field(gt=0)] | None = None
    seconds: Positive | None = None
    effort: Annotated[float, Field(ge=0)] | None = None
    uses: list[Uses] = []
    overspending: Literal["fault", "truncation"] = "fault"


class Extensions(_Strict):
    model_config = ConfigDict(alias_generator=lambda term: f"{OWNER}:{term}")

    env: EnvBinding = EnvBinding()
    channels: list[Channel] = []
    actions: list[ActionBinding] = []
    budgets: Budgets = Budgets()
    agent: str | None = None  # who plays, where there are several
    unchecked: list[str] = []  # fields that only the env can keep


_KEYS = {
    term: list(model.model_fields)
    for term, model in ((ENV, EnvBinding), (CHANNELS, Channel), (BINDINGS, ActionBinding), (BUDGETS, Budgets))
}


def read_extensions(extensions: Mapping[str, Any]) -> Extensions:
    """Ours among a specification's extensions. A misspelt owner counts as ours, and so is refused."""
    ours = {
        key: value
        for key, value in extensions.items()
        if difflib.get_close_matches(key.partition(":")[0], [OWNER], cutoff=0.85)
    }
    try:
        return Extensions.model_validate(ours)
    except ValidationError as invalid:
        errors = invalid.errors()
        # A misspelt key also makes the right one missing; the misspelling is the better clue.
        error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
        term, *rest = error["loc"]
        field = str(term) + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in rest)
        if error["type"] == "extra_forbidden":
            known = (
                Uses.model_fields if "uses" in rest[:-1] else _KEYS.get(str(term), [*_KEYS, AGENT, UNCHECKED])
            )
            raise mistake(field, f"unknown key. The keys here are: {', '.join(known)}.") from None
        if error["type"] == "string_pattern_mismatch":
            raise mistake(field, f'{error["input"]!r:.60} is not a slice. Write it like "2:5".') from None
        found = "" if error["type"] == "missing" else f" (found {error['input']!r:.60})"
        raise mistake(field, f"{error['msg']}{found}.") from None
