"""One share of a vector env's slots: a machine under Gymnasium's three autoreset modes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.core.codec import take_actions
from raes_gym.core.infos import Infos, take_infos
from raes_gym.envs.shares.info_columns import FINAL, LATEST, TOTALS, Columns, Tabulator
from raes_gym.envs.source import EnvSource
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.documents import Share
from raes_gym.stepping import env_attributes
from raes_gym.stepping.machine import INTERRUPTED, EpisodeSlots, Step


@dataclass(frozen=True)
class VectorPlan:
    """What all shares of one vector env have in common."""

    source: EnvSource
    num_envs: int
    mode: AutoresetMode
    destination: Destination | None
    info_keys: Sequence[str]
    for_sb3: bool  # its infos are copies, and hold each episode's totals


class VectorResult(NamedTuple):
    """What a reset or step gave, with a row for each slot. The receiver owns it."""

    observations: Any
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: Columns
    last_observations: Any = None  # under `same_step`, with a row for each slot that ended, if any did


class ShareSlots:
    """Plays the slots `rows` of a vector env. Its methods count slots from its own first."""

    def __init__(self, plan: VectorPlan, rows: range, threads: int) -> None:
        simulator = plan.source.simulator(len(rows), threads)
        task = Task.of(simulator, plan.source.scenario, plan.info_keys, first_slot=rows.start)
        self._first_writer: int | None = None
        self._plan, self._rows = plan, rows
        self.machine = EpisodeSlots(task, simulator, self._new_recorder if plan.destination else None)
        self.machine.episodes.call_number = 1  # always that of the next call, which may be `close`
        shown = self.machine.rules or simulator
        self.observation_space, self.action_space = shown.observation_space, shown.action_space
        self._all = self.machine.all
        self._opens_next_step = plan.mode is AutoresetMode.NEXT_STEP
        self._opens_at_once = plan.mode is AutoresetMode.SAME_STEP
        self._table = Tabulator(len(rows), copies=plan.for_sb3)
        self._totals = _Totals(self.machine) if plan.for_sb3 else None

    def begin_recording(self, first_writer: int | None) -> int:
        """Before the first reset of one of several shares. Returns the number of the first one's writer."""
        self._first_writer = first_writer
        self.machine.prepare_reset()
        recorder = self.machine.episodes.log
        assert isinstance(recorder, Recorder)
        return recorder.writer_number

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> VectorResult:
        """`slots` may be empty."""
        columns: Columns = {}
        try:
            if len(slots):
                self._table.add(columns, LATEST, (slots, self.machine.reset(slots, seeds, options)))
        finally:
            self._count_call()
        if self._totals:
            self._totals.returns[slots] = 0
        flags = np.zeros(len(self._all), bool)
        return VectorResult(self.machine.observe(self._all), np.zeros(len(self._all)), flags, flags, columns)

    def step(self, actions: Any) -> VectorResult:
        """If one slot's env raises, the others still step and are recorded; then the exception is raised."""
        machine = self.machine
        moving, opening = self._all, None
        if self._opens_next_step and 0 in machine.running.tobytes():  # several times quicker than `all`
            moving, opening = machine.running.nonzero()[0], (~machine.running).nonzero()[0]
            actions = take_actions(self.action_space, actions, moving, len(self._all))
        step = machine.step(moving, actions)
        self._count_call()
        columns: Columns = {}
        last_observations = None
        if self._totals:
            self._totals.returns += step.rewards
        if opening is not None:
            self._table.add(columns, LATEST, (step.moved, step.infos), self._reopen(opening))
        elif step.outcomes and self._opens_at_once:
            last_observations = self._reopen_at_once(step, columns)
        elif step.infos:
            self._table.add(columns, LATEST, (step.moved, step.infos))
        if step.errors:
            raise step.errors[min(step.errors)]
        observations = machine.observe(self._all)
        return VectorResult(
            observations, step.rewards, step.terminated, step.truncated, columns, last_observations
        )

    def interrupt(self) -> None:
        self.machine.abort(self._all, INTERRUPTED)

    def flush(self) -> None:
        if log := self.machine.episodes.log:
            log.flush()

    # These give an item for each of `slots`.

    def action_masks(self, slots: list[int]) -> Any:
        return self.machine.action_masks(np.array(slots))

    def call(self, slots: list[int], name: str, args: Any, kwargs: Any) -> list[Any]:
        return env_attributes.call(self.machine, name, slots, *args, **kwargs)

    def get_attr(self, slots: list[int], name: str) -> list[Any]:
        return env_attributes.get_attr(self.machine, name, slots)

    def set_attr(self, slots: list[int], name: str, values: dict[int, Any]) -> list[None]:
        """`values` goes by the vector env's slots."""
        env_attributes.set_attr(self.machine, name, slots, [values[self._rows[slot]] for slot in slots])
        return [None] * len(slots)

    def is_wrapped(self, slots: list[int], kind: type) -> list[bool]:
        return [bool(_wrappers_of(self.machine, slot, kind)) for slot in slots]

    def render(self, slots: list[int]) -> list[Any]:
        frames = self.machine.simulator.render()
        return [frames[slot] for slot in slots]

    def _new_recorder(self) -> Recorder:
        plan, simulator = self._plan, self.machine.simulator
        assert plan.destination
        share = None
        if len(self._rows) < plan.num_envs:
            share = Share(first_slot=self._rows.start, all_slots=plan.num_envs, writer=self._first_writer)
        return plan.destination.recorder(
            self.machine.task, simulator.engine, simulator.model, len(self._rows), share=share
        )

    def _count_call(self) -> None:
        episodes = self.machine.episodes
        episodes.call_number = (episodes.call_number or 0) + 1

    def _reopen(self, slots: Indices) -> tuple[Indices, Infos]:
        return slots, self.machine.reset(slots, [None] * len(slots))

    def _reopen_at_once(self, step: Step, columns: Columns) -> Any:
        """Returns the last observations of the slots that ended."""
        over = ~self.machine.running
        ended, last = over.nonzero()[0], over[step.moved]
        last_observations = self.machine.observe(ended)
        rows, going_on = last.nonzero()[0], (~last).nonzero()[0]
        # Before the reset, which may overwrite what an env put in its last info.
        self._table.add(columns, FINAL, (step.moved[rows], take_infos(step.infos, rows)))
        if self._totals:
            self._table.add(columns, TOTALS, self._totals.of_ended(ended, step))
        others = step.moved[going_on], take_infos(step.infos, going_on)
        self._table.add(columns, LATEST, others, self._reopen(ended))
        return last_observations


