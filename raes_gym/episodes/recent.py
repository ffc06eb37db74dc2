"""What a single env remembers of its running episode, its last one, and their lineage."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from raes_gym.core.codec import Rows
from raes_gym.core.endings import LINEAGE_LENGTH
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.episodes.entry import Entry, Note
from raes_gym.episodes.episode import Episode, RowSource, turns_of
from raes_gym.episodes.recorder import EntryValues, Flushed
from raes_gym.episodes.task import Task

# An episode that is being recorded and outgrows this is read back from the disk.
HELD_BYTES = 2**23


class StoredEpisodes(Protocol):
    def rows(self, episode: int, track: str) -> Iterable[Rows]: ...

    def notes(self, episode: int) -> Sequence[Note]: ...


@dataclass
class _Held:
    tracks: dict[str, list[Rows]]
    notes: list[Note] = field(default_factory=list)
    size: int = 0


class RecentEpisodes:
    """A sink for a recorder of one slot. Read it after a flush."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.stored: Callable[[], StoredEpisodes] | None = None  # reads the run back, if there is one
        self._closed = False
        self._lineage: list[Entry] = []
        self._held: dict[int, _Held | None] = {}  # None once spilled

    def write(
        self, tracks: Mapping[str, Flushed], notes: Sequence[Note], entries: Sequence[EntryValues]
    ) -> None:
        if self._closed:  # the env was reset after close(), and a new recorder counts from zero
            self._lineage, self._held, self._closed = [], {}, False
        for entry in map(Entry._make, entries[-LINEAGE_LENGTH:]):
            self._lineage = [*self._lineage, entry] if entry.sequence_number else [entry]
        self._held = {
            number: self._held.get(number, _Held({track: [] for track in self._task.codecs}))
            for number in (self._running - 1, self._running)
        }
        for number, held in self._held.items():
            if held is None:
                continue
            held.notes += (note for note in notes if note.episode == number)
            for track, (block, *_) in tracks.items():
                start, stop = block.episodes.searchsorted([number, number + 1])
                if stop > start:
                    held.tracks[track].append(rows := Rows(block.packed[start:stop], block.texts))
                    held.size += rows.packed.nbytes + sum(map(len, rows.texts.values()))
            if self.stored and held.size > HELD_BYTES:
                self._held[number] = None

    def close(self) -> None:
        self._closed = True

    def so_far(self, sequence_number: int, episode_id: str) -> tuple[Lineage, list[Turn]]:
        """The facts and turns of the running episode."""
        turns = list(turns_of(self._task, self._sources(self._running)[0]))
        earlier = [entry.facts for entry in self._lineage[:sequence_number]]
        return [*earlier, EpisodeFacts(episode_id, len(turns) - 1)], turns

    def last_episode(self) -> Episode | None:
        if not self._lineage:
            return None
        *earlier, entry = self._lineage
        rows, notes = self._sources(entry.episode)
        return Episode(self._task, entry, rows, lambda: [each.facts for each in earlier], notes)

    @property
    def _running(self) -> int:
        return self._lineage[-1].episode + 1 if self._lineage else 0

    def _sources(self, number: int) -> tuple[RowSource, Callable[[], Sequence[Note]]]:
        if (held := self._held[number]) is not None:
            return held.tracks.__getitem__, held.notes.copy
        assert self.stored
        stored = self.stored()
        return functools.partial(stored.rows, number), functools.partial(stored.notes, number)
