"""Each row of the table, through each interface that can meet it, and then through replay."""

import numpy as np
import pytest

import raes_gym
from tests.contract.counters import count_in, stage
from tests.contract.interfaces import RUN, Reset, having
from tests.contract.rows import ROWS, Stored

# ending: RAES's terminal reason
REASONS = {
    "terminated": "completed",
    "timed_out": "timed_out",
    "budget_exhausted": "truncated",
    "truncated": "truncated",
    "simulator_fault": "interrupted",
    "invalid_action": "interrupted",
    "participant_fault": "interrupted",
    "interrupted": "interrupted",
    "reset": None,
}


def cells():
    for row in ROWS:
        needs = f"{row.needs} {'scenario' if row.bounds else ''} {'' if row.actions == 'box' else 'discrete'}"
        for interface in having(needs):
            yield pytest.param(row.through(interface), interface, id=f"{row.name}-{interface.name}")


def plain(value):
    return np.asarray(value).tolist()


def summary_of(episode):
    outcome = episode.outcome
    flags = outcome.terminated, outcome.truncated, episode.success
    spending = outcome.budget, episode.budget_used, plain(episode.unapplied_action)
    return Stored(episode.ending, episode.steps, *flags, *spending)


def actions_taken(row):
    """The moves that are steps: those answered with a reward, as every step of a counter pays."""
    moves = [move for move in row.moves if not isinstance(move, Reset) or move.does is not None]
    answered = zip(moves, row.calls, strict=False)
    return [plain(move) for move, call in answered if isinstance(call, tuple) and call[1]]


@pytest.mark.parametrize(("row", "interface"), list(cells()))
def test_what_is_due(row, interface, scenario_for):
    stage.set(row.script)
    options = {"max_steps": row.max_steps, "asks_masks": row.masks is not None}
    played = interface.play(interface.setting(scenario_for, row.actions, row.bounds, **options), row.moves)

    assert isinstance(played.raised, row.raised or type(None)), played.raised
    if played.calls is not None:
        calls = [
            due if isinstance(due, type) and isinstance(call, due) else call
            for call, due in zip(played.calls, [*row.calls, *[None] * len(played.calls)], strict=False)
        ]
        assert calls == row.calls
    if row.masks is not None:
        assert played.masks == row.masks

    run = raes_gym.open_run(RUN)
    assert bool(run.unsealed) != row.sealed
    due = [Stored(**{**vars(each), "unapplied": plain(each.unapplied)}) for each in row.stored]
    histories = interface.histories(run)
    for episodes in histories:
        assert [summary_of(each) for each in episodes] == due
        for episode in episodes:
            assert episode.terminal_reason == REASONS[episode.ending]
            assert count_in(episode.observations).tolist() == [0, 1, 2, 3][: episode.steps + 1]
            assert episode.rewards.tolist() == [10, 20, 30][: episode.steps]
        actions = [action for each in episodes for action in each.actions.tolist()]
        taken = actions_taken(row) if "driven" in interface.traits else map(plain, row.moves[: len(actions)])
        assert actions == list(taken)
    if row.sealed:
        assert "driven" in interface.traits or len(histories) == interface.trials
        verification = run.verify(replay=True)
        statuses = verification.integrity.status, verification.conformance.status, verification.replay.status
        assert statuses == ("passed", "passed", row.replay), verification
