"""Plays trials through the machine. Whatever goes wrong in one ends that episode, and the next begins.

Row r of a policy plays trials r, r + width, and so on. A plain policy is one row.
"""

import reprlib
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from raes_gym.core.batches import Indices, take
from raes_gym.core.codec import take_actions
from raes_gym.core.endings import Ending, Outcome, fault
from raes_gym.core.errors import ActionRefused
from raes_gym.episodes.task import ACTIONS
from raes_gym.evaluation.policies.loading import LoadedPolicy
from raes_gym.evaluation.policies.process_state import seed_globals
from raes_gym.runs.request import PlannedTrial
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.single_slot import SingleSlot, Transition


def play(slots: EpisodeSlots, policy: LoadedPolicy, trials: Sequence[PlannedTrial]) -> None:
    """`slots` has a slot for each row that gets a trial, and is a `SingleSlot` for a plain policy."""
    rows = _OneRow(slots, policy) if isinstance(slots, SingleSlot) else _Rows(slots, policy)
    waiting = [deque(trials[slot :: policy.width]) for slot in range(len(slots.all))]
    seed_globals(trials[0].policy_seed)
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

    def __init__(self, slots: EpisodeSlots, policy: LoadedPolicy) -> None:
        self._slots = slots
        self._width = policy.width
        self._act, self._reset_policy = policy.act, policy.reset
        self._passes_masks = slots.has_masks and policy.takes_masks
        self._space = slots.task.codecs[ACTIONS].space
        self._padding = list(range(len(slots.all), self._width))

    def start(self, trials: dict[int, PlannedTrial]) -> None:
        self._reset_envs(trials)
        if self._reset_policy:
            try:
                self._reset_policy(*self._reset_arguments(trials))
            except Exception as error:
                self._slots.abort(np.array([*trials]), fault(Ending.PARTICIPANT_FAULT, error))

    def play_until_an_ending(self) -> None:
        active = self._slots.running.nonzero()[0]
        # Padding repeats a running row, so that a policy never meets an observation that no episode has.
        shown = np.full(self._width, active[0])
        shown[active] = active
        goes_on = True
        while goes_on:
            try:
                observations, masks = self._inputs(shown)
            except Exception as error:  # from the env's own masks
                self._slots.abort(active, fault(Ending.SIMULATOR_FAULT, error))
                return
            try:
                actions = self._act(observations, **masks)
            except Exception as error:
                self._blame(active, error)
                return
            goes_on = self._step(active, actions)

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
        padding, self._padding = self._padding, []
        seeds = [trial.policy_seed for trial in trials.values()] + [0] * len(padding)
        return np.array([*trials, *padding]), seeds

    def _inputs(self, shown: Indices) -> tuple[Any, dict[str, Any]]:
        masks = {"action_masks": self._slots.action_masks(shown)} if self._passes_masks else {}
        return self._slots.observe(shown), masks

    def _blame(self, active: Indices, error: Exception) -> None:
        """End the episodes whose observation alone makes the policy raise; if none does, all that run.

        A policy with state is not asked again, as the call that raised may have advanced it.
        """
        if self._reset_policy is None and len(active) > 1:
            for slot in active:
                observations, masks = self._inputs(np.full(self._width, slot))
                try:
                    self._act(observations, **masks)
                except Exception as own:
                    self._slots.abort(np.array([slot]), fault(Ending.PARTICIPANT_FAULT, own))
        if self._slots.running[active].all():
            self._slots.abort(active, fault(Ending.PARTICIPANT_FAULT, error))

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
            for row in range(len(active)):
                self._step_one_row(active[[row]], take(self._space, actions, np.array([row])))
            return False
        self._refuse_what_the_env_did(step.errors)
        return not (step.outcomes or step.errors)

    def _step_one_row(self, slot: Indices, action: Any) -> None:
        try:
            self._refuse_what_the_env_did(self._slots.step(slot, action).errors)
        except ActionRefused as error:
            self._refuse(slot, error)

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
        seed_globals(trials[0].policy_seed)
        self._observation, _ = self._slots.reset_env(trials[0].seed, trial=trials[0].number)

    def _reset_arguments(self, trials: dict[int, PlannedTrial]) -> tuple[Any, ...]:
        return (trials[0].policy_seed,)

    def _inputs(self, shown: Indices) -> tuple[Any, dict[str, Any]]:
        masks = {"action_masks": self._slots.action_masks(shown)[0]} if self._passes_masks else {}
        return self._observation, masks

    def _step(self, active: Indices, batch: Any) -> bool:
        result = submit(self._slots, batch)
        if isinstance(result, Outcome):
            return False
        self._observation = result[0]
        return not (result[2] or result[3])
