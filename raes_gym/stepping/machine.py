"""The one machine: the rules of an episode, for any number of slots. Every interface is an adapter over it.

A step is a transaction: `admit` checks and prices it, the simulator moves, and `commit` records it in one
write. Whatever cuts in between leaves the step absent, and `abort` ends the episodes that may have moved.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core import termination
from raes_gym.core.action_forms import Form, conventional, forms_of_rows
from raes_gym.core.batches import Indices, as_array, blank, blank_value, in_arrays, put, stack, take
from raes_gym.core.codec import REWARD, pack_actions
from raes_gym.core.endings import SUCCESS_KEYS, Ending, Outcome, fault, outcome_of_step, success_in
from raes_gym.core.errors import ActionRefused, EpisodeNotRunning, describe
from raes_gym.core.infos import Infos, info_of_row, only_keys, successful_rows, take_infos
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.entry import RESET_RAISED, options_to_text
from raes_gym.episodes.log import Log
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.stepping.open_episodes import OpenEpisodes
from raes_gym.stepping.simulator import ResetResult, Simulator, StepResult, misfit

UNSTABLE = "MuJoCo went unstable and reset itself."
INTERRUPTED = Outcome(Ending.INTERRUPTED)


class Admitted(NamedTuple):
    """Checked actions, with a row for each of `slots`. Those that would overspend are left out."""

    slots: Indices
    actions: Any  # as the simulator takes them
    packed: NDArray[Any]
    texts: Texts
    forms: list[Form]
    use: NDArray[np.float64] | None  # once they are charged
    overspent: dict[int, Outcome]  # by slot


class Step(NamedTuple):
    """What a step gave the participant. The arrays have a row for every slot, zero for those not stepped."""

    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    moved: Indices  # the slots whose simulator took the step, one for each row of `infos`
    infos: Infos
    outcomes: dict[int, Outcome]  # by slot: the episodes that ended
    errors: dict[int, Exception]  # by slot: what its env raised. After an `ActionRefused`, it still runs.


class EpisodeSlots:
    """Owns the running episodes of a simulator's slots: their steps, budgets, last observations and log.

    Args:
        new_log: Makes the recorder, at the first reset.
        max_steps: Truncates episodes. It may be changed between them.
        transparent: For a wrapper: actions pass in the form given, and no observations are held.
    """

    def __init__(
        self,
        task: Task,
        simulator: Simulator,
        new_log: Callable[[], Log] | None,
        max_steps: int | None = None,
        *,
        transparent: bool = False,
    ) -> None:
        self.task = task
        self.simulator = simulator
        self.max_steps: float = math.inf if max_steps is None else max_steps
        self.rules = task.rules if task.bounds else None
        self.ledger = self.rules.ledger if self.rules else None
        self.visible_info_keys = self.rules.visible_info_keys if self.rules else None
        self.episodes = OpenEpisodes(task, simulator.num_envs, new_log)
        self.running = self.episodes.running
        self.all = np.arange(simulator.num_envs)
        self._transparent = transparent
        # An env with a Discrete space of its own class may index by nothing but Python's integers.
        space = simulator.action_space
        self._sends_ints = isinstance(space, spaces.Discrete) and type(space) is not spaces.Discrete
        self._observations, self._actions = task.codecs[OBSERVATIONS], task.codecs[ACTIONS]
        self._latest = None if transparent else blank(simulator.observation_space, simulator.num_envs)
        self._budget_steps = self.ledger.last_step if self.ledger else math.inf

    # What an adapter calls where the machine drives the simulator.

    def reset(
        self,
        slots: Indices,
        seeds: Sequence[int | None],
        options: dict[str, Any] | None = None,
        trials: Sequence[int] | None = None,
    ) -> Infos:
        """Raises what the env raises, unless that is for a single trial, which then ends as a fault."""
        self.prepare_reset()
        noted = options_to_text(options)  # now, as an env may change them
        try:
            self.episodes.in_flight = slots
            return self.open(slots, self.simulator.reset(slots, seeds, options), seeds, noted, trials)
        except BaseException as error:
            if not self._failed_reset(slots, seeds, trials, error):
                raise
            return [{}]

    def step(self, slots: Indices, actions: Any) -> Step:
        """Step running slots. `ActionRefused` is raised before any moves; the env's errors are returned."""
        admitted = self.admit(slots, actions)
        moving = admitted.slots
        try:
            self.episodes.in_flight = moving
            try:
                result = self.simulator.step(moving, admitted.actions) if len(moving) else None
            except Exception as error:
                return self.commit(admitted, self._blamed(error) if len(moving) == 1 else error)
            return self.commit(admitted, result)
        except BaseException as error:
            self.abort_unrecorded(describe(error))
            raise

    # The transaction.

    def prepare_reset(self) -> None:
        self.abort_unrecorded()
        self.episodes.prepare_log(self._watch)

    def open(
        self,
        slots: Indices,
        first: ResetResult,
        seeds: Sequence[int | None],
        options: str | None = None,
        trials: Sequence[int] | None = None,
    ) -> Infos:
        """Row zero. Returns the infos that the participant gets."""
        texts: Texts = {}
        observed, infos = self._take_in(slots, first.observations, first.infos, texts)
        self.episodes.open(slots, (observed, infos, texts), seeds, first.generators, options, trials)
        return self._visible(first.infos)

    def admit(self, slots: Indices, actions: Any) -> Admitted:
        """Check and price actions, or raise `ActionRefused`. It changes nothing."""
        episodes = self.episodes
        if episodes.in_flight is not None:
            self.abort_unrecorded()
        if 0 in self.running.take(slots).tobytes():  # quicker than `all`
            raise not_running(int(slots[self.running[slots].argmin()]))
        if episodes.log:
            episodes.log.throttle()
        return self.price(slots, actions)

    def check(self, slots: Indices, actions: Any, texts: Texts) -> NDArray[Any]:
        """The packed actions, or `ActionRefused`. It reads no state: `slots` only name the rows."""
        packed = pack_actions(self._actions, actions, len(slots), texts)
        if self.ledger and len(slots):
            self.ledger.check_batch(slots, in_arrays(self._actions.space, actions))
        return packed

    def price(self, slots: Indices, actions: Any) -> Admitted:
        """The part of `admit` that looks at the actions."""
        episodes, count, space = self.episodes, len(slots), self._actions.space
        texts: Texts = {}
        packed, actions = self.check(slots, actions, texts), self._for_env(actions)
        use, overspent = None, {}
        if self.ledger and self.rules and count:
            use = np.array(self.ledger.price(episodes.use[:, slots], in_arrays(space, actions), count))
            if over := self.ledger.overspent_rows(use):
                for row, budget in over.items():
                    spent = Outcome(Ending.BUDGET_EXHAUSTED, budget=budget)
                    overspent[int(slots[row])] = self._unapplied(spent, packed[row], texts)
                rows = np.delete(np.arange(count), list(over))
                slots, packed, use = slots[rows], packed[rows], use[:, rows]
                actions = take(space, actions, rows)
        forms = forms_of_rows(space, actions, len(slots))
        actions = self._to_simulator(actions) if self.rules and len(slots) else actions
        return Admitted(slots, actions, packed, texts, forms, use, overspent)

    def commit(self, admitted: Admitted, result: StepResult | Exception | None) -> Step:
        """Charge and log a step, and end the episodes that it ends.

        `result` is what the simulator gave, what it raised as a whole, or None if no slot was to move.
        """
        slots, _, packed, texts, forms, priced, overspent = admitted
        episodes, use = self.episodes, self.episodes.use
        outcomes = dict(overspent)
        errors: dict[int, Exception] = {}
        if not isinstance(result, StepResult):
            if result is not None:  # nothing says which slot is to blame, so no action is
                errors = dict.fromkeys(slots.tolist(), result)
                outcomes |= dict.fromkeys(errors, fault(Ending.SIMULATOR_FAULT, result))
            episodes.end(outcomes)
            return self._step_of(slots[:0], None, outcomes, errors)
        episodes.lacks_last_observations = result.lacks_last_observations
        episodes.take_forms(slots, forms)
        if priced is not None:
            use = use.copy()
            use[:, slots] = priced
        if result.faults:
            for row, error in result.faults.items():
                slot = int(slots[row])
                if error is not None:
                    errors[slot] = error
                if isinstance(error, ActionRefused):  # the env has not moved
                    use[:, slot] = episodes.use[:, slot]
                else:
                    outcomes[slot] = self._unapplied(_simulator_fault(error), packed[row], texts)
            rows = np.delete(np.arange(len(slots)), list(result.faults))
            slots, packed, result = slots[rows], packed[rows], self._rows_of(result, rows)
        steps = episodes.steps.take(slots) + 1
        successful = successful_rows(result.infos)
        outcomes |= self._outcomes(slots, steps, result)
        observed, infos = self._take_in(slots, result.observations, result.infos, texts)
        logged = None
        if episodes.log and len(slots):
            packed[REWARD] = result.rewards
            logged = episodes.numbers.take(slots).tobytes(), observed, packed.tobytes(), infos, texts
        episodes.advance(
            slots, logged, steps, use, slots[successful].tolist() if successful else (), outcomes
        )
        return self._step_of(slots, result, outcomes, errors)

    def abort(self, slots: Indices, outcome: Outcome) -> None:
        """End the episodes that run in `slots`. Apart from a step and a reset, nothing else ends one."""
        self.abort_unrecorded()
        self.episodes.end(dict.fromkeys(slots[self.running[slots]].tolist(), outcome))

    def abort_unrecorded(self, detail: str | None = None) -> None:
        """End the episodes whose env may have moved with no record of it."""
        if (slots := self.episodes.in_flight) is not None:
            cut = Outcome(Ending.INTERRUPTED, detail=detail or "A step or reset was cut short.")
            self.episodes.end(dict.fromkeys(slots[self.running[slots]].tolist(), cut))

    def close(self) -> None:
        """End what runs as interrupted, and seal the log. The simulator stays open."""
        self.abort(self.all, INTERRUPTED)
        if self.episodes.log:
            self.episodes.log.close()
        termination.was_closed(self)

    def _watch(self, log: Log) -> None:
        if log.origins is not None:  # a recording, which has no driver to finish it
            termination.close_at_termination(self)

    # What the participant has.

    def observe(self, slots: Indices) -> Any:
        """A new batch of what the participant now sees in `slots`."""
        observations = take(self.simulator.observation_space, self._latest, slots)
        return self.ledger.observe(self._use_of(slots), observations) if self.ledger else observations

    @property
    def all_running(self) -> bool:
        return self.episodes.all_running

    @property
    def has_masks(self) -> bool:
        return self.ledger is not None or self.simulator.has_masks

    def action_masks(self, slots: Indices) -> NDArray[np.bool_]:
        """What both the scenario and the env itself allow now, with a row for each of `slots`."""
        own = None
        if self.simulator.has_masks:
            found = self.simulator.get_attr("action_masks", slots.tolist())
            own = np.array([_flat_mask(each() if callable(each) else each) for each in found])
        if self.ledger:
            return self.ledger.action_masks(self._use_of(slots), own)
        if own is not None:
            return own
        implied = self.task.rules.ledger
        return implied.action_masks(np.zeros((len(implied.unused), len(slots))))

    def _use_of(self, slots: Indices) -> NDArray[np.float64]:
        return self.episodes.use[:, slots]

    # The rules.

    def outcome_after(
        self, steps: int, terminated: bool, truncated: bool, success: bool | None, is_cut: bool = False
    ) -> Outcome | None:
        """How an episode ends at its step number `steps`, or None if it goes on."""
        spent = self.ledger.last_step_budget if self.ledger and steps >= self._budget_steps else None
        if terminated or truncated or spent or is_cut or steps >= self.max_steps:
            return outcome_of_step(terminated, truncated, spent, success)
        return None

    @property
    def step_limit(self) -> float:
        """Before this step, only the env's flags can end an episode."""
        return min(self.max_steps, self._budget_steps)

    def _outcomes(self, slots: Indices, steps: NDArray[Any], result: StepResult) -> dict[int, Outcome]:
        has_limit = self.ledger or self.max_steps < math.inf
        if not (has_limit or 1 in result.terminated.tobytes() or 1 in result.truncated.tobytes()):
            return {}
        due = result.terminated | result.truncated
        if has_limit:
            due |= steps >= self.step_limit
        rows, infos = due.nonzero()[0].tolist(), result.infos
        if not rows:
            return {}
        is_silent = isinstance(infos, dict) and infos.keys().isdisjoint(SUCCESS_KEYS)
        outcomes = {}
        for row in rows:
            success = None if is_silent else success_in(info_of_row(infos, row, SUCCESS_KEYS))
            terminated, truncated = result.terminated.item(row), result.truncated.item(row)
            if outcome := self.outcome_after(steps.item(row), terminated, truncated, success):
                outcomes[slots.item(row)] = outcome
        return outcomes

    def _failed_reset(
        self, slots: Indices, seeds: Sequence[int | None], trials: Sequence[int] | None, error: BaseException
    ) -> bool:
        """Returns whether the failure became an episode. A planned trial always has one."""
        if not trials and self.episodes.in_flight is not None:  # where no episode runs, nothing else tells
            self.episodes.note_change(slots[~self.running[slots]].tolist(), "a reset that did not finish")
        # Not as `reset`, after which RAES expects another episode.
        self.abort_unrecorded(f"The next reset raised {describe(error)}")
        if not (trials and len(slots) == 1 and isinstance(error, Exception)):
            return False
        space = self.simulator.observation_space
        self.open(slots, ResetResult(stack(space, [blank_value(space)]), [{}], [None]), seeds, None, trials)
        self.abort(slots, fault(Ending.SIMULATOR_FAULT, error, RESET_RAISED))
        return True

    def _take_in(self, slots: Indices, observations: Any, infos: Infos, texts: Texts) -> tuple[bytes, bytes]:
        """Hold the observations as the latest, and pack them and the infos for the log."""
        if self._latest is not None and len(slots):
            put(self.simulator.observation_space, self._latest, slots, observations)
        if self.episodes.log is None:
            return b"", b""
        try:
            observed = self._observations.batch_bytes(observations, len(slots), texts)
        except MALFORMED as error:
            raise misfit(error) from error
        if not (keys := self.task.info_keys):
            return observed, b""
        chosen = [info_of_row(infos, row, keys) for row in range(len(slots))]
        return observed, self.episodes.pack_infos(chosen, texts)

    def _for_env(self, actions: Any) -> Any:
        if self._transparent:
            return actions
        actions = conventional(self._actions.space, actions, self.simulator.array_form)
        return as_array(actions).tolist() if self._sends_ints and self.rules is None else actions

    def _to_simulator(self, actions: Any) -> Any:
        """The env's actions for those of a scenario's participant."""
        assert self.rules
        actions = self.rules.to_simulator(actions)
        return as_array(actions).tolist() if self._sends_ints else actions

    def _blamed(self, error: Exception) -> StepResult:
        """The result of one slot that raised."""
        space, flags = self.simulator.observation_space, np.zeros(1, bool)
        return StepResult(stack(space, [blank_value(space)]), np.zeros(1), flags, flags, {}, {0: error})

    def _unapplied(self, outcome: Outcome, packed: Any, texts: Texts) -> Outcome:
        return outcome._replace(unapplied_action=self._actions.to_text(packed.tobytes(), texts))

    def _rows_of(self, result: StepResult, rows: Indices) -> StepResult:
        observations = take(self.simulator.observation_space, result.observations, rows)
        flags = result.terminated[rows], result.truncated[rows]
        return StepResult(observations, result.rewards[rows], *flags, take_infos(result.infos, rows), {})

    def _step_of(
        self, moved: Indices, result: StepResult | None, outcomes: dict[int, Outcome], errors: dict[int, Any]
    ) -> Step:
        width = len(self.all)
        is_usual = not (outcomes or self.rules)  # so no flag is set, and nothing is hidden
        if is_usual and result and result.rewards.shape == result.terminated.shape == (width,):
            return Step(result.rewards, result.terminated, result.truncated, moved, result.infos, {}, errors)
        rewards = np.zeros(width)
        if result and (self.rules is None or self.rules.shows_reward):
            rewards[moved] = result.rewards
        ends, cuts = bytearray(width), bytearray(width)
        for slot, outcome in outcomes.items():
            # Whatever ends an episode without terminating it is a truncation to the participant.
            ends[slot], cuts[slot] = outcome.terminated, outcome.truncated or not outcome.terminated
        terminated, truncated = np.frombuffer(ends, bool), np.frombuffer(cuts, bool)
        infos = self._visible(result.infos) if result else []
        return Step(rewards, terminated, truncated, moved, infos, outcomes, errors)

    def _visible(self, infos: Infos) -> Infos:
        return infos if self.visible_info_keys is None else only_keys(infos, self.visible_info_keys)


def _simulator_fault(error: Exception | None) -> Outcome:
    return Outcome(Ending.SIMULATOR_FAULT, detail=UNSTABLE if error is None else describe(error))


def _flat_mask(mask: Any) -> NDArray[np.bool_]:
    """A MultiDiscrete env may give a mask for each component."""
    if isinstance(mask, list | tuple) and mask and np.ndim(mask[0]):
        return np.concatenate([_flat_mask(each) for each in mask])
    return as_array(mask).astype(bool).ravel()


def not_running(slot: int) -> EpisodeNotRunning:
    return EpisodeNotRunning(
        f"No episode is running in slot {slot}. Call reset() first and, where autoreset is "
        "disabled, reset(options={'reset_mask': ended}) after each ending."
    )
