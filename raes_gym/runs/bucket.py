"""A run in an S3-compatible bucket, which must honour conditional writes (`If-None-Match: *`)."""

import hashlib
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from raes_gym.core.errors import InputError, StorageError, needs_extra, writing
from raes_gym.runs.document_size import check_document_size
from raes_gym.runs.local_files import temporary_directory

with needs_extra("s3"):
    from obstore.exceptions import AlreadyExistsError, BaseError, GenericError
    from obstore.store import S3Store

# With none of these, the client would spend minutes asking a cloud metadata address that a laptop lacks.
_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)

RETRY_SECONDS = 300.0
_LONGEST_PAUSE = 5.0
_JITTER = random.SystemRandom()  # the global generator may be an env's
_STATUS = re.compile(r"status code: (\d{3})")

Reply = TypeVar("Reply")


class _Conflict(Exception):
    """S3's 409: another write to the key was under way, and may have failed too."""


class BucketStore:
    """Each process finds its endpoint and credentials in its own AWS_* variables. A copy holds the URL."""

    def __init__(self, url: str, answered: bool = False) -> None:
        self._url = url.rstrip("/")
        self._answered = answered  # until then, silence more likely means a wrong endpoint than an outage
        self._versions: dict[str, str | None] = {}  # as last listed
        self._downloading = threading.Lock()
        self._proven_write_once = False

    def __str__(self) -> str:
        return self._url

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketStore, (self._url, self._answered)

    def keys(self) -> Iterator[str]:
        after = None
        while chunk := self._patiently(self._list, after):
            for item in chunk:
                self._versions[after := item["path"]] = item["e_tag"]
                # Consoles add empty objects to stand for folders.
                if item["size"] and "/." not in f"/{item['path']}":
                    yield item["path"]

    def _list(self, after: str | None) -> Any:
        return next(self._client.list(offset=after, chunk_size=1000), None)

    def read(self, key: str) -> bytes | None:
        return self._patiently(self._read, key)

    def _read(self, key: str) -> bytes | None:
        try:
            found = self._client.get(key)
        except FileNotFoundError:
            return None
        check_document_size(key, found.meta["size"])
        return bytes(found.bytes())

    def path(self, key: str) -> Path:
        """Downloads the object once for each version that was listed. The copy goes when the store does."""
        with self._downloading:
            name = hashlib.sha256(f"{key}\0{self._versions.get(key)}".encode()).hexdigest()
            target = self._downloads / name
            if not target.exists():
                self._patiently(self._download, key, target)
        return target

    def _download(self, key: str, target: Path) -> None:
        draft = target.with_suffix(".part")
        with writing(draft):
            try:
                found = self._client.get(key)
            except FileNotFoundError:
                return
            with draft.open("wb") as file:
                file.writelines(found.stream())
            draft.rename(target)

    def create(self, key: str, content: bytes | Path) -> bool:
        if isinstance(content, Path):
            return self._patiently(self._upload, key, content)
        if not self._patiently(self._put_if_absent, key, content):
            return False
        if not self._proven_write_once and self._patiently(self._put_if_absent, key, content):
            raise StorageError(
                f"{self} ignores conditional writes, so a trial could be played twice. "
                "Use a store that honours If-None-Match."
            )
        self._proven_write_once = True
        return True

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        try:
            self._client.put(key, content, mode="create")
        except AlreadyExistsError:  # which the client also makes of a 409
            if not self._exists(key):
                raise _Conflict(f"writes to {key} keep conflicting") from None
            return False
        return True

    def _upload(self, key: str, file: Path) -> bool:
        # In parts, which cannot be conditional. A file's key is its hash, so a rival writes the same bytes.
        if self._exists(key):
            return False
        try:
            self._client.put(key, file)
        except AlreadyExistsError:
            raise _Conflict(f"writes to {key} keep conflicting") from None
        return True

    def _exists(self, key: str) -> bool:
        try:
            self._client.head(key)
        except FileNotFoundError:
            return False
        return True

    @property
    def unpublished(self) -> Path:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
        return Path(state, "raes-gym", "unpublished")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="raes-gym-") as name:
            yield Path(name)

    @cached_property
    def _downloads(self) -> Path:
        return temporary_directory(self)

    @cached_property
    def _client(self) -> S3Store:
        bucket, _, prefix = self._url.partition("://")[2].partition("/")
        if not bucket:
            raise InputError(f"{self} names no bucket. Write s3://BUCKET/PREFIX.")
        if not any(map(os.environ.get, _CREDENTIAL_SOURCES)):
            raise InputError(
                f"There are no credentials for {self}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY "
                "(and AWS_REGION, or AWS_ENDPOINT_URL); docs/clusters.md lists the other ways."
            )
        return S3Store(
            bucket,
            prefix=prefix or None,
            # Plain HTTP is used only if the endpoint asks for it.
            client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
            retry_config={"max_retries": 0},  # its own retries give up on a 409, and ignore Ctrl-C
        )

    def _patiently(self, request: Callable[..., Reply], *arguments: Any) -> Reply:
        """Repeat a request through an outage. Each of them may be made twice."""
        began, pause = time.monotonic(), 0.05
        while True:
            try:
                reply = request(*arguments)
            except (BaseError, FileNotFoundError, _Conflict) as error:
                reason = " ".join(str(error).partition("Debug source")[0].split())
                patience, waited = self._patience(error, reason), time.monotonic() - began
                if waited >= patience:
                    remedy = "Check that the bucket exists, and the AWS_* variables."
                    if patience == RETRY_SECONDS:
                        remedy = f"It was tried for {waited:.0f} s. Repeat the command once it is back."
                    raise StorageError(f"Cannot reach {self}: {reason[:400]}. {remedy}") from None
            else:
                self._answered = True
                return reply
            time.sleep(_JITTER.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _patience(self, error: Exception, reason: str) -> float:
        if isinstance(error, _Conflict):
            return RETRY_SECONDS
        if not isinstance(error, GenericError):
            return 0
        if status := _STATUS.search(reason):
            passes = int(status[1]) >= 500 or status[1] in ("408", "409", "429") or "RequestTimeout" in reason
            return RETRY_SECONDS if passes else 0
        return RETRY_SECONDS if self._answered else min(_LONGEST_PAUSE, RETRY_SECONDS / 2)
