"""What a single env remembers of its running episode, its last one, and their lineage."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from raes_gym.core.codec import Rows
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode, RowSource, turns_of
from raes_gym.episodes.recorder import Flushed, Recorder
from raes_gym.episodes.task import Task

# An episode that is being recorded and outgrows this is read back from the disk.
HELD_BYTES = 2**23


class Recent:
    """A sink for a recorder of one slot."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.stored: Callable[[int, str], Iterable[Rows]] | None = None  # reads rows back, if there is a run
        self._closed = False
        self._lineage: list[Entry] = []
        self._held: dict[int, dict[str, list[Rows]] | None] = {}  # None once spilled

    def write(self, tracks: Mapping[str, Flushed], entries: Sequence[Entry]) -> None:
        if self._closed:  # the env was reset after close(), and a new recorder counts from zero
            self._lineage, self._held, self._closed = [], {}, False
        for entry in entries:
            self._lineage = [*self._lineage, entry] if entry.sequence_number else [entry]
        last = self._lineage[-1].episode if self._lineage else -1
        self._held = {
            key: self._held.get(key, {track: [] for track in self._task.codecs}) for key in (last, last + 1)
        }
        for key, held in self._held.items():
            if held is None:
                continue
            for track, (block, _) in tracks.items():
                start, stop = block.episodes.searchsorted([key, key + 1])
                if stop > start:
                    held[track].append(Rows(block.packed[start:stop], block.texts))
            if self.stored and sum(_size(rows) for each in held.values() for rows in each) > HELD_BYTES:
                self._held[key] = None

    def close(self) -> None:
        self._closed = True

    def _rows(self, episode: int) -> RowSource:
        held = self._held[episode]
        if held is None:
            assert self.stored
            return functools.partial(self.stored, episode)
        return held.__getitem__

    def so_far(self, recorder: Recorder) -> tuple[Lineage, list[Turn]]:
        """The facts and turns of the running episode."""
        recorder.flush()
        number, name = recorder.position(0)
        turns = list(turns_of(self._task, self._rows(int(recorder.keys[0]))))
        return [*(entry.facts for entry in self._lineage[:number]), EpisodeFacts(name, len(turns) - 1)], turns

    def last_episode(self) -> Episode | None:
        if not self._lineage:
            return None
        *earlier, entry = self._lineage
        return Episode(self._task, entry, self._rows(entry.episode), lambda: [each.facts for each in earlier])


def _size(rows: Rows) -> int:
    return rows.packed.nbytes + sum(map(len, rows.texts.values()))
