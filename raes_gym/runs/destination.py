"""A recording: a run to which any number of writers each add a directory of their own."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, get_args

from raes_gym.core import termination
from raes_gym.core.errors import InputError
from raes_gym.episodes.recent import RecentEpisodes
from raes_gym.episodes.recorder import Recorder, Sink
from raes_gym.episodes.task import Task
from raes_gym.runs import documents
from raes_gym.runs.documents import Header, RunFile, Share
from raes_gym.runs.provenance import Provenance
from raes_gym.runs.recording_writer import RecordingWriter, refuse_an_evaluation
from raes_gym.runs.request import Keep
from raes_gym.runs.store import LocalStore, Location, open_store
from raes_gym.runs.tags import checked_tags


@dataclasses.dataclass(frozen=True)
class Destination:
    """Where a recorder will write. Making one touches nothing: `check_env` builds envs it never steps."""

    store: LocalStore
    keep: Keep
    tags: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, record: Location | None, keep: Keep, tags: Mapping[str, Any] | None = None
    ) -> "Destination | None":
        check_keep(keep)
        checked = checked_tags(tags)
        if record is None:
            return None
        if not isinstance(record, str | os.PathLike) or not os.fspath(record):
            raise InputError(f"record= takes the path of a directory, as in record='runs/a', not {record!r}.")
        store = open_store(record)
        if not isinstance(store, LocalStore):
            raise InputError(
                f"A recording needs a local directory, not {record}. Copy it there once it is closed."
            )
        documents.refuse_other_content(store)
        refuse_an_evaluation(store, documents.load(store, documents.RUN_KEY, RunFile))
        termination.catch_signals()  # now, as the env may be reset on a thread that cannot
        return cls(store, keep, checked)

    def recorder(
        self,
        task: Task,
        engine: str,
        model: Any,
        slots: int,
        recent: RecentEpisodes | None = None,
        share: Share | None = None,
    ) -> Recorder:
        """A recorder that adds a writer to the run. `model` is the MuJoCo model, if there is one."""
        termination.stay_if_ending()

        def open_sinks() -> tuple[str, list[Sink]]:
            header = Header.of(task, self.keep, Provenance.here(engine, model, task.env), self.tags, share)
            writer = RecordingWriter(self.store, header)
            if recent:
                recent.stored = writer.part_so_far
            number = writer.number if share is None or share.writer is None else share.writer
            return f"w{number}", [writer, recent] if recent else [writer]

        first_slot, all_slots = (share.first_slot, share.all_slots) if share else (0, slots)
        return Recorder(task, slots, open_sinks, timely=True, first_slot=first_slot, all_slots=all_slots)


def check_keep(keep: object) -> None:
    if keep not in get_args(Keep):
        raise InputError(f"keep={keep!r} is not one of {', '.join(map(repr, get_args(Keep)))}.")
