"""A machine whose simulator feeds stored observations, and whose log keeps only the actions chosen."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.core.codec import Rows
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.space_json import space_from_json
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.log import Log
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.evaluation.input_notes import ACTION_MASKS, mask_of
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot

_MOST_LOGGED_BYTES = 2**22


class _NothingStored(Exception):
    """The stored episode goes no further. The machine ends it, as it does when any env raises."""


def asks_at_end(episode: Episode, was_in_process: bool) -> bool:
    """Whether to ask for the decision that followed its last step. One that hung or crashed is not."""
    if episode.ending is Ending.PARTICIPANT_FAULT:
        return was_in_process
    return episode.ending is Ending.INVALID_ACTION or episode.entry.unapplied_action is not None


class _StoredEnv(gym.Env[Any, Any]):
    """Its seed is the place of an episode in `episodes`."""

    def __init__(self, task: Task, episodes: Sequence[Episode], was_in_process: bool) -> None:
        self.observation_space = task.codecs[OBSERVATIONS].space
        self.action_space = space_from_json(task.action_space)
        self._episodes, self._was_in_process = episodes, was_in_process
        self._observations: Iterator[Any] = iter(())
        self._step = self._last = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._episode = episode = self._episodes[seed or 0]
        self._step, self._last = 0, episode.steps + asks_at_end(episode, self._was_in_process)
        if not self._last:
            raise _NothingStored
        self._observations = episode.values(OBSERVATIONS)
        self._masks: list[Any] | None = None
        return next(self._observations), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step += 1
        for observation in self._observations:
            return observation, 0.0, self._step == self._last, False, {}
        raise _NothingStored

    def noted_mask(self) -> NDArray[np.bool_]:
        if self._masks is None:
            self._masks = self._episode.notes(ACTION_MASKS)[::-1]
        while len(self._masks) > 1 and self._masks[-2].step <= self._step:
            self._masks.pop()
        return mask_of(self._masks[-1].text)


class _NotedMasks(EpisodeSlots):
    """Where the env had masks of its own, the run noted them, with the scenario's already applied."""

    simulator: Any
    has_noted_masks = False

    @property
    def has_masks(self) -> bool:
        return self.has_noted_masks or super().has_masks

    def action_masks(self, slots: Indices) -> NDArray[np.bool_]:
        if not self.has_noted_masks:
            return super().action_masks(slots)
        return np.array([self.simulator.envs[slot].noted_mask() for slot in slots])


class _NotedMasksOfOne(_NotedMasks, SingleSlot):
    pass


class ChosenActions(Log):
    """What a policy chose in each episode."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._row = task.codecs[ACTIONS].row
        self._keys, self._acted, self._texts = list[bytes](), list[bytes](), dict[bytes, str]()

    def throttle(self) -> None:
        if self.size > _MOST_LOGGED_BYTES:
            self.flush()

    def flush(self) -> None:
        for keys, _, acted, _, texts in self.rows:
            if acted:
                self._keys.append(keys)
                self._acted.append(acted)
                self._texts.update({key: text for key, text in texts.items() if key in acted})
        self.rows.clear()
        self.size = 0

    def by_episode(self) -> Iterator[tuple[int, Rows, Outcome]]:
        """Each episode's place, actions and outcome, in the order of their places."""
        self.flush()
        keys = np.frombuffer(b"".join(self._keys), np.int64)
        order = keys.argsort(kind="stable")
        keys, packed = keys[order], np.frombuffer(b"".join(self._acted), self._row)[order]
        for (number, _, place, *_), outcome, *_ in sorted(self.endings, key=lambda each: each[0][2] or 0):
            start, stop = keys.searchsorted([number, number + 1])
            yield place or 0, Rows(packed[start:stop], self._texts), outcome


def feeding_machine(
    episodes: Sequence[Episode], log: ChosenActions, slots: int | None, was_in_process: bool
) -> EpisodeSlots:
    """`slots` is None for a plain policy. Trial k, with the seed k, plays `episodes[k]`."""
    task = episodes[0].task
    simulator = PlainSimulator([_StoredEnv(task, episodes, was_in_process) for _ in range(slots or 1)])
    machine = (_NotedMasks if slots else _NotedMasksOfOne)(task, simulator, lambda: log)
    machine.has_noted_masks = any(each.notes(ACTION_MASKS) for each in episodes)
    return machine
