"""Short, readable SDL text from plain values, such as the scenario that an env implies. It needs no raes."""

import itertools
import json
import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from raes_gym.core.batches import ARRAY_SPACES, KeyPath, Space, leaves
from raes_gym.scenarios.arguments import bounds_of
from raes_gym.scenarios.key_paths import BINDINGS, BUDGETS, CHANNELS, CONTRACT_PREFIX, ENV

CONTRACT = "act"
REWARD = {"ref": "reward", "of": "reward"}
# With more parts than this, or keys that SDL cannot carry, an action is one argument of JSON text.
_MAX_ARGUMENTS = 256
# raes's canonical JSON has no greater integer.
_MAX_INTEGER = 2**53 - 1
_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)
# The one precondition and the one effect that raes_gym checks, as a contract describes them.
NOT_ENDED, ONE_STEP = "Not ended.", "One step."
EVIDENCE = "evidence.episode"
# raes demands these five of every argument.
_VERBATIM = (
    "normalization: identity, normalization_disclosure_ref: unchanged,\n"
    "omission: reject, omission_disclosure_ref: required, loss_disclosure_ref: lossless"
)


@dataclass(frozen=True)
class Draft:
    """The parts in which generated scenarios differ."""

    name: str
    description: str
    contracts: Mapping[str, Mapping[str, Mapping[str, Any]]]  # contract: argument: its definition
    bindings: Sequence[Mapping[str, Any]]
    shown: Sequence[Mapping[str, Any]]  # channels
    hidden: Sequence[Mapping[str, Any]] = ()
    env: Mapping[str, Any] = field(default_factory=dict)
    budgets: Mapping[str, Any] = field(default_factory=dict)
    failure_classes: Sequence[str] = ("backend_error",)


def implied_scenario(observation_space: Space, action_space: Space) -> str:
    """SDL text that shows the whole observation, whatever its space, and the reward, and bounds no Box."""
    arguments, bindings = whole_action(action_space, None)
    description = f"Implied by an env that gives {type(observation_space).__name__} observations."
    shown = [{"ref": "observation"}, REWARD]
    return sdl_text(Draft("implied", description, {CONTRACT: arguments}, bindings, shown))


