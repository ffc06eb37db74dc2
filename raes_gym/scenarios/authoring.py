"""The scenario that an env's spaces imply."""

import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from raes_gym.core.batches import ARRAY_SPACES, Space
from raes_gym.scenarios.arguments import bounds_of
from raes_gym.scenarios.key_paths import KeyPath, leaves
from raes_gym.scenarios.sdl_text import Draft, sdl_text

CONTRACT = "act"
REWARD = {"ref": "reward", "of": "reward"}
# With more parts than this, or keys that SDL cannot carry, an action is one argument of JSON text.
_MAX_ARGUMENTS = 256
# raes's canonical JSON has no greater integer.
_MAX_INTEGER = 2**53 - 1


def implied_scenario(observation_space: Space, action_space: Space) -> str:
    """SDL text that shows the whole observation, whatever its space, and the reward, and bounds no Box."""
    arguments, bindings = whole_action(action_space, None)
    description = f"Implied by an env that gives {type(observation_space).__name__} observations."
    shown = [{"ref": "observation"}, REWARD]
    return sdl_text(Draft("implied", description, {CONTRACT: arguments}, bindings, shown))


def whole_action(space: Space, box_limit: float | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The arguments of one contract for all of an action, and their bindings.

    A Box is bounded by its own bounds and by `box_limit`; with None it is not bounded at all.
    """
    parts = list(leaves(space))
    keys = [str(key) for path, _ in parts for key in path]
    if len(parts) > _MAX_ARGUMENTS or not all(key.isprintable() and "${" not in key for key in keys):
        parts = [((), space)]
    arguments: dict[str, Any] = {}
    bindings = []
    for path, part in parts:
        pieces = _pieces(part, box_limit, _MAX_ARGUMENTS // len(parts))
        for span, definition in pieces.items():
            place = key_of(path) | ({"slice": span} if len(pieces) > 1 else {})
            name = identifier([*(path or ["action"]), place.get("slice", "")], arguments)
            arguments[name] = definition
            if place:
                bindings.append({"contract": CONTRACT, "argument": name, **place})
    return arguments, bindings


def _pieces(part: Space, box_limit: float | None, most: int) -> dict[str, dict[str, Any]]:
    """A definition for each run of equal bounds, by its slice, as an argument has only one pair."""
    if not isinstance(part, ARRAY_SPACES):
        return {"": {"value_type": "string"}}
    low, high = (bound.astype(object) for bound in bounds_of(part))
    if isinstance(part, spaces.Box):
        if box_limit is None:
            low[:], high[:] = -math.inf, math.inf
        else:
            # Admit the limit both as given and as rounded to the Box's dtype, which is what np.clip gives.
            rounded = part.low.dtype.type(box_limit) if part.low.dtype.kind == "f" else box_limit
            limit = max(box_limit, float(rounded))
            low, high = np.maximum(low * 1, -limit), np.minimum(high * 1, limit)
    cuts = (np.flatnonzero((low[1:] != low[:-1]) | (high[1:] != high[:-1])) + 1).tolist()
    pieces = {}
    for start, stop in itertools.pairwise([0, *(cuts if len(cuts) < most else ()), len(low)]):
        definition: dict[str, Any] = {"value_type": "number" if isinstance(part, spaces.Box) else "integer"}
        bounds = {
            "minimum": low[start:stop].min(initial=math.inf),
            "maximum": high[start:stop].max(initial=-math.inf),
        }
        definition |= {word: bound for word, bound in bounds.items() if abs(bound) <= _MAX_INTEGER}
        if (size := stop - start) != 1 or (part.shape and not cuts):
            definition |= {"cardinality": "many", "min_items": size, "max_items": size, "unique_items": False}
        pieces[f"{start}:{stop}"] = definition
    return pieces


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
