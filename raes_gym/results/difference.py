"""Where two runs differ: in their tasks, or in the first episode and step."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from raes_gym.core.codec import REWARD
from raes_gym.core.errors import NotStored
from raes_gym.core.wording import one_line
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.results.table import TaskTable
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import ParticipantRules, Request
from raes_gym.verification.integrity import checked_episode

_UNSET = "the default"


@dataclass(frozen=True)
class FirstDifference:
    """The first difference between runs that should be identical."""

    episodes: tuple[int | None, int | None]  # its index in each run; None in a run that has no such episode
    step: int | None  # 0 is the reset; None if the runs did not keep the values that would tell
    what: str

    def __str__(self) -> str:
        a, b = self.episodes
        named = [f"episode {index} of {name}" for name, index in (("A", a), ("B", b)) if index is not None]
        step = {None: "", 0: ", at reset"}.get(self.step, f", step {self.step}")
        place = f"episode {a}" if a == b else " and ".join(named)
        return f"{place}{step}: {self.what}"


def task_differences(ours: TaskTable, theirs: TaskTable) -> list[str]:
    """What makes two tasks different problems, each as "name: A's against B's"."""
    a, b = ours.task, theirs.task
    found = _differences(_facts(a, ours.max_steps), _facts(b, theirs.max_steps))
    # These follow from the facts above, and would only bury them.
    if not found and (a.observation_space, a.action_space) != (b.observation_space, b.action_space):
        found.append("their spaces are not the same")
    if not found and a.bounds != b.bounds:
        found.append("their scenarios have the same budgets, and differ in view, actions or wording")
    return found


def rule_differences(ours: Request, theirs: Request) -> list[str]:
    """As `task_differences`. Format version 1 holds no rules, so it passes for any without a deadline."""
    first, second = (
        {"success at step": each.success or "last", **(each.rules or ParticipantRules()).model_dump()}
        for each in (ours, theirs)
    )
    if not (ours.rules and theirs.rules):
        del first["place"], second["place"]
    return _differences(first, second)


def _differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    found = []
    for name in first | second:
        ours, theirs = first.get(name, _UNSET), second.get(name, _UNSET)
        if ours != theirs:
            spell = repr if str(ours) == str(theirs) else str
            found.append(one_line(f"{name}: {spell(ours):.100} against {spell(theirs):.100}"))
    return found


def _facts(task: Task, max_steps: int | None) -> dict[str, Any]:
    bounds = task.bounds
    return {
        **_recipe_facts(task.env),
        **{
            f"{name} in slot {slot}": value
            for slot, recipe in (task.slot_recipes or {}).items()
            for name, value in _recipe_facts(recipe).items()
        },
        "max_steps": max_steps,
        "seconds per step": task.step_seconds,
        "scenario": bounds.name if bounds else None,
        **{f"budget {name}": limit for name, limit in (bounds.limits if bounds else {}).items()},
    }


def _recipe_facts(env: Recipe) -> dict[str, Any]:
    """Not how it is seeded, which decides the draws and not the problem."""
    arguments = env.kwargs or {}
    of_factory = {} if env.factory_kwargs == arguments else env.factory_kwargs or {}
    return {
        "env": env.name,
        **{f"argument {key}": value for key, value in arguments.items() if key != "render_mode"},
        **{f"argument {key} of its factory": value for key, value in of_factory.items()},
        "wrappers": [layer.name for layer in env.wrappers],
        **{
            f"{key} of {layer.name} (wrapper {number})": value
            for number, layer in enumerate(env.wrappers, start=1)
            for key, value in (layer.kwargs or {}).items()
        },
        "whole games": bool(env.whole_games),
    }


def pins_its_policy(request: Request) -> bool:
    return "unpinned:" not in request.policy


def unknown_arguments(task: Task) -> bool:
    """Whether the env has arguments that its run does not hold, so that none can compare them."""
    return bool(task.env.withheld) or (task.env.kwargs is None and task.env.factory_kwargs is None)


def first_difference(
    a: StoredRun, b: StoredRun, ours: Sequence[TaskTable], theirs: Sequence[TaskTable]
) -> FirstDifference | None:
    """Among the trials that both evaluations have, or among all episodes of two recordings."""
    for first, second in zip(ours, theirs, strict=True):
        if a.request:
            others = dict(zip(second.column("seed").tolist(), _digests(second), strict=True))
            trials = zip(first.column("seed").tolist(), _digests(first), strict=True)
            pairs: Any = ((row, others[seed]) for seed, row in trials if seed in others)
        else:
            pairs = itertools.zip_longest(
                _unmatched(first, second), _unmatched(second, first), fillvalue=(None, "")
            )
        for (index, digest), (other_index, other_digest) in pairs:
            if digest != other_digest:
                return _how_they_differ(a, b, (index, other_index))
    return None


def _digests(table: TaskTable) -> Iterator[tuple[int, str]]:
    return zip(table.column("episode").tolist(), table.rows["digest"].to_pylist(), strict=True)


def _unmatched(table: TaskTable, other: TaskTable) -> Iterator[tuple[int, str]]:
    """The episodes of writers that have no twin in the other run. Writers race for their numbers."""
    twins = Counter(tuple(digest for _, digest in rows) for rows in _by_writer(other))
    for rows in _by_writer(table):
        digests = tuple(digest for _, digest in rows)
        twins[digests] -= 1
        if twins[digests] < 0:
            yield from rows


def _by_writer(table: TaskTable) -> Iterator[list[tuple[int, str]]]:
    rows = list(_digests(table))
    for span in table.rows_by_writer():
        yield rows[span.start : span.stop]


def _how_they_differ(a: StoredRun, b: StoredRun, episodes: tuple[int | None, int | None]) -> FirstDifference:
    """How two episodes with different digests differ."""
    if episodes[0] is None or episodes[1] is None:
        return FirstDifference(episodes, None, "the other run has no such episode")
    (our_part, first), (their_part, second) = checked_episode(a, episodes[0]), checked_episode(b, episodes[1])
    whole = all(part.header.keep == "all" for part in (our_part, their_part))
    for step, (ours, theirs) in enumerate(zip(_steps(first), _steps(second), strict=False)):
        for what, left, right in zip(("actions", "observations", "rewards"), ours, theirs, strict=True):
            if left is not None and right is not None and left != right:
                caveat = "" if whole or step < 2 else "; observations were not kept, and may differ earlier"
                return FirstDifference(episodes, step, f"the {what} differ{caveat}")
    same_actions = first.entry.actions_digest == second.entry.actions_digest
    if whole or (same_actions and first.entry.observations_digest == second.entry.observations_digest):
        endings = f"A's {_ended(first)}, and B's {_ended(second)}"
        return FirstDifference(episodes, min(first.steps, second.steps), endings)
    what = "observations" if same_actions else "values"
    return FirstDifference(
        episodes, None, f"the {what} differ; to find the step, record both with keep='all'"
    )


def _ended(episode: Episode) -> str:
    success = "" if episode.success is None else f" with success {episode.success}"
    return f"ended as {episode.ending} after step {episode.steps}{success}"


def _steps(episode: Episode) -> Iterator[tuple[bytes, bytes | None, bytes]]:
    """Each row's action, observation and reward, as far as they were kept."""
    observations = _rows(episode, OBSERVATIONS)
    if episode.entry.reset_failed or (reset := next(observations, None)) is None:
        return
    yield b"", reset, b""
    split = -episode.task.codecs[ACTIONS].row[REWARD].itemsize
    for acted in _rows(episode, ACTIONS):
        yield acted[:split], next(observations, None), acted[split:]


def _rows(episode: Episode, track: str) -> Iterator[bytes]:
    try:
        for piece in episode.pieces(track):
            yield from (row.tobytes() for row in piece.packed)
    except NotStored:
        return
