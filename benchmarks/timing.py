"""What all benchmarks share: interleaved timing, and tables printed as Markdown."""

import itertools
import statistics
import time


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def interleaved(contenders, rounds=5):
    """Median seconds of each callable in a dict. They take turns, so that a noisy machine hits all alike."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            seconds[name].append(timed(work))
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
