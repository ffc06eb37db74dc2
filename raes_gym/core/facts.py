"""The plain facts from which every RAES record is derived."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from raes_gym.core.endings import Ending


class EpisodeFacts(NamedTuple):
    """What the lifecycle and the closure know of an episode. `ending` and `digest` are None while it runs."""

    episode_id: str
    steps: int = 0
    ending: Ending | None = None
    budget: str | None = None
    digest: str | None = None


# Oldest first, so an episode's index is its RAES sequence number. The last is the episode in question.
Lineage: TypeAlias = Sequence[EpisodeFacts]


class Turn(NamedTuple):
    """One row of an episode as its participant had it. Row zero is the reset: no action, reward 0."""

    action: Any
    observation: Any
    reward: float
    exhausted: frozenset[str] = frozenset()  # the action contracts known not to be eligible next
