"""Plays recorded actions through the machine again, and names the first step that differs."""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.argument_json import argument_from_json, generator_from_text
from raes_gym.core.codec import REWARD, Rows
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import ActionRefused, Diverged, NotReplayable, describe
from raes_gym.core.space_json import MALFORMED
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import EnvName, EnvSource
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.entry import CONTINUED, UNSTORABLE, Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recorder import Log
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.runs.part import Part
from raes_gym.stepping.machine import INTERRUPTED, UNSTABLE
from raes_gym.stepping.plain_simulator import Env, PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot
from raes_gym.wrappers.env_wrapper import RaesWrapper


class Replayer:
    """Replays the episodes of one part, each slot's in their order. Close it, or use it in a `with`.

    `env` is what the recorder wrapped, or an id or function that makes it; by default it is rebuilt from
    the run, with `overrides` (such as `render_mode`). `self.env` is the env of the episode being played.
    """

    def __init__(self, part: Part, env: Env | EnvName | None = None, **overrides: Any) -> None:
        if part.header.keep == "digests":
            raise NotReplayable("The run has keep='digests', so it holds no actions.")
        first = next(part.entries(), None)
        if first and first.seed is None and first.generator is None:
            raise NotReplayable("The env beneath the recorder hides its seeds.")
        self._part = part
        self._task = part.header.task
        self._borrowed = isinstance(env, gym.Env)
        self._make: Callable[[], Env]
        if isinstance(env, gym.Env):
            self._make = lambda: env
        else:
            self._make = (
                EnvSource.of(env, overrides).env if env else lambda: rebuild(self._task.env, **overrides)
            )
        # A shard's envs were new, so new ones also repeat whatever state the recipe does not know of.
        is_plain_shard = part.shard is not None and part.header.provenance.engine == PlainSimulator.engine
        self._has_env_per_slot = self._task.env.keeps_state or is_plain_shard
        self._machines: dict[int, SingleSlot] = {}
        self._generators: dict[int, Any] = {}  # as each slot's last replayed episode left it
        self.env = self._machine_of(0).env

    def __enter__(self) -> "Replayer":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._borrowed:
            for machine in self._machines.values():
                machine.env.close()

    def play_alone(self, episode: Episode, observed: list[Rows] | None = None) -> Iterator[None]:
        """`play`, after those earlier episodes of its slot that it depends on."""
        entry, earlier = episode.entry, list[Entry]()
        if entry.generator == CONTINUED or self._task.env.keeps_state:
            for other in self._part.entries():
                if other.slot == entry.slot and other.episode < entry.episode:
                    stands_alone = other.generator != CONTINUED and not self._task.env.keeps_state
                    earlier = [other] if stands_alone else [*earlier, other]
        for other in earlier:
            self.check(self._part.episode(other))
        return self.play(episode, observed)

    def check(self, episode: Episode) -> None:
        _exhaust(self.play(episode))

    def play(self, episode: Episode, observed: list[Rows] | None = None) -> Iterator[None]:
        """`replay` on the env of the episode's slot, from where that stood."""
        entry = episode.entry
        machine = self._machine_of(entry.slot if self._has_env_per_slot else 0)
        self.env = env = machine.env
        left = self._generators.pop(entry.slot, None)
        if entry.generator == CONTINUED:
            if left is None:
                raise NotReplayable("They continue the random stream of one that did not replay.")
            env.unwrapped.np_random = left
        elif episode.seed is None:
            try:
                env.unwrapped.np_random = generator_from_text(entry.generator or "")
            except MALFORMED:
                raise Diverged(
                    episode.episode_id, 0, "it has neither a seed nor a usable generator state"
                ) from None
        try:
            yield from replay(machine, episode, self._part.header.keep == "all", observed)
        except Diverged:
            if entry.changed:
                raise NotReplayable(
                    f"They differ after {entry.changed}, which replay does not repeat."
                ) from None
            raise
        self._generators[entry.slot] = env.unwrapped.np_random

    def _machine_of(self, slot: int) -> SingleSlot:
        if slot not in self._machines:
            env = self._make()
            self._machines[slot] = replay_machine(
                self._task, env.env if isinstance(env, RaesWrapper) else env
            )
        return self._machines[slot]


def replay_machine(task: Task, env: Env) -> SingleSlot:
    return SingleSlot(task, PlainSimulator([env]), Log, transparent=True)


def replay(
    machine: SingleSlot, episode: Episode, has_observations: bool = True, observed: list[Rows] | None = None
) -> Iterator[None]:
    """Yields at each row of an episode, while the env is there. Raises `Diverged` or `NotReplayable`.

    The observations that the replay gives are added to `observed`.
    """
    entry, due = episode.entry, episode.outcome
    if entry.options == UNSTORABLE:
        raise NotReplayable("The options given to reset() could not be stored.")
    # A limit of the caller's own, such as an evaluation's max_steps.
    machine.max_steps = entry.steps if due.ending is Ending.TRUNCATED and not due.truncated else math.inf
    machine.abort(machine.all, INTERRUPTED)
    machine.prepare_reset()
    log = machine.episodes.log
    assert log
    del log.rows[:], log.endings[:], log.notes[:]
    comparison = _Comparison(episode, has_observations, observed)
    try:
        options = argument_from_json(json.loads(entry.options or "null"))
        machine.reset_env(episode.seed, options, entry.trial if entry.reset_failed else None)
    except Exception as error:
        raise Diverged(episode.episode_id, 0, f"the env raised {describe(error)}") from error
    if entry.reset_failed and not log.endings:
        raise Diverged(episode.episode_id, 0, "the recorded fault did not happen")
    yield
    for step, action in enumerate(_sendable(episode.sent_actions()), start=1):
        if log.endings:
            break
        try:
            machine.step_env(action)
        except ActionRefused as error:
            raise Diverged(episode.episode_id, step, str(error).rstrip(".")) from None
        except Exception:  # the machine has ended the episode, and the comparison will say so
            break
        if log.rows:
            comparison.take_rows(log)
        if step <= entry.steps:
            yield
    machine.abort(machine.all, INTERRUPTED)
    comparison.take_rows(log)
    comparison.take_ending(log.endings[0][1], machine.steps)


