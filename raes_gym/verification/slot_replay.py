"""Replays some slots of a part. A difference counts against the run only if no honest run could show it."""

import itertools
import operator
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from raes_gym.core.endings import Ending
from raes_gym.core.errors import Diverged, NotReplayable
from raes_gym.envs.rebuild import Rebuilder
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.entry import CONTINUED, Entry
from raes_gym.episodes.episode import Episode
from raes_gym.runs.arrow_batches import entries_of
from raes_gym.runs.part import Part
from raes_gym.verification.claim import MOST_PROBLEMS
from raes_gym.verification.columns import batches_of_slots
from raes_gym.verification.divergence import RowCheck
from raes_gym.verification.replay import Replayer, require_replayable
from raes_gym.verification.wide_replay import confirmed_slots

# Two replays may agree by chance, so the first difference gets more of them, as far as these steps allow.
_MOST_REPEATS, _REPEATED_STEPS = 8, 20_000

_UNREPEATABLE = "Two replays differ from each other: the env does not repeat itself."
_GLOBAL = "The env draws from a global generator, whose state the run does not hold."
_AFTER_A_CUT = "The env keeps state between episodes, and an interrupt or a fault had moved it unrecorded."
_USED_BEFORE = "The env keeps state between episodes, and may have been used before the recording began."


@dataclass
class Tally:
    """What replay has found so far."""

    episodes: int = 0  # that replayed, with their `steps`
    steps: int = 0
    largest: float = 0.0  # of the differences that were tolerated
    problems: list[str] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)  # differences that prove nothing
    reasons: Counter[str] = field(default_factory=Counter)  # why episodes were not checked
    left_out: set[str] = field(default_factory=set)  # wrappers that the replay did without
    unrepeatable: bool = False  # if so, no difference proves anything

    @property
    def is_settled(self) -> bool:
        return self.unrepeatable or len(self.problems) >= MOST_PROBLEMS

    def add(self, other: "Tally") -> None:
        self.episodes, self.steps = self.episodes + other.episodes, self.steps + other.steps
        self.largest = max(self.largest, other.largest)
        self.problems += other.problems
        self.excused = [*self.excused, *other.excused][:MOST_PROBLEMS]
        self.reasons += other.reasons
        self.left_out |= other.left_out
        self.unrepeatable |= other.unrepeatable


@dataclass(frozen=True)
class SlotReplay:
    part: Part
    env: Env | EnvName | None
    tolerance: float

    def tally(
        self, slots: Sequence[int], max_steps: int | None, threads: int | None, advance: Callable[[int], None]
    ) -> Tally:
        tally = Tally()
        try:
            require_replayable(self.part)
            rebuilder = Rebuilder.of(self.part, self.env)
            confirmed = confirmed_slots(self.part, slots, rebuilder, max_steps, threads, advance)
            for batch in batches_of_slots(self.part, sorted(confirmed)):
                tally.add(Tally(len(batch), int(batch["steps"].to_numpy().sum())))
            with self._replayer() as replayer:
                for slot, entries in self._by_slot(sorted({*slots} - confirmed)):
                    replayer.enter_slot(slot)
                    self._play_slot(replayer, entries, tally, advance)
                    replayer.leave_slot()
                    if tally.is_settled:
                        break
            tally.left_out = rebuilder.left_out | replayer.rebuilder.left_out
        except NotReplayable as error:
            tally.reasons[str(error)] += 1
        return tally

    def _replayer(self) -> Replayer:
        return Replayer(self.part, self.env, self.tolerance)

    def _by_slot(self, slots: Sequence[int]) -> Iterator[tuple[int, Iterator[Entry]]]:
        batches: Any = batches_of_slots(self.part, slots)
        if len(slots) > 1:
            batches = pa.Table.from_batches(batches).sort_by("slot").to_batches(4096)
        entries = itertools.chain.from_iterable(map(entries_of, batches))
        return itertools.groupby(entries, operator.attrgetter("slot"))

    def _play_slot(
        self, replayer: Replayer, entries: Iterator[Entry], tally: Tally, advance: Callable[[int], None]
    ) -> None:
        # Why the env may not be in the state in which the episode found it. A shard's envs were new.
        unsure = None if self.part.shard else _USED_BEFORE
        for entry in entries:
            episode = self.part.episode(entry)
            advance(1)
            try:
                check = replayer.attempt(episode)
            except NotReplayable as error:
                tally.reasons[str(error)] += 1
                unsure = _AFTER_A_CUT
                continue
            if check.first is None:
                tally.episodes, tally.steps = tally.episodes + 1, tally.steps + entry.steps
                tally.largest = max(tally.largest, check.largest)
                unsure = None if unsure == _USED_BEFORE else unsure
            else:
                difference = str(Diverged(episode.episode_id, check.first.step, check.first.what))
                excuse, keeps_state = replayer.excuse(entry) or check.first.excuse, False
                if excuse is None:
                    excuse, keeps_state = self._examine(episode, check, unsure, is_first=not tally.problems)
                if excuse:
                    tally.unrepeatable |= excuse in (_UNREPEATABLE, _GLOBAL)
                    tally.add(Tally(excused=[difference], reasons=Counter([excuse])))
                else:
                    tally.problems.append(difference)
                if keeps_state or replayer.rebuilder.doubt or tally.is_settled:  # the rest would tell no more
                    return
                unsure = _AFTER_A_CUT if excuse else unsure
            if entry.ending == Ending.SIMULATOR_FAULT or (
                entry.ending == Ending.INTERRUPTED and entry.detail
            ):
                unsure = _AFTER_A_CUT

    def _examine(
        self, episode: Episode, found: RowCheck, unsure: str | None, *, is_first: bool
    ) -> tuple[str | None, bool]:
        """Why an honest run may differ so, or None; and whether the env keeps state between episodes."""
        entry = episode.entry
        try:
            on_used_env = None
            if entry.generator != CONTINUED:
                agrees = True
                for _ in range(_repeats(entry.steps) if is_first else 1):
                    with self._replayer() as twin:
                        twin.enter_slot(entry.slot)
                        before = _moved_globals()
                        on_new_env, on_used_env = twin.attempt(episode), twin.attempt(episode)
                    if before != _globals():
                        return _GLOBAL, False
                    if not (agrees := found.agrees_with(on_new_env) and found.agrees_with(on_used_env)):
                        break
                if agrees:
                    return None, False
            _, entries = next(self._by_slot([entry.slot]))
            earlier = list(itertools.takewhile(lambda each: each.episode != entry.episode, entries))
            for _ in range(_repeats(entry.steps + sum(each.steps + 1 for each in earlier))):
                with self._replayer() as twin:
                    twin.catch_up(earlier)
                    if not found.agrees_with(twin.attempt(episode)):
                        return _UNREPEATABLE, True
        except NotReplayable as error:
            return str(error), True
        if unsure == _USED_BEFORE and on_used_env and _step_of(on_used_env) < _step_of(found):
            return None, True  # a new env fits the start of the episode, and a used one does not
        return unsure, True


def _repeats(steps: int) -> int:
    return min(max(_REPEATED_STEPS // (steps + 1), 1), _MOST_REPEATS)


def _step_of(check: RowCheck) -> float:
    return float("inf") if check.first is None or check.first.step is None else check.first.step


def _moved_globals() -> tuple[Any, ...]:
    """An env that seeds them leaves them as its last replay did, which would hide that it uses them."""
    random.random(), np.random.random()
    return _globals()


def _globals() -> tuple[Any, ...]:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]
