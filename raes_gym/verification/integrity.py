"""The integrity claim: every file is as sealed, every digest follows from the values, none is missing."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from raes_gym.core.errors import DamagedRun, InputError, NotStored
from raes_gym.core.model import Model
from raes_gym.episodes.digest import Block, TrackHasher, episode_digest
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, INFOS, OBSERVATIONS
from raes_gym.evaluation.shards import trial_problems
from raes_gym.runs import documents
from raes_gym.runs.arrow_batches import entries_of, rows_of
from raes_gym.runs.documents import EPISODES, HEADER, MANIFEST_KEY, RESULT, RUN_KEY, SEAL, Result, Start
from raes_gym.runs.part import Part, file_sha256
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import Request
from raes_gym.runs.writer import stored_tracks

_MOST_PER_PART = 20
_MOST_SLOTS = 2**20


def integrity_problems(run: StoredRun) -> Iterator[str]:
    """Each problem names its place. Memory does not grow with the run."""
    return _surviving_damage(lambda: _run_problems(run))


def require_integrity(run: StoredRun) -> None:
    if problem := next(integrity_problems(run), None):
        raise DamagedRun(f"{run.store} is damaged: {problem} Run `raes-gym verify` for the full list.")


def checked_episode(run: StoredRun, index: int) -> tuple[Part, Episode]:
    """One episode and its part, checked against its digests at a cost that does not grow with the run."""
    try:
        part, _ = run.episodes.locate(index)
    except IndexError as error:
        raise InputError(f"{error} Episodes count from 0.") from None
    episode = run.episodes[index]
    if part.header.keep == "actions":
        part.check_file(OBSERVATIONS)  # the first observations have no digest of their own
    for track in (OBSERVATIONS, ACTIONS):
        with suppress(NotStored):
            deque(episode.pieces(track), maxlen=0)  # a track is checked when it has been read to its end
    return part, episode


def _surviving_damage(check: Callable[[], Iterator[str]]) -> Iterator[str]:
    try:
        yield from check()
    except DamagedRun as error:
        yield str(error)


def _run_problems(run: StoredRun) -> Iterator[str]:
    expected, whole = {RUN_KEY}, True
    for open_part in run.part_openers():
        try:
            part = open_part()
        except DamagedRun as error:
            whole = False
            yield str(error)
            continue
        own = [RESULT] if part.shard else [HEADER, SEAL]
        expected |= {*part.files.values(), *(f"{part.name}/{name}" for name in own)}
        yield from part_problems(part, run.request)
    if run.request:
        yield from _surviving_damage(lambda: _manifest_problems(run))
        expected |= {MANIFEST_KEY, *_attempt_keys(run, run.keys - expected)}
    else:
        for before, after in itertools.pairwise([-1, *run.writer_numbers]):
            if after > before + 1:
                yield f"{documents.writer_key(before + 1, '')} is missing."
    if whole:  # or else the files of a damaged part would be blamed too
        yield from (f"{key} is no part of this run." for key in sorted(run.keys - expected))


def part_problems(part: Part, request: Request | None) -> Iterator[str]:
    def file_problem(table: str) -> str | None:
        try:
            part.check_file(table)
        except DamagedRun as error:
            return str(error)
        return None

    with ThreadPoolExecutor(1) as beside:  # both passes hash, which frees the GIL
        files = beside.map(file_problem, part.files)
        values = list(itertools.islice(_surviving_damage(lambda: _value_problems(part)), _MOST_PER_PART))
        problems = list(dict.fromkeys([*filter(None, files), *values]))
    yield from problems
    if request and not problems:
        yield from trial_problems(part, request)


class _TrackCheck:
    """Reads a track just far enough to count in the next episode of the table."""

    def __init__(self, part: Part, name: str) -> None:
        self.key = part.files[name]
        self.hasher = TrackHasher()
        self._track = part.track(name)
        self._batches = self._track.stream.batches()
        self._first_step = int(name == ACTIONS)

    def advance(self) -> bool:
        batch = next(self._batches, None)
        if batch is None:
            return False
        episodes, steps = (batch.column(index).to_numpy() for index in (0, 1))
        if (np.diff(episodes, prepend=0) < 0).any():
            raise DamagedRun(f"{self.key} has rows out of order.")
        positions = self.hasher.add(Block(episodes, *rows_of(batch, self._track.row)))
        if (positions + self._first_step != steps).any():
            raise DamagedRun(f"{self.key} has a gap or a repeat in the steps of an episode.")
        return True

    def finish(self, episode: int, rows: int) -> tuple[bytes, int, float]:
        while self.hasher.rows(episode) < rows and self.advance():
            pass
        return self.hasher.finish(episode)


def _value_problems(part: Part) -> Iterator[str]:
    table = part.files[EPISODES]
    tracks = {name: _TrackCheck(part, name) for name in stored_tracks(part.header)}
    count, unended, next_number = 0, set[int](), 0
    for batch in part.episode_batches():
        for entry in entries_of(batch):
            count += 1
            yield from _entry_problems(part, entry, tracks)
            # Episodes end out of order, but all below the highest number must end, once.
            if entry.episode - next_number > _MOST_SLOTS:
                raise DamagedRun(f"{table} lacks the episodes before {entry.episode_id}.")
            unended.update(range(next_number, entry.episode + 1))
            next_number = max(next_number, entry.episode + 1)
            if entry.episode not in unended:
                yield f"{table} lists episode {entry.episode_id} twice."
            unended.discard(entry.episode)
    if part.seal is None:
        return
    if count != part.seal.episodes or unended:
        yield f"{table} lists {count} episodes of {max(part.seal.episodes, next_number)}."
    for check in tracks.values():
        if check.advance() or check.hasher.unfinished:
            yield f"{check.key} has rows of an episode that {table} does not list."


def _entry_problems(part: Part, entry: Entry, tracks: dict[str, _TrackCheck]) -> Iterator[str]:
    header = part.header
    ending = entry.ending_in_digest
    digest = episode_digest(header.task.layout, entry.observations_digest, entry.actions_digest, ending)
    if digest != entry.digest:
        yield f"{part.files[EPISODES]}: episode {entry.episode_id} does not have the digest that it states."
    for name, check in tracks.items():
        first_only = name == OBSERVATIONS and header.keep == "actions"
        rows = 1 if first_only else entry.steps + (name != ACTIONS)
        found, count, total = check.finish(entry.episode, rows)
        stated = entry.actions_digest if name == ACTIONS else entry.observations_digest
        if count != rows:
            problem = f"has {count} {name} for {entry.steps} steps"
        elif found != stated and name != INFOS and not first_only:
            values = "actions or rewards" if name == ACTIONS else name
            problem = f"has other {values} than its digest covers"
        elif name == ACTIONS and total != entry.total_reward and repr(total) != repr(entry.total_reward):
            problem = f"states a return of {entry.total_reward!r}, and its rewards add up to {total!r}"
        else:
            continue
        yield f"{check.key}: episode {entry.episode_id} {problem}."


def _manifest_problems(run: StoredRun) -> Iterator[str]:
    manifest, request = run.manifest, run.request
    if manifest is None or request is None:
        return
    if (manifest.run, len(manifest.results)) != (run.file.checksum, request.shard_count):
        yield f"{MANIFEST_KEY} seals another request than the one in {RUN_KEY}."
        return
    bound: list[tuple[str, type[Model], str]] = [
        (documents.result_key(number), Result, each) for number, each in enumerate(manifest.results)
    ]
    bound += [(key, Start, each) for key, each in manifest.starts.items()]
    for key, kind, checksum in bound:
        if key not in run.keys:
            yield f"{key} is missing."
        elif run.load(key, kind).checksum != checksum:
            yield f"{key} is not the one that {MANIFEST_KEY} binds."
    if manifest.digest != run.digest:
        yield f"{MANIFEST_KEY} states another run digest than the episodes have."


def _attempt_keys(run: StoredRun, others: frozenset[str]) -> Iterator[str]:
    """Those of `others` that attempts leave behind: start markers, and data that no result names."""
    try:
        manifest = run.manifest
    except DamagedRun:
        manifest = None
    for key in others:
        if documents.START_PATTERN.fullmatch(key):
            if manifest is None or key in manifest.starts:
                yield key
        elif (
            key.startswith("data/")
            and (manifest is None or manifest.retried)
            and key == documents.data_key(file_sha256(run.store.path(key)))
        ):
            yield key
