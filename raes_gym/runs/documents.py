"""The JSON documents of a run and their keys. Each carries its own checksum, and has one spelling."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.core.model import Model, json_checksum
from raes_gym.core.space_json import reading
from raes_gym.episodes.task import Task
from raes_gym.runs.provenance import Provenance
from raes_gym.runs.request import Keep, Request
from raes_gym.runs.store import LocalStore, Store
from raes_gym.runs.tags import Tags, checked_tags

FORMAT_VERSION = 2
RUN_KEY = "run.json"
MANIFEST_KEY = "manifest.json"
HEADER, SEAL, RESULT = "header.json", "seal.json", "result.json"  # in the directory of a part
EPISODES = "episodes"  # the episode table, which is stored beside the tracks
NOTES = "notes"  # the table of notes, which only a part with some has
RECOVERED = "Its process ended without closing it, and it was sealed later."  # the detail of a cut episode

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class RunFile(Model):
    """Marks a directory as a run. With a request, creating it admits an evaluation; else a recording."""

    format: Literal["raes-gym-run"] = "raes-gym-run"
    version: int = FORMAT_VERSION
    request: Request | None = None
    nonce: str | None = None  # tells apart two commands whose policy or env the request cannot pin
    tags: Tags | None = None  # an evaluation's
    id: str | None = None  # a recording's, at random, so that another's writers do not fit in


class Share(Model):
    """A writer's place in a vector env whose slots are spread over several processes."""

    first_slot: int
    all_slots: int
    writer: int | None = None  # the number of the first share's writer; None for that one


class Header(Model):
    """What one writer or shard played, and where."""

    task: Task
    keep: Keep
    provenance: Provenance
    version: int | None = None  # of this part's format; None for 1. A later writer may join an older run.
    tags: Tags | None = None  # a recording's
    share: Share | None = None
    run: Sha256 | None = None  # a writer's place: the checksum of its run file, and its number
    writer: int | None = None
    kernel: str | None = None  # on which the writer holds its lock; None if it got none

    @classmethod
    def of(
        cls,
        task: Task,
        keep: Keep,
        provenance: Provenance,
        tags: Mapping[str, Any] | None = None,
        share: Share | None = None,
    ) -> "Header":
        return cls(
            task=task,
            keep=keep,
            provenance=provenance,
            version=FORMAT_VERSION,
            tags=checked_tags(tags),
            share=share,
        )


class StoredFile(Model):
    sha256: Sha256
    size: int


class Recovery(Model):
    """Discloses that a writer was sealed after its process had gone. Episodes are given by number."""

    sealed_at: str
    interrupted: list[int]  # cut off, and kept as far as they were stored
    lost: list[int]  # begun, with too little stored to keep
    forced: bool  # on the caller's word that the process was gone


class Seal(Model):
    """Binds a finished part: the checksums of its run file and header, and the bytes of its Arrow files."""

    run: Sha256
    header: Sha256
    files: dict[str, StoredFile]
    episodes: int
    recovery: Recovery | None = None


class Start(Model):
    """A worker's claim on one attempt at a shard. It is never removed."""

    nonce: str
    started_at: str
    vouched: bool  # as in the manifest


class Result(Model):
    """A shard's result, published after its data."""

    attempt: int
    header: Header
    seal: Seal


class Manifest(Model):
    """Seals an evaluation in which every shard has a result."""

    run: Sha256
    results: list[Sha256]  # the checksum of each shard's result
    starts: dict[str, Sha256]  # the checksum of every start marker, by key
    retried: list[int]  # shards that were started again on request
    vouched: bool  # resumed with a policy or env whose identity could not be checked
    digest: Sha256


