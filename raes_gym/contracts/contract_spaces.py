"""The action space that action contracts describe, for a backend that has no Gymnasium space of its own."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raes_gym.contracts.participant import Participant
from raes_gym.core.batches import Space
from raes_gym.core.errors import ScenarioError


class Decoded(NamedTuple):
    """A space, and the function from its values to what RAES is sent."""

    space: Space
    decode: Callable[[Any], Any]


def contract_actions(participant: Participant) -> Decoded:
    """Decodes to (contract address, arguments). Choices of several contracts are numbered through, from 0."""
    addresses = participant.actions
    contracts = [_contract(participant.model.action_contracts[address]) for address in addresses]
    each = [contract.space for contract in contracts]

    def selection(index: int, value: Any) -> tuple[str, Any]:
        return addresses[index], contracts[index].decode(value)

    if len(each) == 1:
        return Decoded(each[0], lambda action: selection(0, action))
    sizes = [int(space.n) for space in each if isinstance(space, spaces.Discrete)]
    if len(sizes) < len(each):
        return Decoded(spaces.OneOf(each), lambda action: selection(*action))
    starts = np.cumsum([0, *sizes])

    def numbered(action: int) -> tuple[str, Any]:
        index = int(starts.searchsorted(action, "right")) - 1
        return selection(index, action - starts[index])

    return Decoded(spaces.Discrete(starts[-1]), numbered)


def _contract(contract: Any) -> Decoded:
    arguments = {each["name"]: _argument(contract.name, each) for each in contract.argument_definitions}
    if not arguments:
        return Decoded(spaces.Discrete(1), lambda _: {})
    if len(arguments) == 1:
        ((name, only),) = arguments.items()
        return Decoded(only.space, lambda value: {name: only.decode(value)})
    return Decoded(
        spaces.Dict({name: argument.space for name, argument in arguments.items()}),
        lambda values: {name: argument.decode(values[name]) for name, argument in arguments.items()},
    )


def _argument(contract: str, definition: Mapping[str, Any]) -> Decoded:
    kind, low, high = definition["value_type"], definition["minimum"], definition["maximum"]
    shape = () if definition["cardinality"] == "one" else (definition["max_items"],)
    choices = definition["allowed_values"] or ((False, True) if kind == "boolean" else ())
    if not choices and kind == "integer" and None not in (low, high):
        choices = range(math.ceil(low), math.floor(high) + 1)
    if not shape or (shape[0] and definition["min_items"] == shape[0]):
        if choices and shape:
            return Decoded(
                spaces.MultiDiscrete([len(choices)] * shape[0]), lambda at: [choices[i] for i in at]
            )
        if choices:
            return Decoded(spaces.Discrete(len(choices)), lambda at: choices[at])
        if kind == "number":
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            return Decoded(spaces.Box(low, high, shape, np.float64), lambda value: np.asarray(value).tolist())
    raise ScenarioError(
        f"action_contracts.{contract}.arguments.{definition['name']} fits no action space. Make it a number, "
        "a boolean, an integer with both bounds, or one of allowed_values. A list needs one length."
    )
