"""Prices every episode's actions again: each was admissible and affordable, and the stated use follows."""

import functools
import json
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.codec import Rows
from raes_gym.core.errors import ActionRefused
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS
from raes_gym.runs.arrow_batches import entries_of
from raes_gym.runs.part import Part
from raes_gym.scenarios.ledger import Ledger, Use
from raes_gym.verification.columns import action_blocks, values_of

_STATED = ["budget", "budget_used", "terminated"]


def bounds_problems(part: Part) -> Iterator[str]:
    """All actions are priced in blocks. An episode is gone through step by step only to name its fault."""
    ledger = part.header.task.rules.ledger
    uses, refused = _uses(part)

    @functools.lru_cache(maxsize=4096)
    def is_as_stated(use: Use, budget: str | None, used: str | None, terminated: bool) -> bool:
        fits = terminated or budget == _spent_by_steps(ledger, use)
        return _is_within(ledger, use) and fits and json.loads(used or "{}") == ledger.used(use)

    for batch in part.batches():
        numbers = batch["episode"].to_numpy()
        found = map(tuple, uses.take(numbers, axis=0, mode="clip").tolist())
        stated = (values_of(batch, name) for name in _STATED)
        is_plain = np.fromiter(map(is_as_stated, found, *stated), bool, len(batch))
        is_plain &= batch["unapplied_action"].is_null().to_numpy(zero_copy_only=False)
        is_plain &= ~refused.take(numbers, mode="clip")
        for entry in entries_of(batch.filter(~is_plain)):
            episode, row = part.episode(entry), min(entry.episode, len(uses) - 1)
            use = uses[row].tolist()
            is_stated = entry.episode not in part.recovered  # or else its writer never said how it ended
            if (
                refused[row]
                or not _is_within(ledger, use)
                or (is_stated and any(_stated_problems(episode, use)))
            ):
                use = yield from _step_problems(episode)
                if use and is_stated:
                    yield from _stated_problems(episode, use)


def _uses(part: Part) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """By episode number, the use of its steps and whether one may be inadmissible. The last row is blank."""
    task = part.header.task
    ledger, codec = task.rules.ledger, task.codecs[ACTIONS]
    count = 1 + max((batch["episode"].to_numpy().max(initial=-1) for batch in part.batches()), default=-1)
    uses, refused = np.zeros((count + 1, len(ledger.unused))), np.zeros(count + 1, bool)
    for episodes, packed, texts in action_blocks(part):
        ended = episodes < count  # a writer that was killed has rows of episodes that it never listed
        if not ended.any():
            continue
        episodes, actions = episodes[ended], codec.columns(Rows(packed[ended], texts))
        try:
            ledger.check_batch(episodes, actions)
        except ActionRefused:
            refused[episodes] = True
            continue
        prices = ledger.price(np.zeros((uses.shape[1], len(episodes))), actions, len(episodes))
        for place, price in enumerate(prices):
            np.add.at(uses[:, place], episodes, price)  # in order, as the machine added them
    return uses, refused


def _step_problems(episode: Episode) -> Generator[str, None, Use | None]:
    """Yields the first step that breaks a bound, or else returns the use of all."""
    name, ledger = episode.episode_id, episode.task.rules.ledger
    use = ledger.unused
    for step, action in enumerate(episode.values(ACTIONS), start=1):
        try:
            ledger.check(action)
        except ActionRefused as error:
            yield f"{name}: step {step} breaks the scenario. {error}"
            return None
        spent, use = _spent_by_steps(ledger, use), ledger.price(use, action)
        if budget := spent or ledger.overspent(use):
            yield f"{name}: step {step} overspends the budget {budget}."
            return None
    return use


def _stated_problems(episode: Episode, use: Any) -> Iterator[str]:
    """What does not follow from `use`, which is that of the episode's steps."""
    entry, name, ledger = episode.entry, episode.episode_id, episode.task.rules.ledger
    spent = _spent_by_steps(ledger, use)
    if entry.unapplied_action is not None:
        after = ledger.price(use, episode.unapplied_action)
        spent = ledger.overspent(after)
        use = use if spent else after  # one that met a fault had reached the env
    if entry.budget != spent and not entry.terminated:
        yield f"{name}: states that the budget {entry.budget} fired, and its actions give {spent}."
    if episode.budget_used != ledger.used(use):
        yield f"{name}: states a use of {episode.budget_used}, and its actions give {ledger.used(use)}."


def _is_within(ledger: Ledger, use: Use) -> bool:
    return use[0] <= ledger.last_step and not ledger.overspent(use)


def _spent_by_steps(ledger: Ledger, use: Use) -> str | None:
    return ledger.last_step_budget if use[0] and use[0] >= ledger.last_step else None