# What the functions below make, with a group for each number.
_WRITER, _SHARD = r"writers/(\d{4}|[1-9]\d{4,8})", r"shards/(\d{5}|[1-9]\d{5,8})"
WRITER_PATTERN = re.compile(
    _WRITER + r"/(?:(?:header|seal)\.json|(?:episodes|observations|actions|infos|notes)\.arrows)", re.ASCII
)
START_PATTERN = re.compile(_SHARD + r"/start-(0|[1-9]\d{0,8})\.json", re.ASCII)
RESULT_PATTERN = re.compile(_SHARD + r"/result\.json", re.ASCII)
DATA_PATTERN = re.compile(r"data/[0-9a-f]{64}\.arrows")
SIGNATURE_PATTERN = re.compile(r"signatures/[0-9a-f]{16}\.json")
_PATTERNS = (WRITER_PATTERN, START_PATTERN, RESULT_PATTERN, DATA_PATTERN, SIGNATURE_PATTERN)
# What file managers leave in a directory that is empty to its user.
_LITTER = re.compile(r"(?is)(.*/)?(thumbs\.db|desktop\.ini|icon\r)|(__MACOSX|@eaDir|lost\+found)/.*")


def is_ours(key: str) -> bool:
    """Whether a run could have a file of this name. Any other is a stray file, which means nothing."""
    return key in (RUN_KEY, MANIFEST_KEY) or any(pattern.fullmatch(key) for pattern in _PATTERNS)


def writer_key(number: int, name: str) -> str:
    return f"writers/{number:04}/{name}"


def start_key(shard: int, attempt: int) -> str:
    return f"shards/{shard:05}/start-{attempt}.json"


def result_key(shard: int) -> str:
    return f"shards/{shard:05}/{RESULT}"


def data_key(sha256: str) -> str:
    return f"data/{sha256}.arrows"


def encode(document: Model) -> bytes:
    return _spell({**document.model_dump(mode="json", exclude_none=True), "checksum": document.checksum})


Document = TypeVar("Document", bound=Model)


def load(store: Store, key: str, kind: type[Document]) -> Document | None:
    """A document, or None if it is absent. Any changed byte raises `DamagedRun`."""
    content = store.read(key)
    if content is None:
        return None
    with reading(key):
        if content.endswith(b"\r\n"):  # as git checks text out on Windows
            content = content[:-2] + b"\n"
        data = json.loads(content)
        intact = _spell(data) == content and data.pop("checksum") == json_checksum(data)
        if intact and kind is RunFile and data["version"] > FORMAT_VERSION:
            raise InputError(
                f"{store} has format version {data['version']}, and this raes_gym reads up to "
                f"{FORMAT_VERSION}. Upgrade raes_gym."
            )
        if intact:
            return kind.model_validate(data)
    raise DamagedRun(f"{key} was changed: it does not match its checksum.")


def refuse_other_content(store: Store) -> None:
    """A run goes into an empty place, or joins a run. A mistyped path must scatter no files."""
    # Keys first: a run that another process opens in between has its run file before any other key.
    other = next(itertools.filterfalse(_LITTER.fullmatch, store.keys()), None)
    if other is None:
        return
    try:
        if load(store, RUN_KEY, RunFile):
            return
    except DamagedRun:
        other = f"a {RUN_KEY} that is damaged or not ours"
    raise InputError(f"{store} is not a run, and holds {other}. Choose a new or empty directory.")


def open_or_create(store: Store, wanted: RunFile) -> RunFile:
    """The run file that stands in the store: `wanted`, or whichever came first.

    Call `refuse_other_content` when the place is chosen. Files that have come since then are only strays.
    """
    if (found := load(store, RUN_KEY, RunFile)) is None:
        if any(map(is_ours, store.keys())):
            refuse_other_content(store)
        if isinstance(store, LocalStore) and store.lasts:
            store.create(".gitattributes", b"* -text\n")  # so that git converts no line ends
            if wanted.request:
                store.create(".gitignore", b"!/data/\n")  # which many projects tell git to leave out
        store.create(RUN_KEY, encode(wanted))
        found = load(store, RUN_KEY, RunFile)
    assert found
    return found


def _spell(data: Any) -> bytes:
    return canonical_json(data).encode() + b"\n"
