"""Readies a policy for one shard: in this process, or under a deadline in one of its own."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from raes_gym.core.batches import blank_value, pick, stack
from raes_gym.core.errors import InputError
from raes_gym.episodes.task import Task
from raes_gym.evaluation.policies.apart import PolicyApart
from raes_gym.evaluation.policies.loaded_policy import MASKS, Deadlines, LoadedPolicy, PreparedPolicy
from raes_gym.evaluation.policies.loading import shown_space
from raes_gym.evaluation.policies.memory import Call, Memory, is_changed_by
from raes_gym.evaluation.policies.model_server import ModelServer
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.runs.request import ParticipantRules

_this_thread = threading.local()


@contextmanager
def prepared(
    policy: LoadedPolicy, task: Task, rules: ParticipantRules | None = None, has_masks: bool = False
) -> Iterator[PreparedPolicy]:
    """`has_masks` says whether the env or the scenario has any."""
    with borrowed_globals():
        local = policy.local
        if rules is None or rules.place != "apart":
            if local.has_travelled:
                local.value = local.value or Memory(policy)
            yield local.value.watching(policy) if local.value else policy
            return
        if local.value is None:
            deadlines = Deadlines(rules.deadline or math.inf, rules.episode_deadline or math.inf)
            if isinstance(policy.policy, ModelServer):  # the deadlines take the place of its own limit
                policy = replace(policy, policy=replace(policy.policy, timeout=None))
            local.value = PolicyApart(policy, deadlines)
            weakref.finalize(local, local.value.close)
        # A suite's policies play one after another, so only one keeps its process.
        if (earlier := getattr(_this_thread, "apart", lambda: None)()) not in (None, local.value):
            earlier.close()
        _this_thread.apart = weakref.ref(local.value)
        local.value.above = policy.above
        local.value.begin_shard(_blank_call(policy, task, has_masks))
        yield local.value


def may_spread(policy: LoadedPolicy, task: Task, rules: ParticipantRules | None) -> bool:
    """Whether copies of the policy on workers are known to act as it would here."""
    if policy.reset or (rules and rules.place == "apart"):
        return True
    with borrowed_globals():
        return not is_changed_by(policy, _blank_call(policy, task, has_masks=True))


def refuse_memory(policy: LoadedPolicy) -> None:
    """On a worker, before a shard is published."""
    if isinstance(memory := policy.local.value, Memory) and memory.shows(policy):
        reset = "reset_rows(rows, seeds)" if policy.batched else "reset(seed)"
        raise InputError(
            "The policy remembers earlier episodes, so its score would depend on which worker played which. "
            f"Give it a {reset} that clears its memory and seeds its generators, or evaluate it in this "
            "process with workers=1. Either way, begin a new run."
        )


def _blank_call(policy: LoadedPolicy, task: Task, has_masks: bool) -> Call:
    """It follows from the spaces alone."""
    space = shown_space(task, policy.above)
    batch = stack(space, [blank_value(space)] * policy.width, cast=True)
    masks = {}
    if has_masks and policy.takes_masks:
        ledger = task.rules.ledger
        allowed = ledger.action_masks(np.zeros((len(ledger.unused), policy.width)))
        masks[MASKS] = allowed if policy.batched else allowed[0]
    return (batch if policy.batched else pick(space, batch, 0)), masks
