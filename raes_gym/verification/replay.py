"""Plays recorded actions again, and names the first step that differs."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from raes_gym.core.argument_json import argument_from_json, generator_from_text
from raes_gym.core.codec import REWARD, Rows
from raes_gym.core.endings import Ending, success_in
from raes_gym.core.errors import Diverged, NotReplayable, RaesGymError
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.entry import CONTINUED, UNSTORABLE, Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.runs.part import Part
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.wrappers.env_wrapper import RaesWrapper
from raes_gym.wrappers.faults import describe, instability_counters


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
        self._envs: dict[int, Env] = {}
        self._generators: dict[int, Any] = {}  # as each slot's last replayed episode left it
        self.env = self._env_of(0)

    def __enter__(self) -> "Replayer":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._borrowed:
            for env in self._envs.values():
                env.close()

    def play_alone(self, episode: Episode) -> Iterator[tuple[bytes, Texts]]:
        """`play`, after those earlier episodes of its slot that it depends on."""
        entry, earlier = episode.entry, list[Entry]()
        if entry.generator == CONTINUED or self._task.env.keeps_state:
            for other in self._part.entries():
                if other.slot == entry.slot and other.episode < entry.episode:
                    stands_alone = other.generator != CONTINUED and not self._task.env.keeps_state
                    earlier = [other] if stands_alone else [*earlier, other]
        for other in earlier:
            self.check(self._part.episode(other))
        return self.play(episode)

    def check(self, episode: Episode) -> None:
        for _ in self.play(episode):
            pass

    def play(self, episode: Episode) -> Iterator[tuple[bytes, Texts]]:
        """Yields each packed observation while `self.env` is there. Raises `Diverged` or `NotReplayable`."""
        entry, name = episode.entry, episode.episode_id
        self.env = env = self._env_of(entry.slot if self._has_env_per_slot else 0)
        if entry.ending == Ending.SIMULATOR_FAULT and entry.steps == 0 and entry.unapplied_action is None:
            yield from self._fail_to_reset(episode)
            return
        if entry.options == UNSTORABLE:
            raise NotReplayable("The options given to reset() could not be stored.")
        left = self._generators.pop(entry.slot, None)
        if entry.generator == CONTINUED:
            if left is None:
                raise NotReplayable("They continue the random stream of one that did not replay.")
            env.unwrapped.np_random = left
        elif episode.seed is None:
            try:
                env.unwrapped.np_random = generator_from_text(entry.generator or "")
            except MALFORMED:
                raise Diverged(name, 0, "it has neither a seed nor a usable generator state") from None
        stored = _rows(episode) if self._part.header.keep == "all" else itertools.islice(_rows(episode), 1)
        hasher = hashlib.sha256()
        for step, observation in enumerate(self._steps(episode, env)):
            texts: Texts = {}
            try:
                row = self._task.codecs[OBSERVATIONS].pack(observation, texts)
            except MALFORMED as error:
                raise Diverged(name, step, str(error)) from None
            if row != next(stored, row):
                raise Diverged(name, step, "the observation is another")
            hasher.update(row)
            yield row, texts
        if hasher.digest() != entry.observations_digest:
            raise Diverged(name, None, "an observation is another; the run kept only their digest")
        self._generators[entry.slot] = env.unwrapped.np_random

    def _fail_to_reset(self, episode: Episode) -> Iterator[tuple[bytes, Texts]]:
        """A trial whose reset raised holds only a blank observation."""
        try:
            self._task.codecs[OBSERVATIONS].pack(self.env.reset(seed=episode.seed)[0], {})
        except Exception:  # the fault, again
            blank = next(iter(episode.pieces(OBSERVATIONS)))
            yield bytes(raw_bytes(blank.packed)), dict(blank.texts)
        else:
            raise Diverged(episode.episode_id, 0, "the recorded fault did not happen")

    def _steps(self, episode: Episode, env: Env) -> Iterator[Any]:
        entry, name, step = episode.entry, episode.episode_id, 0
        convert = self._task.rules.to_simulator if self._task.bounds else lambda action: action
        rewards = (reward for piece in episode.pieces(ACTIONS) for reward in piece.packed[REWARD].tolist())
        ends_by_step = episode.outcome.by_step
        try:
            options = argument_from_json(json.loads(entry.options or "null"))
            yield env.reset(seed=episode.seed, options=options)[0]
            counters = instability_counters(env)
            for step, (action, paid) in enumerate(
                zip(episode.values(ACTIONS), rewards, strict=True), start=1
            ):
                observation, reward, terminated, truncated, info = env.step(convert(action))
                yield observation
                if float(reward) != paid and repr(float(reward)) != repr(paid):
                    raise Diverged(name, step, f"the reward is {float(reward)!r}, and {paid!r} was recorded")
                last = ends_by_step and step == entry.steps
                found = bool(terminated), bool(truncated), success_in(info) if last else None
                due = (entry.terminated, entry.truncated, entry.success) if last else (False, False, None)
                if found != due:
                    raise Diverged(name, step, f"terminated, truncated and success are {found}, not {due}")
        except RaesGymError:
            raise
        except Exception as error:
            raise Diverged(name, step, f"the env raised {describe(error)}") from error
        if episode.ending is Ending.SIMULATOR_FAULT and entry.unapplied_action is not None:
            try:
                self._task.codecs[OBSERVATIONS].pack(env.step(convert(episode.unapplied_action))[0], {})
            except Exception:  # the fault, again
                return
            if not any(counters):
                raise Diverged(name, step + 1, "the recorded fault did not happen")

    def _env_of(self, slot: int) -> Env:
        if slot not in self._envs:
            env = self._make()
            self._envs[slot] = env.env if isinstance(env, RaesWrapper) else env
        return self._envs[slot]


def _rows(episode: Episode) -> Iterator[bytes]:
    for piece in episode.pieces(OBSERVATIONS):
        data, width = raw_bytes(piece.packed), piece.packed.itemsize
        yield from (bytes(data[row * width : (row + 1) * width]) for row in range(len(piece.packed)))


def restore(part: Part, episode: Episode, env: Env | EnvName | None = None) -> Episode:
    """The episode with all its observations, from a replay that matches its digest."""
    if part.header.keep == "all":
        return episode
    with Replayer(part, env) as replayer:
        return _with_observations(episode, replayer.play_alone(episode))


def restore_all(part: Part, env: Env | EnvName | None = None) -> Iterator[Episode]:
    """`restore` for each episode of a part, in one pass."""
    episodes = map(part.episode, part.entries())
    if part.header.keep == "all":
        yield from episodes
        return
    with Replayer(part, env) as replayer:
        yield from (_with_observations(episode, replayer.play(episode)) for episode in episodes)


def _with_observations(episode: Episode, replayed: Iterator[tuple[bytes, Texts]]) -> Episode:
    texts: Texts = {}
    rows = bytearray()
    for row, named in replayed:
        rows += row
        texts |= named
    observations = [Rows(np.ndarray(episode.steps + 1, episode.task.codecs[OBSERVATIONS].row, rows), texts)]
    return Episode(
        episode.task,
        episode.entry,
        lambda track: observations if track == OBSERVATIONS else episode.pieces(track),
        lambda: episode.lineage[:-1],
    )
