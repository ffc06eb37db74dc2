"""How many processes and threads play a vector env. It changes no number, and no clock has a say."""

import contextlib
import functools
import itertools
import os
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from raes_gym.core.checks import whole_number
from raes_gym.core.cores import usable_cores
from raes_gym.envs.global_generators import OwnGlobals, drawn_since, global_states
from raes_gym.envs.mujoco.catalog import batched_task
from raes_gym.envs.shares.share_slots import VectorPlan
from raes_gym.envs.source import MAX_SLOTS, EnvSource

MOST_WORKERS = 1024
# A worker takes most of a second to start, and each share adds its own Python to every step.
FEWEST_SLOTS, FEWEST_SLOTS_EACH = 32, 4
# On two cores, the batched engine's threads beat processes, as they even out the slots' physics. That is,
# unless Python takes much of a step: with this many slots, or a model with so few degrees of freedom.
MANY_SLOTS, FEW_DEGREES_OF_FREEDOM = 256, 4


class Spread(NamedTuple):
    shares: list[range]  # the slots of each process
    threads: int  # of the batched engine in each
    spins: bool  # whether every process has a core to wait on


def spread_of(plan: VectorPlan, workers: int | None, threads: int | None) -> Spread:
    """`threads` is the number of cores to use, in all processes together."""
    usable, slots = usable_cores(), plan.num_envs
    cores = usable if threads is None else whole_number("threads", threads, 1, MAX_SLOTS)
    if workers is not None:
        count = min(whole_number("workers", workers, 1, MOST_WORKERS), slots)
    elif slots >= FEWEST_SLOTS and min(cores, usable) > 1 and _is_the_same_anywhere(plan.source):
        count = min(cores, usable, slots // FEWEST_SLOTS_EACH)
        if count == 2 and slots < MANY_SLOTS and _is_mostly_batched_physics(plan.source):
            count = 1
    else:
        count = 1
    edges = [slots * number // count for number in range(count + 1)]
    each = max(cores // count, 1)
    return Spread(list(itertools.starmap(range, itertools.pairwise(edges))), each, count * each <= usable)


def _is_the_same_anywhere(source: EnvSource) -> bool:
    """A function, a class of the running script or an object among the arguments may share state with it."""
    spec = source.origin
    if not isinstance(spec, EnvSpec) or source.wrappers or spec.entry_point is None:
        return False
    arguments = {**spec.kwargs, **source.kwargs}
    if (
        _is_the_callers(spec.entry_point)
        or arguments.get("render_mode") == "human"
        or not _is_plain(source.kwargs)
    ):
        return False
    try:
        return batched_task(spec) is not None or _keeps_to_itself(source)
    except Exception:  # in one process, the caller meets it where it belongs
        return False


def _is_mostly_batched_physics(source: EnvSource) -> bool:
    if (spare := source.batched(1, 1)) is None:
        return False
    with contextlib.closing(spare):
        return bool(spare.model.nv > FEW_DEGREES_OF_FREEDOM)


def _is_the_callers(entry_point: Any) -> bool:
    """Whether the running script defines it, or it holds data of the function that did."""
    code = entry_point.func if isinstance(entry_point, functools.partial) else entry_point
    if isinstance(code, str):
        return code.startswith("__main__:")
    is_local_class = isinstance(code, type) and "<locals>" in code.__qualname__
    held = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
    holds_data = not all(isinstance(each, type | ModuleType) for each in held)
    return code.__module__ == "__main__" or is_local_class or holds_data


def _keeps_to_itself(source: EnvSource) -> bool:
    """Tries a spare env. Slots that draw from a global generator share one stream, which cannot be split."""
    with OwnGlobals():
        before = global_states()
        with contextlib.closing(source.env()) as spare:
            spare.action_space.seed(0)
            infos = spare.reset(seed=0)[1], spare.step(spare.action_space.sample())[4]
            cloudpickle.dumps(infos)
        return not drawn_since(before)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(
        value, str | int | float | np.generic | np.ndarray | os.PathLike | Enum
    )
