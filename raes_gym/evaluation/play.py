"""Plays trials through the machine. Whatever goes wrong in one ends that episode, and the next begins.

Of n slots, slot r plays trials r, r + n, and so on, in row r of the policy. A plain policy is one row.
All running rows decide together, so a row whose episode ends within a chunk waits for the others: no episode
depends on its neighbours.
"""

import reprlib
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from raes_gym.core.batches import Indices, take, unstack
from raes_gym.core.codec import take_actions
from raes_gym.core.endings import Ending, Outcome, fault
from raes_gym.core.errors import ActionRefused
from raes_gym.envs.above_view import WrappedRows
from raes_gym.episodes.task import ACTIONS
from raes_gym.evaluation.chunks import steps_of_batch, steps_of_chunk
from raes_gym.evaluation.input_notes import ABOVE_VIEW, MaskNotes, text_of_wrappers
from raes_gym.evaluation.policies.loaded_policy import (
    MASKS,
    POLICY_FAILURES,
    PolicyLost,
    PreparedPolicy,
    failure_text,
)
from raes_gym.evaluation.stopwatch import Stopwatch
from raes_gym.runs.request import PlannedTrial
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.single_slot import SingleSlot, Transition


def play(slots: EpisodeSlots, policy: PreparedPolicy, trials: Sequence[PlannedTrial]) -> None:
    """`slots` has a slot for each row that gets a trial, and is a `SingleSlot` for a plain policy."""
    rows = _OneRow(slots, policy) if isinstance(slots, SingleSlot) else _Rows(slots, policy)
    count = len(slots.all)
    waiting = [deque(trials[slot::count]) for slot in range(count)]
    policy.seed(trials[0].policy_seed)
    while True:
        idle = (~slots.running).nonzero()[0].tolist()
        if starting := {slot: waiting[slot].popleft() for slot in idle if waiting[slot]}:
            rows.start(starting)
        elif len(idle) < len(waiting):
            rows.play_until_an_ending()
        else:
            return


def submit(slot: SingleSlot, action: Any) -> Transition | Outcome:
    """Step for an evaluated participant. If the action is refused or the env raises, returns the outcome."""
    try:
        return slot.step_env(action)
    except ActionRefused as error:
        refused = fault(Ending.INVALID_ACTION, error, f"The policy returned {reprlib.repr(action)}. ")
        slot.abort(slot.all, refused)
        return refused
    except Exception as error:
        if slot.is_running:  # so it was not the env that failed, but the recorder
            raise
        return fault(Ending.SIMULATOR_FAULT, error)


