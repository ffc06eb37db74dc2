from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

from raes_gym import RaesWrapper
from raes_gym.core.errors import ScenarioError
from raes_gym.scenarios.authoring import implied_scenario
from raes_gym.scenarios.scenario import parse_scenario
from tests.scenarios.support import CHOICE, VECTOR, WHOLE, Secretive, numbers, rules_of, text_of, unused

FIRE = "participant.action-contract.fire"
GUN = {
    "actions": CHOICE,
    "contracts": {"move": {"way": {"value_type": "integer", "minimum": 1}}, "fire": {}},
    "bindings": [{"contract": "fire", "values": [0]}],
    "budgets": {"uses": [{"contract": "fire", "limit": 2}]},
}
AMMUNITION = {"ref": "ammunition", "of": "budget", "key": "uses.fire"}


def uses_after(ledger, actions):
    """The use of one episode after each action."""
    use, uses = ledger.unused, []
    for action in actions:
        use = ledger.price(use, action)
        uses.append(use)
    return uses


def steps_until_spent(rules):
    ledger = rules.ledger
    uses = uses_after(ledger, [np.zeros(2)] * int(ledger.last_step))
    assert not any(map(ledger.overspent, uses))
    return len(uses), ledger.last_step_budget, ledger.used(uses[-1])


@pytest.mark.parametrize(
    ("budgets", "expected"),
    [
        ({"steps": 2}, (2, "steps", {"steps": 2})),
        ({"seconds": 0.3}, (3, "seconds", {"seconds": 0.3})),
        ({"seconds": 0.29}, (2, "seconds", {"seconds": 0.2})),
        ({"seconds": 0.2, "steps": 2}, (2, "seconds", {"steps": 2, "seconds": 0.2})),
        ({"uses": [{"contract": "push", "limit": 3}]}, (3, "uses.push", {"uses.push": 3})),
    ],
)
def test_a_budget_ends_the_episode_at_its_last_affordable_step(budgets, expected):
    assert steps_until_spent(rules_of(budgets=budgets)) == expected


def test_a_budget_may_be_spent_to_its_limit_and_no_further():
    ledger = rules_of(budgets={"effort": 1.25, "steps": 9}).ledger
    first = ledger.price(ledger.unused, np.float32([1, 0]))
    beyond, exact = (ledger.price(first, np.float32(force)) for force in ([0.5, 0.5], [0, -0.5]))
    assert [ledger.overspent(use) for use in (first, beyond, exact)] == [None, "effort", None]
    assert ledger.overspent_rows(np.array([first, beyond, exact]).T) == {1: "effort"}
    assert ledger.used(exact) == {"steps": 2, "effort": 1.25}
    assert ledger.used(ledger.unused) == {"steps": 0, "effort": 0}


def test_an_action_that_would_overspend_is_not_charged_and_a_reset_starts_afresh():
    Path("s.yaml").write_text(text_of(budgets={"effort": 1.25, "steps": 9}))
    with RaesWrapper(Secretive(), scenario="s.yaml") as env:
        for _ in range(2):
            env.reset(seed=0)
            assert [env.step(np.float32(force))[3] for force in ([1, 0], [0.5, 0.5])] == [False, True]
            assert env.last_episode.budget_used == {"steps": 1, "effort": 1.0}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 17, 200])
def test_single_and_batched_calls_give_the_same_bits(width, dtype):
    rules = rules_of(
        Box(-1, 1, (2,), np.float64),
        Box(-1, 1, (width,)),
        contracts={"push": {"force": numbers(width)}},
        shown=[WHOLE, *({"ref": name, "of": "budget", "key": name} for name in ("effort", "seconds"))],
        budgets={"effort": 7 / 3 * width, "seconds": 0.7},
    )
    ledger, rng = rules.ledger, np.random.default_rng(0)
    singles, batch = [ledger.unused] * 4, unused(ledger, 4)
    overspent = set()
    for _ in range(12):
        actions, raw = np.asfortranarray(rng.uniform(-1, 1, (4, width)).astype(dtype)), rng.random((4, 2))
        singles = [ledger.price(use, action) for use, action in zip(singles, actions, strict=True)]
        batch = np.array(ledger.price(batch, actions, 4))
        assert batch.T.tolist() == singles
        budgets = [ledger.overspent(use) for use in singles]
        assert ledger.overspent_rows(batch) == {row: name for row, name in enumerate(budgets) if name}
        rows = [ledger.observe(use, row) for use, row in zip(singles, raw, strict=True)]
        assert ledger.observe(batch, raw).tobytes() == np.array(rows).tobytes()
        overspent.update(budgets)
    assert overspent == {None, "effort"}
    assert (ledger.last_step, ledger.last_step_budget) == (7, "seconds")


