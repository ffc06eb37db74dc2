"""Short, readable SDL text from plain values. Nothing here needs raes."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raes_gym.scenarios.key_paths import ACTIONS, BUDGETS, CHANNELS, CONTRACT_PREFIX, ENV

_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)
_EVIDENCE = "evidence.episode"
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


def sdl_text(draft: Draft) -> str:
    names = list(draft.contracts)
    addresses = [CONTRACT_PREFIX + name for name in names]
    shown, hidden = ([channel["ref"] for channel in channels] for channels in (draft.shown, draft.hidden))
    contracts = "".join(_contract(name, arguments, shown[0]) for name, arguments in draft.contracts.items())
    rules = [
        *(_rule(ref, "telemetry_stream", "observable", "sensor") for ref in shown),
        *(_rule(ref, "hidden_truth", "hidden", "withheld") for ref in hidden),
        *(_rule(ref, "observable_resource", "observable", "actuator") for ref in addresses),
        _rule(_EVIDENCE, "archival_evidence", "evidence_only", "run") | {"evidence_refs": [_EVIDENCE]},
    ]
    extensions = {ENV: draft.env, CHANNELS: [*draft.shown, *draft.hidden], ACTIONS: draft.bindings}
    extended = "".join(
        _entry(key, value) for key, value in (extensions | {BUDGETS: draft.budgets}).items() if value
    )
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
    evidence_refs: [{_EVIDENCE}]
{textwrap.indent(_entry("view_rules", rules), " " * 4)}
action_contracts:
{textwrap.indent(contracts, "  ")}"""


def _contract(name: str, arguments: Mapping[str, Mapping[str, Any]], target: str) -> str:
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
  preconditions: [{{precondition_id: running, precondition_class: realization, description: Not ended.}}]
  effects:
    - {{effect_id: stepped, effect_class: intended_effect, description: One step., target_refs: [{target}]}}
  failure_classes: [backend_error]
  arguments:{"" if defined else " {}"}
{defined}"""


def _rule(ref: str, kind: str, disposition: str, basis: str) -> dict[str, Any]:
    return {
        "information_ref": ref,
        "disposition": disposition,
        "boundary_class": kind,
        "visibility_basis": basis,
    }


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
    return (
        value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)
    )
