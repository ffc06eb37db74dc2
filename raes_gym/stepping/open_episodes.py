"""The state of the running episodes, and the only writes to it. Each happens wholly or not at all."""

import array
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import setitem
from typing import Any

import numpy as np

from raes_gym.core.action_forms import Form, form_to_text
from raes_gym.core.argument_json import canonical_json, info_to_json
from raes_gym.core.batches import Indices
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.interrupts import atomically
from raes_gym.core.leaves import Texts, text_key
from raes_gym.episodes.entry import ACTION_FORM, GeneratorState, Note, origin_columns
from raes_gym.episodes.log import Log, LoggedEnding, LoggedRows, Origin
from raes_gym.episodes.task import Task

_RESET = Outcome(Ending.RESET)
_MOST_CHANGE_CHARACTERS = 1000
_LOG_ENTRY_BYTES = 256  # what Python adds to each entry of the log


class OpenEpisodes:
    """`at` is ascending slots, or just one as an int, which NumPy indexes sooner.

    `in_flight` holds the slots whose env may be moving unrecorded. The write that records them clears it.
    """

    def __init__(self, task: Task, num_slots: int, new_log: Callable[[], Log] | None) -> None:
        self._running_flags = bytearray(num_slots)  # quicker than NumPy, one slot at a time
        self.running = np.frombuffer(self._running_flags, bool)
        self.steps = np.zeros(num_slots, np.int64)
        self.numbers = np.zeros(num_slots, np.int64)  # of each slot's episode in the log
        self.origins: dict[int, Origin] = {}
        self.changed: dict[int, str] = {}  # what the caller has done to each slot's env
        # These go into the entries of the episodes that end, and are for adapters to set.
        self.call_number: int | None = None
        self.decision_times: Callable[[int], tuple[float, float]] | None = None  # a slot's total and longest
        self.lacks_last_observations = False
        self.in_flight: Indices | None = None
        self.log: Log | None = None
        self._ledger = task.rules.ledger if task.bounds else None
        self.use = np.zeros((len(self._ledger.unused) if self._ledger else 0, num_slots))
        self._task = task
        self._new_log = new_log
        self.opened = 0  # episodes in the log
        self._succeeded: set[int] = set()  # the slots whose episode has reported success at some step
        self._forms: list[Form] = [""] * num_slots
        self._common_form: list[Form] | None = None

    @property
    def all_running(self) -> bool:
        return 0 not in self._running_flags

    def prepare_log(self, on_new: Callable[[Log], None]) -> None:
        """Before a reset. One that follows `close()` gets a new log."""
        if self._new_log and (self.log is None or self.log.closed):
            if self.log:
                self.log.close()  # in case the wait for that was interrupted
            log = self._new_log()
            log.forms = self._forms
            on_new(log)
            self.opened, self.log = 0, log
        if self.log:
            self.log.throttle()

    def pack_infos(self, infos: Sequence[Mapping[str, Any]], texts: Texts) -> bytes:
        """The chosen values of each row's info. A missing one is left out."""
        if self.log is None:
            return b""
        keys = self._task.info_keys
        chosen = [{key: info_to_json(info[key]) for key in keys if key in info} for info in infos]
        self.log.unseen_info_keys.difference_update(*chosen)
        return b"".join([text_key(canonical_json(values), texts) for values in chosen])

    def open(
        self,
        at: Indices | int,
        first_rows: tuple[bytes, bytes, Texts],
        seeds: Sequence[int | None],
        generators: Sequence[GeneratorState],
        options: str | None,
        trials: Sequence[int] | None,
    ) -> None:
        """Begin episodes with their packed observations and infos. Those that ran there end as `reset`."""
        slots = [at] if isinstance(at, int) else at.tolist()
        numbers = range(self.opened, self.opened + len(slots))
        keys = array.array("q", numbers)
        trial_numbers: Sequence[int | None] = trials or (None,) * len(slots)
        begun = [
            (number, slot, trial, options, *origin_columns(seed, generator))
            for number, slot, trial, seed, generator in zip(
                numbers, slots, trial_numbers, seeds, generators, strict=True
            )
        ]
        changes: list[tuple[Any, ...]] = [
            (self.origins.update, zip(slots, begun, strict=True)),
            (setattr, self, "opened", numbers.stop),
            (
                setitem,
                self.numbers,
                at,
                numbers.start if isinstance(at, int) else np.frombuffer(keys, np.int64),
            ),
            (setitem, self.steps, at, 0),
            (setitem, self.running, at, True),
        ]
        if self._ledger:
            changes.append((setitem, self.use, (slice(None), at), 0))
        if self.log and self.log.origins is not None:
            changes.insert(0, (self.log.origins.extend, begun))
        observed, infos, texts = first_rows
        cut = {slot: _RESET for slot in slots if self._running_flags[slot]}
        self._write((keys.tobytes(), observed, b"", infos, texts), cut, self.use, (), changes)

    def advance(
        self,
        at: Indices | int,
        rows: LoggedRows | None,
        steps: Any,
        use: Any,
        succeeded: Sequence[int],
        outcomes: Mapping[int, Outcome],
        *further: tuple[Any, ...],
        in_flight: Indices | None = None,
    ) -> None:
        """Log steps and end episodes. `steps` is for `at`, and `use` for all slots."""
        changes = [(setitem, self.steps, at, steps), (setattr, self, "use", use), *further]
        self._write(rows, outcomes, use, succeeded, changes, in_flight)

    def end(self, outcomes: Mapping[int, Outcome]) -> None:
        self._write(None, outcomes, self.use, (), [])

    def take_forms(self, slots: Iterable[Any], forms: list[Form]) -> None:
        """Actions have these forms from now on: one for each of `slots`, or one for every slot."""
        if forms == self._common_form or self.log is None:
            return
        self._common_form = None
        if is_common := len(forms) == 1:
            slots, forms = range(len(self._forms)), forms * len(self._forms)
        for slot, form in zip(map(int, slots), forms, strict=False):
            if form != self._forms[slot]:
                is_due = self.running[slot] and self.steps[slot]
                notes = [self._note(slot, ACTION_FORM, form_to_text(self._forms[slot]))] if is_due else []
                atomically([(self.log.notes.extend, notes), (setitem, self._forms, slot, form)])
        self._common_form = forms[:1] if is_common else None

    def note(self, slot: int, kind: str, text: str) -> None:
        """Keep a text with the slot's running episode, at its latest step and outside its digest."""
        if self.log and self.running[slot]:
            self.log.notes.append(self._note(slot, kind, text))
            self.log.size += len(text)

    def note_change(self, slots: Sequence[int], what: str) -> None:
        """Every episode that ends in these slots from now on says that their env may have been changed."""
        for slot in slots:
            earlier = self.changed.get(slot, "")
            if what not in earlier and len(earlier) < _MOST_CHANGE_CHARACTERS:
                self.changed[slot] = f"{earlier}, {what}" if earlier else what

    def _note(self, slot: int, kind: str, text: str) -> Note:
        return Note(self.numbers.item(slot), self.steps.item(slot), kind, text)

    def _write(
        self,
        rows: LoggedRows | None,
        outcomes: Mapping[int, Outcome],
        use: Any,
        succeeded: Sequence[int],
        changes: list[Any],
        in_flight: Indices | None = None,
    ) -> None:
        log = self.log
        first: list[tuple[Any, ...]] = []
        if log and rows:
            _, observed, acted, _, texts = rows
            log.size += len(observed) + len(acted) + _LOG_ENTRY_BYTES
            if texts:
                log.size += sum(map(len, texts.values()))
            first.append((log.rows.append, rows))
        if succeeded:
            first.append((self._succeeded.update, succeeded))
        if outcomes:
            if log:
                first.append((log.endings.extend, self._endings(outcomes, use, {*succeeded})))
            first.append((self._succeeded.difference_update, outcomes))
            first += [(setitem, self._running_flags, slot, False) for slot in outcomes]
        atomically([*first, *changes, (setattr, self, "in_flight", in_flight)])
        if outcomes and log and log.unseen_info_keys and any(each.by_step for each in outcomes.values()):
            self._warn_of_unseen_keys(log)

    def _endings(self, outcomes: Mapping[int, Outcome], use: Any, succeeded: set[int]) -> list[LoggedEnding]:
        ledger, now = self._ledger, time.time()
        endings: list[LoggedEnding] = []
        succeeded |= self._succeeded
        for slot in sorted(outcomes):
            outcome = outcomes[slot]
            used = ledger.used(use[:, slot].tolist()) if ledger else None
            total, longest = self.decision_times(slot) if self.decision_times else (None, None)
            is_unknown = (self.lacks_last_observations and (outcome.terminated or outcome.truncated)) or None
            any_success = slot in succeeded or outcome.success
            remarks = self.changed.get(slot), any_success, self.call_number, total, longest, is_unknown
            endings.append((self.origins[slot], outcome, used, now, self._forms[slot], remarks))
        return endings

    def _warn_of_unseen_keys(self, log: Log) -> None:
        unseen, log.unseen_info_keys = sorted(log.unseen_info_keys), set()
        warnings.warn(
            f"A whole episode of {self._task.name!r} had no {' or '.join(map(repr, unseen))} in its info, "
            "so nothing was recorded under that name. Check the spelling.",
            stacklevel=1,
        )
