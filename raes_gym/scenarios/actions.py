"""What a participant may do: its action space, from the scenario's action contracts."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from raes_gym.core.batches import Space, map_leaves, stack
from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed
from raes_gym.scenarios.arguments import Arguments
from raes_gym.scenarios.choices import MAX_CHOICES, Choice, Choices, choices_of, finite_values
from raes_gym.scenarios.key_paths import BINDINGS, mistake

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import ActionBinding


class Alternatives:
    """Several contracts, not all of them choices. An action is a OneOf: (contract's position, its action)."""

    def __init__(self, contracts: Sequence[Arguments | Choices], raw: Space) -> None:
        self.addresses = tuple(contract.addresses[0] for contract in contracts)
        self.space = spaces.OneOf(contract.space for contract in contracts)
        self._contracts = contracts
        self._raw = raw

    def contract_of(self, action: Any) -> int:
        return int(action[0])

    def violation(self, action: Any) -> str | None:
        return self._contracts[int(action[0])].violation(action[1])

    def surely_admits(self, actions: Any, count: int) -> bool:
        return False

    def to_simulator(self, action: Any) -> Any:
        if isinstance(action[0], tuple | list):
            return stack(self._raw, [self.to_simulator(row) for row in action])
        return map_leaves(_widened, self._raw, self._contracts[int(action[0])].to_simulator(action[1]))

    def selection(self, action: Any) -> tuple[str, dict[str, Any]]:
        return self._contracts[int(action[0])].selection(action[1])

    def action_of(self, address: str, given: Mapping[str, Any]) -> Any:
        index = self.addresses.index(address)
        return np.int64(index), self._contracts[index].action_of(address, given)


def _widened(leaf: Space, value: Any) -> Any:
    # Rows of a batch share a dtype. Only float64 keeps each contract's values, alone and in any batch.
    if isinstance(leaf, spaces.Box) and leaf.low.dtype.kind == "f":
        return np.asarray(value, np.float64)
    return value


Actions: TypeAlias = Arguments | Choices | Alternatives


def bind_actions(contracts: Sequence[Any], bindings: Sequence["ActionBinding"], raw: Space) -> Actions:
    """The participant's actions, from raes's compiled contracts and the env's action space."""
    bound: dict[str, list[tuple[str, ActionBinding]]] = {contract.name: [] for contract in contracts}
    for index, binding in enumerate(bindings):
        field = f"{BINDINGS}[{index}]"
        if binding.contract not in bound:
            raise mistake(f"{field}.contract", f"{binding.contract!r} is not among {listed(bound)}.")
        bound[binding.contract].append((field, binding))
    for contract in contracts:
        _check_arguments(contract, bound[contract.name])

    def is_choice(contract: Any) -> bool:
        if any(binding.values is not None for _, binding in bound[contract.name]):
            return True
        return isinstance(raw, spaces.Discrete) and (len(contracts) > 1 or not _offers_all(contract, raw))

    offers: dict[str, list[Choice]] = {}
    for contract in filter(is_choice, contracts):
        room = MAX_CHOICES - sum(map(len, offers.values()))
        offers[contract.name] = choices_of(contract, bound[contract.name], raw, room)
    if len(offers) == len(contracts):
        return Choices([choice for choices in offers.values() for choice in choices], raw)
    each = [
        Choices(offers[c.name], raw) if c.name in offers else Arguments(c, bound[c.name], raw)
        for c in contracts
    ]
    return each[0] if len(each) == 1 else Alternatives(each, raw)


def _offers_all(contract: Any, raw: spaces.Discrete[Any]) -> bool:
    """Whether the contract's one argument may be any action of the env."""
    if len(contract.argument_definitions) != 1:
        return False
    (definition,) = contract.argument_definitions
    first, last = int(raw.start), int(raw.start) + int(raw.n) - 1
    is_whole_range = definition["minimum"] in (None, first) and definition["maximum"] in (None, last)
    return is_whole_range and not definition["allowed_values"]


def _check_arguments(contract: Any, bindings: Sequence[tuple[str, "ActionBinding"]]) -> None:
    names = [definition["name"] for definition in contract.argument_definitions]
    for field, binding in bindings:
        if binding.argument not in names and (binding.argument is not None or len(names) > 1):
            raise mistake(f"{field}.argument", f"name one of the contract's arguments: {listed(names)}.")
    for definition in contract.argument_definitions:
        field = f"action_contracts.{contract.name}.arguments.{definition['name']}"
        if definition["normalization"] != "identity":
            raise mistake(f"{field}.normalization", "raes_gym never alters an action. Use identity.")
        if definition["omission"] == "omit":
            raise mistake(f"{field}.omission", "the env needs a whole action. Use reject or use_default.")


class Decoded(NamedTuple):
    """A space, and the function from its values to what RAES is sent."""

    space: Space
    decode: Callable[[Any], Any]


def unbound_actions(contracts: Sequence[Any], targets: Mapping[str, Sequence[tuple[str, ...]]]) -> Decoded:
    """The actions of a backend that has no space to bind to. They decode to (contract, arguments, targets).

    Choices of several contracts are numbered through, from 0.
    """
    decoded = [_with_targets(_contract_space(each), targets.get(each.name, [()])) for each in contracts]
    each = [contract.space for contract in decoded]

    def selection(index: int, value: Any) -> tuple[Any, ...]:
        return contracts[index].address, *decoded[index].decode(value)

    if len(each) == 1:
        return Decoded(each[0], lambda action: selection(0, action))
    sizes = [int(space.n) for space in each if isinstance(space, spaces.Discrete)]
    if len(sizes) < len(each):
        return Decoded(spaces.OneOf(each), lambda action: selection(*action))
    starts = [0, *itertools.accumulate(sizes)]

    def numbered(action: int) -> tuple[Any, ...]:
        index = bisect.bisect_right(starts, action) - 1
        return selection(index, action - starts[index])

    return Decoded(spaces.Discrete(starts[-1]), numbered)


def _with_targets(arguments: Decoded, targets: Sequence[tuple[str, ...]]) -> Decoded:
    """Choices go through all arguments for the first target, then for the next."""
    if len(targets) == 1:
        return Decoded(arguments.space, lambda value: (arguments.decode(value), targets[0]))
    if isinstance(arguments.space, spaces.Discrete):
        count = int(arguments.space.n)
        space = spaces.Discrete(count * len(targets))
        return Decoded(space, lambda index: (arguments.decode(index % count), targets[index // count]))
    return Decoded(
        spaces.Dict(arguments=arguments.space, target=spaces.Discrete(len(targets))),
        lambda value: (arguments.decode(value["arguments"]), targets[value["target"]]),
    )


def _contract_space(contract: Any) -> Decoded:
    arguments = {each["name"]: _argument_space(contract.name, each) for each in contract.argument_definitions}
    if not arguments:
        return Decoded(spaces.Discrete(1), lambda _: {})
    if len(arguments) == 1:
        ((name, only),) = arguments.items()
        return Decoded(only.space, lambda value: {name: only.decode(value)})
    return Decoded(
        spaces.Dict({name: argument.space for name, argument in arguments.items()}),
        lambda values: {name: argument.decode(values[name]) for name, argument in arguments.items()},
    )


def _argument_space(contract: str, definition: Mapping[str, Any]) -> Decoded:
    low, high, length = definition["minimum"], definition["maximum"], definition["max_items"]
    is_single = definition["cardinality"] == "one"
    is_vector = not is_single and length and definition["min_items"] == length
    values = finite_values(definition, low, high)
    if values and is_single:
        return Decoded(spaces.Discrete(len(values)), lambda index: values[index])
    if values and is_vector:
        return Decoded(spaces.MultiDiscrete([len(values)] * length), lambda row: [values[i] for i in row])
    if definition["value_type"] == "number" and (is_single or is_vector):
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        box = spaces.Box(low, high, () if is_single else (length,), np.float64)
        return Decoded(box, lambda value: np.asarray(value).tolist())
    raise ScenarioError(
        f"action_contracts.{contract}.arguments.{definition['name']} fits no action space. Make it a number, "
        "a boolean, an integer with both bounds, or one of allowed_values. A list needs one length."
    )
