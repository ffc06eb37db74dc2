"""Equal episodes in an evaluation: honest draws from few outcomes, or copies that are no evidence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raes_gym.results.table import TaskTable

_CHANCE = 1e-6  # below which a cycle is no coincidence
_MOST_PERIODS = 256


class Repeats(NamedTuple):
    distinct: int  # episodes with different digests
    independent: int  # the number of episodes that an interval may count


def repeats_of(table: TaskTable) -> Repeats:
    """Equal episodes count apart only where each trial's seed reached the env, and they come as by chance."""
    digests = table.rows["digest"].combine_chunks().dictionary_encode()
    count, distinct = len(digests), len(digests.dictionary)
    if distinct == count:
        return Repeats(count, count)
    drawn = distinct > 1 and _takes_seeds(table) and not _cycles(digests.indices.to_numpy())
    return Repeats(distinct, count if drawn else distinct)


def _takes_seeds(table: TaskTable) -> bool:
    seeding = table.task.env.seeding
    return seeding is None or seeding.by in ("reset", "generators")


def _cycles(kinds: NDArray[Any]) -> bool:
    """Whether the trials repeat one sequence, as when each shard's env starts the same generator afresh."""
    alike = ((np.bincount(kinds) / len(kinds)) ** 2).sum()  # the chance that two draws are equal
    periods = np.flatnonzero(kinds == kinds[0])[1 : _MOST_PERIODS + 1]
    return any(
        alike ** (len(kinds) - period) < _CHANCE and np.array_equal(kinds[period:], kinds[:-period])
        for period in periods
    )