def test_masks_follow_a_shown_budget_in_each_slot():
    ledger = rules_of(**GUN, shown=[WHOLE, AMMUNITION]).ledger
    uses = [unused(ledger, 2)]
    for _ in range(3):
        uses.append(np.array(ledger.price(uses[-1], np.array([0, 3]), 2)))
    assert [ledger.overspent_rows(use) for use in uses[1:]] == [{}, {}, {0: "uses.fire"}]
    assert ledger.action_masks(uses[2]).tolist() == [[False, True, True, True], [True] * 4]
    assert [ledger.exhausted(use) for use in uses[2].T.tolist()] == [{FIRE}, set()]


def test_masks_do_not_give_away_a_hidden_budget():
    ledger = rules_of(**GUN).ledger
    uses = uses_after(ledger, [0, 0, 0])
    assert [ledger.overspent(use) for use in uses] == [None, None, "uses.fire"]
    assert ledger.action_masks(uses[1]).all()
    assert not ledger.exhausted(uses[1])


def test_masks_rule_out_choices_that_the_shown_effort_cannot_pay_for():
    ledger = rules_of(
        contracts={"nudge": {"hard": {"value_type": "boolean"}}},
        bindings=[{"contract": "nudge", "values": [[0.5, 0], [1, 0]]}],
        shown=[WHOLE, {"ref": "battery", "of": "budget", "key": "effort"}],
        budgets={"effort": 1.25},
    ).ledger
    assert ledger.action_masks(ledger.price(ledger.unused, 1)).tolist() == [True, False]


@pytest.mark.parametrize(
    ("space", "size"), [(CHOICE, 4), (MultiDiscrete([2, 3]), 5), (MultiBinary(3), 6), (VECTOR, 1)]
)
def test_masks_have_the_length_that_maskable_ppo_expects(space, size):
    ledger = parse_scenario(implied_scenario(VECTOR, space)).bind(VECTOR, space, None).ledger
    assert ledger.action_masks(ledger.unused).tolist() == [True] * size
    assert ledger.action_masks(unused(ledger, 3)).shape == (3, size)


def test_turns_are_what_the_participant_had():
    rules = rules_of(**GUN, shown=[{"ref": "first", "slice": "0:1"}, AMMUNITION])
    turns = list(rules.turns([np.full(4, step, np.float32) for step in range(3)], [0, 0], [5.0, 6.0]))
    assert [(t.action, t.observation.tolist(), t.reward, t.exhausted) for t in turns] == [
        (None, [0, 2], 0.0, set()),
        (0, [1, 1], 0.0, set()),
        (0, [2, 0], 0.0, {FIRE}),
    ]


def test_turns_do_not_tell_of_a_budget_that_is_not_shown():
    rules = rules_of(**GUN, shown=[{"ref": "first", "slice": "0:1"}])
    turns = rules.turns([np.zeros(4, np.float32)] * 3, [0, 0], [5.0, 6.0])
    assert [turn.exhausted for turn in turns] == [set()] * 3


def test_overspending_is_a_fault_unless_the_scenario_says_otherwise():
    budgets = {"steps": 5, "seconds": 1, "effort": 1, "uses": [{"contract": "push", "limit": 9}]}
    assert rules_of(budgets=budgets).fault_budgets == {"effort", "uses.push"}
    assert not rules_of(budgets=budgets | {"overspending": "truncation"}).fault_budgets


def test_a_scenario_may_state_the_length_of_a_step():
    with pytest.raises(ScenarioError, match=r"budgets\.seconds: the env does not say"):
        rules_of(step_seconds=None, budgets={"seconds": 1})
    rules = rules_of(step_seconds=None, budgets={"seconds": 1}, env={"step_seconds": 0.25})
    assert steps_until_spent(rules)[0] == 4
