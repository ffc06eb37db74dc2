"""The integrity claim: every file is as sealed, every digest follows from the values, none is missing."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from raes_gym.core.errors import DamagedRun, InputError, NotStored
from raes_gym.core.model import Model
from raes_gym.core.wording import counted
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.evaluation.shards import trial_problems
from raes_gym.runs import documents
from raes_gym.runs.documents import (
    HEADER,
    MANIFEST_KEY,
    RESULT,
    RUN_KEY,
    SEAL,
    Recovery,
    Result,
    Start,
)
from raes_gym.runs.part import Part, file_sha256
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import Request
from raes_gym.verification.stored_values import value_problems

_MOST_PER_PART = 20


def integrity_problems(run: StoredRun) -> Iterator[str]:
    """Each problem names its place. Memory does not grow with the run."""
    return _surviving_damage(lambda: _run_problems(run))


def stray_files(run: StoredRun) -> list[str]:
    """Files that others have put into the run. Nothing reads them, and no claim covers them."""
    return sorted(key for key in run.keys if not documents.is_ours(key))


def recoveries(run: StoredRun) -> list[str]:
    """A sentence for each writer that was sealed after its process had gone."""
    return [
        f"{part.name} {describe_recovery(part.seal.recovery)}"
        for part in run.parts
        if part.seal and part.seal.recovery
    ]


def describe_recovery(recovery: Recovery) -> str:
    forced = " by force" if recovery.forced else ""
    lost = f", {len(recovery.lost):,} with too little stored to keep" if recovery.lost else ""
    return (
        f"was sealed{forced} after its process had gone: {counted(len(recovery.interrupted), 'cut episode')} "
        f"kept{lost}. Its last steps and episodes may never have reached the disk."
    )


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
        if not run.request:
            yield from _surviving_damage(functools.partial(place_problems, part, run))
    if run.request:
        yield from _surviving_damage(lambda: _manifest_problems(run))
        expected |= {MANIFEST_KEY, *_attempt_keys(run, run.keys - expected)}
    else:
        for before, after in itertools.pairwise([-1, *run.writer_numbers]):
            if after > before + 1:
                yield f"{documents.writer_key(before + 1, '')} is missing."
    if whole:  # or else the files of a damaged part would be blamed too
        for key in sorted(run.keys - expected):
            # Under a name of ours, it would pass for evidence with whoever reads the files directly.
            if documents.is_ours(key) and not documents.SIGNATURE_PATTERN.fullmatch(key):
                yield f"{key} is no part of this run."


def place_problems(part: Part, run: StoredRun) -> Iterator[str]:
    """Whether a writer was copied or renamed. Version 1 says so only by the ids of its episodes."""
    header, number = part.header, part.number
    if header.run not in (None, run.file.checksum) or (header.run is None and run.file.id and header.version):
        yield f"{part.name} was written for another run."
    elif header.writer not in (None, number):
        yield f"{part.name} was written as writer {header.writer}, and has been copied or renamed."
    elif header.writer is None and not header.share:
        first = next((batch for batch in part.episode_batches() if len(batch)), None)
        if first is not None and not first["lineage"][0].as_py().startswith(f"w{number}-"):
            yield f"{part.name} holds the episodes of another writer: it has been copied or renamed."


def part_problems(part: Part, request: Request | None) -> Iterator[str]:
    def file_problem(table: str) -> str | None:
        try:
            part.check_file(table)
        except DamagedRun as error:
            return str(error)
        return None

    with ThreadPoolExecutor(1) as beside:  # both passes hash, which frees the GIL
        try:
            files = beside.map(file_problem, part.files)
        except RuntimeError:  # the system allows no more threads
            files = map(file_problem, part.files)
        values = list(itertools.islice(_surviving_damage(lambda: value_problems(part)), _MOST_PER_PART))
        problems = list(dict.fromkeys([*filter(None, files), *values]))
    yield from problems
    if request and not problems:
        yield from trial_problems(part, request)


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
            documents.DATA_PATTERN.fullmatch(key)
            and (manifest is None or manifest.retried)
            and key == documents.data_key(file_sha256(run.store.path(key)))
        ):
            yield key
