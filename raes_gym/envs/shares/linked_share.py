"""A share that is linked to the shared arrays. A worker holds one, and so does the caller."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from gymnasium.envs.registration import EnvSpec

from raes_gym.core.leaves import ACTION_DTYPES
from raes_gym.envs.registrations import register
from raes_gym.envs.shares.info_columns import Heading
from raes_gym.envs.shares.share_slots import ShareSlots, VectorPlan
from raes_gym.envs.shares.shared_arrays import Leftovers, SharedArrays

FLUSH_FIRST = len(ACTION_DTYPES)  # added to the cue for a step, which is the index of its actions' dtype


class StaysInItsProcess:
    """Stands for a method of an env, which would take a copy of the env along."""


class LinkedShare:
    memory: SharedArrays

    def __init__(self, share: ShareSlots, rows: range) -> None:
        self._share, self._rows = share, slice(rows.start, rows.stop)

    @classmethod
    def in_worker(
        cls, plan: VectorPlan, rows: range, threads: int, specs: dict[str, EnvSpec]
    ) -> "LinkedShare":
        register(specs)
        return cls(ShareSlots(plan, rows, threads), rows)

    def join(self, descriptor: int, shares: Sequence[range], own: int) -> None:
        spaces = self._share.observation_space, self._share.action_space
        self.memory = SharedArrays(descriptor, spaces, shares, own)

    def identity(self) -> tuple[str, str]:
        machine = self._share.machine
        return machine.simulator.engine, machine.task.checksum

    def add_columns(self, headings: list[Heading]) -> None:
        self.memory.add(headings)

    def reset(self, *arguments: Any) -> Leftovers | None:
        try:
            return self.memory.write(self._share.reset(*arguments))
        finally:
            self._show_running()

    def on_cue(self, cue: int) -> Leftovers | None:
        flush_first, dtype = divmod(cue, FLUSH_FIRST)
        return self.step(self.memory.actions[dtype][self._rows].copy(), bool(flush_first))

    def step(self, actions: Any, flush_first: bool) -> Leftovers | None:
        try:
            if flush_first:
                self._share.flush()
            return self.memory.write(self._share.step(actions))
        finally:
            self._show_running()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call any other method of the share."""
        try:
            result = getattr(self._share, method)(*arguments)
        finally:
            self._show_running()
        if method == "get_attr" and self._rows.start:
            return [StaysInItsProcess if _is_method(each) else each for each in result]
        return result

    def close(self) -> None:
        try:
            self._share.machine.close()
        finally:
            self._share.machine.simulator.close()

    def _show_running(self) -> None:
        self.memory.running[self._rows] = self._share.machine.running


def _is_method(value: Any) -> bool:
    return inspect.ismethod(value) or isinstance(value, functools.partial)
