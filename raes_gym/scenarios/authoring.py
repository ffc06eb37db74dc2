"""The scenario that an env's spaces imply."""

import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gymnasium import spaces

from raes_gym.core.batches import ARRAY_SPACES, Space
from raes_gym.scenarios.arguments import bounds_of
from raes_gym.scenarios.parts import KeyPath, leaves
from raes_gym.scenarios.sdl_text import Draft, sdl_text

CONTRACT = "act"
REWARD = {"ref": "reward", "of": "reward"}
# With more parts than this, or keys that SDL cannot carry, an action is one argument of JSON text.
_MAX_PARTS = 256
# raes's canonical JSON has no greater integer.
_MAX_INTEGER = 2**53 - 1


def implied_scenario(observation_space: Space, action_space: Space) -> str:
    """SDL text that shows the whole observation, whatever its space, and the reward, and bounds no Box."""
    arguments: dict[str, dict[str, Any]] = {}
    bindings = []
    for path, part in action_parts(action_space):
        name = identifier(path or ["action"], arguments)
        arguments[name] = definition_of(part, math.prod(part.shape or ()))
        if isinstance(part, ARRAY_SPACES) and not isinstance(part, spaces.Box):
            low, high = bounds_of(part)
            arguments[name] |= stated_bounds(low.min(initial=_MAX_INTEGER), high.max(initial=-_MAX_INTEGER))
        if path:
            bindings.append({"contract": CONTRACT, "argument": name, **key_of(path)})
    description = f"Implied by an env that gives {type(observation_space).__name__} observations."
    shown = [{"ref": "observation"}, REWARD]
    return sdl_text(Draft("implied", description, {CONTRACT: arguments}, bindings, shown))


def action_parts(space: Space) -> Iterator[tuple[KeyPath, Space]]:
    parts = list(leaves(space))
    keys = [str(key) for path, _ in parts for key in path]
    is_plain = all(key.isprintable() and "${" not in key for key in keys)
    return iter(parts if is_plain and len(parts) <= _MAX_PARTS else [((), space)])


def definition_of(part: Space, size: int) -> dict[str, Any]:
    """The type of an argument that fills `size` values of a part of the action."""
    if not isinstance(part, ARRAY_SPACES):
        return {"value_type": "string"}
    definition: dict[str, Any] = {"value_type": "number" if isinstance(part, spaces.Box) else "integer"}
    if part.shape:
        definition |= {"cardinality": "many", "min_items": size, "max_items": size, "unique_items": False}
    return definition


def stated_bounds(low: Any, high: Any) -> dict[str, float]:
    """Those of two NumPy scalars that SDL can state."""
    bounds = {"minimum": low.item(), "maximum": high.item()}
    return {word: bound for word, bound in bounds.items() if abs(bound) < _MAX_INTEGER}


def key_of(path: KeyPath) -> dict[str, Any]:
    keys = [key if type(key) is int else str(key) for key in path]
    return {"key": keys[0] if len(keys) == 1 else keys} if keys else {}


def identifier(words: Iterable[Any], taken: Collection[str] = ()) -> str:
    """A portable SDL identifier that resembles `words` and is not taken."""
    ascii_words = unicodedata.normalize("NFKD", "_".join(map(str, words))).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^a-z0-9]+", "_", ascii_words.lower()).strip("_")[:48]
    # raes gives a key named "source" a meaning of its own.
    stem = stem if stem[:1].isalpha() and stem != "source" else f"part_{stem}".rstrip("_")
    return next(name for n in itertools.count(1) if (name := stem + (f"_{n}" if n > 1 else "")) not in taken)
