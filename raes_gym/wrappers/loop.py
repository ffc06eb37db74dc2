"""One env under bounds and a recorder: admit the action, step, note the values, apply the view."""

import copy
import functools
import struct
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy import ndarray

from raes_gym.core.codec import refusal
from raes_gym.core.endings import Ending, Outcome, outcome_of_step, success_in
from raes_gym.core.errors import EpisodeNotRunning
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.entry import options_to_text
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.stepping.single_slot import Lane
from raes_gym.wrappers.faults import (
    UNSTABLE,
    cut_by_failed_reset,
    describe,
    instability_counters,
    misfit,
    misfit_step,
)

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_INTEGERS = (int, np.int64)
_REWARDS = (float, int, np.float32)
_pack_key = struct.Struct("<q").pack
_pack_reward = struct.Struct("<d").pack


class EnvLoop:
    """`reset` and `step` as in Gymnasium. `open_recorder` is called at the first reset."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        task: Task,
        open_recorder: Callable[[], Recorder],
        max_steps: int | None = None,
    ) -> None:
        self.env = env
        self.task = task
        self.rules = task.rules if task.bounds else None
        self.ledger = self.rules.ledger(1) if self.rules else None
        self._to_simulator: Any = self.rules and self.rules.to_simulator
        self.running = False
        self.lane = Lane(task)
        self._logged = 0  # steps, apart from those still in the lane
        self._open_recorder = open_recorder
        self._max_steps = max_steps
        self._observations, self._actions = task.codecs[OBSERVATIONS], task.codecs[ACTIONS]
        self._notes_infos = bool(task.info_keys)

    @functools.cached_property
    def recorder(self) -> Recorder:
        return self._open_recorder()

    @property
    def steps(self) -> int:
        return self._logged + len(self.lane.actions)

    def flush(self) -> None:
        if "recorder" in vars(self):
            self._empty_lane()
            self.recorder.flush()

    def close(self) -> None:
        """Close the recorder, but not the env. A later reset opens a new recorder."""
        self.end(Outcome(Ending.INTERRUPTED))
        if recorder := vars(self).pop("recorder", None):
            recorder.close()

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None, trial: int | None = None
    ) -> tuple[Any, dict[str, Any]]:
        recorder = self.recorder
        recorder.pace()
        generator = None if seed is not None else self.env.unwrapped.np_random.bit_generator.state
        noted_options = options_to_text(options)  # now, as an env may change them
        texts: Texts = {}
        try:
            observation, info = self.env.reset(seed=seed, options=options)
            try:
                observed = self._observations.pack(observation, texts)
            except MALFORMED as error:
                raise misfit(error) from error
        except BaseException as error:
            self.end(cut_by_failed_reset(error))
            raise
        self.end(Outcome(Ending.RESET))
        recorder.begin([0], [seed], [generator], noted_options, None if trial is None else [trial])
        self._key = _pack_key(recorder.keys[0])
        self._counters = instability_counters(self.env)
        infos = recorder.pack_infos([info], texts) if self._notes_infos else None
        recorder.log(self._key, observed, b"", b"", infos, texts)
        self._last, self._logged, self.running = (observed, texts), 0, True
        self._open_lane()
        if self.ledger is None:
            return observation, info
        self.ledger.open(0)
        return self.ledger.observe(0, observation), self._visible(info)

    def step(self, action: Any) -> Step:
        lane = self.lane
        if not lane.room:
            return self._checked_step(action)
        if lane.continuous:
            if not (
                type(action) is ndarray
                and (action.dtype is lane.action_dtype or action.dtype == lane.action_dtype)
                and action.shape == lane.action_shape
            ):
                return self._checked_step(action)
            noted: Any = action.tobytes()
            top = noted[lane.top_bytes]
            if 0x7F in top or 0xFF in top:
                return self._checked_step(action)
        elif type(action) not in _INTEGERS or (noted := int(action)) not in lane.choices:
            return self._checked_step(action)
        if (ledger := self.ledger) is not None:
            if overspent := self._book(action):
                return self._end_unmoved(overspent, self._packed(noted), {})
            action = self._to_simulator(action)
        try:
            result = self.env.step(action)
        except Exception as error:
            self._end_by_exception(error, self._packed(noted), {})
            raise
        try:
            observation, reward, terminated, truncated, info = result
        except MALFORMED:
            return self._settle(result, self._packed(noted), {})
        counters = self._counters
        if (
            type(observation) is ndarray
            and (observation.dtype is lane.observation_dtype or observation.dtype == lane.observation_dtype)
            and observation.shape == lane.observation_shape
            and isinstance(reward, _REWARDS)
            and not (terminated or truncated or counters[0] or counters[1] or counters[2])
            and (ledger is None or (type(info) is dict and not ledger.spent(0)))
        ):
            lane.rewards.append(reward)
            lane.observations.append(observation.tobytes())
            lane.actions.append(noted)
            lane.room -= 1
            return result if ledger is None else self._shown(observation, reward, False, False, info)
        settled = self._settle(result, self._packed(noted), {})
        lane.room = 0  # only a checked step paces the recorder, whose log would otherwise grow without end
        return settled

    def end(self, outcome: Outcome) -> None:
        """End the running episode, if there is one."""
        if self.running:
            self._empty_lane()
            self.running, self.lane.room = False, 0
            self.recorder.end(0, outcome, self.ledger.used(0) if self.ledger else None)

    def _checked_step(self, action: Any) -> Step:
        if not self.running:
            raise EpisodeNotRunning("No episode is running. Call reset() first, and again after each ending.")
        self.recorder.pace()
        texts: Texts = {}
        try:
            acted = self._actions.pack(action, texts)
        except MALFORMED as error:
            raise refusal(error) from None
        if self.lane.capacity:
            self._empty_lane()
            self.lane.expect(action)
        if self.ledger is not None:
            if overspent := self._book(action):
                return self._end_unmoved(overspent, acted, texts)
            action = self._to_simulator(action)
        try:
            result = self.env.step(action)
        except Exception as error:
            self._end_by_exception(error, acted, texts)
            raise
        return self._settle(result, acted, texts)

    def _settle(self, result: Step, acted: bytes, texts: Texts) -> Step:
        """Note what the env returned, end the episode if that is due, and apply the view."""
        try:
            observation, reward, terminated, truncated, info = result
            observed, paid = self._observations.pack(observation, texts), _pack_reward(reward)
            if not hasattr(info, "get"):
                raise TypeError(f"info is {type(info).__name__}")
        except (*MALFORMED, struct.error) as error:
            problem = misfit_step(result, error)
            self._end_by_exception(problem, acted, texts)
            raise problem from error
        if any(self._counters):
            return self._end_unmoved(Outcome(Ending.SIMULATOR_FAULT, detail=UNSTABLE), acted, texts)
        recorder, ledger = self.recorder, self.ledger
        if self.lane.actions:
            self._empty_lane()
        infos = recorder.pack_infos([info], texts) if self._notes_infos else None
        recorder.log(self._key, observed, self._key, acted + paid, infos, texts)
        self._last = observed, texts
        self._logged += 1
        spent = None if ledger is None else ledger.spent(0).get(0)
        if terminated or truncated or spent or self._logged == self._max_steps:
            self.end(outcome_of_step(bool(terminated), bool(truncated), spent, success_in(info)))
            truncated = truncated if terminated or truncated else True
        elif self.lane.capacity:
            self._open_lane()
        if ledger is None:
            return observation, reward, terminated, truncated, info
        return self._shown(observation, reward, terminated, truncated, info)

    def _book(self, action: Any) -> Outcome | None:
        """Check an action against the scenario and charge it. One that would overspend gives its ending."""
        assert self.ledger
        self.ledger.check(0, action)
        overspent = self.ledger.charge(0, action)
        return Outcome(Ending.BUDGET_EXHAUSTED, budget=overspent[0]) if overspent else None

    def _shown(self, observation: Any, reward: Any, terminated: bool, truncated: bool, info: Any) -> Step:
        assert self.ledger
        assert self.rules
        reward = reward if self.rules.shows_reward else 0.0
        info = self._visible(info) if self.rules.visible_info_keys else {}
        return self.ledger.observe(0, observation), reward, terminated, truncated, info

    def _open_lane(self) -> None:
        capacity = self.lane.capacity
        self.lane.room = min(capacity, self._max_steps - self._logged - 1) if self._max_steps else capacity

    def _empty_lane(self) -> None:
        lane = self.lane
        if count := len(lane.actions):
            self._last = lane.observations[count - 1], {}
            keys, (observed, acted) = self._key * count, lane.drain()
            self.recorder.log(keys, observed, keys, acted, None, {})
            self._logged += count

    def _packed(self, noted: Any) -> bytes:
        lane = self.lane
        action = np.ndarray(lane.action_shape, lane.action_dtype, noted) if lane.continuous else noted
        return self._actions.pack(action, {})

    def _end_by_exception(self, error: Exception, acted: bytes, texts: Texts) -> None:
        self._end_unmoved(Outcome(Ending.SIMULATOR_FAULT, detail=describe(error)), acted, texts)

    def _end_unmoved(self, outcome: Outcome, acted: bytes, texts: Texts) -> Step:
        self.end(outcome._replace(unapplied_action=self._actions.to_text(acted, texts)))
        observation = self._observations.unpack(*self._last)
        return self.ledger.observe(0, observation) if self.ledger else observation, 0.0, False, True, {}

    def _visible(self, info: dict[str, Any]) -> dict[str, Any]:
        assert self.rules
        return {key: copy.deepcopy(info[key]) for key in self.rules.visible_info_keys if key in info}
