"""A whole scenario, made ready for one of its agents to be played on a RAES backend."""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import raes
from raes_processor.compiler import compile_runtime_model

from raes_gym.core.errors import InputError
from raes_gym.core.wording import listed
from raes_gym.scenarios.completion import add_surface
from raes_gym.scenarios.document import (
    Document,
    explained,
    give_values,
    values_of,
    without_credentials,
    write_document,
)
from raes_gym.scenarios.participation import Obstacle, Participation, refuse
from raes_gym.scenarios.scenario import naming, read_scenario_text

# What raes notes when it composes or instantiates a scenario. An authored document has neither.
_PROVENANCE = ("expansion_provenance", "instantiation_provenance")


class Prepared(NamedTuple):
    model: Any
    agent: str
    text: str  # for the run
    added: list[str]
    not_enforced: list[str]


def prepare(scenario: Any, agent: str | None, variables: Mapping[str, Any]) -> Prepared:
    """`scenario` is a file, or a model that raes has compiled."""
    if not isinstance(scenario, str | os.PathLike):
        if variables:
            raise InputError("A compiled model has its values already. Give variables= with the file.")
        instance = scenario.realization_instance or scenario.materialization_description
        return _prepared(_authored(instance), agent, {}, scenario)
    source = os.fspath(scenario)
    with naming(source):
        text = read_scenario_text(source)
        if "imports" in text or variables:  # more than the text decides
            return _of_file(text, source, agent, variables)
        return _of_plain_file(text, source, agent)


def _of_file(text: str, source: str, agent: str | None, variables: Mapping[str, Any]) -> Prepared:
    with explained(text):
        path = Path(source).expanduser()  # where its imports are looked for
        document = _authored(raes.parse_sdl(text, path, skip_semantic_validation=True))
    return _prepared(document, agent, variables, None)


@functools.lru_cache(maxsize=8)  # each slot of a vector env, and each shard of an evaluation, asks again
def _of_plain_file(text: str, source: str, agent: str | None) -> Prepared:
    return _of_file(text, source, agent, {})


def _authored(scenario: Any) -> Document:
    return {key: value for key, value in values_of(scenario).items() if key not in _PROVENANCE}


def _prepared(document: Document, agent: str | None, variables: Mapping[str, Any], model: Any) -> Prepared:
    give_values(document, variables)
    part = Participation.of(document, agent)
    refuse(part.obstacles())
    if (added := add_surface(part)) or model is None:
        model = _compiled(json.dumps(document))
    give_values(document, without_credentials(variables))
    return Prepared(model, part.agent, write_document(document), added, part.not_enforced())


@functools.lru_cache(maxsize=8)
def _compiled(document: str) -> Any:
    text = write_document(json.loads(document))
    with explained(text):
        return compile_runtime_model(raes.parse_sdl(text))


def target_addresses(
    model: Any, participant: str, targets: Mapping[str, Sequence[str | Sequence[str]]]
) -> dict[str, list[tuple[str, ...]]]:
    """For each contract's name, the compiled addresses that each choice of target stands for."""
    behavior = model.participant_behaviors[participant]
    contracts = [model.action_contracts[address].name for address in behavior.action_contract_addresses]
    places = {**model.networks, **model.node_deployments}
    by_name = {
        name: address for address, each in places.items() for name in (each.name, f"nodes.{each.name}")
    }
    scope = set(behavior.operating_scope_addresses)
    resolved = {
        contract: [
            tuple(by_name.get(name, name) for name in ([choice] if isinstance(choice, str) else choice))
            for choice in ([choices] if isinstance(choices, str) else choices)
        ]
        for contract, choices in targets.items()
    }

    def obstacles() -> Iterator[Obstacle]:
        for contract, choices in resolved.items():
            field = f"targets[{contract!r}]"
            if contract not in contracts or not choices:
                yield Obstacle(field, f"give at least one target, for one of {listed(contracts)}.")
            for address in dict.fromkeys(address for choice in choices for address in choice):
                # A service lies in its node, and a node in the networks that it is linked to.
                node = next((each for each in places if f"{address}.".startswith(f"{each}.")), None)
                networks = set(places[node].ordering_dependencies) & set(model.networks) if node else set()
                if places and node is None:
                    yield Obstacle(
                        field, f"{address!r} is none of {listed(each.name for each in places.values())}."
                    )
                elif scope and not scope & {address, node, *networks}:
                    yield Obstacle(field, f"{address} lies outside the agent's operating_scope.")

    refuse(obstacles())
    return resolved
