"""Process-wide state that reaches a policy's actions, and so must not differ from one worker to the next."""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_turn = threading.RLock()


def _renew_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_renew_turn)  # the thread that held it does not exist there


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Runs PyTorch on one thread, and afterwards gives the caller's generators back.

    A process has one set of generators, so its threads take turns here.
    """
    with _turn, ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        restore.enter_context(one_torch_thread())
        yield


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Does nothing in a process that has not loaded PyTorch."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
