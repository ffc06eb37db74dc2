"""Someone else's scenario, tied to the spaces of an env."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from raes_gym.core.batches import Space, children
from raes_gym.core.errors import InputError
from raes_gym.scenarios.authoring import EVIDENCE, evidence_rule, is_evidence_rule
from raes_gym.scenarios.choices import MAX_CHOICES, finite_values
from raes_gym.scenarios.completion import add_rule, add_surface, allow_unknown, ruled_refs
from raes_gym.scenarios.document import Document, read_document, write_document
from raes_gym.scenarios.generator import Options, channels_and_budgets, env_binding, named_channel
from raes_gym.scenarios.key_paths import ADDED, BINDINGS, BUDGETS, CHANNELS, CONTRACT_PREFIX, ENV, UNCHECKED
from raes_gym.scenarios.participation import AGENTS, BOUNDARIES, SHOWN, Obstacle, Participation, refuse
from raes_gym.scenarios.sdl import mark_agent

ABSENT = "none"  # in `hide`, as in "flag=none": the env hands out no such value


def adopt(
    text: str,
    agent: str | None,
    variables: Mapping[str, Any],
    env: Mapping[str, Any],
    observation_space: Space,
    action_space: Space,
    options: Options,
) -> str:
    """SDL text with all that the env needs of it, beneath comments that list what was added."""
    if options.action_limit is not None or options.max_uses:
        raise InputError(
            "The file's contracts bound its actions. Change those, and give no limit or uses here."
        )
    document = read_document(text)
    part = Participation.of(document, agent)
    part.take_values(variables)
    theirs = dict(part.extensions)
    places = dict(each.split("=", 1) for each in options.hide if "=" in each)
    bindings = theirs.get(BINDINGS) or _bindings(part.contracts, action_space)
    obstacles = [*part.obstacles(), *part.obstacles_for_an_env()]
    if CHANNELS in theirs:
        obstacles.append(Obstacle(CHANNELS, "this is tied to an env already. Use it as it is, or edit it."))
    else:
        obstacles += _unplaced_secrets(part, places)
    if bindings is None and part.contracts:
        problem = f"cannot tell which contract is which action of {action_space!s:.200}. State {BINDINGS}."
        obstacles.append(Obstacle("action_contracts", problem))
    refuse(obstacles)

    added = [f"variables.{name}: a default" for name in variables]
    added += [*add_surface(part), *allow_unknown(part)]
    ((boundary_name, boundary),) = part.boundaries.items()
    field = f"{BOUNDARIES}.{boundary_name}"
    placed = {ref: place for ref, place in places.items() if place != ABSENT}
    hide = [*(each for each in options.hide if "=" not in each), *placed.values()]
    taken = ruled_refs(boundary) | set(boundary.get("hidden_refs", ()))
    shown, hidden, budgets = channels_and_budgets(observation_space, replace(options, hide=hide), [], taken)
    named = [named_channel(ref, place, observation_space) for ref, place in placed.items()]
    unbound = [ref for ref in _world_refs(boundary) if ref not in placed]
    added += _add_rules(field, boundary, shown, hidden)

    extensions = {
        ENV: env_binding(env, observation_space, action_space),
        CHANNELS: [*shown, *hidden, *named],
        BINDINGS: bindings,
        BUDGETS: theirs.get(BUDGETS, {}) | budgets,
        UNCHECKED: [
            *(each.field for each in part.bounds_of_the_world()),
            *(f"{field}.view_rules.{ref}" for ref in unbound),
        ],
    }
    ((name, specification),) = part.specifications.items()
    if specification.get("extension_policy") == "closed":
        specification["extension_policy"] = "governed-extension"
        added.append(
            f"behavior_specifications.{name}.extension_policy: governed-extension, in place of closed"
        )
    specification.setdefault("extensions", {}).update(
        {key: value for key, value in extensions.items() if value}
    )
    if len(document[AGENTS]) > 1:
        mark_agent(part)
    added.append(f"{ENV}: {env.get('id') or env['name']}, and its spaces")
    if BINDINGS not in theirs:
        added += (f"{BINDINGS}: {_said(binding)}" for binding in bindings or ())
    if budgets:
        added.append(f"{BUDGETS}: {', '.join(budgets)}")
    if extensions[UNCHECKED]:
        added.append(f"{UNCHECKED}: left to the env, and not checked: {', '.join(extensions[UNCHECKED])}")
    # Their names go into comments, which a line break would end.
    head = "".join(f"{ADDED}{line.encode('unicode_escape').decode()}\n" for line in added)
    return head + write_document(document)


def _world_refs(boundary: Document) -> list[str]:
    """The refs that have a rule, but for actions and archived evidence."""
    return [
        rule["information_ref"]
        for rule in boundary.get("view_rules", ())
        if not rule["information_ref"].startswith(CONTRACT_PREFIX) and not is_evidence_rule(rule)
    ]


def _unplaced_secrets(part: Participation, places: Mapping[str, str]) -> Iterator[Obstacle]:
    """Only the user knows where the env's observation holds what the file hides."""
    secrets: dict[str, str] = {}
    for name, boundary in part.boundaries.items():
        shown = {
            rule["information_ref"] for rule in boundary.get("view_rules", ()) if rule["disposition"] in SHOWN
        }
        refs = (*boundary.get("hidden_refs", ()), *_world_refs(boundary))
        secrets |= {ref: name for ref in refs if ref not in shown}
    for ref in sorted(secrets.keys() - places.keys()):
        yield Obstacle(
            f"{BOUNDARIES}.{secrets[ref]}",
            f"it hides {ref!r}. Say where the env has that: --hide {ref}=2:5, or --hide {ref}={ABSENT}.",
        )
    for ref in sorted(places.keys() - secrets.keys()):
        yield Obstacle(f"hide {ref!r}", "the participant's boundary hides nothing of that name.")


