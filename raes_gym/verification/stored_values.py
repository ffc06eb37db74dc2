"""Whether the rows of a part give the digests, steps and returns that its episode table states."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import DamagedRun
from raes_gym.episodes.digest import Block, TrackHasher, episode_digests
from raes_gym.episodes.entry import episode_id
from raes_gym.episodes.task import ACTIONS, INFOS, OBSERVATIONS
from raes_gym.runs.arrow_batches import rows_of
from raes_gym.runs.documents import EPISODES
from raes_gym.runs.part import Part
from raes_gym.runs.writer import stored_tracks
from raes_gym.verification.columns import values_of

_MOST_SLOTS = 2**20
_ENDING = Outcome._fields[:-1]  # those that are in the digest


class _TrackCheck:
    """Reads a track just far enough to count in the next episode of the table."""

    def __init__(self, part: Part, name: str) -> None:
        self.key = part.files[name]
        self.hasher = TrackHasher()
        self._track = part.track(name)
        self._batches = self._track.stream.batches()
        self._first_step = int(name == ACTIONS)

    def advance(self) -> bool:
        batch = next(self._batches, None)
        if batch is None:
            return False
        episodes, steps = (batch.column(index).to_numpy() for index in (0, 1))
        if (np.diff(episodes, prepend=0) < 0).any():
            raise DamagedRun(f"{self.key} has rows out of order.")
        positions = self.hasher.add(Block(episodes, *rows_of(batch, self._track.row)))
        if (positions + self._first_step != steps).any():
            raise DamagedRun(f"{self.key} has a gap or a repeat in the steps of an episode.")
        return True

    def finish(
        self, episodes: list[int], rows: list[int]
    ) -> tuple[list[bytes], Sequence[int], Sequence[float]]:
        counted = self.hasher.rows
        for episode, due in zip(episodes, rows, strict=True):
            while counted(episode) < due and self.advance():
                pass
        return self.hasher.finish_all(episodes)


def value_problems(part: Part) -> Iterator[str]:
    """Whole columns are compared, and a row is looked at only to name it."""
    table = part.files[EPISODES]
    tracks = {name: _TrackCheck(part, name) for name in stored_tracks(part.header)}
    count, unended, next_number = 0, set[int](), 0
    for batch in filter(len, part.episode_batches()):
        count += len(batch)
        episodes = values_of(batch, "episode")
        yield from _digest_problems(part, batch, episodes, tracks)
        # Episodes end out of order, but all below the highest number must end, once.
        if (last := max(episodes)) - next_number > _MOST_SLOTS + len(episodes):
            raise DamagedRun(f"{table} lacks the episodes before {_id(batch, episodes.index(last))}.")
        unended.update(range(next_number, last + 1))
        next_number = max(next_number, last + 1)
        if len(ended := {*episodes}) < len(episodes) or not ended <= unended:
            for row, episode in enumerate(episodes):
                if episode not in unended:
                    yield f"{table} lists episode {_id(batch, row)} twice."
                unended.discard(episode)
        unended -= ended
    if part.seal is None:
        return
    if part.seal.recovery:
        unended.difference_update(part.seal.recovery.lost)
    if count != part.seal.episodes or unended:
        yield f"{table} lists {count} episodes of {max(part.seal.episodes, next_number)}."
    for check in tracks.values():
        if check.advance() or check.hasher.unfinished:
            yield f"{check.key} has rows of an episode that {table} does not list."


def _digest_problems(
    part: Part, batch: pa.RecordBatch, episodes: list[int], tracks: dict[str, _TrackCheck]
) -> Iterator[str]:
    header, steps = part.header, values_of(batch, "steps")
    observed, acted = values_of(batch, "observations_digest"), values_of(batch, "actions_digest")
    endings = list(zip(*(values_of(batch, name) for name in _ENDING), strict=True))
    outcomes = {each: Outcome(Ending(each[0]), *each[1:]) for each in set(endings)}
    digests = episode_digests(header.task.layout, observed, acted, [outcomes[each] for each in endings])
    for row in _differing(digests, values_of(batch, "digest")):
        yield f"{part.files[EPISODES]}: episode {_id(batch, row)} does not have the digest that it states."
    for name, check in tracks.items():
        first_only = name == OBSERVATIONS and header.keep == "actions"
        due = [1] * len(steps) if first_only else steps if name == ACTIONS else [each + 1 for each in steps]
        found, counts, totals = check.finish(episodes, due)
        problems = {
            row: f"has {counts[row]} {name} for {steps[row]} steps" for row in _differing(counts, due)
        }
        if name != INFOS and not first_only:
            for row in _differing(found, acted if name == ACTIONS else observed):
                values = "actions or rewards" if name == ACTIONS else name
                problems.setdefault(row, f"has other {values} than its digest covers")
        if name == ACTIONS:
            stated = values_of(batch, "total_reward")
            for row in _differing(totals, stated):
                if repr(stated[row]) != repr(totals[row]):  # or else both are NaN
                    sums = f"a return of {stated[row]!r}, and its rewards add up to {totals[row]!r}"
                    problems.setdefault(row, f"states {sums}")
        yield from (f"{check.key}: episode {_id(batch, row)} {problems[row]}." for row in sorted(problems))


def _differing(found: Sequence[Any], stated: list[Any]) -> list[int]:
    if list(found) == stated:
        return []
    return [row for row, (ours, theirs) in enumerate(zip(found, stated, strict=True)) if ours != theirs]


def _id(batch: pa.RecordBatch, row: int) -> str:
    return episode_id(batch["lineage"][row].as_py(), batch["sequence_number"][row].as_py())
