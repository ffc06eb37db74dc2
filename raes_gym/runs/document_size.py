"""The limit on what any store reads into memory whole."""

from raes_gym.core.errors import DamagedRun

MAX_DOCUMENT_BYTES = 2**26


def check_document_size(key: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise DamagedRun(f"{key} is larger than the {MAX_DOCUMENT_BYTES >> 20} MiB that a document may have.")
