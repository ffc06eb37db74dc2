"""The machine for one env, with single values in place of batches, and a fast path for ordinary steps.

A physics step leaves the processor's caches cold, so that each call after it costs several times its usual
price. So ordinary steps are only buffered. The machine is asked about any step that could end an episode,
and is handed all that overspends, raises or does not fit.
"""

import struct
from collections.abc import Callable
from operator import delitem
from typing import Any, SupportsFloat, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from raes_gym.core.action_forms import Form, form_of
from raes_gym.core.batches import Indices, in_arrays, stack
from raes_gym.core.codec import REWARD, refusal
from raes_gym.core.endings import Outcome, outcome_of_step, success_in
from raes_gym.core.errors import EpisodeNotRunning, describe
from raes_gym.core.infos import only_keys
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.entry import options_to_text
from raes_gym.episodes.log import Log
from raes_gym.episodes.task import Task
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.plain_simulator import PlainSimulator, one_number
from raes_gym.stepping.simulator import misfit

# What a Gymnasium env's `step` returns.
Transition: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
# A step's packed observation, action, reward and info, and the budget use after it.
_Buffered: TypeAlias = tuple[bytes, bytes, bytes, bytes, Any]

_BUFFER_BYTES = 2**18
_MOST_WITH_TEXTS = 16  # steps in the buffer, where rows name texts of any length
_MOST_CHOICES = 4096
_pack_reward = struct.Struct("<d").pack


