"""Contracts that offer a finite list of choices, each of which stands for one action of the env."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raes_gym.core.batches import Space, pick, stack, take
from raes_gym.core.errors import ActionRefused
from raes_gym.core.space_json import MALFORMED, value_from_json
from raes_gym.scenarios.key_paths import BINDINGS, mistake

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import ActionBinding

MAX_CHOICES = 65_536


class Choice(NamedTuple):
    address: str
    arguments: dict[str, Any]
    env_action: Any


def choices_of(
    contract: Any, bindings: Sequence[tuple[str, "ActionBinding"]], raw: Space, room: int
) -> list[Choice]:
    """The choices of a contract of at most one argument, which without `values` is the env's action."""
    field = f"action_contracts.{contract.name}.arguments"
    definitions = contract.argument_definitions
    fills_a_part = any(binding.key or binding.slice for _, binding in bindings)
    if len(definitions) > 1 or len(bindings) > 1 or fills_a_part:
        raise mistake(
            field, f"a contract of choices has at most one argument, and no key or slice in {BINDINGS}."
        )
    values: Any = bindings[0][1].values if bindings else None
    if definitions:
        name = definitions[0]["name"]
        field = f"{field}.{name}"
        domain = _offered_values(definitions[0], field, raw if values is None else None)
        beyond_room = domain[max(room, 0) :]  # len() overflows on a huge range
        if not domain or beyond_room:
            raise mistake(field, f"offer at least one choice, and at most {MAX_CHOICES:,} choices in all.")
        offered = [{name: value} for value in domain]
    elif values is None:
        raise mistake(field, f"it has none, so give the env's action as `values` in {BINDINGS}.")
    else:
        offered = [{}]
    if values is None:
        values = domain
    else:
        field = f"{bindings[0][0]}.values"
    if len(values) != len(offered):
        raise mistake(field, f"the contract offers {len(offered)} choice(s), but {len(values)} are given.")
    return [
        Choice(contract.address, arguments, _env_action(raw, value, field))
        for arguments, value in zip(offered, values, strict=True)
    ]


def finite_values(
    definition: Mapping[str, Any], low: float | None, high: float | None
) -> Sequence[Any] | None:
    """Every value that an argument may take within these bounds, or None if they cannot be listed."""
    if definition["allowed_values"]:
        return list(definition["allowed_values"])
    if definition["value_type"] == "boolean":
        return [False, True]
    if definition["value_type"] == "integer" and low is not None and high is not None:
        return range(math.ceil(low), math.floor(high) + 1)
    return None


def _offered_values(definition: Mapping[str, Any], field: str, discrete: Any) -> Sequence[Any]:
    """`discrete` is the env's action space if the argument is that action itself, and else None."""
    if definition["cardinality"] != "one":
        raise mistake(f"{field}.cardinality", "must be one for a choice.")
    low, high = definition["minimum"], definition["maximum"]
    if discrete is not None:
        if definition["value_type"] != "integer":
            raise mistake(f"{field}.value_type", f"must be integer, unless {BINDINGS} gives `values` for it.")
        low = int(discrete.start) if low is None else low
        high = int(discrete.start + discrete.n - 1) if high is None else high
    if (values := finite_values(definition, low, high)) is None:
        raise mistake(field, "list its allowed_values, or make it an integer with a minimum and a maximum.")
    return values


def _env_action(raw: Space, data: Any, field: str) -> Any:
    try:
        if raw.contains(action := value_from_json(raw, data)):
            return action
    except MALFORMED:
        pass
    raise mistake(field, f"{data!r:.60} is not an action of the env's {raw!s:.200}.")


class Choices:
    """Contracts as one Discrete space, with no gap in it, so that every sample is admitted.

    Over a Discrete env the choices are in the env's order, and keep their numbers if none is left out.
    """

    def __init__(self, choices: Sequence[Choice], raw: Space) -> None:
        self.addresses = tuple(dict.fromkeys(choice.address for choice in choices))
        self.space: Any = spaces.Discrete(len(choices))
        if isinstance(raw, spaces.Discrete):
            choices = sorted(choices, key=lambda choice: int(choice.env_action))
            if len({int(choice.env_action) for choice in choices}) < len(choices):
                raise mistake("action_contracts", "two choices are the same action of the env. Keep one.")
            if len(choices) == raw.n:
                self.space = raw
        self._choices = choices
        self._raw = raw
        self._start = int(self.space.start)
        self._indices = {(c.address, *c.arguments.values()): index for index, c in enumerate(choices)}
        self.env_actions = stack(raw, [choice.env_action for choice in choices])
        self.contracts = np.array([self.addresses.index(choice.address) for choice in choices])

    def contract_of(self, action: Any) -> Any:
        """The position of a single action's contract, or an array of them for a batch."""
        return self.contracts[np.asarray(action, np.intp) - self._start]

    def violation(self, action: Any) -> None:
        return None

    def surely_admits(self, actions: Any, count: int) -> bool:
        return True

    def to_simulator(self, action: Any) -> Any:
        rows = np.asarray(action, np.intp) - self._start
        batch = take(self._raw, self.env_actions, rows.ravel())
        return batch if rows.ndim else pick(self._raw, batch, 0)

    def selection(self, action: Any) -> tuple[str, dict[str, Any]]:
        choice = self._choices[int(action) - self._start]
        return choice.address, dict(choice.arguments)

    def action_of(self, address: str, given: Mapping[str, Any]) -> Any:
        if (index := self._indices.get((address, *given.values()))) is None:
            raise ActionRefused(f"{address} offers no choice {dict(given)!r:.200}.")
        return self.space.dtype.type(index + self._start)
