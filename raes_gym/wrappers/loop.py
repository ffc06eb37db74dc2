"""One env under bounds and a recorder: admit the action, step, note the values, apply the view."""

import copy
import functools
import struct
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym

from raes_gym.core.codec import refusal
from raes_gym.core.endings import Ending, Outcome, outcome_of_step, success_in
from raes_gym.core.errors import EpisodeNotRunning
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.entry import options_to_text
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.wrappers.faults import (
    CALM,
    UNSTABLE,
    cut_by_failed_reset,
    describe,
    instability_counters,
    misfit,
)

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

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
        self.running = False
        self.steps = 0
        self._open_recorder = open_recorder
        self._max_steps = max_steps
        self._observations, self._actions = task.codecs[OBSERVATIONS], task.codecs[ACTIONS]
        self._notes_infos = bool(task.info_keys)

    @functools.cached_property
    def recorder(self) -> Recorder:
        return self._open_recorder()

    def flush(self) -> None:
        if "recorder" in vars(self):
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
        recorder.log(self._key, observed, None, infos, texts)
        self._last, self.steps, self.running = (observed, texts), 0, True
        if self.ledger is None:
            return observation, info
        self.ledger.open(0)
        return self.ledger.observe(0, observation), self._visible(info)

    def step(self, action: Any) -> Step:
        if not self.running:
            raise EpisodeNotRunning("No episode is running. Call reset() first, and again after each ending.")
        recorder, ledger = self.recorder, self.ledger
        recorder.pace()
        texts: Texts = {}
        try:
            acted = self._actions.pack(action, texts)
        except MALFORMED as error:
            raise refusal(error) from None
        if ledger is not None:
            assert self.rules
            ledger.check(0, action)
            if overspent := ledger.charge(0, action):
                return self._end_unmoved(Outcome(Ending.BUDGET_EXHAUSTED, budget=overspent[0]), acted, texts)
            action = self.rules.to_simulator(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            try:
                observed, paid = self._observations.pack(observation, texts), _pack_reward(reward)
            except (*MALFORMED, struct.error) as error:
                raise misfit(error) from error
        except Exception as error:
            self._end_unmoved(Outcome(Ending.SIMULATOR_FAULT, detail=describe(error)), acted, texts)
            raise
        if self._counters is not None and self._counters.tobytes() != CALM:
            return self._end_unmoved(Outcome(Ending.SIMULATOR_FAULT, detail=UNSTABLE), acted, texts)
        infos = recorder.pack_infos([info], texts) if self._notes_infos else None
        recorder.log(self._key, observed, acted + paid, infos, texts)
        self._last = observed, texts
        self.steps += 1
        spent = None if ledger is None else ledger.spent(0).get(0)
        if terminated or truncated or spent or self.steps == self._max_steps:
            self.end(outcome_of_step(bool(terminated), bool(truncated), spent, success_in(info)))
            truncated = truncated if terminated or truncated else True
        if ledger is None:
            return observation, reward, terminated, truncated, info
        assert self.rules
        reward = reward if self.rules.shows_reward else 0.0
        return ledger.observe(0, observation), reward, terminated, truncated, self._visible(info)

    def end(self, outcome: Outcome) -> None:
        """End the running episode, if there is one."""
        if self.running:
            self.running = False
            self.recorder.end(0, outcome, self.ledger.used(0) if self.ledger else None)

    def _end_unmoved(self, outcome: Outcome, acted: bytes, texts: Texts) -> Step:
        self.end(outcome._replace(unapplied_action=self._actions.to_text(acted, texts)))
        observation = self._observations.unpack(*self._last)
        return self.ledger.observe(0, observation) if self.ledger else observation, 0.0, False, True, {}

    def _visible(self, info: dict[str, Any]) -> dict[str, Any]:
        assert self.rules
        return {key: copy.deepcopy(info[key]) for key in self.rules.visible_info_keys if key in info}
