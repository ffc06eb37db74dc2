"""What a participant sees: the channels that view rules show, and nothing else."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from raes_gym.core.batches import ARRAY_SPACES, Indices, KeyPath, Space, children, is_nested, leaves
from raes_gym.core.wording import listed
from raes_gym.scenarios.key_paths import CHANNELS, locate, mistake, span_of

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import Channel


@dataclass(frozen=True)
class _SomeRows:
    """Some rows of an array, along its first axis."""

    space: Space
    rows: Indices
    axis: int  # counted from the end, so that it holds for a batch too

    def __call__(self, raw: Any) -> Any:
        return np.asarray(raw, self.space.dtype).take(self.rows, self.axis)


@dataclass(frozen=True)
class _Whole:
    """A value that is shown in full. It is copied, as it may be a view of an array with hidden values."""

    space: Space

    def __call__(self, raw: Any) -> Any:
        return np.array(raw, self.space.dtype) if isinstance(raw, np.ndarray) else copy.deepcopy(raw)


@dataclass(frozen=True)
class _Members:
    """The members of a Dict or Tuple of which anything is shown."""

    space: Space
    members: Mapping[Any, "_Projection"]
    is_tuple: bool

    def __call__(self, raw: Any) -> Any:
        shown = {key: project(raw[key]) for key, project in self.members.items()}
        return tuple(shown.values()) if self.is_tuple else shown


_Projection = _SomeRows | _Whole | _Members


class View:
    """Maps the env's observations, single or batched, to the participant's.

    Shown values keep the env's order and nesting. What is left of each shown budget follows them: at the
    end of a vector of floats, else under the channel's name in a Dict.
    """

    def __init__(
        self, channels: Sequence["Channel"], visible: Collection[str], raw: Space, limits: Mapping[str, float]
    ) -> None:
        for index, channel in enumerate(channels):
            _check_channel(channel, f"{CHANNELS}[{index}]", limits)
        shown = [channel for channel in channels if channel.ref in visible]
        self.shows_reward = any(channel.of == "reward" for channel in shown)
        self.info_keys = _info_keys(channels)
        self.visible_info_keys = _info_keys(shown)
        self._budget_channels = {
            channel.ref: str(channel.key[0]) for channel in shown if channel.of == "budget"
        }
        self.shown_budgets = tuple(self._budget_channels.values())

        masks = _shown_rows(channels, visible, raw)
        self.hides_something = not (
            self.shows_reward
            and set(self.info_keys) == set(self.visible_info_keys)
            and all(mask.all() for mask in masks.values())
        )
        project = _projection(raw, (), masks)
        if project is None and not self._budget_channels:
            raise mistake(
                CHANNELS, "no view rule shows any of the observation. Show a part of it, or a budget."
            )
        self._project = project
        self._appends = project is None or _is_float_vector(project.space)
        self._is_dict = project is not None and isinstance(project.space, spaces.Dict)
        self.space = self._space_with_budgets([limits[name] for name in self.shown_budgets])

    def _space_with_budgets(self, limits: list[float]) -> Space:
        base: Any = self._project.space if self._project else spaces.Box(0, 0, (0,), np.float32)
        if not limits:
            return base  # type: ignore[no-any-return]
        # Gymnasium and trainers expect room between a Box's bounds, also where a limit is zero.
        highs = [limit or 1.0 for limit in limits]
        if self._appends:
            low, high = np.append(base.low, [0.0] * len(highs)), np.append(base.high, highs)
            return spaces.Box(low.astype(base.dtype), high.astype(base.dtype), dtype=base.dtype)
        members = children(base) if self._is_dict else {"observation": base}
        for ref, limit in zip(self._budget_channels, highs, strict=True):
            if ref in members:
                raise mistake(CHANNELS, f"the observation already has a key {ref!r}. Rename that channel.")
            members[ref] = spaces.Box(np.float32(0), np.float32(limit), (1,), np.float32)
        return spaces.Dict(list(members.items()))

    def observe(self, raw: Any, left: NDArray[np.float64] | None) -> Any:
        """`left` has a last axis over `shown_budgets`, and is None if there are none."""
        if self._project is None:
            return np.array(left, np.float32)
        shown = self._project(raw)
        if left is None:
            return shown
        if self._appends:
            return np.concatenate((shown, left), -1, dtype=self.space.dtype)
        budgets = {
            ref: left[..., i : i + 1].astype(np.float32) for i, ref in enumerate(self._budget_channels)
        }
        return (shown if self._is_dict else {"observation": shown}) | budgets


def _check_channel(channel: "Channel", field: str, limits: Mapping[str, float]) -> None:
    if channel.of == "observation":
        return
    if channel.slice is not None:
        raise mistake(f"{field}.slice", "only the observation can be sliced.")
    count, wanted = (0, "no key") if channel.of == "reward" else (1, "exactly one key")
    if len(channel.key) != count:
        raise mistake(f"{field}.key", f"a channel of the {channel.of} takes {wanted}.")
    if channel.of == "budget" and channel.key[0] not in limits:
        raise mistake(f"{field}.key", f"unknown budget {channel.key[0]!r}. Declared: {listed(limits)}.")


def _info_keys(channels: Sequence["Channel"]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(channel.key[0]) for channel in channels if channel.of == "info"))


def _is_float_vector(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype in (np.float32, np.float64)


def row_count(space: Space) -> int | None:
    """The length of the axis that a channel's slice runs along; None if the space cannot be sliced."""
    return space.shape[0] if isinstance(space, ARRAY_SPACES) and space.shape else None


