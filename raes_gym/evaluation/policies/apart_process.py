"""What runs in a policy's own process. It is given the policy, its seeds and what it is shown: no more."""

import contextlib
import math
import os
import pickle
import socket
import sys
from time import perf_counter

import cloudpickle
import numpy as np

from raes_gym.evaluation.policies.loaded_policy import POLICY_FAILURES, LoadedPolicy, failure_text
from raes_gym.evaluation.policies.memory import Call, Memory
from raes_gym.evaluation.policies.policy_messages import unpacked, write_reply
from raes_gym.evaluation.policies.policy_pipe import PolicyPipe

ACT, RESET, NEW_SHARD = range(3)
EXITED = "exited:"  # begins a failure after which the process is to be replaced


class PolicyHost:
    def __init__(self, payload: bytes, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)  # or the policy's children would hide its crash
        self._pipe = PolicyPipe(socket.socket(fileno=descriptor))
        self._loaded: LoadedPolicy = cloudpickle.loads(payload)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        self._memory = Memory(self._loaded)
        self._policy = self._memory.afresh(self._loaded)

    def warm_up(self, call: Call) -> None:
        """One call, whose answer and failure count for nothing."""
        policy, (observation, masks) = self._policy, call
        with contextlib.suppress(*POLICY_FAILURES):
            policy.seed(0)
            if policy.reset and policy.batched:
                policy.reset(np.arange(policy.width), [0] * policy.width)
            elif policy.reset:
                policy.reset(0)
            write_reply(0, None, policy.act(observation, **masks))

    def serve(self) -> None:
        """Answer until the evaluation hangs up."""
        pipe, act = self._pipe, self._policy.act
        with contextlib.suppress(ConnectionError):
            while True:
                kind, seed, given, masks = pickle.loads(pipe.receive(math.inf))
                if seed is not None:
                    self._policy.seed(seed)
                given, action = unpacked(given), None
                began = perf_counter()
                try:
                    if kind == ACT:
                        action = act(given, **masks)
                    elif kind == RESET:
                        self._policy.reset(*given)  # type: ignore[misc]
                    else:
                        self._policy = self._memory.afresh(self._loaded)
                        act = self._policy.act
                    reply = write_reply(perf_counter() - began, None, action)
                except POLICY_FAILURES as error:
                    mark = EXITED if isinstance(error, SystemExit) else ""
                    reply = write_reply(perf_counter() - began, mark + failure_text(error), None)
                pipe.send(reply, math.inf)
