"""SDL text through raes's parser and compiler, and the refusal of all that cannot be honoured."""

from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import raes
from raes_processor.compiler import compile_runtime_model

from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed
from raes_gym.scenarios.extensions import Extensions
from raes_gym.scenarios.key_paths import CHANNELS, CONTRACT_PREFIX, ENV, mistake

LIMITS = raes.SDLParserLimits(max_expanded_nodes=40_000)  # with every alias written out
SHOWN = ("observable", "disclosed")
WITHHELD = ("hidden", "concealed", "evidence_only")

_SINGLE = {
    "agents": "participants",
    "observation_boundaries": "views",
    "behavior_specifications": "behaviors",
}
_SECTIONS = {"name", "version", "description", "semantic_revision", "entities", "action_contracts", *_SINGLE}
# The fields that are enforced, or that only describe. Any other asks for something that would not happen.
_FIELDS = {
    "agents": "role description affiliations actions observation_boundaries",
    "action_contracts": "semantic_version lifecycle_state behavioral_granularity procedure_basis "
    "realization_profile fidelity_claim arguments preconditions effects state_transition_effects "
    "observation_expectations evidence_expectations failure_classes backend_failure_mappings",
    "observation_boundaries": "projection_basis observable_refs hidden_refs evidence_refs redaction_policy "
    "latency_profile observer_effects view_rules realized_view_disclosure",
    "behavior_specifications": "semantic_version lifecycle_state participant_refs action_contract_refs "
    "observation_boundary_refs behavior_mode extension_policy extensions",
}
# A running simulator and the budgets are the only conditions that are checked before an action.
_PRECONDITION_CLASSES = ("realization", "resource")


def compile_sdl(text: str) -> tuple[str, str, Any]:
    """A scenario's name, canonical digest and compiled model."""
    try:
        document = raes.parse_sdl(text, limits=LIMITS, skip_semantic_validation=True)
        # Before raes's cross-checks, whose complaints about an unsupported section would only mislead.
        for field, what in _unsupported(document.model_dump(mode="json", exclude_defaults=True)):
            raise mistake(field, f"raes_gym cannot honour {what}.")
        document = raes.parse_sdl(text, limits=LIMITS)
        return document.name, raes.canonical_sdl_digest(document).value, compile_runtime_model(document)
    except raes.SDLError as error:
        raise ScenarioError(_explain(error, text.splitlines())) from None


def _explain(error: Any, lines: list[str]) -> str:
    """The first few of raes's findings, each with its field and line where raes knows them."""
    findings = []
    for item, text in zip_longest(getattr(error, "diagnostics", ()), getattr(error, "errors", ())):
        if item is not None:
            field, line = item.pointer.strip("/").replace("/", "."), item.primary_range.start.line
            # Quoting broken YAML shows what an editor hides, such as a no-break space.
            place = field or "near " + repr("\n".join(each[:80] for each in lines[max(line - 2, 0) : line]))
            # raes takes an extension that has slipped out of its section for a misspelt field.
            strayed = "Structural field 'x-raes-gym:" in item.message
            message = "this belongs under `extensions:`. Indent it to there." if strayed else item.message
            text = f"{place} (line {line}): {message}"
        findings.append(text[:500])
    return "\n  ".join(findings[:5]) or str(error)[:500]


