"""An episode's identity: a SHA-256 over its values and its ending, whatever the blocks that they came in."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import transposed
from raes_gym.core.codec import REWARD
from raes_gym.core.endings import Outcome

_EPISODE_DOMAIN = b"raes-gym/episode/v1\0"
_RUN_DOMAIN = b"raes-gym/run/v1\0"


class Block(NamedTuple):
    """Rows of one track, sorted by episode and then by step."""

    episodes: NDArray[np.int64]
    packed: NDArray[Any]
    texts: Mapping[bytes, str]


class TrackHasher:
    """The running hash, row count and reward sum of each unfinished episode in one track."""

    def __init__(self) -> None:
        self.unfinished: dict[int, tuple[Any, int, float]] = {}

    def add(self, block: Block) -> NDArray[np.int64]:
        """Count a block in, and return the position of each row in its episode."""
        episodes, packed, _ = block
        if not len(episodes):
            return episodes
        bounds = np.concatenate(([0], (episodes[1:] != episodes[:-1]).nonzero()[0] + 1, [len(episodes)]))
        starts, counts = bounds[:-1], bounds[1:] - bounds[:-1]
        numbers = episodes[starts].tolist()
        earlier, rows_before, totals = transposed([self.unfinished.get(each, _UNBEGUN) for each in numbers])
        data, offsets = raw_bytes(packed), (bounds * packed.itemsize).tolist()
        hashers = [hasher or _EMPTY.copy() for hasher in earlier]
        for hasher, start, stop in zip(hashers, offsets, offsets[1:], strict=False):
            hasher.update(data[start:stop])
        if REWARD in (packed.dtype.names or ()):
            # `bincount` adds in order, as `total += reward` does, so the sum is the same in any blocks.
            own = np.arange(len(numbers))
            weights = np.concatenate([totals, packed[REWARD]])
            totals = np.bincount(np.concatenate([own, own.repeat(counts)]), weights).tolist()
        before = np.array(rows_before, np.int64)
        states = zip(hashers, (before + counts).tolist(), totals, strict=True)
        self.unfinished.update(zip(numbers, states, strict=True))
        return np.arange(len(episodes)) - (starts - before).repeat(counts)

    def rows(self, episode: int) -> int:
        return self.unfinished.get(episode, _UNBEGUN)[1]

    def finish(self, episode: int) -> tuple[bytes, int, float]:
        """The digest, row count and reward sum of an episode, which is then forgotten."""
        hasher, count, total = self.unfinished.pop(episode, _NO_ROWS)
        return hasher.digest(), count, total

    def finish_all(self, episodes: Sequence[int]) -> tuple[list[bytes], Sequence[int], Sequence[float]]:
        """`finish` for each of several episodes, as columns."""
        hashers, counts, totals = transposed([self.unfinished.pop(each, _NO_ROWS) for each in episodes])
        return [hasher.digest() for hasher in hashers], counts, totals


_EMPTY = hashlib.sha256()  # copying it is quicker than making one
_NO_ROWS, _UNBEGUN = (_EMPTY, 0, 0.0), (None, 0, 0.0)


def raw_bytes(packed: NDArray[Any]) -> Any:
    """Contiguous rows as a flat buffer, without a copy."""
    return np.ndarray(packed.nbytes, np.uint8, packed).data  # `view` would check each field, in Python


def episode_digests(
    layout: bytes, observations: Iterable[bytes], actions: Iterable[bytes], outcomes: Sequence[Outcome]
) -> list[str]:
    """The digest of each of several episodes, which mostly end alike."""
    start, spelled = _EPISODE_DOMAIN + layout, {each: _spelled(each.in_digest) for each in set(outcomes)}
    rows = zip(observations, actions, outcomes, strict=True)
    return [
        hashlib.sha256(start + seen + done + spelled[outcome]).hexdigest() for seen, done, outcome in rows
    ]


@functools.lru_cache(maxsize=256)
def _spelled(ending: tuple[Any, ...]) -> bytes:
    return canonical_json(ending).encode()


def run_digest(digests: Iterable[str]) -> str:
    hasher = hashlib.sha256(_RUN_DOMAIN)
    for digest in digests:
        hasher.update(digest.encode())
    return hasher.hexdigest()
