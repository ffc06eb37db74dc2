"""What each slot's running episode has spent."""

import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, pick
from raes_gym.core.endings import SECONDS
from raes_gym.core.errors import ActionRefused
from raes_gym.scenarios.actions import Actions
from raes_gym.scenarios.budgets import EFFORT, Allowance
from raes_gym.scenarios.choices import Choices
from raes_gym.scenarios.view import View

# One slot, which goes with single values; or ascending slots, which go with a batch of one row for each.
At: TypeAlias = int | Indices
_REMEDY = "Nothing has moved; keep actions within the action space."


class Ledger:
    """Enforces a scenario's bounds. Actions must already have the form of the participant's action space."""

    def __init__(self, view: View, actions: Actions, allowance: Allowance, num_slots: int) -> None:
        self._view, self._actions, self._allowance = view, actions, allowance
        self._steps = np.zeros(num_slots, np.int64)
        self._effort = np.zeros(num_slots)
        self._uses = np.zeros((num_slots, len(actions.addresses)), np.int64)
        self._effort_limit = allowance.limits.get(EFFORT)
        self._use_budgets = {contract: name for name, contract in allowance.uses.items()}
        self._use_limits = np.full(len(actions.addresses), math.inf)
        self._shown_use_limits = self._use_limits.copy()
        for name, contract in allowance.uses.items():
            self._use_limits[contract] = allowance.limits[name]
            if name in view.shown_budgets:
                self._shown_use_limits[contract] = allowance.limits[name]

    def open(self, at: At) -> None:
        self._steps[at] = self._effort[at] = self._uses[at] = 0

    def check(self, at: At, actions: Any) -> None:
        """Raise `ActionRefused` if an action breaks its contract. Budgets play no part, so none can leak."""
        if not isinstance(at, np.ndarray):
            if problem := self._actions.violation(actions):
                raise ActionRefused(f"Action refused: {problem}. {_REMEDY}")
        elif len(at) and not self._actions.surely_admits(actions, len(at)):
            for row, slot in enumerate(at):
                if problem := self._actions.violation(pick(self._actions.space, actions, row)):
                    raise ActionRefused(f"Action refused in slot {slot}: {problem}. {_REMEDY}")

    def charge(self, at: At, actions: Any) -> dict[int, str]:
        """Book actions before they are applied, except those that would overspend: {slot: budget name}."""
        if not isinstance(at, np.ndarray):
            return self._charge_one(at, actions)
        over: dict[int, str] = {}
        if not len(at):
            return over
        if self._effort_limit is not None:
            effort = self._effort[at] + self._allowance.efforts_of(
                self._actions.to_simulator(actions), len(at)
            )
            over = dict.fromkeys(at[effort > self._effort_limit].tolist(), EFFORT)
        if self._use_budgets:
            contracts = self._contracts_of(actions, len(at))
            for row in np.flatnonzero(self._uses[at, contracts] >= self._use_limits[contracts]):
                over[int(at[row])] = self._use_budgets[contracts[row]]
        rows = ~np.isin(at, list(over)) if over else slice(None)
        if self._effort_limit is not None:
            self._effort[at[rows]] = effort[rows]
        if self._use_budgets:
            self._uses[at[rows], contracts[rows]] += 1
        self._steps[at[rows]] += 1
        return over

    def _charge_one(self, slot: int, action: Any) -> dict[int, str]:
        if self._use_budgets:
            contract = self._actions.contract_of(action)
            if self._uses.item(slot, contract) >= self._use_limits.item(contract):
                return {slot: self._use_budgets[contract]}
        if self._effort_limit is not None:
            effort = self._effort.item(slot) + self._allowance.effort_of(self._actions.to_simulator(action))
            if effort > self._effort_limit:
                return {slot: EFFORT}
            self._effort[slot] = effort
        if self._use_budgets:
            self._uses[slot, contract] += 1
        self._steps[slot] = self._steps.item(slot) + 1
        return {}

    def _contracts_of(self, actions: Any, count: int) -> Indices:
        if isinstance(self._actions, Choices):
            return np.asarray(self._actions.contract_of(actions))
        return np.array(
            [self._actions.contract_of(pick(self._actions.space, actions, r)) for r in range(count)]
        )

    def spent(self, at: At) -> dict[int, str]:
        """After a step, the slots whose episode a budget now ends: {slot: budget name}."""
        last_step, budget = self._allowance.last_step, self._allowance.last_step_budget
        if isinstance(at, np.ndarray):
            return dict.fromkeys(at[self._steps[at] >= last_step].tolist(), budget)
        return {at: budget} if self._steps.item(at) >= last_step else {}

    def observe(self, at: At, raw_observations: Any) -> Any:
        """What the participant gets. It shares no memory with `raw_observations`."""
        limits = self._allowance.limits
        left = [limits[name] - self._used(at, name) for name in self._view.shown_budgets]
        return self._view.observe(raw_observations, np.array(left, np.float64).T if left else None)

    def _used(self, at: At, budget: str) -> Any:
        """An array for a batch. For one slot a Python number, which is many times quicker than NumPy's."""
        if budget in self._allowance.uses:
            counts: NDArray[Any] = self._uses[:, self._allowance.uses[budget]]
        else:
            counts = self._effort if budget == EFFORT else self._steps
        used = counts[at] if (is_batch := isinstance(at, np.ndarray)) else counts.item(at)
        if budget != SECONDS:
            return used
        # The last step that fits may pass the limit by a rounding error.
        least: Any = np.minimum if is_batch else min
        return least(used * self._allowance.step_seconds, self._allowance.limits[SECONDS])

    def used(self, slot: int) -> dict[str, float]:
        """The amount used of every budget, for the evaluator."""
        return {name: self._used(slot, name) for name in self._allowance.limits}

    def action_masks(self, at: At) -> NDArray[np.bool_]:
        """What is eligible now, as far as the budgets that the view shows can tell.

        For discrete actions, an entry for each value, as MaskablePPO expects; else one for each contract.
        """
        eligible: NDArray[np.bool_] = self._uses[at] < self._shown_use_limits
        actions, space = self._actions, self._actions.space
        if isinstance(actions, Choices):
            eligible = eligible[..., actions.contracts]
            if EFFORT in self._view.shown_budgets:
                costs = self._allowance.efforts_of(actions.env_actions, len(actions.contracts))
                eligible &= np.add.outer(self._effort[at], costs) <= self._effort_limit
        elif isinstance(space, spaces.Discrete):
            eligible = eligible.repeat(space.n, -1)
        elif isinstance(space, spaces.MultiDiscrete):
            eligible = eligible.repeat(int(space.nvec.sum()), -1)
        elif isinstance(space, spaces.MultiBinary):
            eligible = eligible.repeat(2 * math.prod(space.shape), -1)
        return eligible

    def exhausted(self, slot: int) -> frozenset[str]:
        """The addresses of the contracts that the participant can tell are not eligible now."""
        actions = self._actions
        if isinstance(actions, Choices):
            eligible = set(actions.contracts[self.action_masks(slot)].tolist())
        else:
            eligible = set(np.flatnonzero(self._uses[slot] < self._shown_use_limits).tolist())
        return frozenset(address for index, address in enumerate(actions.addresses) if index not in eligible)
