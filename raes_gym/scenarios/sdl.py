"""SDL text through raes's parser and compiler, and the refusal of all that an env cannot honour."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import raes
from raes_processor.compiler import compile_runtime_model

from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed
from raes_gym.scenarios.authoring import is_evidence_rule
from raes_gym.scenarios.completion import allow_unknown
from raes_gym.scenarios.document import (
    LIMITS,
    explained,
    read_document,
    values_of,
    write_document,
)
from raes_gym.scenarios.extensions import Extensions, read_extensions
from raes_gym.scenarios.key_paths import AGENT, CHANNELS, CONTRACT_PREFIX, ENV, UNCHECKED
from raes_gym.scenarios.participation import (
    AGENTS,
    BOUNDARIES,
    SHOWN,
    SPECIFICATIONS,
    Obstacle,
    Participation,
    refuse,
)


class Compiled(NamedTuple):
    name: str
    digest: str
    model: Any
    agent: str
    extensions: Extensions
    contract_addresses: tuple[str, ...]
    visible_refs: tuple[str, ...]
    not_enforced: tuple[str, ...]


def compile_sdl(text: str) -> Compiled:
    part = Participation.of(read_document(text), None)
    refuse(_obstacles(part))
    with explained(text):
        scenario = raes.parse_sdl(text, limits=LIMITS)
        model = compile_runtime_model(scenario)
    if part.document.get("variables"):  # their values may bring what a placeholder hid
        refuse(_obstacles(Participation(values_of(model.realization_instance), part.agent)))
    participant = next(
        each for each in model.participant_behaviors.values() if each.participant_name == part.agent
    )
    specification, boundary = surface_parts(model, participant.address)
    extensions = read_extensions(specification.spec["extensions"])
    contracts = tuple(participant.action_contract_addresses)
    is_shown = {rule["information_ref"]: rule["disposition"] in SHOWN for rule in boundary.spec["view_rules"]}
    withheld = {ref for ref, shown in is_shown.items() if not shown} | set(boundary.hidden_refs)
    refuse(
        [
            *_wrong_references(participant, boundary, specification, extensions),
            *_wrong_view_rules(boundary, extensions, contracts),
            *_unseen_effects([model.action_contracts[address] for address in contracts], withheld),
        ]
    )
    channels = {channel.ref for channel in extensions.channels}
    return Compiled(
        name=scenario.name,
        digest=raes.canonical_sdl_digest(scenario).value,
        model=model,
        agent=part.agent,
        extensions=extensions,
        contract_addresses=contracts,
        visible_refs=tuple(ref for ref, shown in is_shown.items() if shown and ref in channels),
        not_enforced=tuple(part.not_enforced()),
    )


def surface_parts(model: Any, address: str) -> tuple[Any, Any]:
    """A participant's compiled specification and boundary."""
    own = [each for each in model.behavior_specifications.values() if address in each.participant_addresses]
    if len(own) != 1 or len(own[0].observation_boundary_addresses) != 1:
        raise ScenarioError(f"Give {address} one behavior specification, with one observation boundary.")
    return own[0], model.observation_boundaries[own[0].observation_boundary_addresses[0]]


def as_played(text: str, agent: str | None, variables: Mapping[str, Any]) -> str:
    """Text that says by itself who plays, and with which values. It is `text` where nothing need be added."""
    document = read_document(text)
    part = Participation.of(document, agent)
    part.take_values(variables)
    refuse(_obstacles(part))
    is_changed = bool([*allow_unknown(part), *variables])
    if agent is not None and len(document[AGENTS]) > 1 and part.extensions.get(AGENT) != agent:
        mark_agent(part)
        is_changed = True
    return write_document(document) if is_changed else text


def mark_agent(part: Participation) -> None:
    for specification in part.document[SPECIFICATIONS].values():
        specification.get("extensions", {}).pop(AGENT, None)
    for specification in part.specifications.values():
        specification.setdefault("extensions", {})[AGENT] = part.agent


