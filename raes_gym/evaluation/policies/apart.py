"""A policy in a process of its own, which can be given up on and started afresh."""

import contextlib
import dataclasses
import functools
import importlib.machinery
import math
import os
import pickle
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import cloudpickle

from raes_gym.core.errors import InputError, describe
from raes_gym.core.workers import Worker, exit_text
from raes_gym.evaluation.policies.apart_process import ACT, EXITED, NEW_SHARD, RESET, PolicyHost
from raes_gym.evaluation.policies.loaded_policy import Deadlines, LoadedPolicy, PolicyFailed, PolicyLost
from raes_gym.evaluation.policies.memory import Call
from raes_gym.evaluation.policies.policy_messages import packed, read_reply
from raes_gym.evaluation.policies.policy_pipe import PolicyPipe

LOAD_SECONDS = 600
WARM_UP_SECONDS, WARM_UP_DEADLINES = 10, 20
# The policy's process times its calls, so that a pause of ours is never charged. We wait this much longer.
_GRACE_SECONDS = 0.25


def warm_up_seconds(deadline: float) -> float:
    """How long a call may take whose speed is not judged."""
    return max(WARM_UP_SECONDS, WARM_UP_DEADLINES * deadline)


class PolicyApart:
    """Stands in for the policy. Its process starts when it is needed, and ends with this object."""

    def __init__(self, policy: LoadedPolicy, deadlines: Deadlines) -> None:
        self.width, self.chunked, self.horizon = policy.width, policy.chunked, policy.horizon
        self.takes_masks, self.deadlines = policy.takes_masks, deadlines
        self.above = policy.above
        self._has_reset = policy.reset is not None
        self._payload = payload_of(policy)
        longest = min(deadlines.decision, deadlines.episode)
        self._warm_up_seconds = warm_up_seconds(longest)
        self._warm_up: Call | None = None
        self._warms_up = True
        self._process: _Process | None = None
        self._seed: int | None = None
        self._allowed, self._charged = longest, 0.0

    def begin_shard(self, warm_up: Call) -> None:
        """Raises `InputError` if the policy cannot be loaded there."""
        if self._process and not self._has_reset:
            with contextlib.suppress(PolicyFailed):
                self._ask(self._process, NEW_SHARD, None, {}, self._warm_up_seconds)
        is_first, self._warm_up = self._warm_up is None, warm_up
        if self._process and not self._process.is_alive:
            self.close()
        if is_first:
            try:
                self._start()
            except PolicyLost as error:
                self._warm_up = None
                raise InputError(
                    f"{error} Make its modules importable, and open files on first use."
                ) from None

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def seed(self, seed: int) -> None:
        self._seed = seed

    def allow(self, seconds: float) -> None:
        self._allowed = seconds

    def clock(self) -> float:
        return self._charged

    @property
    def reset(self) -> Callable[..., None] | None:
        return self._reset if self._has_reset else None

    def act(self, observation: Any, **masks: Any) -> Any:
        return self._ask(self._process or self._start(), ACT, observation, masks, self._allowed)

    def _reset(self, *arguments: Any) -> None:
        self._ask(self._process or self._start(), RESET, arguments, {}, self._allowed)

    def _ask(self, process: "_Process", kind: int, given: Any, masks: Any, allowed: float) -> Any:
        message = pickle.dumps((kind, self._seed, packed(given), masks), 5)
        self._seed, began = None, perf_counter()
        until = began + allowed + _GRACE_SECONDS
        try:
            process.pipe.send(message, until)
            seconds, failure, action = read_reply(process.pipe.receive(until))
        except TimeoutError:
            seconds, failure, action = perf_counter() - began, None, None
        except Exception as error:
            self._charged += perf_counter() - began
            cause = process.fate() if isinstance(error, OSError) else "sent what is no reply"
            raise self._lose(f"The policy's process {cause}.") from None
        except BaseException:  # its answer is still to come, and must not pass for the next one
            self.close()
            raise
        self._charged += seconds
        if seconds > allowed:
            raise self._lose(self._lateness(kind, allowed))
        if failure is None:
            return action
        failure = str(failure)[:2000].encode(errors="replace").decode()
        raise (
            self._lose(failure.removeprefix(EXITED)) if failure.startswith(EXITED) else PolicyFailed(failure)
        )

    def _lateness(self, kind: int, allowed: float) -> str:
        if kind == RESET:
            return f"The policy's reset missed its deadline of {allowed:g} s."
        missed = self.deadlines.episode_missed
        if allowed == self.deadlines.decision:
            missed = self.deadlines.decision_missed
        if not self._warms_up:
            missed += f" Its warm-up crashed or took over {self._warm_up_seconds:g} s, so it now gets none."
        return missed

    def _lose(self, reason: str) -> PolicyLost:
        self.close()
        return PolicyLost(reason)

    def _start(self) -> "_Process":
        process = _Process(self._payload)
        if self._warms_up:
            process.worker.send("warm_up", self._warm_up)
            try:
                process.worker.receive(min(self._warm_up_seconds, 10**6))
            except Exception:  # the call is no episode's, so it costs none; nor is it waited for again
                process.close()
                self._warms_up, process = False, _Process(self._payload)
        process.worker.send("serve")
        try:
            process.pipe.send(pickle.dumps((NEW_SHARD, None, [None], {})), math.inf)
            process.pipe.receive(perf_counter() + LOAD_SECONDS)
        except OSError:
            raise PolicyLost(f"The policy's process {process.fate()}.") from None
        self._process = process
        return process


class _Process:
    """Returns once the policy is loaded, or raises `PolicyLost`."""

    def __init__(self, payload: bytes) -> None:
        ours, theirs = socket.socketpair()
        self.pipe = PolicyPipe(ours)
        with theirs:
            self.worker = Worker(
                functools.partial(PolicyHost, payload, theirs.fileno()),
                descriptors=[theirs.fileno()],
                variables=dict.fromkeys(name for name in os.environ if name.startswith("RAES_GYM_")),
            )
        self.close = weakref.finalize(self, _end, self.worker, self.pipe, os.getpid())
        try:
            self.worker.receive(LOAD_SECONDS)
        except Exception as error:
            self.close()
            cause = f"it took over {LOAD_SECONDS} s" if isinstance(error, TimeoutError) else describe(error)
            raise PolicyLost(f"The policy cannot be loaded in a process of its own: {cause}.") from None

    @property
    def is_alive(self) -> bool:
        return self.worker.process.poll() is None

    def fate(self) -> str:
        try:
            return exit_text(self.worker.process.wait(1))
        except subprocess.TimeoutExpired:
            return "stopped answering"


def _end(worker: Worker, pipe: PolicyPipe, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        worker.close()
        pipe.close()


@contextlib.contextmanager
def _by_value_unless_importable(name: str) -> Iterator[None]:
    """An organiser may load each entrant's file under a name that no import finds."""
    module = sys.modules.get(name)
    is_loose = module and "." not in name and not hasattr(module, "__path__") and name != "__main__"
    if not is_loose or name in sys.stdlib_module_names or importlib.machinery.PathFinder.find_spec(name):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def payload_of(policy: LoadedPolicy) -> bytes:
    try:
        with _by_value_unless_importable(getattr(policy.policy, "__module__", None) or "__main__"):
            payload: bytes = cloudpickle.dumps(dataclasses.replace(policy, above=None))
    except Exception as error:
        raise InputError(
            f"Under a deadline the policy runs in a process of its own, and it cannot be sent there: "
            f"{describe(error)}. Open such things on first use."
        ) from error
    return payload
