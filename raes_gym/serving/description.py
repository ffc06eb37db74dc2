"""The task in the scenario's own words and names, for a participant that reads. Nothing hidden enters it."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml
from gymnasium import spaces

from raes_gym.core.batches import ARRAY_SPACES, KeyPath, Space, blank_value, dig, leaves, map_leaves
from raes_gym.episodes.task import OBSERVATIONS, Task
from raes_gym.scenarios.key_paths import locate, span_of
from raes_gym.serving.messages import ActionDescription, BudgetDescription, ChannelDescription, Description

_MOST_CHOICES = 256  # listed one by one
_BOUNDS = ("value_type", "allowed_values", "minimum", "maximum", "min_length", "max_length", "max_items")


def describe_task(task: Task) -> Description:
    rules, scenario = task.rules, task.rules.scenario
    bases = {
        rule["information_ref"]: rule["visibility_basis"] for rule in scenario.boundary.spec["view_rules"]
    }
    shown = [channel for channel in scenario.extensions.channels if channel.ref in scenario.visible_refs]
    gauges = [channel for channel in shown if channel.of == "budget"]
    channels = [
        ChannelDescription(
            name=channel.ref, basis=bases[channel.ref], where=list(_places(task, channel, gauges))
        )
        for channel in shown
    ]
    budgets = [
        BudgetDescription(name=str(each.key[0]), limit=rules.limits[str(each.key[0])], channel=each.ref)
        for each in gauges
    ]
    words = yaml.safe_load(scenario.text).get("description") if task.bounds else None
    described = Description(
        name=task.name,
        task=str(words or "").strip(),
        channels=channels,
        actions=list(_actions(task)),
        budgets=budgets,
        text="",
    )
    return described.model_copy(update={"text": _as_text(described, rules.action_space)})


def _places(task: Task, channel: Any, gauges: list[Any]) -> Iterator[str]:
    """Where a channel stands in a reply, as in `observation[1:3]`."""
    space: Any = task.rules.observation_space
    if channel.of == "reward":
        yield "reward"
    elif channel.of == "info":
        yield _spelled("info", channel.key)
    elif channel.of == "observation":
        yield from _observed_places(task, channel)
    elif isinstance(space, spaces.Dict):
        yield _spelled("observation", [channel.ref])
    else:
        yield f"observation[{space.shape[0] - len(gauges) + gauges.index(channel)}]"


def _observed_places(task: Task, channel: Any) -> Iterator[str]:
    """Marks the channel in an observation, and sees where the view puts the marks."""
    raw, ledger = task.codecs[OBSERVATIONS].space, task.rules.ledger
    path, _ = locate(raw, channel.key, channel.ref)
    plain = map_leaves(
        lambda leaf, value: value if isinstance(leaf, ARRAY_SPACES) else 0, raw, blank_value(raw)
    )
    paths = iter([each for each, _ in leaves(raw)])

    def mark(leaf: Space, value: Any) -> Any:
        if next(paths)[: len(path)] != path:
            return value
        if not np.ndim(value):
            return value + 1
        value = value.copy()
        value[span_of(channel.slice, len(value), channel.ref)] += np.ones((), value.dtype)
        return value

    before, after = (ledger.observe(ledger.unused, each) for each in (plain, map_leaves(mark, raw, plain)))
    for place, _ in leaves(task.rules.observation_space):
        differs = np.atleast_1d(np.asarray(dig(before, place)) != np.asarray(dig(after, place)))
        rows = np.flatnonzero(differs.any(axis=tuple(range(1, differs.ndim))))
        if len(rows) == len(differs):
            yield _spelled("observation", place)
        elif len(rows):
            span = f"{rows[0]}:{rows[-1] + 1}" if len(rows) > 1 else rows[0]
            yield f"{_spelled('observation', place)}[{span}]"


def _spelled(root: str, keys: KeyPath | list[Any]) -> str:
    return root + "".join(f"[{json.dumps(key if isinstance(key, int) else str(key))}]" for key in keys)


def _actions(task: Task) -> Iterator[ActionDescription]:
    rules, space = task.rules, task.rules.action_space
    choices: dict[str, dict[str, Any]] = {}
    if isinstance(space, spaces.Discrete) and space.n <= _MOST_CHOICES:
        for number in range(space.start, space.start + space.n):
            address, arguments = rules.selection(number)
            choices.setdefault(address, {})[str(number)] = arguments
    for address in rules.scenario.contract_addresses:
        contract = rules.scenario.model.action_contracts[address]
        yield ActionDescription(
            name=contract.name,
            does=contract.spec["procedure_basis"],
            arguments={
                each["name"]: {key: each[key] for key in _BOUNDS if each[key] not in (None, [], ())}
                for each in contract.argument_definitions
            },
            choices=choices.get(address, {}),
        )


def _as_text(described: Description, action_space: Space) -> str:
    lines = [f"Task: {described.name}. {described.task}".rstrip(), "You are shown:"]
    lines += [f"- {each.name} ({each.basis}): {', '.join(each.where)}" for each in described.channels]
    lines.append(f"An action is a value of {action_space!s:.300}:")
    for action in described.actions:
        lines.append(f"- {action.name}: {action.does}")
        for number, arguments in action.choices.items():
            lines.append(f"  send {number}" + (f" for {json.dumps(arguments)}" if arguments else ""))
        if not action.choices:
            lines += [f"  {name}: {json.dumps(bounds)}" for name, bounds in action.arguments.items()]
    if described.budgets:
        lines.append("In each episode you may spend:")
    lines += [
        f"- {each.name}: {each.limit:g}; {each.channel} shows what is left" for each in described.budgets
    ]
    return "\n".join(lines)
