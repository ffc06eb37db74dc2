"""The conformance claim: a run's episodes give RAES records that upstream's validators and ours accept."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from raes_gym.core.endings import LINEAGE_LENGTH, Ending, outcome_of_step
from raes_gym.core.errors import ActionRefused
from raes_gym.core.facts import EpisodeFacts
from raes_gym.episodes.entry import Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, Bounds
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.validators import episode_violations, lineage_violations

# A behavior history costs about 0.5 ms a step, and an episode's surfaces as much as 50 steps.
SAMPLE_EPISODES = 20
SAMPLE_STEPS = 250


@dataclass
class Coverage:
    """How much `conformance_problems` has checked so far."""

    lifecycles: int = 0
    histories: int = 0
    steps: int = 0


def conformance_problems(run: StoredRun, coverage: Coverage, *, full: bool) -> Iterator[str]:
    """Every lifecycle and closure; histories and surfaces of an even sample, or with `full` of all."""
    spacing = 1 if full else max(1, -(-len(run.episodes) // SAMPLE_EPISODES))
    for part in run.parts:
        task = part.header.task
        if task.bounds and task.bounds != Bounds.of(task.rules):
            yield f"{part.name} notes other bounds than its scenario has."
        lineages: dict[str, list[EpisodeFacts]] = {}
        for entry in part.entries():
            lineage = lineages.setdefault(entry.lineage, [])
            if entry.sequence_number != len(lineage):
                yield f"{entry.episode_id}: a gap or repeat in its lineage; number {len(lineage)} is due."
            lineage.append(entry.facts)
            yield from _outcome_problems(entry)
            if coverage.lifecycles % spacing == 0 and part.header.keep != "digests":
                yield from _episode_problems(part, entry, lineage, coverage, None if full else SAMPLE_STEPS)
            coverage.lifecycles += 1
            if len(lineage) == LINEAGE_LENGTH or part.shard:
                yield from lineage_violations(task.records, lineages.pop(entry.lineage))
        for lineage in lineages.values():
            yield from lineage_violations(task.records, lineage)
            if part.seal and lineage[-1].ending is Ending.RESET:
                yield f"{lineage[-1].episode_id}: was cut by a reset, and no episode follows it."


def _outcome_problems(entry: Entry) -> Iterator[str]:
    outcome = entry.outcome
    if outcome.by_step:
        fits = outcome_of_step(entry.terminated, entry.truncated, entry.budget, entry.success) == outcome
    else:
        fits = not (entry.terminated or entry.truncated or entry.success)
    if not fits:
        yield f"{entry.episode_id}: the ending {entry.ending} does not follow from its flags."


def _episode_problems(
    part: Part, entry: Entry, lineage: list[EpisodeFacts], coverage: Coverage, most_steps: int | None
) -> Iterator[str]:
    episode = part.episode(entry)
    if episode.task.bounds:
        yield from _bounds_problems(episode)
    kept_steps = entry.steps if part.header.keep == "all" else 0
    steps = kept_steps if most_steps is None else min(kept_steps, most_steps)
    turns = [] if entry.reset_failed else list(itertools.islice(episode.turns(), steps + 1))
    if steps < entry.steps:
        lineage = [*lineage[:-1], EpisodeFacts(entry.episode_id, steps)]
    yield from episode_violations(episode.task.records, lineage, turns)
    coverage.histories += 1
    coverage.steps += steps


def _bounds_problems(episode: Episode) -> Iterator[str]:
    """Prices the actions again: each was admissible and affordable, and the stated use and ending follow."""
    entry, name, ledger = episode.entry, episode.episode_id, episode.task.rules.ledger
    use, spent = ledger.unused, None
    for step, action in enumerate(episode.values(ACTIONS), start=1):
        try:
            ledger.check(action)
        except ActionRefused as error:
            yield f"{name}: step {step} breaks the scenario. {error}"
            return
        use = ledger.price(use, action)
        if budget := spent or ledger.overspent(use):
            yield f"{name}: step {step} overspends the budget {budget}."
            return
        spent = ledger.last_step_budget if step >= ledger.last_step else None
    if entry.unapplied_action is not None:
        after = ledger.price(use, episode.unapplied_action)
        spent = ledger.overspent(after)
        use = use if spent else after  # one that met a fault had reached the env
    if entry.budget != spent and not entry.terminated:
        yield f"{name}: states that the budget {entry.budget} fired, and its actions give {spent}."
    if episode.budget_used != ledger.used(use):
        yield f"{name}: states a use of {episode.budget_used}, and its actions give {ledger.used(use)}."
