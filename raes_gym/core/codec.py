"""Values of any Gymnasium space as packed rows of one width: what is hashed and stored."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import (
    ARRAY_SPACES,
    Indices,
    KeyPath,
    Space,
    batch_length,
    children,
    dig,
    is_nested,
    leaves,
    map_leaves,
    take,
)
from raes_gym.core.errors import ActionRefused
from raes_gym.core.leaves import ArrayLeaf, TextLeaf, Texts, leaf_for
from raes_gym.core.space_json import MALFORMED, value_to_json

REWARD = "reward"


class Rows(NamedTuple):
    """Consecutive rows in a codec's `row` dtype, with the texts that they name."""

    packed: NDArray[Any]
    texts: Mapping[bytes, str]


class Codec:
    """Packs values, and so copies them: envs reuse their buffers. A misfit raises one of `MALFORMED`."""

    def __init__(self, space: Space, name: str, *, actions: bool = False) -> None:
        self.space = space
        self._leaves = {
            path: leaf_for(_column_name(name, path), sub, actions=actions)
            # Sorted, so that a digest does not depend on the order in which an env declares its keys.
            for path, sub in leaves(space, sort=True)
        }
        fields = [field for leaf in self._leaves.values() for field in leaf.fields]
        # An action's row ends with the reward that it earned.
        self.row = np.dtype([*fields, (REWARD, np.float64)] if actions else fields)
        self.has_texts = any(isinstance(leaf, TextLeaf) for leaf in self._leaves.values())
        self.takes_floats = isinstance(space, spaces.Box) and space.dtype.kind == "f"
        self.pack: Callable[[Any, Texts], bytes] = (
            self._leaves[()].pack if () in self._leaves else self._pack_nested
        )

    def _pack_nested(self, value: Any, texts: Texts) -> bytes:
        return b"".join([leaf.pack(dig(value, path), texts) for path, leaf in self._leaves.items()])

    def pack_batch(self, batch: Any, count: int, texts: Texts) -> NDArray[Any]:
        packed = np.empty(count, self.row)
        for path, leaf in self._leaves.items():
            leaf.fill(packed, dig(batch, path), texts)
        return packed

    def batch_bytes(self, batch: Any, count: int, texts: Texts) -> bytes:
        leaf = self._leaves.get(())
        if type(leaf) is ArrayLeaf:
            return leaf.pack_all(batch, count)
        return self.pack_batch(batch, count, texts).tobytes()

    def columns(self, rows: Rows) -> Any:
        """Read-only arrays with time first, nested as the space is. Values of no fixed size are tuples."""
        return self._nest({path: leaf.column(*rows) for path, leaf in self._leaves.items()})

    def values(self, rows: Rows) -> Iterator[Any]:
        """Each row as a fresh single value. A Box action has the dtype that it was given in."""
        columns = {path: iter(leaf.values(*rows)) for path, leaf in self._leaves.items()}
        if () in columns:
            return columns[()]
        return (
            self._nest({path: next(each) for path, each in columns.items()}) for _ in range(len(rows.packed))
        )

    def unpack(self, row: bytes, texts: Texts) -> Any:
        """The inverse of `pack`."""
        packed = np.frombuffer(row.ljust(self.row.itemsize, b"\0"), self.row, 1)
        return next(self.values(Rows(packed, texts)))

    def to_text(self, row: bytes, texts: Texts) -> str:
        """One packed value as JSON."""
        return canonical_json(value_to_json(self.space, self.unpack(row, texts)))

    def _nest(self, values: dict[KeyPath, Any]) -> Any:
        return map_leaves(lambda _, path: values[path], self.space, self._paths)

    @functools.cached_property
    def _paths(self) -> Any:
        return _nested_paths(self.space, ())


def refusal(error: Exception) -> ActionRefused:
    """What a participant is told when its action raised one of `MALFORMED` in a codec."""
    reason = str(error) if isinstance(error, ValueError) else f"it is not nested as its space is ({error!r})"
    return ActionRefused(f"Action refused: {reason}. Nothing has moved; send a value of the action space.")


def pack_actions(codec: Codec, actions: Any, count: int, texts: Texts) -> NDArray[Any]:
    """Check and copy a batch of actions."""
    try:
        return codec.pack_batch(actions, count, texts)
    except MALFORMED as error:
        raise refusal(error) from None


def take_actions(space: Space, actions: Any, rows: Indices, count: int) -> Any:
    """The chosen rows of a batch of `count` actions. The others are not looked at."""
    try:
        if type(actions) is np.ndarray and len(actions) == count and isinstance(space, ARRAY_SPACES):
            return actions.take(rows, axis=0)
        if (found := batch_length(space, actions)) != count:
            raise ValueError(f"there are {found} actions for {count} envs")
        return take(space, actions, rows)
    except MALFORMED as error:
        raise refusal(error) from None


def _nested_paths(space: Space, path: KeyPath) -> Any:
    if not is_nested(space):
        return path
    return {key: _nested_paths(sub, (*path, key)) for key, sub in children(space).items()}


def _column_name(name: str, path: KeyPath) -> str:
    parts = (str(key).replace("%", "%25").replace("/", "%2F").replace("#", "%23") for key in path)
    return "/".join([name, *parts])
