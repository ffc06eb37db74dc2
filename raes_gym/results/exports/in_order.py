"""What the dataset of one task is made of: a name, spaces, and episodes with all their observations."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from raes_gym.core.batches import Space
from raes_gym.core.codec import Rows
from raes_gym.core.space_json import space_from_json
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import OBSERVATIONS, Task
from raes_gym.results.table import TaskTable
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun, in_order_of_ending
from raes_gym.verification.divergence import DRAWING_TOLERANCE
from raes_gym.verification.replay import Replayer

# Called with the env of a replay as it stands before each of an episode's actions.
BeforeAction: TypeAlias = Callable[[Episode, Env], None]


def dataset_names(tasks: Sequence[TaskTable]) -> list[str]:
    names: list[str] = []
    for table in tasks:
        stem = re.sub(r"[^a-z0-9_]+", "-", table.label.lower()).strip("-")[:100] or "task"
        names.append(next(name for n in itertools.count() if (name := f"{stem}-v{n}") not in names))
    return names


def exported_spaces(task: Task, bounded: bool) -> tuple[Space, Space]:
    """Of observations and actions: the participant's if `bounded`, and else the simulator's."""
    if bounded:
        return task.rules.observation_space, task.rules.action_space
    return task.codecs[OBSERVATIONS].space, space_from_json(task.action_space)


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
            for part, entry in in_order_of_ending(shares):
                episode, replayer = part.episode(entry), replayers.get(part.name)
                yield _replayed(replayer, part, episode, before_action) if replayer else episode


def entries_in_order(run: StoredRun, table: TaskTable) -> Iterator[tuple[Part, Entry]]:
    return itertools.chain.from_iterable(map(in_order_of_ending, _writers(run, table)))


def _tolerance(part: Part) -> float:
    """Observations that are restored must be exact."""
    return DRAWING_TOLERANCE if part.header.keep == "all" else 0.0


def _writers(run: StoredRun, table: TaskTable) -> list[list[Part]]:
    names = {part.name for part in table.parts}
    return [shares for shares in run.episodes.by_writer if shares[0].name in names]


def _replayed(replayer: Replayer, part: Part, episode: Episode, watch: BeforeAction | None) -> Episode:
    observed: list[Rows] | None = None if part.header.keep == "all" else []
    for row, _ in enumerate(replayer.play(episode, observed)):
        if watch and row < episode.steps:
            watch(episode, replayer.env)
    return episode if observed is None else episode.with_observations(observed)