def _unsupported(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for section in document.keys() - _SECTIONS:
        yield section, "this section. Remove it"
    for section, plural in _SINGLE.items():
        if len(names := document.get(section, {})) != 1:
            yield section, f"{'several' if names else 'no'} {plural}. Declare exactly one"
    for section, honoured in _FIELDS.items():
        for name, entry in document.get(section, {}).items():
            for field in entry.keys() - honoured.split():
                yield f"{section}.{name}.{field}", f"{field.replace('_', ' ')}. Remove the field"
    for name, contract in document.get("action_contracts", {}).items():
        for index, condition in enumerate(contract["preconditions"]):
            if (kind := condition["precondition_class"]) not in _PRECONDITION_CLASSES:
                field = f"action_contracts.{name}.preconditions[{index}]"
                yield field, f"a precondition of class {kind!r}, only {listed(_PRECONDITION_CLASSES)}"
    for name, boundary in document["observation_boundaries"].items():
        for index, rule in enumerate(boundary.get("view_rules", ())):
            field = f"observation_boundaries.{name}.view_rules[{index}]"
            if rule["disposition"] not in SHOWN + WITHHELD:
                yield field, f"the disposition {rule['disposition']!r}, only {listed(SHOWN + WITHHELD)}"
            for timing in rule.keys() & {"effective_from", "latency_profile"}:
                yield f"{field}.{timing}", "a view that changes or lags. Remove the field"


def check_references(participant: Any, boundary: Any, specification: Any, extensions: Extensions) -> None:
    """Refuse names that raes leaves unchecked and that do not lead where they should."""
    contracts = participant.action_contract_addresses
    field = f"behavior_specifications.{specification.name}"
    if not contracts or set(contracts) != set(specification.action_contract_addresses):
        raise mistake(f"{field}.action_contract_refs", "list the agent's actions, and give it at least one.")
    if participant.observation_boundary_addresses != (boundary.address,):
        raise mistake(f"agents.{participant.name}.observation_boundaries", f"list {boundary.name!r}.")
    if specification.observation_boundary_addresses != (boundary.address,):
        raise mistake(f"{field}.observation_boundary_refs", f"list {boundary.name!r}.")
    if extensions.env.id and ":" in extensions.env.id:
        raise mistake(
            f"{ENV}.id",
            f"{extensions.env.id!r} would import a module, which a scenario file may not do. "
            "Name the registered id alone, and import the module yourself.",
        )
    channels: list[str] = []
    for index, channel in enumerate(extensions.channels):
        if channel.ref in channels or channel.ref.startswith(CONTRACT_PREFIX):
            raise mistake(f"{CHANNELS}[{index}].ref", f"{channel.ref!r} is taken. Choose another name.")
        channels.append(channel.ref)
    _check_view_rules(boundary, channels, contracts)


def check_effects(contract: Any, withheld: Collection[str]) -> None:
    targets = (e["target_refs"] for e in contract.spec["effects"] if e["effect_class"] == "intended_effect")
    if all(ref in withheld for refs in targets for ref in refs):
        raise mistake(
            f"action_contracts.{contract.name}.effects",
            "RAES lets an action succeed only with an intended_effect that the participant may see. "
            "Name a shown channel in its target_refs.",
        )


def _check_view_rules(boundary: Any, channels: Collection[str], contracts: Collection[str]) -> None:
    field = f"observation_boundaries.{boundary.name}"
    rules = boundary.spec["view_rules"]
    for index, rule in enumerate(rules):
        ref, disposition = rule["information_ref"], rule["disposition"]
        is_archive = (rule["boundary_class"], disposition) == ("archival_evidence", "evidence_only")
        # Also for a hidden ref: its author believes that something is hidden, and nothing would be.
        if ref not in channels and ref not in contracts and not is_archive:
            raise mistake(
                f"{field}.view_rules[{index}].information_ref",
                f"unknown channel {ref!r}. {CHANNELS} defines {listed(channels)}.",
            )
        if disposition == "observable" and ref in boundary.hidden_refs:
            raise mistake(f"{field}.view_rules[{index}]", f"{ref!r} is observable, yet among hidden_refs.")
    shown = {rule["information_ref"] for rule in rules if rule["disposition"] in SHOWN}
    for address in set(contracts) - shown:
        raise mistake(
            f"{field}.view_rules", f"add an observable rule for {address}, or no surface can offer it."
        )
    if not boundary.evidence_refs:
        raise mistake(f"{field}.evidence_refs", "name the episode's evidence, which closure records cite.")
