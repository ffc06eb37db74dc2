"""A first scenario for any env, so that nobody starts by writing SDL."""

import itertools
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import KeyPath, Space, children, leaves
from raes_gym.core.endings import SECONDS
from raes_gym.core.errors import InputError
from raes_gym.scenarios.authoring import CONTRACT, REWARD, Draft, identifier, key_of, sdl_text, whole_action
from raes_gym.scenarios.budgets import EFFORT, STEPS, USES
from raes_gym.scenarios.choices import MAX_CHOICES
from raes_gym.scenarios.key_paths import SLICE, locate, mistake, span_of
from raes_gym.scenarios.space_outline import outline_of
from raes_gym.scenarios.view import row_count

_Masks = dict[KeyPath, NDArray[np.bool_]]


@dataclass(frozen=True)
class Options:
    """The arguments of `raes_gym.write_scenario` that bound the participant."""

    hide: Sequence[str]
    show_info: Sequence[str]
    show_budgets: bool
    action_limit: float | None
    max_steps: int | None
    max_seconds: float | None
    max_effort: float | None
    max_uses: Mapping[int, int]


def scenario_text(
    env_name: str, env: Mapping[str, Any], observation_space: Space, action_space: Space, options: Options
) -> str:
    """SDL for an env's spaces. `env` holds its `id` or `name`, its `kwargs` and its `wrappers`, as JSON."""
    contracts, bindings, uses = _contracts(action_space, options)
    shown, hidden, budgets = channels_and_budgets(observation_space, options, uses)
    return sdl_text(
        Draft(
            name=identifier([env_name]).replace("_", "-"),
            description=f"What a participant may see, do and spend in {env_name}.",
            contracts=contracts,
            bindings=bindings,
            shown=shown,
            hidden=hidden,
            env=env_binding(env, observation_space, action_space),
            budgets=budgets,
            # So that records can say `unknown` of a precondition or effect that the author goes on to write.
            failure_classes=("backend_error", "unknown"),
        )
    )


def channels_and_budgets(
    observation_space: Space, options: Options, uses: list[Any], taken: Collection[str] = ()
) -> tuple[list[dict[str, Any]], list[dict[str, Any]], dict[str, Any]]:
    """The shown channels, the hidden ones, and the value of `x-raes-gym:budgets`. No ref is among `taken`."""
    hidden_parts = [name for name in options.hide if not _is_reward(name, observation_space)]
    masks = _hidden_rows(observation_space, hidden_parts)
    hides_reward = len(hidden_parts) < len(options.hide)
    channels = [*_observation_channels(observation_space, (), masks), (REWARD, hides_reward)]
    for key in dict.fromkeys(options.show_info):
        channels.append(({"ref": f"info.{identifier([key])}", "of": "info", "key": key}, False))

    stated = {STEPS: options.max_steps, SECONDS: options.max_seconds, EFFORT: options.max_effort}
    budgets: dict[str, Any] = {
        name: np.array(limit).item() for name, limit in stated.items() if limit is not None
    }
    # Uses are always shown, or action_masks() could not tell what is eligible.
    for name in [*(budgets if options.show_budgets else ()), *(USES + entry["contract"] for entry in uses)]:
        channels.append(({"ref": f"left.{name}", "of": "budget", "key": name}, False))

    shown: list[dict[str, Any]] = []
    hidden: list[dict[str, Any]] = []
    refs = set(taken)
    for channel, is_hidden in channels:
        ref = channel["ref"] if channel["ref"] not in refs else f"{channel['ref']}.{len(refs)}"
        refs.add(ref)
        (hidden if is_hidden else shown).append(channel | {"ref": ref})
    if not shown:
        raise InputError("That hides everything. Leave a part of the observation to be seen.")
    return shown, hidden, budgets | ({"uses": uses} if uses else {})


def named_channel(ref: str, place: str, space: Space) -> dict[str, Any]:
    """A channel for a place that is written as in `hide`."""
    if _is_reward(place, space):
        return REWARD | {"ref": ref}
    path, _, rows = _place(space, place)
    return {"ref": ref, **key_of(path), **({"slice": rows} if rows else {})}


def _is_reward(name: str, space: Space) -> bool:
    return name == "reward" and name not in children(space)


