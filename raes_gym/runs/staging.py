"""Output appears whole or not at all, and never over or among other files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from raes_gym.core.errors import InputError, writing
from raes_gym.runs.documents import RUN_KEY
from raes_gym.runs.store import Location


def local_target(out: Location) -> Path:
    if "://" in os.fspath(out) or not os.fspath(out):
        raise InputError(f"Cannot write to {os.fspath(out)!r}. Give a local path.")
    target = Path(out).expanduser().resolve()
    for parent in target.parents:
        if (parent / RUN_KEY).is_file() and any((parent / name).is_dir() for name in ("writers", "shards")):
            raise InputError(
                f"{out} lies inside the run {parent}, and would be a stray file there. Choose another path."
            )
    return target


@contextmanager
def staged_directory(target: Path) -> Iterator[Path]:
    """An empty directory that becomes `target` if the block succeeds."""
    with writing(target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{target} exists and is not an empty directory. Choose a new path.")
        with _beside(target) as draft:
            draft.mkdir()
            yield draft
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)  # the system refuses if anything has been put there meanwhile


@contextmanager
def staged_file(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """A path whose file becomes `target` if the block succeeds."""

    def refuse_what_exists() -> None:
        if target.exists() and not target.is_file():
            raise InputError(f"{target} is not a file. Give the name of the file to write.")
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Choose another name, or add --overwrite or overwrite=True.")

    with writing(target):
        refuse_what_exists()
        with _beside(target) as draft:
            yield draft
            refuse_what_exists()
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    # A rename cannot cross file systems, and a failure must leave no new parents behind.
    nearest = next(parent for parent in target.parents if parent.exists())
    with TemporaryDirectory(prefix=".raes-gym-", dir=nearest) as scratch:
        yield Path(scratch, target.name)
