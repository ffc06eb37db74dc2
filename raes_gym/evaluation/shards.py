"""The write-once protocol of an evaluation: request, start marker, data, result, manifest.

Each record is created once and never changed, so what a shard went through can be read off the store:
a result means finished, a start marker alone means unknown, and neither means that nothing was played.
"""

import copy
import dataclasses
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from raes_gym.core.errors import DamagedRun, InputError, StorageError
from raes_gym.episodes.recorder import Recorder
from raes_gym.runs import documents
from raes_gym.runs.documents import MANIFEST_KEY, RESULT, RUN_KEY, Header, Manifest, Result, RunFile, Start
from raes_gym.runs.local_files import draft_beside
from raes_gym.runs.part import Part
from raes_gym.runs.provenance import Provenance, now
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import Request
from raes_gym.runs.store import LocalStore, Store, TemporaryStore
from raes_gym.runs.tags import checked_tags
from raes_gym.runs.writer import PartWriter, file_name


@dataclass(frozen=True)
class AcceptedRun:
    """A request that a store accepts. `vouched`: it stood there, and the caller answers for its code."""

    store: Store
    file: RunFile
    vouched: bool
    # The start markers that this process has taken, until their shards are published.
    markers: "dict[Attempt, bytes]" = dataclasses.field(default_factory=dict, compare=False)

    @property
    def request(self) -> Request:
        assert self.file.request
        return self.file.request


class Attempt(NamedTuple):
    shard: int
    number: int  # above zero only for a retry that was asked for


def accept(
    store: Store,
    request: Request,
    unpinned: str | None = None,
    *,
    resume: bool = False,
    tags: Mapping[str, Any] | None = None,
) -> AcceptedRun:
    """Create the run, or join the same request. `unpinned` names what the request cannot identify."""
    accepted = propose(store, request, unpinned, resume=resume, tags=tags)
    establish(accepted)
    return accepted


def establish(accepted: AcceptedRun) -> None:
    """The half of `accept` that writes."""
    if documents.open_or_create(accepted.store, accepted.file).checksum != accepted.file.checksum:
        raise InputError(f"Another command has just begun a run in {accepted.store}. Choose a new directory.")


def propose(
    store: Store,
    request: Request,
    unpinned: str | None,
    *,
    resume: bool,
    tags: Mapping[str, Any] | None = None,
) -> AcceptedRun:
    """The half of `accept` that only reads, so that a launch that fails leaves nothing behind."""
    documents.refuse_other_content(store)
    wanted = RunFile(request=request, nonce=uuid.uuid4().hex if unpinned else None, tags=checked_tags(tags))
    found = documents.load(store, RUN_KEY, RunFile) or wanted
    if found.request is None:
        raise InputError(f"{store} holds a recording. Give the evaluation a directory of its own.")
    if found.request.digest != request.digest:
        differences = list(_differences(found.request.model_dump(), request.model_dump(), ""))
        raise InputError(
            f"{store} holds another request: {'; '.join(differences[:5])}. "
            "Repeat that request, or choose a new directory."
        )
    if wanted.tags not in (None, found.tags):  # nothing stored is ever changed, so the new ones would be lost
        differences = list(_differences(found.tags or {}, wanted.tags, "tags"))
        raise InputError(
            f"{store} holds this request with other tags: {'; '.join(differences[:5])}. "
            "Repeat those tags, give none, or choose a new directory."
        )
    vouched = found.nonce != wanted.nonce
    if vouched and not resume:
        raise InputError(
            f"{store} already holds this request, but {unpinned or 'its policy or env'} may have changed "
            "since: nothing pins its identity. Choose a new directory; or vouch that it is the same with "
            "--resume (resume=True). A policy_id pins a policy."
        )
    return AcceptedRun(store, found, vouched)


