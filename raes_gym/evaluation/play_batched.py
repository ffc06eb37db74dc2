"""Plays trials side by side for a batched policy: row r plays trials r, r + width, and so on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raes_gym.core.batches import Indices, take
from raes_gym.core.codec import take_actions
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import ActionRefused, describe
from raes_gym.episodes.task import ACTIONS
from raes_gym.evaluation.play import invalid_action, participant_fault, record_failed_reset
from raes_gym.evaluation.policies.loading import LoadedPolicy
from raes_gym.evaluation.policies.process_state import seed_globals
from raes_gym.runs.request import PlannedTrial
from raes_gym.stepping.machine import Slots
from raes_gym.stepping.plain_simulator import PlainSimulator


def play_side_by_side(slots: Slots, participant: LoadedPolicy, trials: Sequence[PlannedTrial]) -> None:
    """`slots` has a slot for each row that gets a trial. Other rows, and those that are done, are padding."""
    seed_globals(trials[0].policy_seed)
    _Rows(slots, participant, trials).play()


class _Rows:
    def __init__(self, slots: Slots, participant: LoadedPolicy, trials: Sequence[PlannedTrial]) -> None:
        self._slots = slots
        self._trials = trials
        self._width = participant.width
        self._act = participant.act
        self._reset_rows = participant.reset
        envs = slots.simulator.envs if isinstance(slots.simulator, PlainSimulator) else []
        self._masks = participant.mask_source(slots.ledger, envs)
        self._space = slots.task.codecs[ACTIONS].space
        self._next = np.arange(len(slots.running))  # the place in `trials` of each slot's next one
        self._padding = list(range(len(slots.running), self._width))

    def play(self) -> None:
        running = self._slots.running
        while self._refill():
            active = np.flatnonzero(running)
            # Padding repeats a running row, so that a policy never meets an observation that no episode has.
            shown = np.full(self._width, active[0])
            shown[active] = active
            while np.count_nonzero(running) == len(active):
                try:
                    actions = self._decide(shown)
                except Exception as error:
                    self._blame(active, error)
                else:
                    self._step(active, actions)

    def _refill(self) -> bool:
        """Start a trial in each idle slot that has one left. Returns whether any slot runs."""
        running = self._slots.running
        while len(idle := np.flatnonzero(~running & (self._next < len(self._trials)))):
            trials = {slot: self._trials[self._next[slot]] for slot in idle.tolist()}
            self._next[idle] += self._width
            self._reset(trials)
            if self._reset_rows:
                # Padding is reset once, so that a policy with state for each row has some for all of them.
                seeds = [trial.policy_seed for trial in trials.values()] + [0] * len(self._padding)
                rows, self._padding = np.array([*trials, *self._padding]), []
                try:
                    self._reset_rows(rows, seeds)
                except Exception as error:
                    self._slots.end(idle, participant_fault(error))
        return bool(running.any())

    def _reset(self, trials: dict[int, PlannedTrial]) -> None:
        # A failure names no slot. The engine's resets can be repeated one by one; an env's may have effects.
        if len(trials) == 1 or not isinstance(self._slots.simulator, PlainSimulator):
            numbers, seeds, _ = zip(*trials.values(), strict=True)
            try:
                self._slots.reset(np.array([*trials]), seeds, None, numbers)
                return
            except Exception as error:
                if len(trials) == 1:
                    assert self._slots.recorder
                    record_failed_reset(self._slots.recorder, *next(iter(trials.items())), error)
                    return
        for slot, trial in trials.items():
            self._reset({slot: trial})

    def _decide(self, shown: Indices) -> Any:
        observations = self._slots.observe(shown)
        if self._masks:
            return self._act(observations, action_masks=self._masks(shown))
        return self._act(observations)

    def _blame(self, active: Indices, error: Exception) -> None:
        """End the episodes whose observation alone makes the policy raise; if none does, all that run.

        A policy with state is not asked again, as the call that raised may have advanced it.
        """
        if self._reset_rows is None:
            for slot in active:
                try:
                    self._decide(np.full(self._width, slot))
                except Exception as own:
                    self._slots.end(np.array([slot]), participant_fault(own))
        if self._slots.running[active].all():
            self._slots.end(active, participant_fault(error))

    def _step(self, active: Indices, batch: Any) -> None:
        slots = self._slots
        try:
            actions = take_actions(self._space, batch, active, self._width)
        except Exception as error:  # the batch as a whole has the wrong form
            slots.end(active, invalid_action(error))
            return
        try:
            try:
                slots.step(active, actions)
            except ActionRefused:
                rows = [row for row in range(len(active)) if self._admits(active, actions, np.array([row]))]
                if rows:
                    slots.step(active[rows], take(self._space, actions, np.array(rows)))
        except Exception as error:  # the simulator failed as a whole
            assert slots.recorder
            slots.recorder.pace()  # raises again if it was the recorder that failed
            slots.end(active, Outcome(Ending.SIMULATOR_FAULT, detail=describe(error)))

    def _admits(self, active: Indices, actions: Any, row: Indices) -> bool:
        try:
            self._slots.check(active[row], take(self._space, actions, row), {})
        except ActionRefused as error:
            self._slots.end(active[row], invalid_action(error))
            return False
        return True
