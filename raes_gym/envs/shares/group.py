"""All shares of a vector env as one. With a single share, each call goes straight to it."""

import bisect
import functools
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from raes_gym.core.action_forms import conventional
from raes_gym.core.batches import Indices
from raes_gym.core.codec import take_actions
from raes_gym.core.errors import ActionRefused
from raes_gym.core.leaves import ACTION_DTYPES
from raes_gym.envs.shares.linked_share import FLUSH_FIRST, StaysInItsProcess
from raes_gym.envs.shares.processes import CannotSpread, Order, ShareProcesses
from raes_gym.envs.shares.share_slots import ShareSlots, VectorPlan, VectorResult
from raes_gym.envs.shares.shared_arrays import Leftovers
from raes_gym.envs.shares.spread import spread_of
from raes_gym.episodes.recorder import BLOCK_BYTES, FLUSH_SECONDS
from raes_gym.stepping.machine import not_running

_CUES = {dtype: cue for cue, dtype in enumerate(ACTION_DTYPES)}


class ShareGroup:
    """`own` is the share that the calling process plays. Slots count through all shares."""

    def __init__(self, plan: VectorPlan, workers: int | None, threads: int | None) -> None:
        spread = spread_of(plan, workers, threads)
        self.processes: ShareProcesses | None = None
        try:
            if len(spread.shares) > 1:
                self.processes = ShareProcesses(plan, *spread)
        except CannotSpread:
            if workers is not None:
                raise
            spread = spread_of(plan, 1, threads)
        self.spread = spread
        self.own = (
            self.processes.own if self.processes else ShareSlots(plan, spread.shares[0], spread.threads)
        )
        self.machine = self.own.machine
        self.num_envs, self.mode = plan.num_envs, plan.mode
        self.all = np.arange(plan.num_envs)
        self._running = self.processes.link.memory.running if self.processes else self.machine.running
        self._begun, self._opens_next_step = False, plan.mode is AutoresetMode.NEXT_STEP
        self._flush_at = 0.0, 0

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> VectorResult:
        self._begun = False
        if processes := self.processes:
            orders = []
            for rows in self.spread.shares:
                own = slice(*np.searchsorted(slots, (rows.start, rows.stop)))
                orders.append(("reset", slots[own] - rows.start, seeds[own], options))
            processes.begin_recording()
            played = self._gather(processes, processes.do(orders))
        else:
            played = self.own.reset(slots, seeds, options)
        self._begun = True
        return played

    def check_others_run(self, chosen: Indices) -> None:
        """A first reset must leave no slot without an observation."""
        if not self._begun and len(chosen) < self.num_envs and not np.delete(self._running, chosen).all():
            raise not_running(int(self._running.argmin()))

    def step(self, actions: Any) -> VectorResult:
        """Whoever is interrupted before it has passed the result on must call `interrupt`."""
        if not (self._begun and self._opens_next_step) and 0 in self._running.tobytes():
            raise not_running(int(self._running.argmin()))
        if (processes := self.processes) is None:
            return self.own.step(actions)
        return self._gather(processes, processes.do(self._orders_to_step(processes, self._checked(actions))))

    def interrupt(self) -> None:
        """End all episodes, as the caller has lost a step's flags."""
        self._begun = False
        if not (self.processes and self.processes.closed):
            self._ask_all("interrupt")

    def flush(self) -> None:
        self._ask_all("flush")

    def ask(self, method: str, slots: Iterable[int], *arguments: Any) -> list[Any]:
        """What a method of `ShareSlots` gives for each of `slots`."""
        slots = [range(self.num_envs)[slot] for slot in slots]
        if self.processes is None:
            return list(getattr(self.own, method)(slots, *arguments))
        starts = [rows.start for rows in self.spread.shares]
        owners = [bisect.bisect(starts, slot) - 1 for slot in slots]
        own: list[list[int]] = [[] for _ in starts]
        for slot, owner in zip(slots, owners, strict=True):
            own[owner].append(slot - starts[owner])
        results = self.processes.do([("ask", method, each, *arguments) if each else None for each in own])
        items = [iter(() if each is None else each) for each in results]
        return [next(items[owner]) for owner in owners]

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        """A method of an env in a worker comes as a function that calls it there."""
        return [
            functools.partial(self._call_one, name, slot) if value is StaysInItsProcess else value
            for slot, value in zip(slots, self.ask("get_attr", slots, name), strict=True)
        ]

    def seal(self) -> None:
        """End what runs as interrupted, seal what was recorded, and end the workers."""
        self._begun = False
        (self.processes or self.machine).close()

    def _call_one(self, name: str, slot: int, /, *args: Any, **kwargs: Any) -> Any:
        return self.ask("call", [slot], name, args, kwargs)[0]

    def _ask_all(self, method: str) -> None:
        if self.processes:
            self.processes.all_do("ask", method)
        else:
            getattr(self.own, method)()

    def _checked(self, actions: Any) -> Any:
        """Raise what any share would raise of these actions, before one of them moves."""
        space = self.own.action_space
        try:
            self.machine.check(self.all, actions, {})
        except ActionRefused:
            if self._running.all():
                raise
            moving = self._running.nonzero()[0]  # the actions of the other slots are not looked at
            self.machine.check(moving, take_actions(space, actions, moving, self.num_envs), {})
            return actions
        takes_tensors = getattr(self.machine.simulator, "array_form", None)
        return actions if takes_tensors else conventional(space, actions)

    def _orders_to_step(self, processes: ShareProcesses, actions: Any) -> Sequence[Order] | int:
        memory, flush = processes.link.memory, self._flush_is_due()
        cue = _CUES.get(actions.dtype) if type(actions) is np.ndarray and memory.takes_actions else None
        if cue is not None and actions.shape == memory.actions[cue].shape:
            memory.actions[cue][...] = actions
            return cue + FLUSH_FIRST * flush
        space = self.own.action_space
        return [
            ("step", take_actions(space, actions, self.all[rows.start : rows.stop], self.num_envs), flush)
            for rows in self.spread.shares
        ]

    def _flush_is_due(self) -> bool:
        """All shares flush in one step, before their recorders would. In turn, each would stall the rest."""
        log, now = self.machine.episodes.log, time.monotonic()
        if log is None or (now < self._flush_at[0] and log.size < self._flush_at[1]):
            return False
        self._flush_at = now + 0.8 * FLUSH_SECONDS, log.size + int(0.8 * BLOCK_BYTES)
        return True

    def _gather(self, processes: ShareProcesses, leftovers: list[Leftovers | None]) -> VectorResult:
        memory = processes.link.memory
        played = memory.read(leftovers, self.mode is AutoresetMode.SAME_STEP)
        if any(each.infos for each in filter(None, leftovers)) and (headings := memory.lacks(played.infos)):
            processes.all_do("add_columns", headings)
        return played
