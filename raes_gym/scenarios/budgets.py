"""What a participant may spend in one episode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import KeyPath, Space, dig, leaves
from raes_gym.core.endings import SECONDS
from raes_gym.core.wording import listed
from raes_gym.scenarios.key_paths import BUDGETS, CONTRACT_PREFIX, ENV, mistake

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import Budgets

STEPS, EFFORT, USES = "steps", "effort", "uses."


@dataclass(frozen=True)
class Allowance:
    """A scenario's budgets, fitted to one env."""

    limits: dict[str, float]  # by budget name
    fault_budgets: frozenset[str]
    step_seconds: float
    last_step: float  # the step that ends the episode, or infinity
    last_step_budget: str
    uses: dict[str, int]  # budget name: its contract's position
    effort_paths: tuple[KeyPath, ...]  # the Boxes of the env's action, if effort is limited

    def effort_of(self, env_action: Any) -> float:
        """The sum of an action's squares: in float64 and in order, so that a batch gives the same bits."""
        total = 0.0
        for path in self.effort_paths:
            for value in np.asarray(dig(env_action, path) if path else env_action).ravel().tolist():
                total += float(value) * value
        return total

    def efforts_of(self, env_actions: Any, count: int) -> NDArray[np.float64]:
        boxes = [
            np.asarray(dig(env_actions, path), np.float64).reshape(count, -1) for path in self.effort_paths
        ]
        values = boxes[0] if len(boxes) == 1 else np.hstack(boxes)
        with np.errstate(over="ignore"):
            return np.add.accumulate(values * values, axis=1)[:, -1]


def bind_budgets(
    budgets: "Budgets", addresses: Sequence[str], raw_actions: Space, step_seconds: float | None
) -> Allowance:
    stated = {STEPS: budgets.steps, SECONDS: budgets.seconds, EFFORT: budgets.effort}
    limits: dict[str, float] = {name: limit for name, limit in stated.items() if limit is not None}

    contracts = [address.removeprefix(CONTRACT_PREFIX) for address in addresses]
    uses: dict[str, int] = {}
    for index, entry in enumerate(budgets.uses):
        if entry.contract not in contracts or USES + entry.contract in uses:
            raise mistake(
                f"{BUDGETS}.uses[{index}].contract", f"name each of {listed(contracts)} at most once."
            )
        uses[USES + entry.contract] = contracts.index(entry.contract)
        limits[USES + entry.contract] = entry.limit
    if len(uses) == len(contracts) and not any(limits[name] for name in uses):
        raise mistake(f"{BUDGETS}.uses", "no action could ever be taken. Raise a limit.")

    boxes = tuple(
        path for path, leaf in leaves(raw_actions) if isinstance(leaf, spaces.Box) and leaf.low.size
    )
    if EFFORT in limits and not boxes:
        raise mistake(
            f"{BUDGETS}.effort", "the env's action has no Box, so it takes no effort. Limit `uses`."
        )

    # Ties go to the earlier entry, as the table of endings puts a time-out first.
    ends: dict[str, float] = {
        SECONDS: _steps_within(budgets.seconds, step_seconds),
        STEPS: budgets.steps or math.inf,
    }
    if len(uses) == len(contracts):
        ends[next(iter(uses))] = sum(limits[name] for name in uses)
    first = min(ends, key=ends.__getitem__)
    return Allowance(
        limits=limits,
        fault_budgets=frozenset(limits.keys() - {STEPS, SECONDS} if budgets.overspending == "fault" else ()),
        step_seconds=step_seconds or 0.0,
        last_step=ends[first],
        last_step_budget=first,
        uses=uses,
        effort_paths=boxes if EFFORT in limits else (),
    )


def _steps_within(seconds: float | None, step_seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if not step_seconds:
        raise mistake(
            f"{BUDGETS}.seconds", f"the env does not say how long a step is. Set {ENV}.step_seconds."
        )
    # The margin undoes rounding, as in 0.3 / 0.1 = 2.9999999999999996.
    steps = float(np.floor(seconds / step_seconds * (1 + 1e-12)))
    if steps < 1:
        raise mistake(f"{BUDGETS}.seconds", f"{seconds} is less than one step of {step_seconds} seconds.")
    return steps
