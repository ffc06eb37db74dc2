"""The episode: one small immutable value from which every RAES record follows."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.action_forms import in_form
from raes_gym.core.codec import REWARD, Rows
from raes_gym.core.endings import Ending, Outcome, terminal_reason_of
from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.core.space_json import reading, value_from_json
from raes_gym.core.wording import one_line
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.entry import ACTION_FORM, LONG_SEED, Entry, Note
from raes_gym.episodes.task import ACTIONS, INFOS, OBSERVATIONS, Task

# Yields an episode's rows of one track, in pieces. Raises `NotStored` on reaching what was not kept.
RowSource: TypeAlias = Callable[[str], Iterable[Rows]]


class Episode:
    """What was observed, done and paid, and how it ended. Values are read when first asked for.

    Under a scenario, observations and rewards are the simulator's, hidden values included: an `Episode` is
    for the evaluator. `turns()` gives what the participant had.
    """

    def __init__(
        self,
        task: Task,
        entry: Entry,
        rows: RowSource,
        earlier: Callable[[], Lineage],
        notes: Callable[[], Sequence[Note]],
    ) -> None:
        self.task = task
        self.entry = entry
        self._rows = rows
        self._earlier = earlier
        self._notes = notes

    @property
    def episode_id(self) -> str:
        return self.entry.episode_id

    @property
    def seed(self) -> int | None:
        """The seed given to `reset()`, or None if there was none."""
        generator = self.entry.generator or ""
        if not generator.startswith(LONG_SEED):
            return self.entry.seed
        with reading(f"The seed of episode {self.episode_id}"):
            return int(generator.removeprefix(LONG_SEED))

    @property
    def steps(self) -> int:
        return self.entry.steps

    @property
    def total_reward(self) -> float:
        return self.entry.total_reward

    @property
    def success(self) -> bool | None:
        """The last step's `info["success"]` or `info["is_success"]`, or None."""
        return self.entry.success

    @property
    def ending(self) -> Ending:
        return Ending(self.entry.ending)

    @property
    def outcome(self) -> Outcome:
        """The ending with the simulator's raw flags, the budget that fired and the text of a fault."""
        return self.entry.outcome

    @property
    def terminal_reason(self) -> str | None:
        return terminal_reason_of(self.ending, self.entry.sequence_number)

    @property
    def budget_used(self) -> dict[str, float]:
        """The amount used of each budget. The limits are in `task.bounds`."""
        with reading(f"The budget use of episode {self.episode_id}"):
            return dict(json.loads(self.entry.budget_used or "{}"))

    @property
    def unapplied_action(self) -> Any:
        """The action that would have overspent a budget or met a simulator fault, or None. It is no step."""
        if (text := self.entry.unapplied_action) is None:
            return None
        with reading(f"The unapplied action of episode {self.episode_id}"):
            return value_from_json(self.task.codecs[ACTIONS].space, json.loads(text))

    @property
    def digest(self) -> str:
        return self.entry.digest

    @cached_property
    def observations(self) -> Any:
        """`steps + 1` rows, nested as the space is; the first is the reset's."""
        return self.task.codecs[OBSERVATIONS].columns(self._whole(OBSERVATIONS))

    @cached_property
    def actions(self) -> Any:
        """`steps` rows. Box actions of several dtypes are widened here; `values` has each in its own."""
        return self.task.codecs[ACTIONS].columns(self._acted)

    @cached_property
    def rewards(self) -> NDArray[np.float64]:
        rewards: NDArray[np.float64] = self._acted.packed[REWARD].copy()
        rewards.flags.writeable = False
        return rewards

    @cached_property
    def infos(self) -> dict[str, list[Any]]:
        """For each of `info_keys`, `steps + 1` plain values; None where the env gave none."""
        rows = map(json.loads, self.values(INFOS) if self.task.info_keys else ())
        with reading(f"The infos of episode {self.episode_id}"):
            read = list(rows)
            return {key: [row.get(key) for row in read] for key in self.task.info_keys}

    def notes(self, kind: str) -> list[Note]:
        """Its notes of one kind, in order."""
        return [note for note in self._notes() if note.kind == kind]

    def sent_actions(self) -> Iterator[Any]:
        """Its actions in the form in which they were sent on, and then any that was not applied."""
        unapplied = () if self.entry.unapplied_action is None else (self.unapplied_action,)
        actions = itertools.chain(self.values(ACTIONS), unapplied)
        with reading(f"The form of the actions of episode {self.episode_id}"):
            done = 0
            for note in self.notes(ACTION_FORM):
                form = json.loads(note.text)
                yield from (in_form(form, each) for each in itertools.islice(actions, note.step - done))
                done = note.step
            form = json.loads(self.entry.action_form or '""')
            yield from (in_form(form, each) for each in actions)

    def with_observations(self, rows: Sequence[Rows]) -> "Episode":
        """This episode with observations that its run left out."""

        def source(track: str) -> Iterable[Rows]:
            return rows if track == OBSERVATIONS else self.pieces(track)

        return Episode(self.task, self.entry, source, self._earlier, self._notes)

    def values(self, track: str) -> Iterator[Any]:
        """The "observations" or "actions" one at a time, in memory that does not grow with the episode."""
        return _values(self.task, self.pieces, track)

    def pieces(self, track: str) -> Iterator[Rows]:
        """The packed rows of a track. After the last, raises `DamagedRun` if they are not those recorded."""
        hasher, count = hashlib.sha256(), 0
        for piece in self._rows(track):
            hasher.update(raw_bytes(piece.packed))
            count += len(piece.packed)
            yield piece
        stated = self.entry.actions_digest if track == ACTIONS else self.entry.observations_digest
        if count != self.steps + (track != ACTIONS) or (track != INFOS and hasher.digest() != stated):
            raise DamagedRun(
                f"The {track} of episode {self.episode_id} are not those that were recorded. "
                "`raes-gym verify` names the file."
            )

    def turns(self) -> Iterator[Turn]:
        """Each row as the participant had it."""
        return turns_of(self.task, self.pieces)

    @cached_property
    def lineage(self) -> Lineage:
        return (*self._earlier(), self.entry.facts)

    @property
    def closure(self) -> Any:
        """raes's `ParticipantEpisodeClosureRecord`, or None for an ending that no step signalled."""
        return self.task.records.closure(self.lineage)

    def decision_surface(self, epoch: int = 0) -> Any:
        """D(p,e,k), raes's `ParticipantDecisionSurfaceV2Model`: what was offered after `epoch` steps."""
        return self.task.records.decision_surface(self.lineage, self._turns_until(epoch))

    def context_view(self, epoch: int = 0) -> Any:
        """raes's `ParticipantContextViewModel` that `decision_surface(epoch)` names."""
        return self.task.records.context_view(self.lineage, self._turns_until(epoch))

    def snapshot(self) -> Any:
        """raes's `RuntimeSnapshot`: the lineage's lifecycle and closures, and this behavior history."""
        return self.task.records.snapshot(self.lineage, list(self.turns()))

    def _turns_until(self, epoch: int) -> list[Turn]:
        if self.entry.reset_failed:
            raise InputError(f"Episode {self.episode_id} has no decision epoch: {self.entry.detail}")
        last = self.steps - 1 if self.outcome.by_step else self.steps
        if not 0 <= epoch <= last:
            raise InputError(f"Episode {self.episode_id} has decision epochs 0 to {last}, not {epoch}.")
        return list(itertools.islice(self.turns(), epoch + 1))

    @cached_property
    def _acted(self) -> Rows:
        """Actions and rewards share a track, which is read and hashed once for both."""
        return self._whole(ACTIONS)

    def _whole(self, track: str) -> Rows:
        pieces = list(self.pieces(track))
        if len(pieces) == 1:
            return pieces[0]
        texts = {key: text for piece in pieces for key, text in piece.texts.items()}
        data = b"".join(raw_bytes(piece.packed) for piece in pieces)
        return Rows(np.ndarray(self.steps + (track != ACTIONS), self.task.codecs[track].row, data), texts)

    def __reduce__(self) -> tuple[Any, ...]:
        rows = {track: [self._whole(track)] for track in self.task.codecs}
        return episode_in_memory, (self.task, self.entry, rows, self.lineage[:-1], list(self._notes()))

    def __repr__(self) -> str:
        name = one_line(self.episode_id)
        return f"<Episode {name}: {self.steps} steps, return {self.total_reward:g}, {self.ending}>"


def episode_in_memory(
    task: Task,
    entry: Entry,
    rows: Mapping[str, Sequence[Rows]],
    earlier: Sequence[EpisodeFacts],
    notes: Sequence[Note] = (),
) -> Episode:
    return Episode(task, entry, rows.__getitem__, lambda: earlier, lambda: notes)


def turns_of(task: Task, rows: RowSource) -> Iterator[Turn]:
    return task.rules.turns(_values(task, rows, OBSERVATIONS), _values(task, rows, ACTIONS), _rewards(rows))


def _values(task: Task, rows: RowSource, track: str) -> Iterator[Any]:
    for piece in rows(track):
        yield from task.codecs[track].values(piece)


def _rewards(rows: RowSource) -> Iterator[float]:
    for piece in rows(ACTIONS):
        yield from piece.packed[REWARD].tolist()
