"""Naming a part of a space, and saying where a scenario is wrong."""

from collections.abc import Sequence

from raes_gym.core.batches import KeyPath, Space, children
from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed

OWNER = "x-raes-gym"
ENV, CHANNELS = f"{OWNER}:env", f"{OWNER}:channels"
BINDINGS, BUDGETS = f"{OWNER}:actions", f"{OWNER}:budgets"
AGENT, UNCHECKED = f"{OWNER}:agent", f"{OWNER}:unchecked"
CONTRACT_PREFIX = "participant.action-contract."
ADDED = "# Added "  # begins each line at the head of a file that says what its original lacked
SLICE = r"^(-?[0-9]{1,12})?:(-?[0-9]{1,12})?$"


def mistake(field: str, problem: str) -> ScenarioError:
    return ScenarioError(f"{field}: {problem}")


def locate(space: Space, keys: Sequence[str | int], field: str) -> tuple[KeyPath, Space]:
    """The part of `space` that `keys` lead to, with the keys as the space itself spells them."""
    path = []
    for key in keys:
        inside = children(space)
        spelled = {str(name): name for name in inside}
        if str(key) not in spelled:
            raise mistake(
                field, f"the {type(space).__name__} has no key {key!r}. Its keys: {listed(inside)}."
            )
        path.append(spelled[str(key)])
        space = inside[path[-1]]
    return tuple(path), space


def span_of(text: str | None, length: int, field: str) -> slice:
    """What "I:J" names among `length` positions. Unlike Python's, it may not overshoot or be empty."""
    if text is None:
        return slice(0, length)
    first, last = text.split(":")
    start, stop = int(first or 0), int(last or length)
    start, stop = (end + length if end < 0 else end for end in (start, stop))
    if not 0 <= start < stop <= length:
        raise mistake(field, f"{text} is empty or out of range. Choose a slice within 0:{length}.")
    return slice(start, stop)