def whole_action(space: Space, box_limit: float | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The arguments of one contract for all of an action, and their bindings.

    A Box is bounded by its own bounds and by `box_limit`; with None it is not bounded at all.
    """
    parts = list(leaves(space))
    keys = [str(key) for path, _ in parts for key in path]
    if len(parts) > _MAX_ARGUMENTS or not all(key.isprintable() and "${" not in key for key in keys):
        parts = [((), space)]
    arguments: dict[str, Any] = {}
    bindings = []
    for path, part in parts:
        pieces = _pieces(part, box_limit, _MAX_ARGUMENTS // len(parts))
        for span, definition in pieces.items():
            place = key_of(path) | ({"slice": span} if len(pieces) > 1 else {})
            name = identifier([*(path or ["action"]), place.get("slice", "")], arguments)
            arguments[name] = definition
            if place:
                bindings.append({"contract": CONTRACT, "argument": name, **place})
    return arguments, bindings


def _pieces(part: Space, box_limit: float | None, most: int) -> dict[str, dict[str, Any]]:
    """A definition for each run of equal bounds, by its slice, as an argument has only one pair."""
    if not isinstance(part, ARRAY_SPACES):
        return {"": {"value_type": "string"}}
    low, high = (bound.astype(object) for bound in bounds_of(part))
    if isinstance(part, spaces.Box):
        if box_limit is None:
            low[:], high[:] = -math.inf, math.inf
        else:
            # Admit the limit both as given and as rounded to the Box's dtype, which is what np.clip gives.
            rounded = part.low.dtype.type(box_limit) if part.low.dtype.kind == "f" else box_limit
            limit = max(box_limit, float(rounded))
            low, high = np.maximum(low * 1, -limit), np.minimum(high * 1, limit)
    cuts = (np.flatnonzero((low[1:] != low[:-1]) | (high[1:] != high[:-1])) + 1).tolist()
    edges = [0, *cuts, len(low)] if len(cuts) < most else [0, len(low)]
    pieces = {}
    for start, stop in itertools.pairwise(edges):
        definition: dict[str, Any] = {"value_type": "number" if isinstance(part, spaces.Box) else "integer"}
        bounds = {
            "minimum": low[start:stop].min(initial=math.inf),
            "maximum": high[start:stop].max(initial=-math.inf),
        }
        definition |= {word: bound for word, bound in bounds.items() if abs(bound) <= _MAX_INTEGER}
        if (size := stop - start) != 1 or (part.shape and not cuts):
            definition |= {"cardinality": "many", "min_items": size, "max_items": size, "unique_items": False}
        pieces[f"{start}:{stop}"] = definition
    return pieces


def key_of(path: KeyPath) -> dict[str, Any]:
    keys = [key if type(key) is int else str(key) for key in path]
    return {"key": keys[0] if len(keys) == 1 else keys} if keys else {}


def identifier(words: Iterable[Any], taken: Collection[str] = ()) -> str:
    """A portable SDL identifier that resembles `words` and is not taken."""
    ascii_words = unicodedata.normalize("NFKD", "_".join(map(str, words))).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^a-z0-9]+", "_", ascii_words.lower()).strip("_")[:48]
    # raes gives a key named "source" a meaning of its own.
    if not stem[:1].isalpha() or stem == "source":
        stem = f"part_{stem}".rstrip("_")
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def sdl_text(draft: Draft) -> str:
    names = list(draft.contracts)
    addresses = [CONTRACT_PREFIX + name for name in names]
    shown, hidden = ([channel["ref"] for channel in channels] for channels in (draft.shown, draft.hidden))
    contracts = "".join(
        _contract(name, arguments, shown[0], draft.failure_classes)
        for name, arguments in draft.contracts.items()
    )
    rules = [
        *(view_rule(ref, "telemetry_stream", "observable", "sensor") for ref in shown),
        *(view_rule(ref, "hidden_truth", "hidden", "withheld") for ref in hidden),
        *(view_rule(ref, "observable_resource", "observable", "actuator") for ref in addresses),
        evidence_rule(),
    ]
    extensions = {
        ENV: draft.env,
        CHANNELS: [*draft.shown, *draft.hidden],
        BINDINGS: draft.bindings,
        BUDGETS: draft.budgets,
    }
    extended = "".join(_entry(key, value) for key, value in extensions.items() if value)
    return f"""\
name: {draft.name}
version: 1.0.0
description: {_flow(draft.description)}

agents:
  participant: {_flow({"role": "green", "actions": names, "observation_boundaries": ["view"]})}

behavior_specifications:
  episode:
    semantic_version: 1.0.0
    behavior_mode: policy-directed
    participant_refs: [participant]
    action_contract_refs: {_flow(names)}
    observation_boundary_refs: [view]
    extensions:
{textwrap.indent(extended, " " * 6)}
observation_boundaries:
  view:
    projection_basis: The channels that a view rule shows.
    redaction_policy: All else is left out.
    latency_profile: same-step
    observable_refs: {_flow(shown + addresses)}
    hidden_refs: {_flow(hidden)}
    evidence_refs: [{EVIDENCE}]
{textwrap.indent(_entry("view_rules", rules), " " * 4)}
action_contracts:
{textwrap.indent(contracts, "  ")}"""


def _contract(
    name: str, arguments: Mapping[str, Mapping[str, Any]], target: str, failure_classes: Sequence[str]
) -> str:
    defined = "".join(
        f"    {_flow(argument)}: {_flow(definition)[:-1]},\n{textwrap.indent(_VERBATIM, ' ' * 6)}}}\n"
        for argument, definition in arguments.items()
    )
    return f"""\
{name}:
  semantic_version: 1.0.0
  behavioral_granularity: atomic
  procedure_basis: One step of the env.
  realization_profile: gymnasium
  fidelity_claim: That of the env.
  preconditions: [{{precondition_id: running, precondition_class: realization, description: {NOT_ENDED}}}]
  effects:
    - {{effect_id: stepped, effect_class: intended_effect, description: {ONE_STEP}, target_refs: [{target}]}}
  failure_classes: {_flow(failure_classes)}
  arguments:{"" if defined else " {}"}
{defined}"""


def view_rule(ref: str, kind: str, disposition: str, basis: str) -> dict[str, Any]:
    return {
        "information_ref": ref,
        "disposition": disposition,
        "boundary_class": kind,
        "visibility_basis": basis,
    }


def evidence_rule() -> dict[str, Any]:
    return view_rule(EVIDENCE, "archival_evidence", "evidence_only", "run") | {"evidence_refs": [EVIDENCE]}


def is_evidence_rule(rule: Mapping[str, Any]) -> bool:
    return (rule["boundary_class"], rule["disposition"]) == ("archival_evidence", "evidence_only")


def _entry(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{key}: {_flow(value)}\n"
    return f"{key}:\n" + "".join(f"  - {_flow(item)}\n" for item in value)


def _flow(value: Any) -> str:
    """One line of YAML. PyYAML would leave strings such as 1e5 bare, which raes reads as numbers."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)
