import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

from raes_gym.core.errors import ScenarioError
from raes_gym.scenarios.authoring import implied_scenario
from raes_gym.scenarios.scenario import parse_scenario
from tests.scenarios.support import CHOICE, VECTOR, WHOLE, numbers, rules_of

FIRE = "participant.action-contract.fire"
GUN = {
    "actions": CHOICE,
    "contracts": {"move": {"way": {"value_type": "integer", "minimum": 1}}, "fire": {}},
    "bindings": [{"contract": "fire", "values": [0]}],
    "budgets": {"uses": [{"contract": "fire", "limit": 2}]},
}
AMMUNITION = {"ref": "ammunition", "of": "budget", "key": "uses.fire"}


def steps_until_spent(rules, actions=lambda step: np.zeros(2)):
    ledger = rules.ledger(1)
    for step in range(1, 100):
        assert ledger.charge(0, actions(step)) == {}
        if spent := ledger.spent(0):
            return step, spent[0], ledger.used(0)
    raise AssertionError("no budget ended the episode")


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


def test_an_action_that_would_overspend_is_not_booked():
    ledger = rules_of(budgets={"effort": 1.25, "steps": 9}).ledger(1)
    charges = [ledger.charge(0, np.float32(force)) for force in ([1, 0], [0.5, 0.5], [0, -0.5])]
    assert charges == [{}, {0: "effort"}, {}]
    assert ledger.used(0) == {"steps": 2, "effort": 1.25}
    ledger.open(0)
    assert ledger.used(0) == {"steps": 0, "effort": 0}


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
    single, batched, rng = rules.ledger(6), rules.ledger(6), np.random.default_rng(0)
    fired = set()
    for _ in range(60):
        at = np.sort(rng.choice(6, 4, replace=False))
        actions, raw = np.asfortranarray(rng.uniform(-1, 1, (4, width)).astype(dtype)), rng.random((4, 2))
        over, spent = {}, {}
        for slot, action in zip(at.tolist(), actions, strict=True):
            over |= single.charge(slot, action)
            spent |= single.spent(slot)
        assert (batched.charge(at, actions), batched.spent(at)) == (over, spent)
        rows = [single.observe(slot, row) for slot, row in zip(at.tolist(), raw, strict=True)]
        assert batched.observe(at, raw).tobytes() == np.array(rows).tobytes()
        for ledger in (single, batched):
            ledger.open(np.array(sorted(over | spent), int))
        fired |= set((over | spent).values())
    assert fired == {"effort", "seconds"}


def test_masks_follow_a_shown_budget_in_each_slot():
    ledger = rules_of(**GUN, shown=[WHOLE, AMMUNITION]).ledger(2)
    both = np.arange(2)
    assert [ledger.charge(both, np.array([0, 3])) for _ in range(3)] == [{}, {}, {0: "uses.fire"}]
    assert ledger.action_masks(both).tolist() == [[False, True, True, True], [True] * 4]
    assert (ledger.exhausted(0), ledger.exhausted(1)) == ({FIRE}, set())


def test_masks_do_not_give_away_a_hidden_budget():
    ledger = rules_of(**GUN).ledger(1)
    assert [ledger.charge(0, 0) for _ in range(3)] == [{}, {}, {0: "uses.fire"}]
    assert ledger.action_masks(0).all()
    assert not ledger.exhausted(0)


def test_masks_rule_out_choices_that_the_shown_effort_cannot_pay_for():
    ledger = rules_of(
        contracts={"nudge": {"hard": {"value_type": "boolean"}}},
        bindings=[{"contract": "nudge", "values": [[0.5, 0], [1, 0]]}],
        shown=[WHOLE, {"ref": "battery", "of": "budget", "key": "effort"}],
        budgets={"effort": 1.25},
    ).ledger(1)
    ledger.charge(0, 1)
    assert ledger.action_masks(0).tolist() == [True, False]


@pytest.mark.parametrize(
    ("space", "size"), [(CHOICE, 4), (MultiDiscrete([2, 3]), 5), (MultiBinary(3), 6), (VECTOR, 1)]
)
def test_masks_have_the_length_that_maskable_ppo_expects(space, size):
    ledger = parse_scenario(implied_scenario(VECTOR, space)).bind(VECTOR, space, None).ledger(3)
    assert ledger.action_masks(0).tolist() == [True] * size
    assert ledger.action_masks(np.arange(3)).shape == (3, size)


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
