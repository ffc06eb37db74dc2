"""The time that each running episode's decisions have taken, held against the deadlines."""

import numpy as np

from raes_gym.core.batches import Indices
from raes_gym.evaluation.policies.loaded_policy import PreparedPolicy


class Stopwatch:
    """Every episode that waits for a batched call is charged all of it.

    The same slots share all calls between two endings, so those are summed once, in plain numbers.
    """

    def __init__(self, policy: PreparedPolicy, slots: int) -> None:
        self._policy, self._deadlines = policy, policy.deadlines
        self._totals, self._longest = np.zeros(slots), np.zeros(slots)
        self._followed = np.zeros(slots, bool)
        self._shared_total = self._shared_longest = 0.0
        self._least = self._most = 0.0  # of the followed slots' earlier totals

    def times(self, slot: int) -> tuple[float, float]:
        """The total and the longest."""
        total, longest = self._totals.item(slot), self._longest.item(slot)
        if self._followed.item(slot):
            return total + self._shared_total, max(longest, self._shared_longest)
        return total, longest

    def clear(self, slots: list[int]) -> None:
        """Their episodes begin. A reset is held to the limits of a first decision, but is none."""
        self._settle()
        self._totals[slots] = self._longest[slots] = 0
        if self._deadlines:
            self._policy.allow(min(self._deadlines.decision, self._deadlines.episode))

    def follow(self, slots: Indices) -> None:
        """These are charged for the calls that come next."""
        self._settle()
        self._followed[slots] = True
        if self._deadlines:
            self._least, self._most = float(self._totals[slots].min()), float(self._totals[slots].max())
            self.charge(0)

    def charge(self, seconds: float) -> dict[int, str] | None:
        """Returns the slots that are late, each with the reason."""
        self._shared_total += seconds
        if seconds > self._shared_longest:
            self._shared_longest = seconds
        if (deadlines := self._deadlines) is None:
            return None
        left = deadlines.episode - self._shared_total
        self._policy.allow(min(deadlines.decision, left - self._least))
        if self._most <= left:
            return None
        late = (self._followed & (self._totals > left)).nonzero()[0].tolist()
        return dict.fromkeys(late, deadlines.episode_missed)

    def _settle(self) -> None:
        np.add(self._totals, self._shared_total, out=self._totals, where=self._followed)
        np.maximum(self._longest, self._shared_longest, out=self._longest, where=self._followed)
        self._followed[:] = False
        self._shared_total = self._shared_longest = 0.0
