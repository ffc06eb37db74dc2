"""`RaesVectorWrapper`: records any vector env, in any autoreset mode."""

import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from raes_gym.core.batches import Indices
from raes_gym.core.codec import take_actions
from raes_gym.core.endings import Ending, fault
from raes_gym.core.errors import ActionRefused, InputError, cannot_copy
from raes_gym.episodes.entry import options_to_text
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location
from raes_gym.stepping import env_attributes
from raes_gym.stepping.foreign_simulator import ForeignSimulator
from raes_gym.stepping.machine import INTERRUPTED, EpisodeSlots, not_running
from raes_gym.stepping.reset_arguments import seeds_of, slots_to_reset


class RaesVectorWrapper(VectorWrapper[Any, Any, Any, Any, Any]):
    """Records each slot's episodes into the run directory `record`, and changes nothing that passes through.

    It sees only what `envs` returns. So it applies no bounds and misses MuJoCo's self-reset, both of
    which `make_vec` does, and its episodes replay only where `envs` is Gymnasium's Sync or Async env.
    `keep`, `info_keys` and `tags` are as in `RaesWrapper`.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        record: Location,
        *,
        keep: Keep = "all",
        info_keys: Iterable[str] = (),
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise InputError(
                f"RaesVectorWrapper takes a Gymnasium VectorEnv, not a {type(envs).__name__}. Use "
                "RaesWrapper for a single env, and make_sb3_vec for Stable-Baselines3."
            )
        super().__init__(envs)
        destination = Destination.of(record, keep, tags)
        if destination is None:
            raise InputError(
                "RaesVectorWrapper only records, so it needs a directory, as in record='runs/a'."
            )
        self._foreign = foreign = ForeignSimulator(envs)
        task = Task.of(foreign, info_keys=info_keys)
        foreign.info_keys += task.info_keys
        new_recorder = functools.partial(destination.recorder, task, foreign.engine, None, envs.num_envs)
        self._slots = EpisodeSlots(task, foreign, new_recorder, transparent=True)
        weakref.finalize(self, self._slots.close)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        foreign, machine = self._foreign, self._slots
        chosen, passed_on = slots_to_reset(options, self.num_envs)
        if not foreign.in_step:
            if len(chosen) < self.num_envs:
                raise not_running(0)
            machine.abort(machine.all, INTERRUPTED)
        machine.prepare_reset()
        seeds = seeds_of(seed if foreign.shows_seeds else None, chosen, self.num_envs)
        noted = options_to_text(passed_on)
        try:
            machine.open(chosen, foreign.reset(chosen, seed, options), seeds, noted)
            foreign.in_step = True
        except BaseException as error:  # nothing says which slots were reset
            machine.abort(machine.all, fault(Ending.INTERRUPTED, error, "The next reset raised "))
            raise
        return foreign.returned  # type: ignore[no-any-return]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        foreign, machine = self._foreign, self._slots
        moving, opening, chosen = machine.all, None, actions
        if not foreign.in_step:
            raise not_running(0)
        if foreign.autoreset_mode is AutoresetMode.NEXT_STEP and not machine.all_running:
            moving, opening = machine.running.nonzero()[0], (~machine.running).nonzero()[0]
            chosen = take_actions(foreign.action_space, actions, moving, self.num_envs)
        admitted = machine.admit(moving, chosen)
        try:
            step = machine.commit(admitted, foreign.step(moving, actions))
            if step.outcomes and foreign.autoreset_mode is AutoresetMode.SAME_STEP:
                opening = np.array(sorted(step.outcomes))
            if opening is not None:
                self._open(opening)
            foreign.in_step = True
        except BaseException as error:
            self._after_failed_step(error)
            raise
        return foreign.returned  # type: ignore[no-any-return]

    def action_masks(self) -> Any:
        """The env's own masks, with a row for each slot."""
        if hasattr(self.env.unwrapped, "action_masks"):
            return self._foreign.outermost("action_masks")()
        return np.array(self.call("action_masks"))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        env_attributes.check_method(name)
        results = tuple(self._foreign.outermost("call")(name, *args, **kwargs))
        if args or kwargs or self._foreign.may_be_a_method(name):
            env_attributes.note_call(self._slots, range(self.num_envs), name)
        return results

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self._foreign.get_attr(name, range(self.num_envs)))

    def set_attr(self, name: str, values: Any) -> None:
        values = env_attributes.one_for_each(values, self.num_envs)
        env_attributes.set_attr(self._slots, name, range(self.num_envs), values)

    def close(self, **kwargs: Any) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        self._foreign.in_step = False
        try:
            self._slots.close()
        finally:
            super().close(**kwargs)

    def __reduce__(self) -> NoReturn:
        raise cannot_copy()

    def _open(self, slots: Indices) -> None:
        self._slots.open(slots, self._foreign.first_rows(slots), [None] * len(slots))

    def _after_failed_step(self, error: BaseException) -> None:
        # Gymnasium's own vector envs step one env after another, so earlier slots have moved.
        if isinstance(error, ActionRefused) and (self.num_envs == 1 or not self._foreign.shows_seeds):
            self._foreign.in_step = True
            return
        self._foreign.in_step = False
        ending = Ending.SIMULATOR_FAULT if isinstance(error, Exception) else Ending.INTERRUPTED
        self._slots.abort(self._slots.all, fault(ending, error))
