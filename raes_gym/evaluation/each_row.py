"""A policy for the slots of a vector env, which all need their action at once."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from raes_gym.core.batches import Space, stack, unstack
from raes_gym.core.errors import InputError, describe
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy, ProcessLocal


def for_slots(policy: LoadedPolicy, slots: int, observations: Space, actions: Space) -> LoadedPolicy:
    """A batched policy with a row for each slot."""
    if policy.batched:
        if not hasattr(policy.policy, "width"):
            return dataclasses.replace(policy, width=slots)
        if policy.width < slots:
            raise InputError(
                f"The vector env has {slots} slots, and the policy takes {policy.width} rows. "
                f"Set its width to {slots}."
            )
        return policy
    if policy.reset:
        try:
            copy.deepcopy(policy.policy)
        except Exception as error:
            raise InputError(
                f"Each slot of a vector env needs a copy of the policy. Copying raised {describe(error)}. "
                "Make the policy batched."
            ) from error
    rows = (_EachRowReset if policy.reset else _EachRow)(policy, slots, observations, actions)
    return dataclasses.replace(policy, policy=rows, batched=True, width=slots, local=ProcessLocal())


class _EachRow:
    """Asks a plain policy once for each row."""

    def __init__(self, policy: LoadedPolicy, slots: int, observations: Space, actions: Space) -> None:
        self._policy, self._rows = policy, [policy] * slots
        self._observations, self._actions = observations, actions

    def __call__(self, observations: Any) -> Any:
        seen = unstack(self._observations, observations)
        return stack(self._actions, [row.act(each) for row, each in zip(self._rows, seen, strict=True)])


class _EachRowReset(_EachRow):
    """A policy with a reset has state, so each row gets a copy of it."""

    def reset_rows(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        for row, seed in zip(rows, seeds, strict=True):
            if self._rows[row] is self._policy:
                self._rows[row] = dataclasses.replace(self._policy, policy=copy.deepcopy(self._policy.policy))
            if reset := self._rows[row].reset:
                reset(seed)
