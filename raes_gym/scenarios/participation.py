"""One agent's part in a whole scenario: what stands in its way, and what only describes its world."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed
from raes_gym.scenarios.document import Document, give_values, without_credentials
from raes_gym.scenarios.key_paths import AGENT, OWNER, UNCHECKED

SHOWN = ("observable", "disclosed")
WITHHELD = ("hidden", "concealed", "evidence_only")
AGENTS, CONTRACTS = "agents", "action_contracts"
BOUNDARIES, SPECIFICATIONS = "observation_boundaries", "behavior_specifications"

_PLAIN_SECTIONS = {"name", "version", "description", "semantic_revision", "entities", "variables"}
# The fields that are enforced, or that are only prose about what is.
_HONOURED = {
    AGENTS: "role description affiliations actions observation_boundaries",
    CONTRACTS: "semantic_version lifecycle_state behavioral_granularity procedure_basis "
    "realization_profile fidelity_claim arguments preconditions effects state_transition_effects "
    "observation_expectations evidence_expectations failure_classes backend_failure_mappings",
    BOUNDARIES: "projection_basis observable_refs hidden_refs evidence_refs redaction_policy "
    "latency_profile observer_effects view_rules realized_view_disclosure",
    SPECIFICATIONS: "semantic_version lifecycle_state participant_refs participant_role_refs "
    "action_contract_refs observation_boundary_refs behavior_mode extension_policy extensions",
}
# What the participant starts with, or how others judge it. None of it bounds the participant.
_DESCRIBING = {
    "starting_accounts", "initial_knowledge", "starting_assertions", "authority_anchors",
    "outcome_interpretation_rule_refs", "realization_profile_ref", "backend_feature_support_refs",
    "evidence_contract_refs", "backend_timing_disclosures", "interactive_access",
}  # fmt: skip
# Bounds that lie inside the simulated world, so that only its simulator can keep them.
_OF_THE_WORLD = {"operating_scope", "allowed_subnets", "authority_scope_refs", "interactions"}
# A running simulator and the budgets are the only conditions that are checked before an action.
_PRECONDITION_CLASSES = ("realization", "resource")
_MOST_LISTED = 40


class Obstacle(NamedTuple):
    field: str
    problem: str


def refuse(obstacles: Iterable[Obstacle]) -> None:
    """Raise one error that lists them all, if there are any."""
    lines = [f"{field}: {problem}" for field, problem in obstacles]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED:,} more."]
    if lines:
        raise ScenarioError("\n  ".join(lines))


@dataclass(frozen=True)
class Participation:
    """A live view of `document`: it follows what is added there."""

    document: Document
    agent: str

    @classmethod
    def of(cls, document: Document, agent: str | None) -> "Participation":
        """Of the agent with this name; else of the only one, or the one that our extensions are for."""
        names = list(document.get(AGENTS, {}))
        if not names:
            raise ScenarioError("agents: there is none, so there is nobody to play. Declare one.")
        candidates = [name for name in names if agent in (None, name)]
        if len(candidates) > 1:
            extended = [
                name for name in names if any(key.startswith(OWNER) for key in cls(document, name).extensions)
            ]
            candidates = [
                name for name in extended if cls(document, name).extensions.get(AGENT, name) == name
            ]
            marked = [name for name in candidates if AGENT in cls(document, name).extensions]
            candidates = marked or candidates
        if len(candidates) != 1:
            given = "" if agent is None else f"there is no {agent!r}. "
            raise ScenarioError(
                f"agents: {given}Name one of the scenario's, which are {sorted(names)}, as agent=."
            )
        return cls(document, candidates[0])

    @property
    def declaration(self) -> Document:
        declaration: Document = self.document[AGENTS][self.agent]
        return declaration

    @property
    def specifications(self) -> dict[str, Document]:
        entities = self.document.get("entities", {})
        affiliated = (entities.get(name, {}).get("role") for name in self.declaration.get("affiliations", ()))
        roles = {self.declaration["role"]} if self.declaration.get("role") else set(affiliated)
        return {
            name: entry
            for name, entry in self.document.get(SPECIFICATIONS, {}).items()
            if self.agent in _names(entry.get("participant_refs", ()), AGENTS)
            or roles.intersection(entry.get("participant_role_refs", ()))
        }

    @property
    def boundaries(self) -> dict[str, Document]:
        return self._entries(BOUNDARIES, "observation_boundaries", "observation_boundary_refs")

    @property
    def contracts(self) -> dict[str, Document]:
        return self._entries(CONTRACTS, "actions", "action_contract_refs")

    @property
    def extensions(self) -> Mapping[str, Any]:
        return {
            key: value
            for each in self.specifications.values()
            for key, value in each.get("extensions", {}).items()
        }

    @property
    def unchecked(self) -> list[str]:
        """The fields that the file leaves to its env. A malformed list is refused with the extensions."""
        given = self.extensions.get(UNCHECKED)
        return [each for each in given if isinstance(each, str)] if isinstance(given, list) else []

    def take_values(self, variables: Mapping[str, Any]) -> None:
        """Credentials are left out, as nothing is provisioned that could use them."""
        storable, own = without_credentials(variables), json.dumps(self._parts())
        refuse(
            Obstacle(
                f"variables.{name}", "a run would keep this credential. Pass it as an argument of the env."
            )
            for name, value in variables.items()
            if storable[name] is not value and f"${{{name}}}" in own
        )
        give_values(self.document, storable)

    def obstacles(self) -> Iterator[Obstacle]:
        """What stands in the way whoever simulates, be it an env or a backend."""
        variables = self.document.get("variables", {})
        if unset := [
            name for name, each in variables.items() if each.get("required") and each.get("default") is None
        ]:
            yield Obstacle("variables", f"give values for {', '.join(unset)}, with variables= or --variable.")
        if not self.declaration.get("actions"):
            yield Obstacle(
                f"{AGENTS}.{self.agent}.actions",
                "it has no action contract, so it can do nothing. Declare one.",
            )
        for section, entries in ((SPECIFICATIONS, self.specifications), (BOUNDARIES, self.boundaries)):
            if len(entries) > 1:
                yield Obstacle(
                    section, f"raes_gym cannot honour several for one participant: {listed(entries)}."
                )
        for field, key in self._other_fields():
            if key not in _DESCRIBING | _OF_THE_WORLD:
                yield Obstacle(field, f"raes_gym cannot honour {key.replace('_', ' ')}. Remove the field.")
        own = [f"{section}.{name}" for section, entries in self._parts().items() for name in entries]
        for name, constraint in self.document.get("temporal_constraints", {}).items():
            if any(
                f"{ref}.".startswith(f"{part}.") for ref in constraint.get("subject_refs", ()) for part in own
            ):
                yield Obstacle(
                    f"temporal_constraints.{name}",
                    "raes_gym cannot honour a time constraint on the participant.",
                )

    def obstacles_for_an_env(self) -> Iterator[Obstacle]:
        """What a backend would see to, and a Gymnasium env cannot."""
        if self.document.get("imports"):
            yield Obstacle(
                "imports", "a run holds one file, and opens no other. Write the modules into this one."
            )
        for name, boundary in self.boundaries.items():
            for index, rule in enumerate(boundary.get("view_rules", ())):
                field = f"{BOUNDARIES}.{name}.view_rules[{index}]"
                if (disposition := rule["disposition"]) not in SHOWN + WITHHELD:
                    problem = f"the disposition {disposition!r}, only {listed(SHOWN + WITHHELD)}"
                    yield Obstacle(field, f"raes_gym cannot honour {problem}.")
                for timing in filter(rule.get, ("effective_from", "latency_profile")):
                    problem = "raes_gym cannot honour a view that changes or lags. Remove the field."
                    yield Obstacle(f"{field}.{timing}", problem)

    def bounds_of_the_world(self) -> Iterator[Obstacle]:
        """Bounds that only the simulator can keep. A backend is there to do so; an env must be said to."""
        remedy = f"Remove it, or list it under {UNCHECKED} if the env itself keeps it."
        for field, key in self._other_fields():
            if key in _OF_THE_WORLD:
                yield Obstacle(field, f"raes_gym cannot honour {key.replace('_', ' ')}. {remedy}")
        for name, contract in self.contracts.items():
            for condition in contract["preconditions"]:
                if (kind := condition["precondition_class"]) not in _PRECONDITION_CLASSES:
                    field = f"{CONTRACTS}.{name}.preconditions.{condition['precondition_id']}"
                    yield Obstacle(
                        field, f"raes_gym cannot honour a precondition of class {kind!r}. {remedy}"
                    )

    def not_enforced(self) -> list[str]:
        """The sections and fields that are kept, and that raes_gym does nothing about."""
        parts = self._parts()
        fields = [
            key for key, value in self.document.items() if value and key not in {*_PLAIN_SECTIONS, *parts}
        ]
        for section, own in parts.items():
            fields += (f"{section}.{name}" for name in self.document.get(section, {}) if name not in own)
        fields += (field for field, _ in self._other_fields())
        fields += (field for field, _ in self.bounds_of_the_world())
        return list(dict.fromkeys([*fields, *self.unchecked]))

    def _parts(self) -> dict[str, dict[str, Document]]:
        return {
            AGENTS: {self.agent: self.declaration},
            CONTRACTS: self.contracts,
            BOUNDARIES: self.boundaries,
            SPECIFICATIONS: self.specifications,
        }

    def _other_fields(self) -> Iterator[tuple[str, str]]:
        """The path and key of each field of the participant's own entries that is not honoured."""
        for section, entries in self._parts().items():
            honoured = _HONOURED[section].split()
            for name, entry in entries.items():
                yield from (
                    (f"{section}.{name}.{key}", key) for key in entry if entry[key] and key not in honoured
                )

    def _entries(self, section: str, of_agent: str, of_specification: str) -> dict[str, Document]:
        refs = [*self.declaration.get(of_agent, ())]
        refs += (ref for each in self.specifications.values() for ref in each.get(of_specification, ()))
        declared = self.document.get(section, {})
        return {name: declared[name] for name in _names(refs, section) if name in declared}


def _names(refs: Iterable[str], section: str) -> list[str]:
    return [ref.removeprefix(f"{section}.") for ref in refs]
