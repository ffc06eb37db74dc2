"""A run in an S3-compatible bucket, which must honour conditional writes (`If-None-Match: *`)."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from raes_gym.core.errors import InputError, StorageError, needs_extra, writing
from raes_gym.runs.store import TemporaryStore, check_document_size

with needs_extra("s3"):
    from obstore.exceptions import AlreadyExistsError, BaseError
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


class BucketStore:
    """Each process finds its endpoint and credentials in its own AWS_* variables. A copy holds the URL."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._versions: dict[str, str | None] = {}  # as last listed
        self._downloading = threading.Lock()
        self._proven_write_once = False

    def __str__(self) -> str:
        return self._url

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketStore, (self._url,)

    def keys(self) -> Iterator[str]:
        with self._reaching():
            for chunk in self._client.list(chunk_size=1000):
                for item in chunk:
                    self._versions[item["path"]] = item["e_tag"]
                    # Consoles add empty objects to stand for folders.
                    if item["size"] and "/." not in f"/{item['path']}":
                        yield item["path"]

    def read(self, key: str) -> bytes | None:
        with self._reaching():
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
            target = self._downloads.path(name)
            if not target.exists():
                self._download(key, target)
        return target

    def _download(self, key: str, target: Path) -> None:
        draft = target.with_suffix(".part")
        with writing(draft), self._reaching():
            try:
                found = self._client.get(key)
            except FileNotFoundError:
                return
            with draft.open("wb") as file:
                file.writelines(found.stream())
            draft.rename(target)

    def create(self, key: str, content: bytes | Path) -> bool:
        with self._reaching():
            if isinstance(content, Path):
                return self._upload(key, content)
            if not self._put_if_absent(key, content):
                return False
            if not self._proven_write_once and self._put_if_absent(key, content):
                raise StorageError(
                    f"{self} ignores conditional writes, so a trial could be played twice. "
                    "Use a store that honours If-None-Match."
                )
            self._proven_write_once = True
            return True

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        try:
            self._client.put(key, content, mode="create")
        except AlreadyExistsError:
            return False
        return True

    def _upload(self, key: str, file: Path) -> bool:
        # In parts, which cannot be conditional. A file's key is its hash, so a rival writes the same bytes.
        try:
            self._client.head(key)
        except FileNotFoundError:
            self._client.put(key, file)
            return True
        return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="raes-gym-") as name:
            yield Path(name)

    @cached_property
    def _downloads(self) -> TemporaryStore:
        return TemporaryStore()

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
            retry_config={"max_retries": 6},
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            reason = " ".join(str(error).partition("Debug source")[0].split())[:400]
            raise StorageError(
                f"Cannot reach {self}: {reason}. Check that the bucket exists, and the AWS_* variables."
            ) from None
