"""The episodes that a killed writer had begun and not ended: how much of each can be kept, and its entry."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.endings import LINEAGE_LENGTH, Outcome
from raes_gym.core.errors import DamagedRun
from raes_gym.core.space_json import reading
from raes_gym.episodes.digest import Block, TrackHasher, episode_digests
from raes_gym.episodes.entry import ORIGIN, ORIGIN_COLUMNS, Entry
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.runs.documents import NOTES
from raes_gym.runs.part import Part
from raes_gym.runs.writer import PROGRESS, PROGRESS_ROW, stored_tracks

_MOST_OPEN = 2**20


@dataclass
class Cut:
    """One that can be kept."""

    steps: int
    origin: dict[str, Any]  # columns of its entry
    observations_digest: bytes | None = None  # where its observations were not stored


class CutEpisodes:
    """Reads an unsealed part. The answers stay the same once the rows that it does not keep are removed."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._listed = np.sort(part.table["episode"].to_numpy())
        self._highest = int(self._listed.max(initial=-1))
        with reading(part.name):
            self.kept = dict(self._keepable())
        if self._highest - len(self._listed) > _MOST_OPEN:
            raise DamagedRun(f"{part.name} lacks the episodes before number {self._highest}.")
        begun = np.arange(self._highest + 1)
        self.lost = [number for number in begun[self._unlisted(begun)].tolist() if number not in self.kept]

    def surplus(self, episodes: NDArray[Any], steps: NDArray[Any] | None) -> NDArray[np.bool_]:
        """The rows that belong to no episode once the cut ones have ended. Notes give no `steps`."""
        surplus = self._unlisted(episodes)
        numbers, last_steps = self._last_steps
        if len(numbers):
            places = numbers.searchsorted(episodes).clip(max=len(numbers) - 1)
            surplus &= ~((numbers[places] == episodes) & (steps is None or steps <= last_steps[places]))
        return surplus

    @functools.cached_property
    def _last_steps(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return np.array([*self.kept]), np.array([cut.steps for cut in self.kept.values()])

    def entries(self, trimmed: Part, outcome: Outcome, ended_at: float) -> list[Entry]:
        """`trimmed` is the part without its surplus."""
        task, table = trimmed.header.task, self._part.table
        changed = dict(zip(table["slot"].to_pylist(), table["changed"].to_pylist(), strict=True))
        call = table["ended_in_call"][-1].as_py() if len(table) else None
        entries = []
        for number, cut in self.kept.items():
            observed = cut.observations_digest or _hashed(trimmed, OBSERVATIONS, number)[0]
            acted, steps, total = _hashed(trimmed, ACTIONS, number)
            entries.append(
                Entry(
                    episode=number,
                    **cut.origin,
                    **outcome._asdict(),
                    budget_used=_budget_used(trimmed, number),
                    ended_at=ended_at,
                    steps=steps,
                    total_reward=total,
                    observations_digest=observed,
                    actions_digest=acted,
                    digest=episode_digests(task.layout, [observed], [acted], [outcome])[0],
                    changed=changed.get(cut.origin["slot"]),
                    ended_in_call=None if call is None else call + 1,
                )
            )
        return sorted(entries, key=lambda entry: entry.slot)  # as `close` would have ended them

    def _unlisted(self, episodes: NDArray[Any]) -> NDArray[np.bool_]:
        before, after = self._listed.searchsorted(episodes), self._listed.searchsorted(episodes, "right")
        unlisted: NDArray[np.bool_] = before == after
        return unlisted

    def _keepable(self) -> Iterator[tuple[int, Cut]]:
        header, origins, steps = self._part.header, self._origins(), self._stored_steps()
        digests = self._progress(steps) if header.keep == "actions" else None
        ended = Counter(self._part.table["slot"].to_pylist())
        taken: set[int] = set()
        for number in sorted(steps if digests is None else digests):
            origin = origins.get(number) if header.version else self._unknown_origin(number, len(taken))
            # Only a slot's first: one after it follows an ending that was not stored.
            if origin is None or origin["slot"] in taken:
                continue
            if header.version and origin["sequence_number"] != ended[origin["slot"]] % LINEAGE_LENGTH:
                continue
            taken.add(origin["slot"])
            count, digest = (steps[number], None) if digests is None else digests[number]
            yield number, Cut(count, origin, digest)

    def _unknown_origin(self, number: int, slot: int) -> dict[str, Any]:
        """Format version 1 noted how an episode began only when it ended."""
        lineage = f"w{self._part.number}-cut{number}"
        return {**dict.fromkeys(ORIGIN_COLUMNS), "slot": slot, "lineage": lineage, "sequence_number": 0}

    def _origins(self) -> dict[int, dict[str, Any]]:
        origins = {}
        for batch in self._part.stream(NOTES).batches():
            for note in batch.filter(self._unlisted(batch["episode"].to_numpy())).to_pylist():
                self._highest = max(self._highest, note["episode"])
                if note["kind"] == ORIGIN:
                    noted = json.loads(note["text"])
                    origins[note["episode"]] = {name: noted[name] for name in ORIGIN_COLUMNS}
        return origins

    def _stored_steps(self) -> dict[int, int]:
        """Of each cut episode, as many as all its tracks hold: a kill may come between their writes."""
        rows = {track: Counter[int]() for track in stored_tracks(self._part.header)}
        for track, counts in rows.items():
            for batch in self._part.stream(track).batches():
                episodes = batch.column(0).to_numpy()
                counts.update(episodes[self._unlisted(episodes)].tolist())
            self._highest = max([self._highest, *counts])
        begun = rows.get(OBSERVATIONS, ())
        if self._part.header.keep == "actions":
            del rows[OBSERVATIONS]
        steps = {n: min(counts[n] - (track != ACTIONS) for track, counts in rows.items()) for n in begun}
        return {number: count for number, count in steps.items() if count >= 0}

    def _progress(self, steps: dict[int, int]) -> dict[int, tuple[int, bytes]]:
        """The last step of each at which the digest of its observations was noted, and that digest."""
        path = self._part.store.path(f"{self._part.name}/{PROGRESS}")
        if not path.is_file():
            return {}
        found = {}
        with path.open("rb") as file:
            while content := file.read(2**16 * PROGRESS_ROW.itemsize):
                rows = np.frombuffer(content, PROGRESS_ROW, len(content) // PROGRESS_ROW.itemsize)
                for number, count, digest in rows[self._unlisted(rows["episode"])].tolist():
                    if 0 <= count <= steps.get(number, -1):
                        found[number] = count, digest
        return found


def _hashed(part: Part, track: str, number: int) -> tuple[bytes, int, float]:
    hasher = TrackHasher()
    for rows in part.track(track).rows(number):
        hasher.add(Block(np.full(len(rows.packed), number), *rows))
    return hasher.finish(number)


def _budget_used(part: Part, number: int) -> str | None:
    task = part.header.task
    if task.bounds is None:
        return None
    ledger = task.rules.ledger
    use = ledger.unused
    for rows in part.track(ACTIONS).rows(number):
        use = functools.reduce(ledger.price, task.codecs[ACTIONS].values(rows), use)
    used = ledger.used(use)
    return canonical_json(used) if used else None