def _shown_rows(
    channels: Sequence["Channel"], visible: Collection[str], raw: Space
) -> dict[KeyPath, NDArray[np.bool_]]:
    """For each leaf of the observation, which rows are shown. A leaf without rows counts as one."""
    claims: dict[KeyPath, list[tuple[str, slice]]] = {}
    masks = {path: np.zeros(row_count(leaf) or 1, bool) for path, leaf in leaves(raw)}
    others: dict[tuple[Any, ...], str] = {}
    for index, channel in enumerate(channels):
        field, is_shown = f"{CHANNELS}[{index}]", channel.ref in visible
        overlapping = [others.setdefault((channel.of, *channel.key), channel.ref)]
        if channel.of == "observation":
            overlapping = []
            path, part = locate(raw, channel.key, f"{field}.key")
            if channel.slice is not None and row_count(part) is None:
                raise mistake(
                    f"{field}.slice", f"a {type(part).__name__} cannot be sliced. Use `key`, or neither."
                )
            for leaf, _ in leaves(part, path):
                span = span_of(channel.slice, len(masks[leaf]), f"{field}.slice")
                earlier = claims.setdefault(leaf, [])
                overlapping += [
                    ref for ref, other in earlier if other.start < span.stop and span.start < other.stop
                ]
                earlier.append((channel.ref, span))
                masks[leaf][span] = is_shown
        for other in overlapping:
            if (other in visible) != is_shown:
                raise mistake(field, f"{channel.ref!r} overlaps {other!r}, and only one is shown. Part them.")
    return masks


def _projection(space: Any, path: KeyPath, masks: Mapping[KeyPath, NDArray[np.bool_]]) -> _Projection | None:
    if is_nested(space):
        inside = {key: _projection(child, (*path, key), masks) for key, child in children(space).items()}
        members = {key: project for key, project in inside.items() if project is not None}
        if inside and not members:
            return None
        if isinstance(space, spaces.Tuple):
            return _Members(spaces.Tuple(project.space for project in members.values()), members, True)
        return _Members(
            spaces.Dict([(key, project.space) for key, project in members.items()]), members, False
        )
    if masks[path].all():
        return _Whole(space)
    rows = np.flatnonzero(masks[path])
    return _SomeRows(_space_of_rows(space, rows), rows, -len(space.shape)) if len(rows) else None


def _space_of_rows(space: Any, rows: Indices) -> Space:
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low[rows], space.high[rows], dtype=space.low.dtype.type)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec[rows], space.nvec.dtype.type, start=space.start[rows])
    return spaces.MultiBinary([len(rows), *space.shape[1:]] if len(space.shape) > 1 else len(rows))