def _sendable(actions: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from actions
    except (ImportError, RuntimeError, AssertionError) as error:
        raise NotReplayable(
            f"Their actions were arrays that cannot be made here: {describe(error)}."
        ) from None


class _Comparison:
    """Takes what the machine logs, in place of a recorder, and holds it against the stored episode."""

    def __init__(self, episode: Episode, has_observations: bool, observed: list[Rows] | None) -> None:
        self._episode, self._observed = episode, observed
        self._observation_row, self._action_row = (
            episode.task.codecs[x].row for x in (OBSERVATIONS, ACTIONS)
        )
        self._observations = _StoredRows(
            itertools.islice(episode.pieces(OBSERVATIONS), None if has_observations else 1)
        )
        self._actions = _StoredRows(episode.pieces(ACTIONS))
        self._hasher = hashlib.sha256()
        self._next_step = 0

    def take_rows(self, log: Log) -> None:
        for keys, observed, acted, _, texts in log.rows:
            self._compare(observed, acted)
            self._next_step += (count := len(keys) // 8)
            self._hasher.update(observed)
            if self._observed is not None:
                self._observed.append(Rows(np.ndarray(count, self._observation_row, observed), texts))
        log.rows.clear()

    def take_ending(self, found: Outcome, steps: int) -> None:
        entry, due = self._episode.entry, self._episode.outcome
        is_repeatable = due.by_step or due.unapplied_action is not None or entry.reset_failed
        wanted = due if is_repeatable else INTERRUPTED
        if found.ending is Ending.SIMULATOR_FAULT and (
            wanted.ending is not found.ending or steps < entry.steps
        ):
            problem = found.detail if found.detail == UNSTABLE else f"the env raised {found.detail}"
            raise self._diverged(steps + (found.unapplied_action is not None), str(problem).rstrip("."))
        if wanted.ending is Ending.SIMULATOR_FAULT and found.ending is not wanted.ending:
            raise self._diverged(entry.steps + (not entry.reset_failed), "the recorded fault did not happen")
        wanted = wanted if steps >= entry.steps else INTERRUPTED
        flags, due_flags = ((each.terminated, each.truncated, each.success) for each in (found, wanted))
        if flags != due_flags:
            raise self._diverged(steps, f"terminated, truncated and success are {flags}, not {due_flags}")
        if (found.ending, found.budget, steps) != (wanted.ending, wanted.budget, entry.steps):
            raise self._diverged(steps, f"it ends there as {found.ending}, and not as {due.ending}")
        if self._hasher.digest() != entry.observations_digest:
            raise self._diverged(None, "an observation is another; the run kept only their digest")

    def _compare(self, observed: bytes, acted: bytes) -> None:
        stored, stored_actions = self._observations.read(len(observed)), self._actions.read(len(acted))
        if observed.startswith(stored) and acted.startswith(stored_actions):
            return
        width, count = self._observation_row.itemsize, len(stored_actions) // self._action_row.itemsize
        rewards, paid = (
            np.frombuffer(x, self._action_row, count)[REWARD].tolist() for x in (acted, stored_actions)
        )
        for row in range(max(count, 1)):
            span = slice(row * width, (row + 1) * width)
            if not observed[span].startswith(stored[span]):
                raise self._diverged(self._next_step + row, "the observation is another")
            if count and rewards[row] != paid[row] and repr(rewards[row]) != repr(paid[row]):
                what = f"the reward is {rewards[row]!r}, and {paid[row]!r} was recorded"
                raise self._diverged(self._next_step + row, what)

    def _diverged(self, step: int | None, what: str) -> Diverged:
        return Diverged(self._episode.episode_id, step, what)


class _StoredRows:
    """Reads a track as a file, which ends where the run kept no more."""

    def __init__(self, pieces: Iterable[Rows]) -> None:
        self._pieces = iter(pieces)
        self._rest = memoryview(b"")

    def read(self, size: int) -> bytes:
        found = []
        while size:
            if not self._rest:
                if (piece := next(self._pieces, None)) is None:
                    break
                self._rest = memoryview(raw_bytes(piece.packed))
            found.append(self._rest[:size])
            self._rest, size = self._rest[size:], size - len(found[-1])
        return b"".join(found)


def restore(part: Part, episode: Episode, env: Env | EnvName | None = None) -> Episode:
    """The episode with all its observations, from a replay that matches its digest."""
    if part.header.keep == "all":
        return episode
    with Replayer(part, env) as replayer:
        return _restored(episode, replayer.play_alone)


def restore_all(part: Part, env: Env | EnvName | None = None) -> Iterator[Episode]:
    """`restore` for each episode of a part, in one pass."""
    episodes = map(part.episode, part.entries())
    if part.header.keep == "all":
        yield from episodes
        return
    with Replayer(part, env) as replayer:
        yield from (_restored(episode, replayer.play) for episode in episodes)


def _restored(episode: Episode, play: Callable[[Episode, list[Rows]], Iterator[None]]) -> Episode:
    observed: list[Rows] = []
    _exhaust(play(episode, observed))
    return episode.with_observations(observed)


def _exhaust(rows: Iterator[None]) -> None:
    for _ in rows:
        pass
