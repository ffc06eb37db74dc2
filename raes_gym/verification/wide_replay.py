"""Records many slots again, side by side as they were played, and holds the digests against the stored ones.

This is as quick as recording, and it can only confirm. A slot in which anything differs is left to
`slot_replay`, which alone says where, and what follows from it.
"""

import contextlib
import itertools
import json
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.core.action_forms import in_form
from raes_gym.core.argument_json import argument_from_json, generator_from_text
from raes_gym.core.batches import Indices, take
from raes_gym.core.codec import Rows
from raes_gym.core.endings import Ending, Outcome
from raes_gym.envs.rebuild import BATCHED, Rebuilder
from raes_gym.episodes.entry import CONTINUED, Entry, Note
from raes_gym.episodes.recorder import EntryValues, Flushed, Recorder
from raes_gym.episodes.task import ACTIONS
from raes_gym.runs.arrow_batches import entries_of
from raes_gym.runs.part import Part
from raes_gym.stepping.machine import INTERRUPTED, EpisodeSlots
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.simulator import Simulator
from raes_gym.verification.columns import action_blocks, batches_of_slots, values_of
from raes_gym.verification.replay import set_generator

_FEWEST_SLOTS = 8  # below it, one env at a time is quicker
_WINDOW_EPISODES, _WINDOW_BYTES = 2**16, 2**25
_MOST_BYTES = 2**28  # of the actions of one episode in each slot, which are all held at once
_UNKNOWN = "unknown"  # format version 1 does not say whether any step succeeded
_compared = operator.itemgetter(*map(Entry._fields.index, ["slot", "digest", "generator", "any_success"]))
_STOPPED_FROM_OUTSIDE = {
    ending: Outcome(ending) for ending in (Ending.RESET, Ending.INVALID_ACTION, Ending.PARTICIPANT_FAULT)
}


def confirmed_slots(
    part: Part,
    slots: Sequence[int],
    rebuilder: Rebuilder,
    max_steps: int | None,
    threads: int | None,
    advance: Callable[[int], None],
) -> set[int]:
    """Those of `slots`, which ascend, whose every episode replays bit for bit."""
    task, codec = part.header.task, part.header.task.codecs[ACTIONS]
    if len(slots) < _FEWEST_SLOTS or rebuilder.is_borrowed or codec.has_texts:
        return set()
    numbers, longest = [], 0
    for batch in batches_of_slots(part, slots):
        if (batch["seed"].is_null().to_numpy(False) & batch["generator"].is_null().to_numpy(False)).any():
            return set()
        numbers.append(batch["episode"].to_numpy())
        longest = max(longest, batch["steps"].to_numpy().max())
    if longest * len(slots) * codec.row.itemsize > _MOST_BYTES:
        return set()
    # Whatever is raised here, `slot_replay` meets again and explains.
    with (
        contextlib.suppress(Exception),
        contextlib.closing(_simulator(part, slots, rebuilder, threads)) as simulator,
    ):
        sink = _DigestCheck(len(slots))
        recorder = Recorder(task, len(slots), lambda: ("", [sink]), timely=False)
        machine = EpisodeSlots(task, simulator, lambda: recorder, max_steps, transparent=True)
        for window, episodes, packed in _windows(part, slots, np.concatenate(numbers)):
            queue = _Queue(part, window.sort_by("slot"), slots, episodes, packed)
            queue.expect_in(sink)
            queue.play(machine)
            recorder.flush()
            advance(len(window))
            if len(sink.differing) == len(slots):
                break
        return {slot for row, slot in enumerate(slots) if row not in sink.differing and not sink.due[row]}
    return set()


def _simulator(part: Part, slots: Sequence[int], rebuilder: Rebuilder, threads: int | None) -> Simulator:
    task = part.header.task
    is_batched = part.header.provenance.engine == BATCHED
    batched = rebuilder.batched(task.env, len(slots), threads) if is_batched else None
    return batched or PlainSimulator([rebuilder.env(task, slot) for slot in slots])


class _DigestCheck:
    """The recorder's sink."""

    def __init__(self, slots: int) -> None:
        self.due: list[deque[tuple[Any, ...]]] = [deque() for _ in range(slots)]
        self.differing: set[int] = set()

    def write(
        self, tracks: Mapping[str, Flushed], notes: Sequence[Note], entries: Sequence[EntryValues]
    ) -> None:
        for slot, digest, generator, any_success in map(_compared, entries):
            due = self.due[slot].popleft()
            if (
                digest != due[0]
                or due[1] not in (generator, CONTINUED)
                or due[2] not in (any_success, _UNKNOWN)
            ):
                self.differing.add(slot)

    def close(self) -> None:
        pass


