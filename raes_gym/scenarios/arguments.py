"""A contract whose arguments are the env's own action, part by part, within bounds."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import ARRAY_SPACES, KeyPath, Space, children, dig, is_nested
from raes_gym.core.space_json import value_from_json, value_to_json
from raes_gym.scenarios.key_paths import BINDINGS, locate, mistake, span_of

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import ActionBinding


@dataclass(frozen=True)
class _Argument:
    name: str
    path: KeyPath
    space: Any  # of the env's action, at `path`
    span: slice | None  # of its flattened values; None for a string, which is Text or else JSON
    is_many: bool
    low: float  # of each value, or of a string's length
    high: float

    def value_in(self, action: Any) -> Any:
        part = dig(action, self.path)
        if self.span is None:
            data = value_to_json(self.space, part)
            return data if isinstance(self.space, spaces.Text) else canonical_json(data)
        dtype = np.float64 if isinstance(self.space, spaces.Box) else np.int64
        values = np.asarray(part, dtype).ravel()[self.span].tolist()
        return values if self.is_many else values[0]


class Arguments:
    """One contract. The participant's action has the form of the env's, in a space that the bounds narrow."""

    def __init__(self, contract: Any, bindings: Sequence[tuple[str, "ActionBinding"]], raw: Space) -> None:
        self.addresses = (contract.address,)
        self._field = f"action_contracts.{contract.name}.arguments"
        self._raw = raw
        self._arguments = [
            _bind(definition, f"{self._field}.{definition['name']}", bindings, raw, contract)
            for definition in contract.argument_definitions
        ]
        self._by_path: dict[KeyPath, list[_Argument]] = {}
        for argument in sorted(self._arguments, key=lambda a: a.span.start if a.span else 0):
            self._by_path.setdefault(argument.path, []).append(argument)
        self.space = self._narrowed(raw, ())
        # The range of a discrete value is part of `space`, against which every action is checked first.
        bounded = [a for a in self._arguments if math.isfinite(a.low) or math.isfinite(a.high)]
        self._boxes = [(a, a.span) for a in bounded if a.span and isinstance(a.space, spaces.Box)]
        self._texts = [a for a in bounded if a.span is None]

    def _narrowed(self, space: Any, path: KeyPath) -> Space:
        arguments = self._by_path.get(path, [])
        if arguments and arguments[0].span is None:
            if sum(other.path[: len(path)] == path for other in self._arguments) > 1:
                raise mistake(self._field, f"several arguments fill {_place(path)}.")
            return _narrowed_text(space, arguments[0]) if isinstance(space, spaces.Text) else space
        if is_nested(space):
            inside = [(key, self._narrowed(child, (*path, key))) for key, child in children(space).items()]
            if isinstance(space, spaces.Dict):
                return spaces.Dict(inside)
            return spaces.Tuple(child for _, child in inside)
        spans = [argument.span for argument in arguments if argument.span]
        ends = [0, *(span.stop for span in spans)]
        if not spans or ends != [*(span.start for span in spans), math.prod(space.shape)]:
            raise mistake(
                self._field, f"they must fill {_place(path)} exactly once. Bind them in {BINDINGS}."
            )
        return _narrowed_array(space, arguments, self._field)

    def contract_of(self, action: Any) -> int:
        return 0

    def violation(self, action: Any) -> str | None:
        """Why one action of the right form breaks a bound."""
        for argument, span in self._boxes:
            # As Python floats, which is how raes compares them; NumPy would round the bounds to float32.
            part = dig(action, argument.path) if argument.path else action
            values = np.asarray(part).ravel().tolist()[span]
            if values and (min(values) < argument.low or max(values) > argument.high):
                index = next(i for i, x in enumerate(values) if not argument.low <= x <= argument.high)
                return f"{argument.name}[{index}] is {values[index]!r}, {_outside(argument)}"
        for argument in self._texts:
            if not argument.low <= (length := len(argument.value_in(action))) <= argument.high:
                return f"the length of {argument.name} is {length}, {_outside(argument)}"
        return None

    def surely_admits(self, actions: Any, count: int) -> bool:
        """Whether a whole batch is seen at a glance to break no bound."""
        for argument, span in self._boxes:
            values = np.asarray(dig(actions, argument.path)).reshape(count, -1)[:, span]
            if values.size and (values.min().item() < argument.low or values.max().item() > argument.high):
                return False
        return not self._texts

    def to_simulator(self, action: Any) -> Any:
        return action

    def selection(self, action: Any) -> tuple[str, dict[str, Any]]:
        return self.addresses[0], {argument.name: argument.value_in(action) for argument in self._arguments}

    def action_of(self, address: str, given: Mapping[str, Any]) -> Any:
        def build(space: Any, path: KeyPath) -> Any:
            if path not in self._by_path:
                inside = {key: build(child, (*path, key)) for key, child in children(space).items()}
                return inside if isinstance(space, spaces.Dict) else tuple(inside.values())
            parts = [given[argument.name] for argument in self._by_path[path]]
            if isinstance(space, spaces.Text):
                return parts[0]
            if self._by_path[path][0].span is None:
                return value_from_json(space, json.loads(parts[0]))
            exact = np.hstack(parts).reshape(space.shape)
            with np.errstate(over="ignore", invalid="ignore"):
                cast = exact.astype(space.dtype)
            action = cast if (cast == exact).all() else exact
            return action[()] if isinstance(space, spaces.Discrete) else action

        return build(self._raw, ())


def _place(path: KeyPath) -> str:
    return "the env's action" + "".join(f"[{key!r}]" for key in path)


def _outside(argument: _Argument) -> str:
    return f"outside the contract's bounds [{argument.low!r}, {argument.high!r}]"


def _bind(
    definition: Mapping[str, Any],
    field: str,
    bindings: Sequence[tuple[str, "ActionBinding"]],
    raw: Space,
    contract: Any,
) -> _Argument:
    own = [(at, binding) for at, binding in bindings if binding.argument in (definition["name"], None)]
    if len(own) > 1 or (not own and len(contract.argument_definitions) > 1):
        raise mistake(
            field, f"needs exactly one entry in {BINDINGS}, which says what part of the action it is."
        )
    at, binding = own[0] if own else (field, None)
    text = binding.slice if binding else None
    path, space = locate(raw, binding.key if binding else [], f"{at}.key")
    if definition["allowed_values"]:
        raise mistake(
            f"{field}.allowed_values", f"give the env's action for each, as `values` in {BINDINGS}."
        )

    is_array = isinstance(space, ARRAY_SPACES)
    wanted = "number" if isinstance(space, spaces.Box) else "integer" if is_array else "string"
    if definition["value_type"] != wanted:
        raise mistake(
            f"{field}.value_type",
            f"must be {wanted} to fill a {type(space).__name__}. Or give `key` or `values` in {BINDINGS}.",
        )
    if not is_array and text is not None:
        raise mistake(f"{at}.slice", f"a {type(space).__name__} cannot be sliced.")
    span = span_of(text, math.prod(space.shape or ()), f"{at}.slice") if is_array else None
    _check_cardinality(definition, field, span)
    low = definition["minimum" if is_array else "min_length"]
    high = definition["maximum" if is_array else "max_length"]
    return _Argument(
        definition["name"],
        path,
        space,
        span,
        definition["cardinality"] == "many",
        -math.inf if low is None else low,
        math.inf if high is None else high,
    )


def _check_cardinality(definition: Mapping[str, Any], field: str, span: slice | None) -> None:
    size = span.stop - span.start if span else 1
    if definition["cardinality"] == "one":
        if size != 1:
            raise mistake(f"{field}.cardinality", f"must be many, as the argument fills {size} values.")
    elif span is None:
        raise mistake(f"{field}.cardinality", "must be one for a string.")
    elif (definition["min_items"], definition["max_items"]) != (size, size):
        raise mistake(
            field, f"min_items and max_items must both be {size}, the number of values that it fills."
        )
    elif size > 1 and definition["unique_items"]:
        raise mistake(f"{field}.unique_items", "set it to false. By default raes refuses two equal values.")


def bounds_of(space: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """New flat arrays of the least and greatest values of an array space."""
    if isinstance(space, spaces.Box):
        return space.low.flatten(), space.high.flatten()
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64).ravel(), np.ones(space.shape, np.int64).ravel()
    low = np.array(space.start, np.int64).ravel()
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    return low, low + counts - 1


def _narrowed_array(space: Any, arguments: Sequence[_Argument], field: str) -> Space:
    own_low, own_high = bounds_of(space)
    low, high = own_low.copy(), own_high.copy()
    for argument in arguments:
        if not low[argument.span].size:
            continue
        least, greatest = low[argument.span].min().item(), high[argument.span].max().item()
        for word, bound, ends, inward in (
            ("minimum", argument.low, low, +1),
            ("maximum", argument.high, high, -1),
        ):
            if math.isinf(bound):
                continue
            inner = _rounded_inward(bound, ends.dtype, inward)
            if not least <= inner <= greatest:
                raise mistake(
                    f"{field}.{argument.name}.{word}",
                    f"{bound} is outside the env's own [{least}, {greatest}].",
                )
            tighter = np.maximum if inward > 0 else np.minimum
            ends[argument.span] = tighter(ends[argument.span], inner)
        if (low > high).any():
            raise mistake(
                f"{field}.{argument.name}", "no value of the env's action lies within these bounds."
            )
    if (low == own_low).all() and (high == own_high).all():
        return space  # type: ignore[no-any-return]
    low, high = low.reshape(space.shape), high.reshape(space.shape)
    if isinstance(space, spaces.Box):
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(high - low + 1), start=int(low), dtype=space.n.dtype.type)
    return spaces.MultiDiscrete(high - low + 1, space.dtype, start=low)


def _rounded_inward(bound: float, dtype: np.dtype[Any], inward: int) -> float:
    """The nearest value of `dtype` that the bound admits, so that every sample of the space is admitted."""
    if dtype.kind != "f":
        return math.ceil(bound) if inward > 0 else math.floor(bound)
    with np.errstate(over="ignore"):
        near = dtype.type(bound)
    is_inside = (float(near) - bound) * inward >= 0
    return float(near if is_inside else np.nextafter(near, inward * math.inf))


def _narrowed_text(space: spaces.Text, argument: _Argument) -> Space:
    shortest, longest = int(max(space.min_length, argument.low)), int(min(space.max_length, argument.high))
    if shortest > longest:
        raise mistake(f"arguments.{argument.name}", "no text of the env's action has such a length.")
    return spaces.Text(longest, min_length=shortest, charset=space.character_set)
