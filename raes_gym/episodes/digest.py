"""An episode's identity: a SHA-256 over its values and its ending, whatever the blocks that they came in."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.codec import REWARD
from raes_gym.core.endings import Outcome
from raes_gym.core.space_json import canonical_json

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
        self.unfinished: dict[int, list[Any]] = {}

    def add(self, block: Block) -> NDArray[np.int64]:
        """Count a block in, and return the position of each row in its episode."""
        episodes, packed, _ = block
        starts = np.flatnonzero(np.diff(episodes, prepend=-1))
        counts = np.diff(starts, append=len(episodes))
        data, width = memoryview(raw_bytes(packed)), packed.itemsize
        unfinished, states, earlier = self.unfinished, [], []
        for episode, start, count in zip(
            episodes[starts].tolist(), starts.tolist(), counts.tolist(), strict=True
        ):
            rows = data[start * width : (start + count) * width]
            state = unfinished.get(episode)
            if state is None:
                unfinished[episode] = state = [hashlib.sha256(rows), count, 0.0]
            else:
                state[0].update(rows)
                state[1] += count
            states.append(state)
            earlier.append(state[1] - count)
        if REWARD in (packed.dtype.names or ()):
            # `bincount` adds in order, as `total += reward` does, so the sum is the same in any blocks.
            own = np.arange(len(states))
            weights = np.concatenate([[state[2] for state in states], packed[REWARD]])
            totals = np.bincount(np.concatenate([own, own.repeat(counts)]), weights)
            for state, total in zip(states, totals.tolist(), strict=True):
                state[2] = total
        return np.arange(len(episodes)) - (starts - np.array(earlier, np.int64)).repeat(counts)

    def rows(self, episode: int) -> int:
        return int(self.unfinished[episode][1]) if episode in self.unfinished else 0

    def finish(self, episode: int) -> tuple[bytes, int, float]:
        """The digest, row count and reward sum of an episode, which is then forgotten."""
        hasher, count, total = self.unfinished.pop(episode, _NO_ROWS)
        return hasher.digest(), count, total

    def finish_all(self, episodes: Sequence[int]) -> tuple[list[bytes], Sequence[int], Sequence[float]]:
        """`finish` for each of several episodes, as columns."""
        hashers, counts, totals = zip(*map(self.unfinished.pop, episodes, repeat(_NO_ROWS)), strict=True)
        return [hasher.digest() for hasher in hashers], counts, totals


_NO_ROWS: list[Any] = [hashlib.sha256(), 0, 0.0]


def raw_bytes(packed: NDArray[Any]) -> Any:
    """Contiguous rows as a flat buffer, without a copy."""
    return np.ndarray(packed.nbytes, np.uint8, packed).data  # `view` would check each field, in Python


def episode_digest(layout: bytes, observations: bytes, actions: bytes, ending: tuple[Any, ...]) -> str:
    """`ending` is an `Outcome` without its detail."""
    return hashlib.sha256(_EPISODE_DOMAIN + layout + observations + actions + _spelled(ending)).hexdigest()


def episode_digests(
    layout: bytes, observations: Iterable[bytes], actions: Iterable[bytes], outcomes: Sequence[Outcome]
) -> list[str]:
    """`episode_digest` for each of several episodes, which mostly end alike."""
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
