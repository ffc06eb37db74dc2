"""`seal`: closes the writers of a recording whose processes are gone."""

import itertools
from dataclasses import dataclass
from typing import Any

from raes_gym.api.run import Run, as_run
from raes_gym.core.errors import DamagedRun, InputError, StorageError
from raes_gym.core.wording import one_line
from raes_gym.runs.documents import SEAL, Recovery, writer_key
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.recovery import WriterMayLive, recover_writer
from raes_gym.runs.store import LocalStore, Location
from raes_gym.verification.integrity import describe_recovery, part_problems, place_problems


@dataclass(frozen=True)
class Sealing:
    """What `seal` did, by each writer's directory. It is true if the run is now sealed."""

    sealed: dict[str, Recovery]
    left: dict[str, str]  # with the reason

    def __bool__(self) -> bool:
        return not self.left

    def to_json(self) -> dict[str, Any]:
        sealed = {name: recovery.model_dump() for name, recovery in self.sealed.items()}
        return {"ok": bool(self), "sealed": sealed, "left": self.left}

    def __str__(self) -> str:
        lines = [f"{name} {describe_recovery(recovery)}" for name, recovery in self.sealed.items()]
        lines += [f"{name} was left as it is. {one_line(reason)}" for name, reason in self.left.items()]
        return "\n".join(lines) or "The run was sealed already."

    __repr__ = __str__  # what a notebook shows


def seal(run: Run | Location, *, force: bool = False) -> Sealing:
    """Seal each writer whose process is gone, keeping the stored steps of cut episodes as `interrupted`.

    Each seal discloses this. A writer that lives, or is damaged, is left as it is.

    Args:
        force: Also seal writers of which this machine cannot tell whether they live. Say so only if you know.
    """
    stored = StoredRun(as_run(run).store)
    if not stored.unsealed:
        return Sealing({}, {})
    if stored.request:
        from raes_gym.evaluation.driver import what_remains

        raise InputError(f"An evaluation is sealed by the command that began it. {what_remains(stored)}")
    if not isinstance(stored.store, LocalStore):
        raise InputError(f"{stored.store} cannot be changed in place. Seal it in a directory, then copy it.")

    def check(part: Part) -> None:
        if problem := next(itertools.chain(place_problems(part, stored), part_problems(part, None)), None):
            raise DamagedRun(f"It is damaged, and a seal would not mend that: {problem}")

    sealed, left = {}, {} if stored.writer_numbers else {"writers": "No writer has begun."}
    for number in stored.writer_numbers:
        if writer_key(number, SEAL) in stored.keys:
            continue
        name = writer_key(number, "").rstrip("/")
        try:
            if recovery := recover_writer(stored.store, number, force=force, check=check):
                sealed[name] = recovery
        except (WriterMayLive, DamagedRun, StorageError) as error:
            left[name] = str(error)
    return Sealing(sealed, left)
