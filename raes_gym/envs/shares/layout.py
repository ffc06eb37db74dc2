"""How many processes and threads play a vector env. It changes no number, and no clock has a say."""

import itertools
import os
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.checks import whole_number
from raes_gym.core.workers import usable_cores
from raes_gym.envs.shares.player import VectorPlan
from raes_gym.envs.source import MAX_SLOTS, EnvSource

MOST_WORKERS = 1024
# A worker takes most of a second to start, and each share adds its own Python to every step.
FEWEST_SLOTS, FEWEST_SLOTS_EACH = 32, 4


class Layout(NamedTuple):
    shares: list[range]  # the slots of each process
    threads: int  # of the batched engine in each
    spins: bool  # whether every process has a core to wait on


def layout_of(plan: VectorPlan, workers: int | None, threads: int | None) -> Layout:
    """`threads` is the number of cores to use, in all processes together."""
    usable, slots = usable_cores(), plan.num_envs
    cores = usable if threads is None else whole_number("threads", threads, 1, MAX_SLOTS)
    if workers is not None:
        count = min(whole_number("workers", workers, 1, MOST_WORKERS), slots)
    elif slots >= FEWEST_SLOTS and _is_the_same_anywhere(plan.source):
        count = min(cores, usable, slots // FEWEST_SLOTS_EACH)
    else:
        count = 1
    edges = [slots * number // count for number in range(count + 1)]
    each = max(cores // count, 1)
    return Layout(list(itertools.starmap(range, itertools.pairwise(edges))), each, count * each <= usable)


def _is_the_same_anywhere(source: EnvSource) -> bool:
    """A function, a class of the running script or an object among the arguments may share state with it."""
    spec = source.origin
    if not isinstance(spec, EnvSpec) or source.wrappers:
        return False
    arguments = {**spec.kwargs, **source.kwargs}
    entry_point = spec.entry_point
    module = (
        entry_point.partition(":")[0]
        if isinstance(entry_point, str)
        else getattr(entry_point, "__module__", "")
    )
    is_local = module == "__main__" or "<" in getattr(entry_point, "__qualname__", "")
    return not is_local and arguments.get("render_mode") != "human" and _is_plain(source.kwargs)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray | os.PathLike)
