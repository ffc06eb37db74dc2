"""What the dataset of one task is made of: a name, and episodes, replayed where too little was stored."""

import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from raes_gym.core.codec import Rows
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode
from raes_gym.results.table import TaskTable
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.replay import Replayer

# Called with the env of a replay as it stands before each of an episode's actions.
BeforeAction: TypeAlias = Callable[[Episode, Env], None]


def dataset_names(tasks: Sequence[TaskTable]) -> list[str]:
    names: list[str] = []
    for table in tasks:
        stem = re.sub(r"[^a-z0-9_]+", "-", table.label.lower()).strip("-")[:100] or "task"
        names.append(next(name for n in itertools.count() if (name := f"{stem}-v{n}") not in names))
    return names


def episodes_in_order(
    run: StoredRun,
    table: TaskTable,
    env: Env | EnvName | None,
    before_action: BeforeAction | None = None,
    **overrides: Any,
) -> Iterator[Episode]:
    """In the order of `run.episodes`, with all observations. `env` and `overrides` go to a `Replayer`."""
    for shares in _writers(run, table):
        with ExitStack() as opened:
            replayers = {
                part.name: opened.enter_context(Replayer(part, env, _tolerance(part), **overrides))
                for part in shares
                if before_action or part.header.keep != "all"
            }
            for part, entry in _merged(shares):
                episode, replayer = part.episode(entry), replayers.get(part.name)
                yield _replayed(replayer, part, episode, before_action) if replayer else episode


def entries_in_order(run: StoredRun, table: TaskTable) -> Iterator[tuple[Part, Entry]]:
    return itertools.chain.from_iterable(map(_merged, _writers(run, table)))


def _tolerance(part: Part) -> float:
    """Drawing moves some envs by a few last bits. Observations that are restored must still be exact."""
    return 1e-6 if part.header.keep == "all" else 0.0


def _writers(run: StoredRun, table: TaskTable) -> list[list[Part]]:
    names = {part.name for part in table.parts}
    return [shares for shares in run.episodes.by_writer if shares[0].name in names]


def _merged(shares: Sequence[Part]) -> Iterator[tuple[Part, Entry]]:
    each_share = (zip(itertools.repeat(part), part.entries()) for part in shares)
    return heapq.merge(*each_share, key=lambda pair: pair[1].ended_in_call or 0)


def _replayed(replayer: Replayer, part: Part, episode: Episode, watch: BeforeAction | None) -> Episode:
    observed: list[Rows] | None = None if part.header.keep == "all" else []
    for row, _ in enumerate(replayer.play(episode, observed)):
        if watch and row < episode.steps:
            watch(episode, replayer.env)
    return episode if observed is None else episode.with_observations(observed)
