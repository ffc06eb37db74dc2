"""Encode, derive and validate the four v1 payloads: our columnar codec against Archetype's own module.

Needs that module, which the Makefile installs for the tests.
"""

import dataclasses
import sys
from pathlib import Path

from timing import interleaved, print_table

sys.path.insert(0, str(Path(__file__).parents[1]))

from raes_gym.hosting.archetype import HostedRequest, build_payloads
from tests.hosting.archetype.oracle import generate, upstream_payloads, upstream_rows, upstream_validate

CASES = ((8, 250, 100), (200, 10, 10))  # episodes, steps in each, target ratio


def measure(episodes, steps, target):
    request, rollouts = generate(0, [steps] * episodes)
    rows = upstream_rows(request, rollouts)  # not timed, though ours derives these ids on the clock

    def ours():
        # Rebuilt, so that checking the inputs and encoding the request are timed on both sides.
        fresh = HostedRequest(request.operation_id, [dataclasses.replace(trial) for trial in request.trials])
        return build_payloads(fresh, [dataclasses.replace(rollout) for rollout in rollouts]).validate()

    def theirs():
        return upstream_validate(upstream_payloads(*rows))

    assert ours() == theirs()
    seconds = interleaved({"theirs": theirs, "ours": ours}, rounds=3)
    per_row = [f"{seconds[name] / (episodes * (steps + 1)) * 1e6:,.1f}" for name in ("theirs", "ours")]
    return f"{episodes} x {steps}", *per_row, f"{target}x", f"{seconds['theirs'] / seconds['ours']:.0f}x"


print_table(
    "Archetype v1: encode, derive and validate",
    ("Episodes x steps", "Archetype, us a row", "raes_gym, us a row", "Target", "Result"),
    [measure(*case) for case in CASES],
)
