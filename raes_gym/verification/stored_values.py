"""Whether the rows of a part give the digests, steps and returns that its episode table states."""

from collections.abc import Iterator

import numpy as np

from raes_gym.core.errors import DamagedRun
from raes_gym.episodes.digest import Block, TrackHasher, episode_digest
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.task import ACTIONS, INFOS, OBSERVATIONS
from raes_gym.runs.arrow_batches import entries_of, rows_of
from raes_gym.runs.documents import EPISODES
from raes_gym.runs.part import Part
from raes_gym.runs.writer import stored_tracks

_MOST_SLOTS = 2**20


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

    def finish(self, episode: int, rows: int) -> tuple[bytes, int, float]:
        while self.hasher.rows(episode) < rows and self.advance():
            pass
        return self.hasher.finish(episode)


def value_problems(part: Part) -> Iterator[str]:
    table = part.files[EPISODES]
    tracks = {name: _TrackCheck(part, name) for name in stored_tracks(part.header)}
    count, unended, next_number = 0, set[int](), 0
    for batch in part.episode_batches():
        for entry in entries_of(batch):
            count += 1
            yield from _entry_problems(part, entry, tracks)
            # Episodes end out of order, but all below the highest number must end, once.
            if entry.episode - next_number > _MOST_SLOTS:
                raise DamagedRun(f"{table} lacks the episodes before {entry.episode_id}.")
            unended.update(range(next_number, entry.episode + 1))
            next_number = max(next_number, entry.episode + 1)
            if entry.episode not in unended:
                yield f"{table} lists episode {entry.episode_id} twice."
            unended.discard(entry.episode)
    if part.seal is None:
        return
    if part.seal.recovery:
        unended.difference_update(part.seal.recovery.lost)
    if count != part.seal.episodes or unended:
        yield f"{table} lists {count} episodes of {max(part.seal.episodes, next_number)}."
    for check in tracks.values():
        if check.advance() or check.hasher.unfinished:
            yield f"{check.key} has rows of an episode that {table} does not list."


def _entry_problems(part: Part, entry: Entry, tracks: dict[str, _TrackCheck]) -> Iterator[str]:
    header = part.header
    ending = entry.ending_in_digest
    digest = episode_digest(header.task.layout, entry.observations_digest, entry.actions_digest, ending)
    if digest != entry.digest:
        yield f"{part.files[EPISODES]}: episode {entry.episode_id} does not have the digest that it states."
    for name, check in tracks.items():
        first_only = name == OBSERVATIONS and header.keep == "actions"
        rows = 1 if first_only else entry.steps + (name != ACTIONS)
        found, count, total = check.finish(entry.episode, rows)
        stated = entry.actions_digest if name == ACTIONS else entry.observations_digest
        if count != rows:
            problem = f"has {count} {name} for {entry.steps} steps"
        elif found != stated and name != INFOS and not first_only:
            values = "actions or rewards" if name == ACTIONS else name
            problem = f"has other {values} than its digest covers"
        elif name == ACTIONS and total != entry.total_reward and repr(total) != repr(entry.total_reward):
            problem = f"states a return of {entry.total_reward!r}, and its rewards add up to {total!r}"
        else:
            continue
        yield f"{check.key}: episode {entry.episode_id} {problem}."
