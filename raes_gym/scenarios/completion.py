"""Adds to someone else's scenario what a decision surface needs. Nothing that it states is changed."""

from collections.abc import Iterator

from raes_gym.scenarios.authoring import NOT_ENDED, ONE_STEP, identifier, view_rule
from raes_gym.scenarios.document import Document
from raes_gym.scenarios.key_paths import CONTRACT_PREFIX
from raes_gym.scenarios.participation import AGENTS, BOUNDARIES, CONTRACTS, SPECIFICATIONS, Participation

_BASIS = "added"


def add_surface(part: Participation) -> list[str]:
    """Give the agent a boundary that offers its actions, and a specification. Says what was added."""
    return [*_add_boundary(part), *_add_specification(part)]


def add_rule(boundary: Document, ref: str, kind: str, disposition: str) -> None:
    refs = boundary.setdefault("observable_refs" if disposition == "observable" else "hidden_refs", [])
    if ref not in refs:
        refs.append(ref)
    boundary.setdefault("view_rules", []).append(view_rule(ref, kind, disposition, _BASIS))


def ruled_refs(boundary: Document) -> set[str]:
    return {rule["information_ref"] for rule in boundary.get("view_rules", ())}


def allow_unknown(part: Participation) -> Iterator[str]:
    """Let records say `unknown` of authored prose. Without that class RAES takes only `satisfied`."""
    for name, contract in part.contracts.items():
        if needs_unknown(contract):
            contract["failure_classes"].append("unknown")
            yield f"{CONTRACTS}.{name}.failure_classes: unknown, for what nobody checks"


def needs_unknown(contract: Document) -> bool:
    """Whether a step's result would have to affirm a precondition or effect that raes_gym does not check."""
    is_checked = all(each["description"] == NOT_ENDED for each in contract["preconditions"]) and any(
        each["description"] == ONE_STEP for each in contract["effects"]
    )
    return not is_checked and "unknown" not in contract["failure_classes"]


def _add_boundary(part: Participation) -> Iterator[str]:
    if not part.boundaries:
        declared = part.document.setdefault(BOUNDARIES, {})
        name = identifier([part.agent, "view"], declared)
        declared[name] = boundary = {
            "projection_basis": "Its actions and what they are meant to affect.",
            "redaction_policy": "All else is left out.",
            "latency_profile": "same-step",
        }
        part.declaration["observation_boundaries"] = [name]
        # RAES accepts the report of an effect only if the participant may see its target.
        effects = [effect for each in part.contracts.values() for effect in each["effects"]]
        intended = (each for each in effects if each["effect_class"] == "intended_effect")
        for ref in dict.fromkeys(ref for effect in intended for ref in effect.get("target_refs", ())):
            add_rule(boundary, ref, "observable_resource", "observable")
        yield f"{BOUNDARIES}.{name}: a boundary that shows the targets of the intended effects"
    ((name, boundary),) = part.boundaries.items()
    if not part.declaration.get("observation_boundaries"):
        part.declaration["observation_boundaries"] = [name]
        yield f"{AGENTS}.{part.agent}.observation_boundaries: {name}"
    stated = ruled_refs(boundary) | set(boundary.get("hidden_refs", ()))
    if unruled := [name for name in part.contracts if CONTRACT_PREFIX + name not in stated]:
        for contract in unruled:
            add_rule(boundary, CONTRACT_PREFIX + contract, "observable_resource", "observable")
        yield f"{BOUNDARIES}.{name}.view_rules: a rule that offers each of {', '.join(unruled)}"


def _add_specification(part: Participation) -> Iterator[str]:
    wanted = {
        "action_contract_refs": list(part.contracts),
        "observation_boundary_refs": list(part.boundaries),
    }
    if not part.specifications:
        declared = part.document.setdefault(SPECIFICATIONS, {})
        name = identifier([part.agent, "episode"], declared)
        own = {
            "semantic_version": "1.0.0",
            "behavior_mode": "policy-directed",
            "participant_refs": [part.agent],
        }
        declared[name] = own | wanted
        yield f"{SPECIFICATIONS}.{name}: a specification for {part.agent}"
    for name, specification in part.specifications.items():
        for key, refs in wanted.items():
            if not specification.get(key):
                specification[key] = refs
                yield f"{SPECIFICATIONS}.{name}.{key}: {', '.join(refs)}"