def _windows(
    part: Part, slots: Sequence[int], numbers: NDArray[Any]
) -> Iterator[tuple[pa.Table, NDArray[Any], NDArray[Any]]]:
    """Some consecutive episodes of `slots`, and the episode number and packed row of each of their steps."""
    row = part.header.task.codecs[ACTIONS].row
    blocks = _steps_of(part, numbers)
    later: list[tuple[NDArray[Any], NDArray[Any]]] = []  # steps of episodes that end in a later window
    batches = batches_of_slots(part, slots)
    while True:
        taken, count, steps = [], 0, 0
        for batch in batches:
            taken.append(batch)
            count, steps = count + len(batch), steps + int(batch["steps"].to_numpy().sum())
            if count >= _WINDOW_EPISODES or steps * row.itemsize >= _WINDOW_BYTES:
                break
        if not taken:
            return
        window = pa.Table.from_batches(taken)
        is_inside = _member_test(window["episode"].to_numpy())
        found, held, later = [(numbers[:0], np.empty(0, row))], iter(later), []
        for episodes, packed in itertools.chain(held, blocks) if steps else ():
            inside = is_inside(episodes)
            found.append((episodes[inside], packed[inside]))
            later += [] if inside.all() else [(episodes[~inside], packed[~inside])]
            if not (steps := steps - len(found[-1][0])):
                break
        later += held
        episodes, packed = map(np.concatenate, zip(*found, strict=True))
        yield window, episodes, packed


def _steps_of(part: Part, numbers: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    is_own = _member_test(numbers)
    for episodes, packed, _ in action_blocks(part):
        own = is_own(episodes)
        yield episodes[own], packed[own]


def _member_test(numbers: NDArray[Any]) -> Callable[[NDArray[Any]], NDArray[np.bool_]]:
    is_member = np.zeros(numbers.max() + 2, bool)
    is_member[numbers] = True
    return lambda others: is_member.take(others, mode="clip")


class _Queue:
    """The episodes of a window, sorted by slot, with their actions."""

    def __init__(
        self, part: Part, table: pa.Table, slots: Sequence[int], episodes: NDArray[Any], packed: NDArray[Any]
    ) -> None:
        self._table, self._codec = table, part.header.task.codecs[ACTIONS]
        self._knows_any_success = part.header.version is not None
        self._seeds, self._options = values_of(table, "seed"), values_of(table, "options")
        self._generators, self._endings = values_of(table, "generator"), values_of(table, "ending")
        self._first, self._end = (
            table["slot"].to_numpy().searchsorted(slots, side) for side in ("left", "right")
        )
        if unapplied := list(entries_of(table.filter(table["unapplied_action"].is_valid()))):
            episodes = np.append(episodes, [entry.episode for entry in unapplied])
            packed = np.concatenate([packed, *(self._unapplied(part, entry) for entry in unapplied)])
        order = episodes.argsort(kind="stable")
        self._actions = self._codec.columns(Rows(packed.take(order), {}))
        episodes, numbers = episodes[order], table["episode"].to_numpy()
        self._starts, self._stops = episodes.searchsorted(numbers), episodes.searchsorted(numbers, "right")

    def _unapplied(self, part: Part, entry: Entry) -> NDArray[Any]:
        action = in_form(json.loads(entry.action_form or '""'), part.episode(entry).unapplied_action)
        return np.frombuffer(
            self._codec.pack(action, {}).ljust(self._codec.row.itemsize, b"\0"), self._codec.row
        )

    def expect_in(self, sink: _DigestCheck) -> None:
        table = self._table
        successes = values_of(table, "any_success") if self._knows_any_success else [_UNKNOWN] * len(table)
        due = list(zip(values_of(table, "digest"), self._generators, successes, strict=True))
        for queue, first, end in zip(sink.due, self._first.tolist(), self._end.tolist(), strict=True):
            queue.extend(due[first:end])

    def play(self, machine: EpisodeSlots) -> None:
        running, following = machine.running, self._first.copy()
        step, stop = np.zeros_like(following), np.zeros_like(following)  # places in the actions
        while True:
            starting = (~running & (following < self._end)).nonzero()[0]
            if len(starting):
                rows = following[starting]
                self._start(machine, starting, rows.tolist())
                step[starting], stop[starting] = self._starts[rows], self._stops[rows]
                following[starting] += 1
            spent = (running & (step == stop)).nonzero()[0]
            for slot in spent.tolist():
                ending = self._endings[following[slot] - 1]
                machine.abort(np.array([slot]), _STOPPED_FROM_OUTSIDE.get(ending, INTERRUPTED))
            active = running.nonzero()[0]
            if len(active):
                machine.step(active, take(self._codec.space, self._actions, step[active]))
                step[active] += 1
            elif not len(spent):
                return

    def _start(self, machine: EpisodeSlots, slots: Indices, rows: list[int]) -> None:
        """After its first episode a slot's generator goes on by itself, and the sink checks its state."""
        if len(machine.episodes.origins) < len(machine.all):
            for slot, row in zip(slots.tolist(), rows, strict=True):
                if slot not in machine.episodes.origins and self._seeds[row] is None:
                    (own,) = machine.simulator.get_attr("np_random", [slot])
                    set_generator(own, generator_from_text(self._generators[row]))
        for text in {self._options[row] for row in rows}:
            chosen = [place for place, row in enumerate(rows) if self._options[row] == text]
            options = argument_from_json(json.loads(text)) if text else None
            machine.reset(slots[chosen], [self._seeds[rows[place]] for place in chosen], options)