def env_binding(env: Mapping[str, Any], observation_space: Space, action_space: Space) -> dict[str, Any]:
    """The value of `x-raes-gym:env`."""
    wrappers = [
        each | {"kwargs": _kwargs_in_sdl(each["kwargs"])} if each["kwargs"] else each["name"]
        for each in env["wrappers"]
    ]
    binding = {
        **env,
        "kwargs": _kwargs_in_sdl(env["kwargs"]),
        "wrappers": wrappers,
        "observation_space": outline_of(observation_space),
        "action_space": outline_of(action_space),
    }
    return {key: value for key, value in binding.items() if value}


def _kwargs_in_sdl(kwargs: Mapping[str, Any]) -> Any:
    """As a mapping, unless raes would refuse or rewrite a key or a long integer in it. Then as JSON text."""
    text = json.dumps(kwargs)
    return text if re.search(r'"(source|[^"]*[^a-z0-9_$"][^"]*)":|\d{16}', text) else kwargs


def _hidden_rows(space: Space, names: Sequence[str]) -> _Masks:
    masks = {path: np.zeros(row_count(leaf) or 1, bool) for path, leaf in leaves(space)}
    for name in names:
        path, part, rows = _place(space, name)
        for leaf, _ in leaves(part, path):
            masks[leaf][span_of(rows, len(masks[leaf]), f"hide {name!r}")] = True
    return masks


def _place(space: Space, name: str) -> tuple[KeyPath, Space, str | None]:
    """The member that a name such as "arm/0:3" leads to, and its slice."""
    field, rows = f"hide {name!r}", None
    keys = [name] if name in children(space) else name.split("/")
    _, parent = locate(space, keys[:-1], field)
    if row_count(parent) is not None:
        rows = keys.pop()
        if re.fullmatch(r"-?[0-9]{1,12}", rows):
            rows = f"{rows}:{int(rows) + 1 or ''}"
        if not re.fullmatch(SLICE, rows):
            raise mistake(field, f"a {type(parent).__name__} has no keys. Name positions, as in 2:5.")
    return *locate(space, keys, field), rows


def _observation_channels(
    space: Space, path: KeyPath, masks: _Masks
) -> Iterator[tuple[dict[str, Any], bool]]:
    """The fewest channels that are each wholly shown or wholly hidden, and whether each is hidden."""
    channel = {"ref": ".".join(["observation", *(identifier([key]) for key in path)]), **key_of(path)}
    states = {state for leaf, _ in leaves(space, path) for state in np.unique(masks[leaf]).tolist()}
    if len(states) < 2:
        yield channel, True in states
    elif path in masks:
        start = 0
        for is_hidden, run in itertools.groupby(masks[path].tolist()):
            stop = start + len(list(run))
            yield channel | {"ref": f"{channel['ref']}.{start}-{stop}", "slice": f"{start}:{stop}"}, is_hidden
            start = stop
    else:
        for key, child in children(space).items():
            yield from _observation_channels(child, (*path, key), masks)


def _contracts(space: Space, options: Options) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """The contracts, their bindings, and the budgets of their uses."""
    limit = options.action_limit
    if limit is not None:
        if not 0 < limit < math.inf:
            raise InputError(f"The action limit must be a positive number, not {limit}.")
        if not any(isinstance(leaf, spaces.Box) for _, leaf in leaves(space)):
            raise InputError(f"An action limit bounds a Box, and {space} has none. Limit uses instead.")
    if not options.max_uses:
        arguments, bindings = whole_action(space, float(limit or math.inf))
        return {CONTRACT: arguments}, bindings, []
    if not isinstance(space, spaces.Discrete) or space.n > MAX_CHOICES:
        raise InputError(f"Uses are limited for the choices of a small Discrete space, not for {space}.")
    names = {int(value): f"{CONTRACT}-{value}" for value in options.max_uses}
    free = [value for value in range(space.start, space.start + space.n) if value not in names]
    if len(free) + len(names) != space.n:
        raise InputError(f"Uses are limited for {list(names)}, which are not all actions of {space}.")
    contracts = {CONTRACT: {"action": {"value_type": "integer", "allowed_values": free}}} if free else {}
    bindings, uses = [], []
    for value, most in options.max_uses.items():
        contracts[names[value]] = {}
        bindings.append({"contract": names[value], "values": [int(value)]})
        uses.append({"contract": names[value], "limit": np.array(most).item()})
    return contracts, bindings, uses
