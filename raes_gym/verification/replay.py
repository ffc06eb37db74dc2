"""Plays recorded actions through the machine again, and names the first step that differs."""

import itertools
import json
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from raes_gym.core.argument_json import argument_from_json, generator_from_text
from raes_gym.core.codec import Rows
from raes_gym.core.endings import Ending
from raes_gym.core.errors import ActionRefused, Diverged, NotReplayable, describe
from raes_gym.core.space_json import MALFORMED
from raes_gym.envs.rebuild import BATCHED, Rebuilder
from raes_gym.envs.source import EnvName
from raes_gym.episodes.entry import CONTINUED, UNSTORABLE, Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.log import Log
from raes_gym.episodes.task import ACTIONS, Task
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.runs.part import Part
from raes_gym.stepping.machine import INTERRUPTED
from raes_gym.stepping.plain_simulator import Env, PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot
from raes_gym.verification.divergence import PASSING_FAULT, RowCheck, excuse_for

_NO_SEEDS = "The env beneath the recorder hides its seeds."


class Replayer:
    """Replays the episodes of one part, each slot's in their order. Close it, or use it in a `with`.

    `env` is what the recorder wrapped, or an id or function that makes it; by default it is rebuilt from
    the run, with `overrides` (such as `render_mode`). `self.env` is the env of the episode being played.
    """

    def __init__(
        self, part: Part, env: Env | EnvName | None = None, tolerance: float = 0.0, **overrides: Any
    ) -> None:
        require_replayable(part)
        self.rebuilder = Rebuilder.of(part, env, **overrides)
        self._part, self._task, self._tolerance = part, part.header.task, tolerance
        # The batched engine has no env for each slot that could remember anything.
        self._shares_env = self.rebuilder.is_borrowed or part.header.provenance.engine == BATCHED
        self._machines: dict[int, SingleSlot] = {}
        self._playing: int | None = None
        self._generators: dict[int, Any] = {}  # as each slot's last replayed episode left it

    def __enter__(self) -> "Replayer":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_envs()

    @property
    def env(self) -> Env:
        if self._playing is None:
            self._playing = next((entry.slot for entry in self._part.entries()), 0)
        return self._machine_of(self._playing).env

    def enter_slot(self, slot: int) -> None:
        """Make the slot's env, or raise `NotReplayable`."""
        self._machine_of(slot)
        self._playing = slot

    def leave_slot(self) -> None:
        """Nothing more is played in the slots so far, so their envs may go."""
        if not self._shares_env:
            self._close_envs()

    def play_alone(self, episode: Episode, observed: list[Rows] | None = None) -> Iterator[None]:
        """`play`, after the earlier episodes of its slot if a trial run shows that it depends on them."""
        entry = episode.entry
        earlier = [each for each in self._part.entries() if each.slot == entry.slot]
        earlier = [each for each in earlier if each.episode < entry.episode]
        is_alone = entry.generator != CONTINUED and not self._task.recipe_of(entry.slot).keeps_state
        if earlier and is_alone:
            is_alone = self.attempt(episode).first is None
            self._close_envs()
        if not is_alone:
            self.catch_up(earlier)
        return self.play(episode, observed)

    def catch_up(self, entries: list[Entry]) -> None:
        """Bring an env to where these episodes left it, as far as they can be played."""
        for entry in entries:
            try:
                self.attempt(self._part.episode(entry))
            except NotReplayable:
                continue

    def attempt(self, episode: Episode) -> RowCheck:
        """Play a whole episode, and return how it compares."""
        check = self._new_check(episode, None)
        deque(self._rows(episode, check), maxlen=0)
        return check

    def play(self, episode: Episode, observed: list[Rows] | None = None) -> Iterator[None]:
        """`replay` on the env of the episode's slot, from where that stood."""
        check = self._new_check(episode, observed)
        yield from self._rows(episode, check)
        if check.first and (excuse := self.excuse(episode.entry)):
            raise NotReplayable(excuse)
        # Under a tolerance, observations of which the run has only a digest cannot be held against it.
        if check.first and not (check.first.excuse and check.first.step is None):
            raise Diverged(episode.episode_id, check.first.step, check.first.what)

    def excuse(self, entry: Entry) -> str | None:
        """Why the env that played this episode may have been another than the one here."""
        if entry.changed:
            return f"They differ after {entry.changed}, which replay does not repeat."
        return self.rebuilder.doubt

    def _new_check(self, episode: Episode, observed: list[Rows] | None) -> RowCheck:
        has_observations = self._part.header.keep == "all"
        is_recovered = episode.entry.episode in self._part.recovered
        return RowCheck(episode, has_observations, self._tolerance, observed, is_recovered=is_recovered)

    def _rows(self, episode: Episode, check: RowCheck) -> Iterator[None]:
        entry = episode.entry
        if entry.seed is None and entry.generator is None:
            raise NotReplayable(_NO_SEEDS)
        self._playing = entry.slot
        machine = self._machine_of(entry.slot)
        env: Any = machine.env.unwrapped
        left = self._generators.pop(entry.slot, None)
        if entry.generator == CONTINUED:
            if left is None:
                raise NotReplayable("They continue the random stream of one that did not replay.")
            env.np_random = left
        elif episode.seed is None:
            try:
                generator = generator_from_text(entry.generator or "")
            except MALFORMED:
                return check.differ(0, "it has neither a seed nor a usable generator state")
            if self._shares_env or not set_generator(env.np_random, generator):
                env.np_random = generator
        # A wrapper that was left out may have been the one that took another library's arrays.
        actions = episode.values(ACTIONS) if self.rebuilder.left_out else episode.sent_actions()
        yield from _play(machine, episode, actions, check)
        if check.first is None:
            self._generators[entry.slot] = env.np_random

    def _machine_of(self, slot: int) -> SingleSlot:
        place = 0 if self._shares_env else slot
        if place not in self._machines:
            self._machines[place] = replay_machine(self._task, self.rebuilder.env(self._task, slot))
        return self._machines[place]

    def _close_envs(self) -> None:
        while self._machines and not self.rebuilder.is_borrowed:
            self._machines.popitem()[1].env.close()


