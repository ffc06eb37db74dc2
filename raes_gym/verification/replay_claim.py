"""The replay claim: shares a run's slots among the cores, and gives the verdict on what they found."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.cores import usable_cores
from raes_gym.core.wording import counted, listed
from raes_gym.core.workers import Worker
from raes_gym.envs.rebuild import Rebuilder
from raes_gym.envs.registrations import register, registrations
from raes_gym.envs.source import Env, EnvName
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.runs.part import Part
from raes_gym.runs.provenance import Provenance
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Store
from raes_gym.verification.claim import MOST_PROBLEMS, Claim, Status, claim_of
from raes_gym.verification.columns import max_steps_of
from raes_gym.verification.slot_replay import SlotReplay, Tally

_MOST_SLOTS = 1024  # that are played side by side
_SECONDS_PER_PROCESS = 1.5  # of the recording's wall time; about what a worker takes to start


class _Portion(NamedTuple):
    """Some slots of one part."""

    part: int
    slots: list[int]
    episodes: int


class ReplayCheck:
    """Workers begin on entering it, so the caller can do other work before it joins them in `claim`.

    A function or an env that the caller gave may share state with it, and so stays in this process.
    """

    def __init__(self, run: StoredRun, env: Env | EnvName | None, tolerance: float) -> None:
        Rebuilder(env)  # refuses what is no env, and imports the module of a `module:Id`
        self._run, self._env, self._tolerance = run, env, tolerance
        surveys = [_survey(part) for part in run.parts]
        seconds = sum(seconds for _, seconds in surveys)
        may_leave = (env is None or isinstance(env, str)) and all(part.seal for part in run.parts)
        processes = min(usable_cores(), max(1, int(seconds / _SECONDS_PER_PROCESS))) if may_leave else 1
        self._waiting = collections.deque(
            portion
            for number, (counts, _) in enumerate(surveys)
            for portion in _portions(number, counts, -(-processes // len(surveys)))
        )
        self._processes = min(processes, len(self._waiting))
        self._tallies: dict[tuple[int, int], Tally] = {}
        self._advance: Callable[[int], None] = lambda count: None
        self._workers: list[Worker] = []
        self._threads: list[threading.Thread] = []
        self._lent = threading.Condition()  # guards `_waiting` and `_away`
        self._away = 0  # portions that workers have

    def __enter__(self) -> "ReplayCheck":
        if self._processes > 1:
            with contextlib.suppress(Exception):  # without workers, this process plays it all
                specs = registrations(part.header.task.env.name for part in self._run.parts)
                make = functools.partial(_Remote, self._run.store, self._env, self._tolerance, specs)
                for _ in range(self._processes - 1):
                    self._workers.append(worker := Worker(make))
                    self._threads.append(threading.Thread(target=self._feed, args=(worker,), daemon=True))
                    self._threads[-1].start()
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for thread in self._threads:
            thread.join()
        for worker in self._workers:
            worker.close()

    def claim(self, advance: Callable[[int], None]) -> Claim:
        self._advance = advance
        advance(sum(tally.episodes for tally in list(self._tallies.values())))
        own = Tally()
        while not own.is_settled:
            with self._lent:
                self._lent.wait_for(lambda: self._waiting or not self._away)
                if not self._waiting:
                    break
                portion = self._waiting.popleft()
            part = self._run.parts[portion.part]
            replay, threads = SlotReplay(part, self._env, self._tolerance), 1 if self._workers else None
            with borrowed_globals():
                max_steps = max_steps_of(self._run.request, part)
                tally = replay.tally(portion.slots, max_steps, threads, _up_to(portion.episodes, advance))
            self._tallies[portion.part, portion.slots[0]] = tally
            own.add(tally)
        total = Tally()
        for _, tally in sorted(self._tallies.copy().items()):
            total.add(tally)
        return _verdict(self._run, total, self._tolerance)

    def _feed(self, worker: Worker) -> None:
        """A worker only confirms. It may lack what the caller set up, so all else goes back to the caller."""
        try:
            worker.receive()
        except Exception:
            return
        is_useful = True
        while is_useful:
            with self._lent:
                if not self._waiting:
                    return
                portion = self._waiting.pop()
                self._away += 1
            tally = Tally()
            with contextlib.suppress(Exception):
                tally = worker.ask("tally", self._run.parts[portion.part].name, portion.slots)
            with self._lent:
                if is_useful := tally.episodes == portion.episodes:
                    self._tallies[portion.part, portion.slots[0]] = tally
                    self._advance(tally.episodes)
                else:
                    self._waiting.append(portion)
                self._away -= 1
                self._lent.notify_all()


class _Remote:
    """What a worker holds."""

    def __init__(
        self, store: Store, env: Env | EnvName | None, tolerance: float, specs: Mapping[str, EnvSpec]
    ) -> None:
        register(specs)
        self._run, self._env, self._tolerance = StoredRun(store), env, tolerance
        self._parts = {part.name: part for part in self._run.parts}

    def tally(self, name: str, slots: list[int]) -> Tally:
        part = self._parts[name]
        max_steps = max_steps_of(self._run.request, part)
        return SlotReplay(part, self._env, self._tolerance).tally(slots, max_steps, 1, lambda count: None)


def _survey(part: Part) -> tuple[collections.Counter[int], float]:
    """The episodes of each slot, and the seconds that recording them took."""
    counts, last = collections.Counter[int](), 0.0
    for batch in part.batches():
        slots, episodes = np.unique(batch["slot"].to_numpy(), return_counts=True)
        counts.update(dict(zip(slots.tolist(), episodes.tolist(), strict=True)))
        last = max(last, float(np.nan_to_num(batch["ended_at"].to_numpy()).max(initial=0)))
    try:
        started = datetime.fromisoformat(part.header.provenance.started_at).timestamp()
    except ValueError:
        return counts, 0.0
    return counts, min(max(0.0, last - started), 1e9)


def _portions(part: int, counts: Mapping[int, int], wanted: int) -> list[_Portion]:
    number = min(max(wanted, -(-len(counts) // _MOST_SLOTS)), len(counts))
    groups = [each.tolist() for each in np.array_split(sorted(counts), number)] if number else []
    return [_Portion(part, slots, sum(counts[slot] for slot in slots)) for slots in groups]


def _up_to(most: int, advance: Callable[[int], None]) -> Callable[[int], None]:
    """Episodes that are played twice count once."""

    def limited(count: int) -> None:
        nonlocal most
        advance(min(count, most))
        most -= min(count, most)

    return limited


def _verdict(run: StoredRun, tally: Tally, tolerance: float) -> Claim:
    differences: set[str] = set()
    here: dict[str, Provenance] = {}
    for header in (part.header for part in run.parts):
        if (name := header.task.env.name) not in here:
            here[name] = Provenance.here(recipe=header.task.env)
        differences.update(header.provenance.differences(here[name]))
    platforms = ""
    if differences:
        platforms = f"The run's platform and this one differ in {', '.join(sorted(differences))}."
    remedy = "" if tolerance else "If the difference is small, give a tolerance."
    found = tuple([*tally.problems, *tally.excused][:MOST_PROBLEMS])
    if tally.problems and not tally.unrepeatable:
        if differences and not tolerance:
            return Claim(
                Status.NOT_CHECKED, f"It differs, as it may on another platform. {platforms} {remedy}", found
            )
        claim = claim_of(tally.problems, str)
        reason = claim.reason + (f", beyond the tolerance of {tolerance:g}" if tolerance else "")
        return Claim(claim.status, f"{reason}. {platforms}" if platforms else reason, claim.problems)
    if (left := len(run.episodes) - tally.episodes) > 0:
        count = f"{left:,} of {counted(len(run.episodes), 'episode')} cannot be replayed."
        remarks = [count, *tally.reasons, platforms, remedy if tally.unrepeatable else ""]
        return Claim(Status.NOT_CHECKED, " ".join(filter(None, remarks)), found)
    how = "bit for bit"
    if tally.largest:
        how = f"not bit for bit: within the tolerance of {tolerance:g}, and at most {tally.largest:.2g} apart"
    if tally.left_out:
        how += f", without the wrappers {listed(sorted(tally.left_out))}"
    reason = f"{counted(tally.episodes, 'episode')}, {counted(tally.steps, 'step')}, {how}"
    return Claim(Status.PASSED, f"{reason}. {platforms}" if platforms else reason)