class _Rows:
    """A batched policy. Rows without a slot, and those that are done, are padding."""

    def __init__(self, slots: EpisodeSlots, policy: PreparedPolicy) -> None:
        self._slots = slots
        self._width = policy.width
        self._act, self._reset_policy = policy.act, policy.reset
        self._passes_masks = slots.has_masks and policy.takes_masks
        self._mask_notes = MaskNotes(slots) if slots.simulator.has_masks else None
        self._space = slots.task.codecs[ACTIONS].space
        self._unreset = set(range(self._width))
        self._wrapped = WrappedRows(policy.above, len(slots.all)) if policy.above else None
        self._notes_wrappers = policy.above is not None
        self._move = self._step_and_wrap if self._wrapped else self._step
        self._is_lost = False
        self._policy = policy
        self._stopwatch = Stopwatch(policy, len(slots.all))
        slots.episodes.decision_times = self._stopwatch.times

    def start(self, trials: dict[int, PlannedTrial]) -> None:
        self._stopwatch.clear([*trials])
        self._reset_envs(trials)
        if self._wrapped:
            self._wrap(self._wrapped, np.array([*trials]), trials)
        if self._mask_notes:
            self._mask_notes.forget(trials)
        if not (trials := {slot: trial for slot, trial in trials.items() if self._slots.running[slot]}):
            return
        if self._notes_wrappers and self._policy.above:  # once, as all episodes here have the same
            self._slots.episodes.note(next(iter(trials)), ABOVE_VIEW, text_of_wrappers(self._policy.above))
            self._notes_wrappers = False
        if self._is_lost:
            self._policy.seed(next(iter(trials.values())).policy_seed)
            self._is_lost = False
        if self._reset_policy:
            try:
                self._reset_policy(*self._reset_arguments(trials))
            except POLICY_FAILURES as error:
                self._fail(np.array([*trials]), error)

    def play_until_an_ending(self) -> None:
        active = self._slots.running.nonzero()[0]
        # Padding repeats a running row, so that a policy never meets an observation that no episode has.
        shown = np.full(self._width, active[0])
        shown[active] = active
        stopwatch, clock = self._stopwatch, self._policy.clock
        stopwatch.follow(active)
        advance = self._step_chunk if self._policy.chunked else self._move
        goes_on = True
        while goes_on:
            try:
                observations, masks = self._inputs(shown)
            except Exception as error:  # from the env's own masks
                self._slots.abort(active, fault(Ending.SIMULATOR_FAULT, error))
                return
            began = clock()
            try:
                actions = self._act(observations, **masks)
            except POLICY_FAILURES as error:
                stopwatch.charge(clock() - began)
                self._blame(active, error)
                return
            if late := stopwatch.charge(clock() - began):
                for slot, reason in late.items():
                    self._slots.abort(np.array([slot]), Outcome(Ending.PARTICIPANT_FAULT, detail=reason))
                if len(in_time := active[self._slots.running[active]]):
                    advance(in_time, actions)
                return
            goes_on = advance(active, actions)

    def _reset_envs(self, trials: dict[int, PlannedTrial]) -> None:
        # A failure names no slot, so resets go one by one unless they can be repeated so.
        if len(trials) > 1 and self._slots.simulator.repeats_resets:
            numbers, seeds, _ = zip(*trials.values(), strict=True)
            try:
                self._slots.reset(np.array([*trials]), seeds, None, numbers)
                return
            except Exception:
                pass
        for slot, trial in trials.items():
            self._slots.reset(np.array([slot]), [trial.seed], None, [trial.number])

    def _reset_arguments(self, trials: dict[int, PlannedTrial]) -> tuple[Any, ...]:
        # Padding is reset once, so that a policy with state for each row has some for all of them.
        padding, self._unreset = sorted(self._unreset.difference(trials)), set()
        seeds = [trial.policy_seed for trial in trials.values()] + [0] * len(padding)
        return np.array([*trials, *padding]), seeds

    def _inputs(self, shown: Indices) -> tuple[Any, dict[str, Any]]:
        masks = {MASKS: self._masks(shown)} if self._passes_masks else {}
        return self._wrapped.batch(shown) if self._wrapped else self._slots.observe(shown), masks

    def _masks(self, shown: Indices) -> Any:
        masks = self._slots.action_masks(shown)
        if self._mask_notes:
            self._mask_notes.note(shown, masks)
        return masks

    def _step_and_wrap(self, active: Indices, batch: Any) -> bool:
        assert self._wrapped
        self._step(active, batch)
        self._wrap(self._wrapped, active, {})
        return bool(self._slots.running[active].all())

    def _wrap(self, rows: WrappedRows, slots: Indices, starting: dict[int, PlannedTrial]) -> None:
        """Hand the newest observations to the wrappers above the view, which are the participant's."""
        slots = slots[self._slots.running[slots]]
        for slot, seen in zip(slots.tolist(), self._views(rows, slots) if len(slots) else (), strict=True):
            try:
                if slot in starting:
                    rows.start(slot, seen, starting[slot].policy_seed)
                else:
                    rows.advance(slot, seen)
            except Exception as error:
                self._fail(np.array([slot]), error)

    def _views(self, rows: WrappedRows, slots: Indices) -> list[Any]:
        return unstack(rows.view_space, self._slots.observe(slots))

    def _blame(self, active: Indices, error: BaseException) -> None:
        """End the episodes whose observation alone makes the policy raise; if none does, all that run.

        A policy with state is not asked again, as the call that raised may have advanced it.
        """
        asks_again = self._reset_policy is None and not isinstance(error, PolicyLost)
        if asks_again and len(active) > 1:
            for slot in active[self._slots.running[active]]:
                observations, masks = self._inputs(np.full(self._width, slot))
                try:
                    self._act(observations, **masks)
                except POLICY_FAILURES as own:
                    self._fail(np.array([slot]), own)
                    if isinstance(own, PolicyLost):
                        return
        if self._slots.running[active].all():
            self._fail(active, error)

    def _fail(self, slots: Indices, error: BaseException) -> None:
        if isinstance(error, PolicyLost):
            slots, self._unreset, self._is_lost = self._slots.all, set(range(self._width)), True
        self._slots.abort(slots, Outcome(Ending.PARTICIPANT_FAULT, detail=failure_text(error)))

    def _step_chunk(self, active: Indices, chunk: Any) -> bool:
        """Returns whether all go on."""
        try:
            steps = self._steps_of(chunk)
        except ActionRefused as error:
            self._refuse(active, error)
            return False
        moving = active
        for batch in steps:
            if not self._move(moving, batch) and not len(moving := moving[self._slots.running[moving]]):
                break
        return len(moving) == len(active)

    def _steps_of(self, chunk: Any) -> list[Any]:
        return steps_of_batch(self._space, chunk, self._policy.horizon)

    def _step(self, active: Indices, batch: Any) -> bool:
        """Returns whether all go on."""
        try:
            actions = take_actions(self._space, batch, active, self._width)
        except ActionRefused as error:  # the batch as a whole has the wrong form
            self._refuse(active, error)
            return False
        try:
            step = self._slots.step(active, actions)
        except ActionRefused:
            self._step_the_admitted(active, actions)
            return False
        self._refuse_what_the_env_did(step.errors)
        return not (step.outcomes or step.errors)

    def _step_the_admitted(self, active: Indices, actions: Any) -> None:
        """Refuse the bad rows, and step the rest together, as a vector env needs."""
        for row in range(len(active)):
            try:
                self._slots.admit(active[[row]], take(self._space, actions, np.array([row])))
            except ActionRefused as error:
                self._refuse(active[[row]], error)
        if len(rows := self._slots.running[active].nonzero()[0]):
            try:
                step = self._slots.step(active[rows], take(self._space, actions, rows))
            except ActionRefused as error:
                self._refuse(active[rows], error)
            else:
                self._refuse_what_the_env_did(step.errors)

    def _refuse_what_the_env_did(self, errors: dict[int, Exception]) -> None:
        for slot, error in errors.items():
            if isinstance(error, ActionRefused):
                self._refuse(np.array([slot]), error)

    def _refuse(self, slots: Indices, error: ActionRefused) -> None:
        self._slots.abort(slots, fault(Ending.INVALID_ACTION, error))


class _OneRow(_Rows):
    """A plain policy, which takes and gives single values."""

    _slots: SingleSlot

    def _reset_envs(self, trials: dict[int, PlannedTrial]) -> None:
        self._policy.seed(trials[0].policy_seed)
        self._observation, _ = self._slots.reset_env(trials[0].seed, trial=trials[0].number)

    def _reset_arguments(self, trials: dict[int, PlannedTrial]) -> tuple[Any, ...]:
        return (trials[0].policy_seed,)

    def _inputs(self, shown: Indices) -> tuple[Any, dict[str, Any]]:
        masks = {MASKS: self._masks(shown)[0]} if self._passes_masks else {}
        return self._wrapped.latest[0] if self._wrapped else self._observation, masks

    def _views(self, rows: WrappedRows, slots: Indices) -> list[Any]:
        return [self._observation]

    def _steps_of(self, chunk: Any) -> list[Any]:
        return steps_of_chunk(self._space, chunk, self._policy.horizon)

    def _step(self, active: Indices, batch: Any) -> bool:
        result = submit(self._slots, batch)
        if isinstance(result, Outcome):
            return False
        self._observation = result[0]
        return not (result[2] or result[3])
