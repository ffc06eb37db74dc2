"""One function over many items, which are dealt among the calling process and some workers."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from raes_gym.core.cores import usable_cores
from raes_gym.core.workers import Worker

Item = TypeVar("Item")
Result = TypeVar("Result")


def dealt(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    advance: Callable[[int], None],
    *,
    start_cost: float,
) -> list[Result]:
    """The results in order. `start_cost` is the number of items that could be done while a worker starts."""
    processes = min(usable_cores(), int(len(items) / (2 * start_cost)) + 1)
    shares = [range(int(start_cost) + number, len(items), processes) for number in range(1, processes)]
    sent = {place for share in shares for place in share}
    results: dict[int, Result] = {}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(_Mapper))) for _ in shares]
        for worker, share in zip(workers, shares, strict=True):
            worker.send("map", function, [items[place] for place in share])
        for place, item in enumerate(items):
            if place not in sent:
                results[place] = function(item)
                advance(1)
        for worker, share in zip(workers, shares, strict=True):
            worker.receive()  # that it has started
            results.update(zip(share, worker.receive(), strict=True))
            advance(len(share))
    return [results[place] for place in range(len(items))]


class _Mapper:
    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]