class _Totals:
    """The return and length that Stable-Baselines3 expects at each ending."""

    def __init__(self, machine: EpisodeSlots) -> None:
        self.returns = np.zeros(len(machine.all))
        self._machine = machine
        # A Monitor knows better, as when a wrapper above it alters rewards or splits a game into lives.
        # There is none unless its module is loaded, which a worker is spared along with PyTorch.
        module = sys.modules.get("stable_baselines3.common.monitor")
        slots = machine.all.tolist()
        found = {slot: _wrappers_of(machine, slot, module.Monitor) for slot in slots} if module else {}
        self._monitors = {slot: monitors[0] for slot, monitors in found.items() if monitors}
        if self._monitors and machine.visible_info_keys is not None:
            machine.visible_info_keys += ("episode",)

    def of_ended(self, ended: Indices, step: Step) -> tuple[Indices, Infos]:
        paid, lengths = self.returns[ended], self._machine.episodes.steps[ended]
        self.returns[ended] = 0
        due = np.ones(len(ended), bool)
        for row, slot in enumerate(ended.tolist() if self._monitors else ()):
            if monitor := self._monitors.get(slot):
                paid[row], lengths[row] = sum(monitor.rewards), len(monitor.rewards)
                # A Monitor has itself reported any ending that the env made, and no other.
                due[row] = not (step.outcomes[slot].terminated or step.outcomes[slot].truncated)
        return ended[due], {"r": paid[due], "l": lengths[due]}


def _wrappers_of(machine: EpisodeSlots, slot: int, kind: type) -> list[Any]:
    """A slot's wrappers of one kind, outermost first."""
    return [wrapper for wrapper in machine.simulator.wrappers(slot) if isinstance(wrapper, kind)]
