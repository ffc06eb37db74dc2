"""A chunk of actions, taken apart into the steps that are played."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raes_gym.core.batches import ARRAY_SPACES, Space, as_array, batch_length, map_leaves, pick, stack
from raes_gym.core.errors import ActionRefused
from raes_gym.core.space_json import MALFORMED


def steps_of_chunk(space: Space, chunk: Any, horizon: int | None) -> list[Any]:
    """A list of actions, or one value nested as the space is, whose parts have a new first axis."""
    with _refusing("first axis"):
        if isinstance(chunk, list):
            return _not_empty(chunk[:horizon])
        return _not_empty([pick(space, chunk, step) for step in range(batch_length(space, chunk))[:horizon]])


def steps_of_batch(space: Space, chunks: Any, horizon: int | None) -> list[Any]:
    """A batch for each step. The chunks of all rows have one length."""
    with _refusing("axis after the batch's, of one length in all rows"):
        by_step = map_leaves(_by_step, space, chunks)
        count = batch_length(space, by_step)
        return _not_empty([pick(space, by_step, step) for step in range(count)[:horizon]])


def _by_step(leaf: Space, rows: Any) -> Any:
    if isinstance(leaf, ARRAY_SPACES):
        return as_array(rows).swapaxes(0, 1)
    return [stack(leaf, step) for step in zip(*rows, strict=True)]


def _not_empty(steps: list[Any]) -> list[Any]:
    if not steps:
        raise ValueError("it is empty")
    return steps


@contextmanager
def _refusing(axis: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise ActionRefused(
            f"Chunk refused: {error}. A chunked policy returns one or more actions along a new {axis}."
        ) from None