def _add_rules(field: str, boundary: Document, shown: list[Any], hidden: list[Any]) -> Iterator[str]:
    for channels, kind, disposition in (
        (shown, "telemetry_stream", "observable"),
        (hidden, "hidden_truth", "hidden"),
    ):
        for channel in channels:
            add_rule(boundary, channel["ref"], kind, disposition)
        if channels:
            yield f"{field}.view_rules: {disposition} channels {', '.join(each['ref'] for each in channels)}"
    if not boundary.get("evidence_refs"):
        boundary["evidence_refs"] = [EVIDENCE]
        boundary["view_rules"].append(evidence_rule())
        yield f"{field}.evidence_refs: {EVIDENCE}, which closure records cite"


def _bindings(contracts: Mapping[str, Document], space: Space) -> list[dict[str, Any]] | None:
    """Contracts and arguments meet the env's actions in order, or by name. None if they do not fit."""
    arguments = {name: contract.get("arguments", {}) for name, contract in contracts.items()}
    if isinstance(space, spaces.Discrete):
        counts = [_choice_count(each) for each in arguments.values()]
        if 0 in counts or sum(counts) != space.n:
            return None
        values = iter(range(int(space.start), int(space.start + space.n)))
        return [
            {"contract": name, "values": list(itertools.islice(values, count))}
            for name, count in zip(arguments, counts, strict=True)
        ]
    bindings: list[dict[str, Any]] = []
    for contract, defined in arguments.items():
        if len(defined) == 1 and not children(space):
            continue  # its one argument is the env's action
        if set(defined) == set(children(space)) and defined:
            bindings += ({"contract": contract, "argument": name, "key": name} for name in defined)
            continue
        sizes = [each.get("max_items") or 1 for each in defined.values()]
        if not space.shape or len(space.shape) != 1 or sum(sizes) != space.shape[0]:
            return None
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        for name, (start, stop) in zip(defined, spans, strict=True):
            bindings.append({"contract": contract, "argument": name, "slice": f"{start}:{stop}"})
    return bindings


def _choice_count(arguments: Mapping[str, Document]) -> int:
    """0 if the contract is no short list of choices."""
    if len(arguments) != 1:
        return 0 if arguments else 1
    (definition,) = arguments.values()
    low, high = (
        each if isinstance(each, int | float) else None
        for each in map(definition.get, ("minimum", "maximum"))
    )
    values = finite_values({"allowed_values": ()} | definition, low, high)
    return 0 if values is None or values[MAX_CHOICES:] else len(values)


def _said(binding: Mapping[str, Any]) -> str:
    if values := binding.get("values"):
        which = (
            f"action {values[0]}" if len(values) == 1 else f"actions {values[0]} to {values[-1]}, in order"
        )
        return f"{binding['contract']} is the env's {which}"
    return f"{binding['contract']}.{binding['argument']} fills {binding.get('key') or binding['slice']}"