def require_replayable(part: Part) -> None:
    if part.header.keep == "digests":
        raise NotReplayable("The run has keep='digests', so it holds no actions.")
    for batch in itertools.islice(part.episode_batches(), 1):
        if batch["seed"].null_count == batch["generator"].null_count == len(batch) > 0:
            raise NotReplayable(_NO_SEEDS)


def set_generator(own: Any, wanted: Any) -> bool:
    """Give an env's generator the state of another, as the env may have handed it to its parts."""
    if isinstance(own, np.random.RandomState) and isinstance(wanted, np.random.RandomState):
        own.set_state(wanted.get_state(legacy=False))
    elif type(getattr(own, "bit_generator", None)) is type(getattr(wanted, "bit_generator", "")):
        own.bit_generator.state = wanted.bit_generator.state
    else:
        return False
    return True


def replay_machine(task: Task, env: Env) -> SingleSlot:
    return SingleSlot(task, PlainSimulator([env]), Log, transparent=True)


def replay(machine: SingleSlot, episode: Episode) -> Iterator[None]:
    """Yields at each row of an episode, while the env is there. Raises `Diverged` or `NotReplayable`."""
    check = RowCheck(episode)
    yield from _play(machine, episode, episode.sent_actions(), check)
    if check.first:
        raise Diverged(episode.episode_id, check.first.step, check.first.what)


def _play(machine: SingleSlot, episode: Episode, actions: Iterator[Any], check: RowCheck) -> Iterator[None]:
    """It goes on after a difference, so that two replays can be held against each other."""
    entry, due = episode.entry, episode.outcome
    if entry.options == UNSTORABLE:
        raise NotReplayable("The options given to reset() could not be stored.")
    # Conformance checks that this is the request's max_steps.
    machine.max_steps = entry.steps if due.ending is Ending.TRUNCATED and not due.truncated else math.inf
    machine.abort(machine.all, INTERRUPTED)
    machine.prepare_reset()
    log = machine.episodes.log
    assert log
    del log.rows[:], log.endings[:], log.notes[:]
    try:
        options = argument_from_json(json.loads(entry.options)) if entry.options else None
        machine.reset_env(episode.seed, options, entry.trial if entry.reset_failed else None)
    except Exception as error:
        return check.differ(0, f"the env raised {describe(error)}", excuse_for(describe(error)))
    if entry.reset_failed and not log.endings:
        return check.differ(0, "the recorded fault did not happen", PASSING_FAULT)
    yield
    refusal = None
    for step, action in enumerate(_sendable(actions), start=1):
        if log.endings:
            break
        try:
            machine.step_env(action)
        except ActionRefused as error:
            refusal = step, str(error).rstrip(".")
            break
        except Exception:  # the machine has ended the episode, and the check will say so
            break
        if log.rows:
            check.take_rows(log)
        if step <= entry.steps:
            yield
    machine.abort(machine.all, INTERRUPTED)
    check.take_rows(log)
    if refusal:
        check.differ(*refusal)
    _, outcome, *_, (_, any_success, *_) = log.endings[0]
    check.take_ending(outcome, machine.steps, any_success)


def _sendable(actions: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from actions
    except (ImportError, RuntimeError, AssertionError) as error:
        raise NotReplayable(
            f"Their actions were arrays that cannot be made here: {describe(error)}."
        ) from None


def restore(part: Part, episode: Episode, env: Env | EnvName | None = None) -> Episode:
    """The episode with all its observations, from a replay that matches its digest."""
    if part.header.keep == "all":
        return episode
    observed: list[Rows] = []
    with borrowed_globals(), Replayer(part, env) as replayer:
        deque(replayer.play_alone(episode, observed), maxlen=0)
    return episode.with_observations(observed)


def restore_all(part: Part, env: Env | EnvName | None = None) -> Iterator[Episode]:
    """`restore` for each episode of a part, in one pass."""
    episodes = map(part.episode, part.entries())
    if part.header.keep == "all":
        yield from episodes
        return
    with Replayer(part, env) as replayer:
        for episode in episodes:
            observed: list[Rows] = []
            with borrowed_globals():
                deque(replayer.play(episode, observed), maxlen=0)
            yield episode.with_observations(observed)
