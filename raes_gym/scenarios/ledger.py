"""What actions cost under a scenario, and what a participant may see and choose at a given use."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, Space, pick
from raes_gym.core.endings import SECONDS
from raes_gym.core.errors import ActionRefused, InputError
from raes_gym.scenarios.actions import Actions
from raes_gym.scenarios.budgets import EFFORT, Allowance
from raes_gym.scenarios.choices import Choices
from raes_gym.scenarios.view import View

# The steps, the effort, and then the uses of each limited contract. For one episode these are Python
# numbers, which are many times quicker than NumPy's; for a batch, arrays with a value for each row.
Use: TypeAlias = Any
_STEPS, _EFFORT, _FIRST_USES = 0, 1, 2

_REMEDY = "Nothing has moved; keep actions within the action space."


class Ledger:
    """It holds no state. Actions must already have the form of the participant's action space."""

    def __init__(self, view: View, actions: Actions, allowance: Allowance, raw_actions: Space) -> None:
        self._view, self._actions, self._allowance, self._raw_actions = view, actions, allowance, raw_actions
        # The place in a `Use` of each budget that an action can overspend. Of two, the earlier one fires.
        self._places = {name: place for place, name in enumerate(allowance.uses, _FIRST_USES)}
        if EFFORT in allowance.limits:
            self._places[EFFORT] = _EFFORT
        self.unused: Use = [0, 0.0, *[0] * len(allowance.uses)]
        self.last_step = allowance.last_step
        self.last_step_budget = allowance.last_step_budget

    def check(self, action: Any, place: str = "") -> None:
        """Raise `ActionRefused` if an action breaks its contract. Budgets play no part, so none can leak."""
        if problem := self._actions.violation(action):
            raise ActionRefused(f"Action refused{place}: {problem}. {_REMEDY}")

    def check_batch(self, slots: Indices, actions: Any) -> None:
        if not self._actions.surely_admits(actions, len(slots)):
            for row, slot in enumerate(slots):
                self.check(pick(self._actions.space, actions, row), f" in slot {slot}")

    def price(self, use: Use, actions: Any, count: int | None = None) -> Use:
        """The use after one more action, or after a batch of `count`."""
        steps, effort, *uses = use
        allowance = self._allowance
        if allowance.effort_paths:
            applied = self._actions.to_simulator(actions)
            effort = effort + (
                allowance.efforts_of(applied, count) if count else allowance.effort_of(applied)
            )
        if uses:
            chosen = self._contracts_of(actions, count) if count else int(self._actions.contract_of(actions))
            uses = [used + (chosen == own) for used, own in zip(uses, allowance.uses.values(), strict=True)]
        return [steps + 1, effort, *uses]

    def _contracts_of(self, actions: Any, count: int) -> Any:
        if isinstance(self._actions, Choices):
            return self._actions.contract_of(actions)
        rows = (pick(self._actions.space, actions, row) for row in range(count))
        return np.array([self._actions.contract_of(action) for action in rows])

    def overspent(self, use: Use) -> str | None:
        """The budget that one episode's use exceeds."""
        for name, place in self._places.items():
            if use[place] > self._allowance.limits[name]:
                return name
        return None

    def overspent_rows(self, use: Use) -> dict[int, str]:
        """`overspent` for the rows of a batch that have one."""
        over: dict[int, str] = {}
        for name, place in self._places.items():
            for row in (use[place] > self._allowance.limits[name]).nonzero()[0].tolist():
                over.setdefault(row, name)
        return over

    def used(self, use: Use) -> dict[str, float]:
        """The amount of every budget that one episode has used, for the evaluator."""
        amounts = {name: self._amount(use, name) for name in self._allowance.limits}
        return {name: float(x) if name in (EFFORT, SECONDS) else int(x) for name, x in amounts.items()}

    def _amount(self, use: Use, budget: str) -> Any:
        if budget != SECONDS:
            return use[self._places.get(budget, _STEPS)]
        # The last step that fits may pass the limit by a rounding error.
        least: Any = np.minimum if isinstance(use, np.ndarray) else min
        return least(use[_STEPS] * self._allowance.step_seconds, self._allowance.limits[SECONDS])

    def observe(self, use: Use, raw_observations: Any) -> Any:
        """What the participant gets. It shares no memory with `raw_observations`."""
        limits = self._allowance.limits
        left = [limits[name] - self._amount(use, name) for name in self._view.shown_budgets]
        return self._view.observe(raw_observations, np.array(left, np.float64).T if left else None)

    def action_masks(self, use: Use, env_masks: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
        """What is eligible now, by the budgets that the view shows and by the env's own masks.

        For discrete actions, an entry for each value, as MaskablePPO expects; else one for each contract.
        """
        eligible, actions = self._eligible_contracts(use), self._actions
        if isinstance(actions, Choices):
            eligible = eligible[..., actions.contracts]
            if EFFORT in self._view.shown_budgets:
                costs = self._allowance.efforts_of(actions.env_actions, len(actions.contracts))
                eligible &= np.add.outer(use[_EFFORT], costs) <= self._allowance.limits[EFFORT]
        elif ranges := _choice_ranges(actions.space):
            eligible = eligible.repeat(sum(map(len, ranges)), -1)
        if env_masks is None or self._mask_places is None:
            return eligible
        if env_masks.shape[-1] != (size := sum(map(len, _choice_ranges(self._raw_actions)))):
            raise InputError(
                f"The env's action_masks() has {env_masks.shape[-1]} entries, and {self._raw_actions} needs "
                f"{size}. Return one for each value."
            )
        return eligible & env_masks[..., self._mask_places].all(-1)

    @functools.cached_property
    def _mask_places(self) -> Indices | None:
        """For each entry of the participant's mask, the entries of the env's that must all allow it."""
        ranges, actions = _choice_ranges(self._raw_actions), self._actions
        shifts = np.cumsum([0, *map(len, ranges)])[:-1] - [each.start for each in ranges]
        if ranges and isinstance(actions, Choices):
            return np.asarray(np.reshape(actions.env_actions, (-1, len(ranges))) + shifts, np.intp)
        if not (ranges and (narrowed := _choice_ranges(actions.space))):
            return None
        return np.array(
            [[value + shift] for own, shift in zip(narrowed, shifts, strict=True) for value in own]
        )

    def _eligible_contracts(self, use: Use) -> NDArray[np.bool_]:
        eligible = np.ones((*np.shape(use[_STEPS]), len(self._actions.addresses)), bool)
        for name, contract in self._allowance.uses.items():
            if name in self._view.shown_budgets:
                eligible[..., contract] = use[self._places[name]] < self._allowance.limits[name]
        return eligible

    def exhausted(self, use: Use) -> frozenset[str]:
        """The addresses of the contracts that the participant can tell are not eligible now."""
        actions = self._actions
        if isinstance(actions, Choices):
            eligible = set(actions.contracts[self.action_masks(use)].tolist())
        else:
            eligible = set(np.flatnonzero(self._eligible_contracts(use)).tolist())
        return frozenset(address for index, address in enumerate(actions.addresses) if index not in eligible)


def _choice_ranges(space: Space) -> list[range]:
    """The values of each component of a discrete space, in the order of a mask. Other spaces have none."""
    if isinstance(space, spaces.Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        firsts, counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
        return [range(first, first + count) for first, count in zip(firsts, counts, strict=True)]
    return [range(2)] * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else []
