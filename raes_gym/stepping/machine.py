"""A simulator's slots under bounds and a recorder: what the vector env and evaluation share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, blank, put, take
from raes_gym.core.codec import REWARD, pack_actions
from raes_gym.core.endings import SUCCESS_KEYS, Ending, Outcome, outcome_of_step, success_in
from raes_gym.core.infos import Infos, info_of_row, only_keys, take_infos
from raes_gym.core.leaves import Texts
from raes_gym.episodes.entry import options_to_text
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import ACTIONS, Task
from raes_gym.stepping.simulator import Simulator
from raes_gym.wrappers.batch_log import log_batch
from raes_gym.wrappers.faults import UNSTABLE, cut_by_failed_reset, describe

_RESET = Outcome(Ending.RESET)


class Moves(NamedTuple):
    """What a step gave the participant. The arrays have a row for every slot, zero for those not stepped."""

    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    moved: Indices  # the slots whose simulator took the step, one for each row of `infos`
    infos: Infos
    error: Exception | None  # what an env raised. Its slot has ended, and all others have stepped.


class Slots:
    """Resets and steps the slots that it is told to. `open_recorder` is called at the first reset."""

    def __init__(
        self,
        simulator: Simulator,
        task: Task,
        open_recorder: Callable[[], Recorder] | None,
        max_steps: int | None = None,
    ) -> None:
        self.simulator = simulator
        self.task = task
        self.rules = task.rules if task.bounds else None
        self.ledger = self.rules.ledger(simulator.num_envs) if self.rules else None
        self.running = np.zeros(simulator.num_envs, bool)
        self.recorder: Recorder | None = None
        self._open_recorder = open_recorder
        self._max_steps = max_steps
        self._steps = np.zeros(simulator.num_envs, np.int64)
        self._actions = task.codecs[ACTIONS]
        self._latest = blank(simulator.observation_space, simulator.num_envs)

    def observe(self, slots: Indices) -> Any:
        """A new batch of what the participant now sees in `slots`."""
        observations = take(self.simulator.observation_space, self._latest, slots)
        return self.ledger.observe(slots, observations) if self.ledger else observations

    def reset(
        self,
        slots: Indices,
        seeds: Sequence[int | None],
        options: dict[str, Any] | None = None,
        trials: Sequence[int] | None = None,
    ) -> Infos:
        if self.recorder is None and self._open_recorder:
            self.recorder = self._open_recorder()
        if self.recorder:
            self.recorder.pace()
        noted = options_to_text(options)
        try:
            observations, infos, generators = self.simulator.reset(slots, seeds, options)
        except BaseException as error:
            self.end(slots, cut_by_failed_reset(error))
            raise
        if np.count_nonzero(self.running[slots]):
            self.end(slots, _RESET)
        if self.recorder:
            self.recorder.begin(slots.tolist(), seeds, generators, noted, trials)
            log_batch(self.recorder, slots, observations, infos, {})
        put(self.simulator.observation_space, self._latest, slots, observations)
        self.running[slots] = True
        if self._max_steps:
            self._steps[slots] = 0
        if self.ledger:
            self.ledger.open(slots)
        return self._visible(infos)

    def check(self, slots: Indices, actions: Any, texts: Texts) -> NDArray[Any]:
        """The packed actions, or `ActionRefused`. Changes nothing."""
        acted = pack_actions(self._actions, actions, len(slots), texts)
        if self.ledger:
            self.ledger.check(slots, actions)
        return acted

    def step(self, slots: Indices, actions: Any) -> Moves:
        """Step running slots. `ActionRefused` comes before any slot moves."""
        if self.recorder:
            self.recorder.pace()
        texts: Texts = {}
        acted = self.check(slots, actions, texts)
        width = len(self.running)
        paid, ends, cuts = np.zeros(width), np.zeros(width, bool), np.zeros(width, bool)
        if self.ledger and self.rules:
            if overspent := self.ledger.charge(slots, actions):
                outcomes = {
                    slot: Outcome(Ending.BUDGET_EXHAUSTED, budget=name) for slot, name in overspent.items()
                }
                rows = self._end_unmoved(slots, outcomes, acted, texts, cuts)
                slots, acted, actions = slots[rows], acted[rows], take(self._actions.space, actions, rows)
            actions = self.rules.to_simulator(actions)
        if not len(slots):
            return Moves(paid, ends, cuts, slots, [], None)
        observations, rewards, terminated, truncated, infos, faults = self.simulator.step(slots, actions)
        space = self.simulator.observation_space
        if faults:
            outcomes = {
                int(slots[row]): Outcome(
                    Ending.SIMULATOR_FAULT, detail=describe(error) if error else UNSTABLE
                )
                for row, error in faults.items()
            }
            rows = self._end_unmoved(slots, outcomes, acted, texts, cuts)
            slots, acted, rewards = slots[rows], acted[rows], rewards[rows]
            terminated, truncated = terminated[rows], truncated[rows]
            observations, infos = take(space, observations, rows), take_infos(infos, rows)
        if self.recorder and len(slots):
            acted[REWARD] = rewards
            log_batch(self.recorder, slots, observations, infos, texts, slots, acted)
        put(space, self._latest, slots, observations)
        if self.rules is None or self.rules.shows_reward:
            paid[slots] = rewards
        ends[slots] = terminated
        cuts[slots] = self._settle(slots, terminated, truncated, infos)
        return Moves(paid, ends, cuts, slots, self._visible(infos), next(filter(None, faults.values()), None))

    def end(self, slots: Indices, outcome: Outcome) -> None:
        """End the episodes that run in `slots`."""
        for slot in slots[self.running[slots]].tolist():
            self._end_one(slot, outcome)

    def close(self) -> None:
        """Close the recorder, but not the simulator."""
        self.end(np.arange(len(self.running)), Outcome(Ending.INTERRUPTED))
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.close()

    def _settle(self, slots: Indices, terminated: Any, truncated: Any, infos: Infos) -> Any:
        """End what this step ends, and return `truncated` as the participant gets it."""
        over = terminated | truncated
        spent = self.ledger.spent(slots) if self.ledger else {}
        if spent:
            over[slots.searchsorted(list(spent))] = True
        if self._max_steps:
            self._steps[slots] += 1
            over |= self._steps[slots] >= self._max_steps
        rows = over.nonzero()[0]
        if not len(rows):
            return truncated
        silent = isinstance(infos, dict) and infos.keys().isdisjoint(SUCCESS_KEYS)
        ending = zip(
            *(each.tolist() for each in (rows, slots[rows], terminated[rows], truncated[rows])), strict=True
        )
        for row, slot, ended, cut in ending:
            success = None if silent else success_in(info_of_row(infos, row, SUCCESS_KEYS))
            self._end_one(slot, outcome_of_step(ended, cut, spent.get(slot), success))
        return truncated | (over & ~terminated) if spent or self._max_steps else truncated

    def _end_one(self, slot: int, outcome: Outcome) -> None:
        self.running[slot] = False
        if self.recorder:
            self.recorder.end(slot, outcome, self.ledger.used(slot) if self.ledger else None)

    def _end_unmoved(
        self,
        slots: Indices,
        outcomes: dict[int, Outcome],
        acted: NDArray[Any],
        texts: Texts,
        cuts: NDArray[Any],
    ) -> Indices:
        """End slots whose action did not count, and return the rows of the others."""
        for slot, outcome in outcomes.items():
            action = self._actions.to_text(acted[slots.searchsorted(slot)].tobytes(), texts)
            self._end_one(slot, outcome._replace(unapplied_action=action))
            cuts[slot] = True
        return np.flatnonzero(self.running[slots])

    def _visible(self, infos: Infos) -> Infos:
        return only_keys(infos, self.rules.visible_info_keys) if self.rules else infos
