"""`get_attr`, `set_attr` and `call` on the envs of a machine. The run notes what may have changed one."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from raes_gym.core.errors import InputError
from raes_gym.stepping.machine import EpisodeSlots

# Methods that only read, by the conventions of Gymnasium and its learners.
_ONLY_READS = re.compile(r"_?(action_masks|render|(get|has|is|compute)_\w+)")


def get_attr(machine: EpisodeSlots, name: str, slots: Sequence[int]) -> list[Any]:
    """An attribute or method of each slot's env. Spaces and masks are the participant's."""
    if name == "action_masks" and machine.has_masks:
        return [functools.partial(_masks_of, machine, slot) for slot in slots]
    if name in ("observation_space", "action_space") and machine.rules:
        return [getattr(machine.rules, name) for _ in slots]
    return machine.simulator.get_attr(name, slots)


def set_attr(machine: EpisodeSlots, name: str, slots: Sequence[int], values: Sequence[Any]) -> None:
    machine.simulator.set_attr(name, slots, values)
    machine.episodes.note_change(slots, f"set_attr({name})")


def call(machine: EpisodeSlots, name: str, slots: Sequence[int], /, *args: Any, **kwargs: Any) -> list[Any]:
    """What a method of each slot's env returns. As in Gymnasium, an attribute is returned as it is."""
    check_method(name)
    found = get_attr(machine, name, slots)
    if any(map(callable, found)):
        note_call(machine, slots, name)
    return [each(*args, **kwargs) if callable(each) else each for each in found]


def check_method(name: str) -> None:
    if name in ("reset", "step", "close"):
        raise InputError(
            f"Calling {name!r} on each env would go round the bounds and the recorder. "
            f"Use the vector env's own {name}(); a VecEnv also has seed() and set_options()."
        )


def note_call(machine: EpisodeSlots, slots: Sequence[int], name: str) -> None:
    if not _ONLY_READS.fullmatch(name):
        machine.episodes.note_change(slots, f"call({name})")


def one_for_each(values: Any, count: int) -> Sequence[Any]:
    """As Gymnasium reads the values of `set_attr`: a list or tuple has one for each env."""
    if not isinstance(values, list | tuple):
        return [values] * count
    if len(values) != count:
        raise InputError(
            f"set_attr got {len(values)} values for {count} envs. Give one for each, or just one."
        )
    return values


def _masks_of(machine: EpisodeSlots, slot: int) -> Any:
    return machine.action_masks(np.array([slot]))[0]
