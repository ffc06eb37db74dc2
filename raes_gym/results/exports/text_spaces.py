"""Finds the `Text` spaces that hold what an env's own spaces gave, such as MiniGrid's missions."""

from collections.abc import Iterable
from typing import Any

from gymnasium import spaces

from raes_gym.core.batches import Space
from raes_gym.core.space_json import CustomSpace


class _Texts:
    """What one space has given so far."""

    def __init__(self) -> None:
        self.characters: set[str] = set()
        self.longest = 0
        self.only_texts = True

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if not isinstance(value, str):
                self.only_texts = False
                return
            self.characters.update(value)
            self.longest = max(self.longest, len(value))


def with_text_spaces(space: Space, batches: Iterable[Any]) -> Space:
    """`space` with a `Text` for each custom space whose values in `batches` are all texts."""
    found: dict[tuple[Any, ...], _Texts] = {}

    def survey(part: Space, batch: Any, path: tuple[Any, ...]) -> None:
        if isinstance(part, CustomSpace):
            found.setdefault(path, _Texts()).add(batch)
        for key, member in _members(part).items():
            survey(member, batch[key], (*path, key))

    def replaced(part: Space, path: tuple[Any, ...]) -> Space:
        if (texts := found.get(path)) and texts.only_texts:
            return spaces.Text(texts.longest, min_length=0, charset="".join(sorted(texts.characters)))
        members = {key: replaced(member, (*path, key)) for key, member in _members(part).items()}
        if isinstance(part, spaces.Dict):
            return spaces.Dict(list(members.items()))
        return spaces.Tuple(members.values()) if isinstance(part, spaces.Tuple) else part

    for batch in batches:
        survey(space, batch, ())
    return replaced(space, ())


def _members(space: Space) -> dict[Any, Space]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}