def _obstacles(part: Participation) -> Iterator[Obstacle]:
    yield from part.obstacles()
    yield from part.obstacles_for_an_env()
    unchecked = set(part.unchecked)
    yield from (each for each in part.bounds_of_the_world() if each.field not in unchecked)
    for section, entries in ((SPECIFICATIONS, part.specifications), (BOUNDARIES, part.boundaries)):
        if not entries:
            yield Obstacle(section, f"{part.agent} has none. `raes-gym scenario ENV --from FILE` adds one.")
    if part.specifications and CHANNELS not in part.extensions:
        yield Obstacle(CHANNELS, "nothing ties it to an env. `raes-gym scenario ENV --from FILE` does.")


def _wrong_references(
    participant: Any, boundary: Any, specification: Any, extensions: Extensions
) -> Iterator[Obstacle]:
    """Names that raes leaves unchecked and that do not lead where they should."""
    if set(participant.action_contract_addresses) != set(specification.action_contract_addresses):
        yield Obstacle(
            f"{SPECIFICATIONS}.{specification.name}.action_contract_refs", "list the agent's actions."
        )
    if participant.observation_boundary_addresses != (boundary.address,):
        yield Obstacle(f"{AGENTS}.{participant.name}.observation_boundaries", f"list {boundary.name!r}.")
    if extensions.agent not in (None, participant.participant_name):
        yield Obstacle(AGENT, f"name {participant.participant_name!r}, whose specification this is.")
    if extensions.env.id and ":" in extensions.env.id:
        yield Obstacle(
            f"{ENV}.id",
            f"{extensions.env.id!r} would import a module, which a scenario file may not do. "
            "Name the registered id alone, and import the module yourself.",
        )
    channels: set[str] = set()
    for index, channel in enumerate(extensions.channels):
        if channel.ref in channels or channel.ref.startswith(CONTRACT_PREFIX):
            yield Obstacle(f"{CHANNELS}[{index}].ref", f"{channel.ref!r} is taken. Choose another name.")
        channels.add(channel.ref)


def _unseen_effects(contracts: list[Any], withheld: Collection[str]) -> Iterator[Obstacle]:
    for contract in contracts:
        intended = (each for each in contract.spec["effects"] if each["effect_class"] == "intended_effect")
        if all(ref in withheld for effect in intended for ref in effect["target_refs"]):
            yield Obstacle(
                f"action_contracts.{contract.name}.effects",
                "RAES lets an action succeed only with an intended_effect that the participant may see. "
                "Name a shown channel in its target_refs.",
            )


def _wrong_view_rules(
    boundary: Any, extensions: Extensions, contracts: Collection[str]
) -> Iterator[Obstacle]:
    field = f"{BOUNDARIES}.{boundary.name}"
    rules, channels = boundary.spec["view_rules"], [channel.ref for channel in extensions.channels]
    known = {*channels, *contracts}
    for index, rule in enumerate(rules):
        ref, disposition = rule["information_ref"], rule["disposition"]
        is_archive = is_evidence_rule(rule)
        # Also for a hidden ref: its author believes that something is hidden, and nothing would be.
        if ref not in known and not is_archive and f"{field}.view_rules.{ref}" not in extensions.unchecked:
            yield Obstacle(
                f"{field}.view_rules[{index}].information_ref",
                f"unknown channel {ref!r}. {CHANNELS} defines {listed(channels)}. "
                f"If the env has no such value, list {field}.view_rules.{ref} under {UNCHECKED}.",
            )
        if disposition == "observable" and ref in boundary.hidden_refs:
            yield Obstacle(f"{field}.view_rules[{index}]", f"{ref!r} is observable, yet among hidden_refs.")
    shown = {rule["information_ref"] for rule in rules if rule["disposition"] in SHOWN}
    for address in sorted(set(contracts) - shown):
        yield Obstacle(
            f"{field}.view_rules", f"add an observable rule for {address}, or no surface can offer it."
        )
    if not boundary.evidence_refs:
        yield Obstacle(f"{field}.evidence_refs", "name the episode's evidence, which closure records cite.")