def _differences(stored: Any, asked: Any, path: str) -> Iterator[str]:
    if isinstance(stored, list) and isinstance(asked, list) and len(stored) != len(asked):
        yield f"{path} has {len(stored)} items there and {len(asked)} here"
    elif isinstance(stored, list) and isinstance(asked, list):
        for index, pair in enumerate(zip(stored, asked, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif isinstance(stored, dict) and isinstance(asked, dict):
        for key in {**stored, **asked}:
            yield from _differences(stored.get(key), asked.get(key), f"{path}.{key}".lstrip("."))
    elif repr(stored) != repr(asked):
        is_long = len(repr(stored)) + len(repr(asked)) > 200
        yield f"{path} differs" if is_long else f"{path} is {stored!r} there and {asked!r} here"


def open_attempts(accepted: AcceptedRun, *, retry_unknown: bool = False) -> list[Attempt]:
    """What may be played now: absent shards and, only if asked, unknown ones. Publishes what was kept."""
    shards = range(accepted.request.shard_count)
    if accepted.store.read(RUN_KEY) is None:
        return [Attempt(shard, 0) for shard in shards]
    run = StoredRun(accepted.store)
    if MANIFEST_KEY in run.keys:
        return []
    if _publish_kept(run):
        run = StoredRun(accepted.store)
    following: dict[int, int] = {}
    for shard, number in _starts(run):
        following[shard] = number + 1
    settled = {*run.finished_shards, *(() if retry_unknown else following)}
    return [Attempt(shard, following.get(shard, 0)) for shard in shards if shard not in settled]


def _starts(run: StoredRun) -> list[Attempt]:
    matches = map(documents.START_PATTERN.fullmatch, run.keys)
    return sorted(Attempt(int(match[1]), int(match[2])) for match in matches if match)


def is_open(accepted: AcceptedRun, attempt: Attempt) -> bool:
    """Whether a claim could still succeed. Raises if this process does not see the run that was accepted."""
    store = accepted.store
    if (store.read(RUN_KEY) or b"").rstrip() != documents.encode(accepted.file).rstrip():
        raise StorageError(
            f"A worker does not find the run at {store}. Give a bucket, or a directory that all share."
        )
    keys = documents.start_key(*attempt), documents.result_key(attempt.shard)
    return all(store.read(key) is None for key in keys)


def claim(accepted: AcceptedRun, attempt: Attempt) -> bool:
    """Take the start marker. Of all who ever ask for one attempt, exactly one gets True."""
    key = documents.start_key(*attempt)
    marker = documents.encode(Start(nonce=uuid.uuid4().hex, started_at=now(), vouched=accepted.vouched))
    # A client that repeats a write whose reply was lost is told that its own marker exists.
    taken = accepted.store.create(key, marker) or accepted.store.read(key) == marker
    if taken:
        accepted.markers[attempt] = marker
    return taken


@contextmanager
def publishing(
    accepted: AcceptedRun, attempt: Attempt, provenance: Provenance, slots: int = 1
) -> Iterator[Recorder]:
    """A recorder for a claimed shard's trials, which are published unless the block raises."""
    request, store = accepted.request, accepted.store
    shard = request.shard(attempt.shard)
    header = Header.of(request.tasks[shard.task].task, request.keep, provenance)
    with store.scratch() as directory:
        writer = PartWriter(directory, header)
        recorder = Recorder(header.task, slots, lambda: (request.name, [writer]), timely=False)
        yield recorder
        recorder.flush()
        recorder.close()
        seal = writer.seal(accepted.file)
        assert seal.episodes == len(shard.trials), "every trial of a shard has exactly one episode"
        result = Result(attempt=attempt.number, header=header, seal=seal)
        kept = _kept_at(store, accepted.markers.pop(attempt))
        try:
            _publish(store, shard.number, result, directory)
        except BaseException as error:
            lasts = not isinstance(store, TemporaryStore)
            if lasts and _keep(directory, result, kept) and isinstance(error, StorageError):
                raise StorageError(
                    f"{error} Shard {shard.number} was played, and is kept in {kept}. "
                    "The same command on that machine publishes it."
                ) from error
            raise


def _publish(store: Store, shard: int, result: Result, directory: Path) -> None:
    for table, file in result.seal.files.items():
        store.create(documents.data_key(file.sha256), directory / file_name(table))
    store.create(documents.result_key(shard), documents.encode(result))  # or else the first one stands


def _kept_at(store: Store, marker: bytes) -> Path:
    """Named by its start marker, so that it can answer no other attempt, in no other run."""
    return store.unpublished / hashlib.sha256(marker.rstrip()).hexdigest()[:32]


def _keep(directory: Path, result: Result, kept: Path) -> bool:
    draft = draft_beside(kept)
    try:
        (directory / RESULT).write_bytes(documents.encode(result))
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(directory, draft)
        draft.rename(kept)
    except OSError:
        return False
    return True


def _publish_kept(run: StoredRun) -> bool:
    """Whether any shard that was played here earlier has now been published."""
    store, published = run.store, False
    for attempt in _starts(run) if os.path.isdir(store.unpublished) else ():  # noqa: PTH112
        kept = _kept_at(store, store.read(documents.start_key(*attempt)) or b"")
        if result := documents.load(LocalStore(kept), RESULT, Result):
            if attempt.shard in run.unknown_shards:
                _publish(store, attempt.shard, result, kept)
                published = True
            shutil.rmtree(kept, ignore_errors=True)
            with suppress(OSError):
                store.unpublished.rmdir()
    return published


def seal(accepted: AcceptedRun) -> bool:
    """Write the manifest if every shard has an intact result. Returns whether the run is sealed."""
    run = StoredRun(accepted.store)
    if MANIFEST_KEY in run.keys:
        return True
    if len(run.finished_shards) < accepted.request.shard_count:
        return False
    if problem := _unsound_shard(run, accepted.request):
        raise DamagedRun(
            f"{problem} So {run.store} is not sealed. Restore that file, or evaluate into a new directory."
        )
    attempts = _starts(run)
    starts = {key: run.load(key, Start) for key in (documents.start_key(*each) for each in attempts)}
    manifest = Manifest(
        run=accepted.file.checksum,
        results=[run.load(documents.result_key(shard), Result).checksum for shard in run.finished_shards],
        starts={key: start.checksum for key, start in starts.items()},
        retried=sorted({attempt.shard for attempt in attempts if attempt.number}),
        vouched=accepted.vouched or any(start.vouched for start in starts.values()),
        digest=run.digest,
    )
    accepted.store.create(MANIFEST_KEY, documents.encode(manifest))
    return True


def _unsound_shard(run: StoredRun, request: Request) -> str | None:
    """What bars a manifest: data that is not as published, or other trials than were planned."""
    try:
        for open_part in run.part_openers():
            # A bucket keeps what it downloads until the store goes, so each part gets a store of its own.
            part = dataclasses.replace(open_part(), store=copy.copy(run.store))
            for table in part.files:
                part.check_file(table)
            if problem := next(trial_problems(part, request), None):
                return problem
    except DamagedRun as error:
        return str(error)
    return None


def trial_problems(part: Part, request: Request) -> Iterator[str]:
    assert part.shard
    found = [(entry.trial, entry.seed, entry.lineage) for entry in part.entries()]
    if len(found) != len(part.shard.trials):
        yield f"{part.name} holds {len(found)} episodes, and the request plans {len(part.shard.trials)}."
    for (trial, seed, lineage), number in zip(found, part.shard.trials, strict=False):
        if (trial, seed, lineage) != (number, request.trial(number).seed, f"{request.name}-t{number}"):
            yield f"{part.name} does not hold trial {number} with its planned seed."
            return
