"""A training run's returns against the steps that all its envs had taken, in episodes ended or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raes_gym.results.intervals import Floats
from raes_gym.results.scores import successes_of, whole_episodes
from raes_gym.results.table import TaskTable
from raes_gym.runs.part import Part

CURVE_COLUMNS = ("steps", "total_reward", "success", "ending", "fault", "ended_at", "slot", "ended_in_call")
_POINTS = 100

Ints: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class CurvePoint:
    """Episodes that ended one after another."""

    steps: int  # that all slots of all writers had taken on the task when the last of these ended
    episodes: int
    mean_return: float
    lower_quartile: float
    upper_quartile: float
    success_rate: float | None


@dataclass(frozen=True)
class _Pace:
    """How far one env or vector env had come at each of its endings, in their order."""

    rows: Ints
    steps: Ints
    times: Floats
    opened: float  # it took no step before this

    @property
    def steps_per_second(self) -> float:
        """0 if it cannot be told."""
        seconds = self.times[-1] - self.times[0]
        return float((self.steps[-1] - self.steps[0]) / seconds) if seconds else 0


def curve_of(table: TaskTable) -> tuple[CurvePoint, ...]:
    """The whole episodes of all writers in the order of ending, in equal groups."""
    whole = whole_episodes(table)
    if not whole.any():
        return ()
    paces = _paces(table)
    times, own_steps, owner = (np.empty(len(whole), kind) for kind in (float, int, int))
    for number, pace in enumerate(paces):
        times[pace.rows], own_steps[pace.rows], owner[pace.rows] = pace.times, pace.steps, number
    order = np.lexsort((own_steps, times))
    groups = np.array_split(order[whole[order]], min(_POINTS, whole.sum()))
    last = [group[-1] for group in groups]
    steps = np.zeros(len(groups))
    usual = max(pace.steps_per_second for pace in paces)
    for number, pace in enumerate(paces):
        steps += np.where(owner[last] == number, own_steps[last], _steps_by(times[last], pace, usual))
    returns, successes = table.column("total_reward"), successes_of(table)
    points = []
    for group, taken in zip(groups, np.maximum.accumulate(steps), strict=True):
        lower, upper = np.quantile(returns[group], [0.25, 0.75]).tolist()
        rate = None if successes is None else float(successes[group].mean())
        points.append(CurvePoint(round(taken), len(group), float(returns[group].mean()), lower, upper, rate))
    return tuple(points)


def _steps_by(times: Floats, pace: _Pace, usual: float) -> Floats:
    """Another writer shares no clock but the wall's, so it is taken to step evenly between its endings."""
    began = pace.opened
    # Format version 1 notes the opening in whole seconds, which the writer's speed narrows down.
    if began.is_integer() and (speed := pace.steps_per_second or usual):
        began = max(began, pace.times[0] - pace.steps[0] / speed)
    return np.asarray(np.interp(times, [min(began, pace.times[0]), *pace.times], [0, *pace.steps]))


def _paces(table: TaskTable) -> list[_Pace]:
    slots, steps = (table.column(name).astype(np.int64) for name in ("slot", "steps"))
    times = table.rows["ended_at"].cast(pa.int64()).to_numpy() / 1e6
    calls = np.where(whole_episodes(table), table.rows["ended_in_call"].fill_null(0).to_numpy(), 0)
    paces = []
    for shares, span in zip(table.writers, table.rows_by_writer(), strict=True):
        if len(rows := np.arange(span.start, span.stop)):
            taken = _steps_at_endings(slots[rows], steps[rows], calls[rows], shares)
            order = taken.argsort(kind="stable")
            opened = datetime.fromisoformat(shares[0].header.provenance.started_at).timestamp()
            paces.append(_Pace(rows[order], taken[order], np.maximum.accumulate(times[rows][order]), opened))
    return paces


def _grouped(keys: Ints) -> list[Ints]:
    """The positions of each key, in order."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _steps_at_endings(slots: Ints, steps: Ints, calls: Ints, shares: Sequence[Part]) -> Ints:
    """The steps of all slots of a vector env at each of its endings, which are given in their order.

    Slots step together, so the steps that one of them has taken are a clock for all. Under next-step
    autoreset a slot idles for a tick between episodes. No run notes the mode: it is the one that fits.
    `calls` are the env's count of its calls at each ending, or 0 where that is not known.
    """
    by_slot, sealed = _grouped(slots), all(part.seal for part in shares)
    lasts = [rows[-1] for rows in by_slot]

    def ticks(idle: int) -> Ints:
        ends = np.empty_like(steps)
        for rows in by_slot:
            ends[rows] = (steps[rows] + idle).cumsum() - idle
        return ends

    def misfit(idle: int) -> int:
        """A true clock never runs back, and all slots stop at once."""
        ends = ticks(idle)
        return int(-np.diff(ends).clip(max=0).sum() + sealed * np.ptp(ends[lasts]))

    lags = (calls - ticks(1))[calls > 0]
    idle = 1 if len(lags) and not np.ptp(lags) else min((0, 1), key=misfit)
    ends = ticks(idle)
    taken = _ticks_since(ends - steps, ends) - _ticks_since(ends, ends)
    if not sealed:  # its running episodes have no row
        width = share.all_slots if (share := shares[0].header.share) else slots.max() + 1
        taken += _ticks_since(ends[lasts] + idle, ends) + (width - len(by_slot)) * ends
    return taken


def _ticks_since(marks: Ints, now: Ints) -> Ints:
    """For each of `now`, the sum of its distances from the `marks` before it."""
    marks = np.sort(marks)
    passed = marks.searchsorted(now)
    return np.asarray(passed * now - np.append(0, marks.cumsum())[passed])