class SingleSlot(EpisodeSlots):
    """`reset_env` and `step_env` are Gymnasium's `reset` and `step`."""

    simulator: PlainSimulator

    def __init__(
        self,
        task: Task,
        simulator: PlainSimulator,
        new_log: Callable[[], Log],
        max_steps: int | None = None,
        *,
        transparent: bool = False,
    ) -> None:
        super().__init__(task, simulator, new_log, max_steps, transparent=transparent)
        (self.env,) = simulator.envs
        self.stops_at_success = False  # as a limit of the caller's own
        self._buffer: list[_Buffered] = []
        self._texts: Texts = {}
        self._room = 0  # steps that may be buffered before the machine is asked again
        width = self._observations.row.itemsize + self._actions.row.itemsize + 256
        has_texts = task.info_keys or self._observations.has_texts or self._actions.has_texts
        self._capacity = _MOST_WITH_TEXTS if has_texts else _BUFFER_BYTES // width + 1
        self._instabilities = simulator.instabilities[0]
        self._records_infos = bool(task.info_keys)
        self._last_observed: tuple[bytes, Texts] = b"", {}  # of the steps that were handed over
        observed: Any = self._observations.space
        self._observed_dtype = observed.dtype if isinstance(observed, spaces.Box) else None
        self._observed_shape = observed.shape
        # An action like the last one is checked at a glance: a known choice, or a finite array of floats.
        self._form: Form | None = None
        self._action_type: Any = None
        self._action_shape: Any = self._actions.space.shape
        self._float_dtype: Any = None  # while set, the buffer holds an action's own bytes
        self._top_bytes = slice(0)
        self._choices: dict[int, bytes] = {}

    @property
    def steps(self) -> int:
        return int(self.episodes.steps.item(0)) + len(self._buffer)

    @property
    def is_running(self) -> bool:
        return bool(self.running.item(0))

    @property
    def exhausted(self) -> frozenset[str]:
        """The action contracts that the participant can tell are not eligible now."""
        return self.ledger.exhausted(self.use) if self.ledger else frozenset()

    @property
    def use(self) -> Any:
        return self._buffer[-1][-1] if self._buffer else self.episodes.use[:, 0].tolist()

    def reset_env(
        self, seed: int | None = None, options: dict[str, Any] | None = None, trial: int | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """As `reset`, a trial whose reset fails returns with its episode ended."""
        self.prepare_reset()
        episodes, noted, trials = self.episodes, options_to_text(options), None if trial is None else [trial]
        texts: Texts = {}
        try:
            episodes.in_flight = self.all
            observation, info, generator = self.simulator.reset_one(0, seed, options)
            try:
                observed = self._observations.pack(observation, texts)
            except MALFORMED as error:
                raise misfit(error) from error
            infos = episodes.pack_infos([info], texts) if self._records_infos else b""
            self._last_observed, self._instabilities = (observed, texts), self.simulator.instabilities[0]
            episodes.open(0, (observed, infos, texts), [seed], [generator], noted, trials)
        except BaseException as error:
            if not self._failed_reset(self.all, [seed], trials, error):
                raise
            return None, {}
        if not self.max_steps:
            self.abort(self.all, outcome_of_step(False, False, None, None))
        if self.ledger is None:
            return observation, info
        observation, *_, info = self._shown(self.ledger.unused, observation, 0.0, False, False, info)
        return observation, info

    def step_env(self, action: Any) -> Transition:
        episodes, ledger = self.episodes, self.ledger
        if not self._room or episodes.in_flight is not None:
            self._make_room()
        acted = None
        if type(action) is self._action_type:
            if (dtype := self._float_dtype) is None:
                acted = self._choices.get(action)
            elif (action.dtype is dtype or action.dtype == dtype) and action.shape == self._action_shape:
                acted = action.tobytes()
                top = acted[self._top_bytes]  # each number's sign and top exponent bits
                if 0x7F in top or 0xFF in top:  # perhaps not finite
                    acted = None
        if acted is None:
            action, acted = self._checked(action)
        use = None
        if ledger is not None:
            plain = action if type(action) is self._action_type else in_arrays(self._actions.space, action)
            ledger.check(plain)
            use = ledger.price(self.use, plain)
            if ledger.overspent(use):
                return self._commit_unusual(acted, None)
            action = self._to_simulator(action)
        try:
            episodes.in_flight = self.all
            result: Any
            try:
                result = self.env.step(action)
            except Exception as error:
                return self._commit_unusual(acted, [error])
            try:
                observation, reward, terminated, truncated, info = result
                if (
                    type(observation) is ndarray
                    and observation.dtype is self._observed_dtype
                    and observation.shape == self._observed_shape
                ):
                    observed = observation.tobytes()
                else:
                    observed = self._observations.pack(observation, self._texts)
                paid = _pack_reward(reward if isinstance(reward, float) else one_number(reward))
                last = None
                if terminated or truncated or self._room == 1:
                    last = bool(terminated), bool(truncated), success_in(info)
                elif info.get("success") is not None or info.get("is_success") is not None:
                    last = (False, False, True) if success_in(info) else None
            except (*MALFORMED, RuntimeError):
                return self._commit_unusual(acted, [result])
            unstable = self._instabilities
            if unstable[0] or unstable[1] or unstable[2]:
                return self._commit_unusual(acted, [result])
            infos = episodes.pack_infos([info], self._texts) if self._records_infos else b""
            if last:
                outcome = self._hand_over([*self._buffer, (observed, acted, paid, infos, use)], last)
                if outcome and not (terminated or truncated):
                    result = observation, reward, terminated, True, info
            else:
                self._room -= 1
                self._buffer.append((observed, acted, paid, infos, use))
                episodes.in_flight = None
        except BaseException as error:
            self.abort_unrecorded(describe(error))
            raise
        return result if ledger is None else self._shown(use, *result)

    def flush(self) -> None:
        """Hand all that was played to the log's sinks, now."""
        if self.episodes.log:
            self.empty_buffer()
            self.episodes.log.flush()

    def empty_buffer(self) -> None:
        """Bring `episodes` up to date."""
        if self._buffer:
            self._hand_over(self._buffer[:], None)

    def abort_unrecorded(self, detail: str | None = None) -> None:
        self._room = 0
        self.empty_buffer()
        super().abort_unrecorded(detail)

    def _use_of(self, slots: Indices) -> Any:
        return np.array([self.use], float).T

    def _make_room(self) -> None:
        if self._buffer or self.episodes.in_flight is not None:
            self.abort_unrecorded()
        if not self.is_running:
            raise EpisodeNotRunning("No episode is running. Call reset() first, and again after each ending.")
        assert self.episodes.log
        self.episodes.log.throttle()
        self._room = int(min(self._capacity, self.step_limit - self.episodes.steps.item(0)))

    def _checked(self, action: Any) -> tuple[Any, bytes]:
        """The action for the env and its bytes for the buffer, or `ActionRefused`."""
        texts: Texts = {}
        try:
            packed = self._actions.pack(action, texts)
        except MALFORMED as error:
            raise refusal(error) from None
        action = self._for_env(action)
        if (form := form_of(action)) != self._form:
            self._expect(action, form)
        self._texts.update(texts)
        if self._float_dtype is not None:
            return action, np.asarray(action, self._float_dtype).tobytes()
        if type(action) is self._action_type and len(self._choices) < _MOST_CHOICES:
            self._choices[action] = packed
        return action, packed

    def _expect(self, action: Any, form: Form) -> None:
        self.empty_buffer()
        self._form = self._action_type = self._float_dtype = None
        self.episodes.take_forms([0], [form])
        space = self._actions.space
        if isinstance(space, spaces.Discrete) and isinstance(action, int | np.integer):
            self._action_type = type(action)
        elif form in ("ndarray.float32", "ndarray.float64") and self._actions.takes_floats:
            self._float_dtype = action.dtype
            self._top_bytes = slice(action.itemsize - 1, None, action.itemsize)
            self._action_type = ndarray
        self._form = form

    def _hand_over(
        self, steps: list[_Buffered], last: tuple[bool, bool, bool | None] | None
    ) -> Outcome | None:
        """Log steps. `last` is the flags and success of the one that has just been made."""
        episodes, count = self.episodes, len(steps)
        if not self.is_running:  # it was closed from a signal handler, in the middle of a step
            self._buffer.clear()
            return None
        observed, acted, paid, infos, uses = zip(*steps, strict=True)
        if self._float_dtype is None:
            action_rows = b"".join(map(bytes.__add__, acted, paid))
        else:
            batch = np.ndarray((count, *self._action_shape), self._float_dtype, b"".join(acted))
            packed = self._actions.pack_batch(batch, count, {})
            packed[REWARD] = np.frombuffer(b"".join(paid))
            action_rows = packed.tobytes()
        keys, total = episodes.numbers.tobytes() * count, episodes.steps.item(0) + count
        outcome = (
            self.outcome_after(total, *last, is_cut=self.stops_at_success and bool(last[2])) if last else None
        )
        self._last_observed = observed[-1], self._texts
        changes: list[tuple[Any, ...]] = [
            (delitem, self._buffer, slice(count)),
            (setattr, self, "_texts", {}),
        ]
        if last:
            changes.append((setattr, self, "_room", 0))
        episodes.advance(
            0,
            (keys, b"".join(observed), action_rows, b"".join(infos), self._texts),
            total,
            np.array(uses[-1:], float).T if self.ledger else episodes.use,
            [0] if last and last[2] else (),
            {0: outcome} if outcome else {},
            *changes,
            in_flight=None if last else episodes.in_flight,
        )
        return outcome

    def _commit_unusual(self, acted: bytes, results: list[Any] | None) -> Transition:
        """Give the machine a step that overspends (no `results`), or whose env raised or misbehaved."""
        if self._float_dtype is None:
            action = self._actions.unpack(acted, self._texts)
        else:
            action = np.ndarray(self._action_shape, self._float_dtype, acted)
        self._room = 0
        self.empty_buffer()
        admitted = self.price(self.all, stack(self._actions.space, [action]))._replace(
            forms=[self._form or ""]
        )
        step = self.commit(admitted, self.simulator.collect(self.all, results) if results else None)
        if step.errors:
            raise step.errors[0]
        observation = self._observations.unpack(*self._last_observed)
        return self._shown(self.use, observation, 0.0, False, True, {})

    def _shown(
        self, use: Any, observation: Any, reward: Any, terminated: bool, truncated: bool, info: dict[str, Any]
    ) -> Transition:
        if self.rules is None:
            return observation, reward, terminated, truncated, info
        reward = reward if self.rules.shows_reward else 0.0
        if self.simulator.array_form:
            observation = in_arrays(self._observations.space, observation)
        return (
            self.rules.ledger.observe(use, observation),
            reward,
            terminated,
            truncated,
            self._visible_info(info),
        )

    def _visible_info(self, info: dict[str, Any]) -> dict[str, Any]:
        return only_keys([info], self.visible_info_keys)[0] if self.visible_info_keys else {}  # type: ignore[index]
