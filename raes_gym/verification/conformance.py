"""The conformance claim: a run's episodes give RAES records that upstream's validators and ours accept."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raes_gym.contracts.records import Records
from raes_gym.core.endings import LINEAGE_LENGTH, Ending, outcome_of_step
from raes_gym.core.errors import NotStored
from raes_gym.core.facts import EpisodeFacts
from raes_gym.episodes.backend import MISSING_RECORDS
from raes_gym.episodes.entry import Entry, episode_id
from raes_gym.episodes.task import Bounds
from raes_gym.runs.arrow_batches import entries_of
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.bounds import bounds_problems
from raes_gym.verification.columns import max_steps_of, values_of
from raes_gym.verification.validators import episode_violations, lineage_violations

# A behavior history costs about 0.5 ms a step, and an episode's surfaces as much as 50 steps.
SAMPLE_EPISODES = 20
SAMPLE_STEPS = 250

_OUTCOME = ["ending", "terminated", "truncated", "success", "budget"]
_MEMBER = ["lineage", "sequence_number", "steps", "ending", "budget", "digest"]


@dataclass
class Coverage:
    """How much `conformance_problems` has checked so far."""

    lifecycles: int = 0
    histories: int = 0
    steps: int = 0
    backend_gaps: Counter[str] = field(default_factory=Counter)  # sampled episodes, by what they lack
    shapes: dict[str, set[tuple[Any, ...]]] = field(default_factory=dict)  # found valid, by scenario


def conformance_problems(
    run: StoredRun, coverage: Coverage, advance: Callable[[int], None], *, full: bool
) -> Iterator[str]:
    """Every lifecycle, closure and bound; histories and surfaces of an even sample, or with `full` of all."""
    spacing = 1 if full else max(1, -(-len(run.episodes) // SAMPLE_EPISODES))
    for part in run.parts:
        task = part.header.task
        if task.bounds and task.bounds != Bounds.of(task.rules):
            yield f"{part.name} notes other bounds than its scenario has."
        if task.bounds and part.header.keep != "digests":
            yield from bounds_problems(part)
        valid = coverage.shapes.setdefault(task.scenario, set())
        lineages, max_steps = _Lineages(task.records, valid, full=full), max_steps_of(run.request, part)
        for batch in part.batches():
            yield from _outcome_problems(batch, max_steps, is_shard=part.shard is not None)
            members = zip(*(values_of(batch, name) for name in _MEMBER), strict=True)
            for row, member in enumerate(members):
                name, number = member[0], member[1]
                lineage = lineages.open.setdefault(name, [])
                if number != len(lineage):
                    due = f"number {len(lineage)} is due"
                    yield f"{episode_id(name, number)}: a gap or repeat in its lineage; {due}."
                lineage.append(member)
                if (coverage.lifecycles + row) % spacing == 0 and part.header.keep != "digests":
                    (entry,) = entries_of(batch.slice(row, 1))
                    yield from _history_problems(part, entry, _facts(lineage), coverage, full=full)
                if len(lineage) == LINEAGE_LENGTH or part.shard:
                    yield from lineages.close(name)
            coverage.lifecycles += len(batch)
            advance(len(batch))
        for name, lineage in list(lineages.open.items()):
            yield from lineages.close(name)
            if part.seal and not part.seal.recovery and lineage[-1][3] == Ending.RESET:
                yield f"{episode_id(*lineage[-1][:2])}: was cut by a reset, and no episode follows it."


class _Lineages:
    """A lineage is validated unless each of its episodes has the shape of one that was found valid.

    The shape is all that an episode's lifecycle depends on, but for the names and times that it spells.
    """

    def __init__(self, records: Records, valid: set[tuple[Any, ...]], *, full: bool) -> None:
        self.open: dict[str, list[tuple[Any, ...]]] = {}  # the `_MEMBER` values of each episode
        self._closed: set[str] = set()
        self._records, self._valid, self._full = records, valid, full

    def close(self, name: str) -> list[str]:
        lineage = self.open.pop(name)
        if name in self._closed:
            return [f"{episode_id(name, 0)}: two lineages have its name."]
        self._closed.add(name)
        _, numbers, steps, endings, budgets, _ = zip(*lineage, strict=True)
        places = zip(numbers, (None, *endings), endings, budgets, map(bool, steps), strict=False)
        shapes = {*places, (len(lineage), endings[-2:])}  # the last episode also gives the state
        if shapes <= self._valid and not self._full:
            return []
        violations = list(lineage_violations(self._records, _facts(lineage)))
        if not violations:
            self._valid |= shapes
        return violations


def _facts(lineage: list[tuple[Any, ...]]) -> list[EpisodeFacts]:
    return [
        EpisodeFacts(episode_id(name, number), steps, Ending(ending), budget, digest)
        for name, number, steps, ending, budget, digest in lineage
    ]


def _outcome_problems(batch: pa.RecordBatch, max_steps: int | None, *, is_shard: bool) -> Iterator[str]:
    """Rows that agree in all that `_outcome_problem` reads are judged by one of them."""
    columns = {name: batch[name] for name in _OUTCOME}
    columns["applied"] = pc.is_null(batch["unapplied_action"])
    columns["hosted"] = pc.and_(pc.is_valid(batch["trial"]), not is_shard)
    columns["past"] = pc.sign(pc.subtract(batch["steps"], max_steps or 0))
    rows = pa.table({**columns, "row": np.arange(len(batch))})
    firsts = rows.group_by(list(columns), use_threads=False).aggregate([("row", "min")])["row_min"]
    if any(
        _outcome_problem(entry, max_steps, is_shard)
        for entry in entries_of(batch.take(firsts.combine_chunks()))
    ):
        for entry in entries_of(batch):
            if problem := _outcome_problem(entry, max_steps, is_shard):
                yield f"{entry.episode_id}: {problem}."


def _outcome_problem(entry: Entry, max_steps: int | None, is_shard: bool) -> str | None:
    outcome = entry.outcome
    if outcome.by_step:
        fits = outcome_of_step(entry.terminated, entry.truncated, entry.budget, entry.success) == outcome
    else:
        fits = not (entry.terminated or entry.truncated or entry.success)
    if not fits:
        return f"the ending {entry.ending} does not follow from its flags"
    if entry.trial is not None and not is_shard:  # a hosted episode, whose limits are in its host's request
        return None
    if max_steps is not None and entry.steps > max_steps:
        return f"has {entry.steps} steps, and the request allows {max_steps}"
    if outcome.ending is Ending.TRUNCATED and not entry.truncated and entry.steps != max_steps:
        limit = "the run has no max_steps" if max_steps is None else f"max_steps is {max_steps}"
        return f"was truncated at step {entry.steps}, though the env did not truncate it and {limit}"
    return None


def _history_problems(
    part: Part, entry: Entry, lineage: list[EpisodeFacts], coverage: Coverage, *, full: bool
) -> Iterator[str]:
    episode = part.episode(entry)
    kept_steps = entry.steps if part.header.keep == "all" else 0
    steps = kept_steps if full else min(kept_steps, SAMPLE_STEPS)
    turns = [] if entry.reset_failed else list(itertools.islice(episode.turns(), steps + 1))
    if steps < entry.steps:
        lineage = [*lineage[:-1], EpisodeFacts(entry.episode_id, steps)]
    yield from episode_violations(episode.task.records, lineage, turns)
    if (backend := episode.task.backend) and not backend.governed:
        with contextlib.suppress(NotStored):
            coverage.backend_gaps.update(
                map(str, itertools.islice(filter(None, episode.infos.get(MISSING_RECORDS, ())), 1))
            )
    coverage.histories += 1
    coverage.steps += steps
