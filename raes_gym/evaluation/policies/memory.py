"""Finds out whether a policy without a reset remembers earlier episodes, which ties it to one process.

A change counts only if it shows in the policy's actions, so a log or a cache does no harm.
"""

import contextlib
import copy
import dataclasses
import dis
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from raes_gym.evaluation.policies.loaded_policy import POLICY_FAILURES, LoadedPolicy, failure_text

Call: TypeAlias = tuple[Any, dict[str, Any]]  # an observation and its masks

_MOST_BYTES = 2**26
_SAMPLED_CALLS = 16
_CONSTANTS = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_VALUES = (bool, int, float, str, bytes, tuple, frozenset, np.ndarray, np.generic, types.NoneType)


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise OverflowError
        return super().write(data)


class Snapshot:
    """A policy's state, within this process. Classes are kept as they are: cloudpickle would rewrite them."""

    def __init__(self, policy: Any) -> None:
        classes: dict[int, type] = {}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, value: Any) -> int | None:
                return id(classes.setdefault(id(value), value)) if isinstance(value, type) else None

        with _Limited() as file:
            Pickler(file).dump(policy)
            self.data, self._classes = file.getvalue(), classes

    @classmethod
    def of(cls, policy: Any) -> "Snapshot | None":
        """None for a policy that is too large, or cannot be pickled."""
        try:
            return cls(policy)
        except Exception:
            return None

    def copy(self) -> Any:
        classes = self._classes

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> type:
                return classes[key]

        return Unpickler(io.BytesIO(self.data)).load()


class Memory:
    """Made before the policy first plays in this process."""

    def __init__(self, policy: LoadedPolicy) -> None:
        self._first = None if policy.reset else Snapshot.of(policy.policy)
        self._harmless = self._first and self._first.data  # the last state that acted as the first
        self._shows = False
        self._calls: list[Call] = []

    def watching(self, policy: LoadedPolicy) -> LoadedPolicy:
        """The policy, noting the first calls that it gets."""
        is_due = self._first and len(self._calls) < _SAMPLED_CALLS
        return _Sampled(**vars(policy), calls=self._calls) if is_due else policy

    def shows(self, policy: LoadedPolicy) -> bool:
        """Whether it would now answer those calls otherwise than at first. Seeds the global generators."""
        first = self._first
        if first and self._calls and not self._shows and (now := Snapshot.of(policy.policy)):
            if now.data != self._harmless:
                with contextlib.suppress(Exception):  # what cannot be unpickled cannot be compared
                    self._shows = self._answers(policy, now) != self._answers(policy, first)
            self._harmless = now.data
        return self._shows

    def afresh(self, policy: LoadedPolicy) -> LoadedPolicy:
        """The policy, acting as it did at first."""
        if self._first and self.shows(policy):
            return dataclasses.replace(policy, policy=self._first.copy())
        return self.watching(policy)

    def _answers(self, policy: LoadedPolicy, state: Snapshot) -> list[str]:
        policy = dataclasses.replace(policy, policy=state.copy())
        policy.seed(0)
        act, answers = policy.act, []
        for observation, masks in copy.deepcopy(self._calls):
            try:
                answers.append(_values(act(observation, **masks)))
            except POLICY_FAILURES as error:
                answers.append(failure_text(error))
        return answers


@dataclasses.dataclass(frozen=True)
class _Sampled(LoadedPolicy):
    """Keeps the arguments of its first calls."""

    calls: list[Call] = dataclasses.field(default_factory=list)

    @property
    def act(self) -> Callable[..., Any]:
        own, calls = super().act, self.calls

        def act(observation: Any, **masks: Any) -> Any:
            if len(calls) < _SAMPLED_CALLS:
                calls.append(copy.deepcopy((observation, masks)))
            return own(observation, **masks)

        return act


def is_changed_by(policy: LoadedPolicy, call: Call) -> bool:
    """Whether a call changes a copy of the policy. True where that cannot be seen."""
    try:
        trial = dataclasses.replace(policy, policy=Snapshot(policy.policy).copy())
        before = Snapshot(trial.policy)
        trial.act(call[0], **call[1])
        return Snapshot(trial.policy).data != before.data or _uses_unseen_state(policy.policy)
    except POLICY_FAILURES as error:
        failure_text(error)
        return True


def _values(action: Any) -> str:
    if isinstance(action, dict | list | tuple):
        return repr([_values(each) for each in (action.values() if isinstance(action, dict) else action)])
    return repr(action.tolist() if hasattr(action, "tolist") else action)


def _uses_unseen_state(policy: Any) -> bool:
    """Whether its code names a variable of its module that can change, and that a copy would share."""
    function = policy if isinstance(policy, types.FunctionType) else getattr(policy, "__func__", None)
    if function is policy and Snapshot(policy).copy() is not policy:  # it is copied with its variables
        return False
    function = function or getattr(policy, "forward", type(policy).__call__)
    if not hasattr(function, "__globals__") or function.__module__.startswith(("raes_gym.", "torch.")):
        return False
    return any(
        step.opname == "STORE_GLOBAL"
        or (
            step.opname == "LOAD_GLOBAL"
            and not isinstance(function.__globals__.get(step.argval), _CONSTANTS + _VALUES)
        )
        for step in dis.get_instructions(function)
    )
