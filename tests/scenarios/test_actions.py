import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, OneOf, Text
from hypothesis import given
from hypothesis import strategies as st
from raes_processor.models import resolve_participant_action_arguments

from raes_gym.core.batches import pick, stack
from raes_gym.core.errors import ActionRefused, ScenarioError
from tests.scenarios.support import CHOICE, FORCE, numbers, rules_of


def integer(**domain):
    return {"value_type": "integer", **domain}


CASES = {
    "bounds": {"contracts": {"push": {"force": numbers(2, -0.4, 0.7)}}},
    "axes": {
        "contracts": {"push": {"x": numbers(1, 0, 0.1), "y": {"value_type": "number", "maximum": 0.3}}},
        "bindings": [
            {"contract": "push", "argument": "x", "slice": "0:1"},
            {"contract": "push", "argument": "y", "slice": "1:2"},
        ],
    },
    "subset": {"actions": CHOICE, "contracts": {"move": {"way": integer(allowed_values=[3, 1])}}},
    "several": {
        "actions": Discrete(4, start=-1),
        "contracts": {"move": {"way": integer(minimum=0)}, "wait": {}},
        "bindings": [{"contract": "wait", "values": [-1]}],
    },
    "table": {
        "contracts": {"nudge": {"way": {"value_type": "string", "allowed_values": ["up", "down"]}}},
        "bindings": [{"contract": "nudge", "values": [[0, 1], [0, -0.5]]}],
    },
    "mixed": {
        "contracts": {
            "push": {"force": numbers(2, -0.4, 0.4)},
            "nudge": {"way": integer(minimum=0, maximum=1)},
        },
        "bindings": [{"contract": "nudge", "values": [[1, 0], [-1, 0]]}],
    },
    "nested": {
        "actions": Dict(force=FORCE, gears=MultiDiscrete([5, 5]), say=Text(9)),
        "contracts": {
            "act": {
                "force": numbers(2, -0.5, 0.5),
                "gears": numbers(2, 1, 2) | {"value_type": "integer"},
                "say": {"value_type": "string", "max_length": 3},
            }
        },
        "bindings": [{"contract": "act", "argument": key, "key": key} for key in ("force", "gears", "say")],
    },
}


def upstream_admits(rules, address, arguments):
    contract = rules.scenario.model.action_contracts[address]
    try:
        resolve_participant_action_arguments(
            contract,
            action_contract_address=address,
            argument_shape_ref=contract.argument_shape_ref,
            proposal_ref="proposal",
            proposed_arguments=json.loads(json.dumps(arguments)),
        )
    except ValueError:
        return False
    return True


def passes(check, *arguments):
    try:
        check(*arguments)
    except ActionRefused:
        return False
    return True


@pytest.mark.parametrize("case", CASES)
def test_every_sample_is_admitted_here_and_upstream_and_survives_raes(case):
    rules = rules_of(**CASES[case])
    space, raw = rules.action_space, CASES[case].get("actions", FORCE)
    space.seed(0)
    actions = [space.sample() for _ in range(30)] + (
        [space.low, space.high] if isinstance(space, Box) else []
    )
    batch = rules.to_simulator(stack(space, actions))
    for row, action in enumerate(actions):
        assert passes(rules.ledger.check, action)
        assert upstream_admits(rules, *rules.selection(action))
        np.testing.assert_equal(rules.action_of(*rules.selection(action)), action)
        np.testing.assert_equal(rules.to_simulator(action), pick(raw, batch, row))


EDGES = [
    float(edge) for x in (-0.4, 0, 0.1, 0.3, 0.4, 0.7) for edge in (x, np.float32(x), np.nextafter(x, 9))
]
VALUES = st.lists(st.sampled_from(EDGES) | st.floats(-1.5, 1.5), min_size=2, max_size=2)


@pytest.mark.parametrize("case", ["bounds", "axes", "mixed", "nested"])
@given(
    st.lists(VALUES, min_size=8, max_size=8),
    st.sampled_from([np.float32, np.float64]),
    st.text("ab", max_size=5),
)
def test_checks_agree_with_upstreams_resolver(case, forces, dtype, words):
    rules = rules_of(**CASES[case])
    for force in np.array(forces, dtype):
        action = {"mixed": (0, force), "nested": {"force": force, "gears": [1, 2], "say": words}}.get(
            case, force
        )
        expected = upstream_admits(rules, *rules.selection(action))
        assert passes(rules.ledger.check, action) == expected
        assert (
            passes(rules.ledger.check_batch, np.arange(2), stack(rules.action_space, [action, action]))
            == expected
        )


@pytest.mark.parametrize("case", ["subset", "several"])
def test_the_choices_are_just_those_that_upstream_admits(case):
    rules = rules_of(**CASES[case])
    raw, space, move = CASES[case]["actions"], rules.action_space, "participant.action-contract.move"
    offered = [rules.selection(action) for action in range(space.start, space.start + space.n)]
    ways = [way for way in range(raw.start, raw.start + raw.n) if upstream_admits(rules, move, {"way": way})]
    assert [arguments["way"] for address, arguments in offered if address == move] == ways


def test_contracts_give_the_action_space():
    spaces = {case: rules_of(**parts).action_space for case, parts in CASES.items()}
    assert spaces["subset"] == spaces["table"] == Discrete(2)
    assert spaces["several"] == Discrete(4, start=-1)
    assert spaces["axes"] == Box(np.float32([0, -1]), np.float32([0.1, 0.3]))
    assert spaces["mixed"] == OneOf([Box(-0.4, 0.4, (2,)), Discrete(2)])
    assert spaces["nested"] == Dict(
        force=Box(-0.5, 0.5, (2,)), gears=MultiDiscrete([2, 2], start=[1, 1]), say=Text(3)
    )


def test_choices_stand_for_the_envs_actions():
    assert rules_of(**CASES["subset"]).to_simulator(np.array([0, 1, 1])).tolist() == [1, 3, 3]
    table = rules_of(**CASES["table"])
    assert table.selection(1) == ("participant.action-contract.nudge", {"way": "down"})
    table.to_simulator(1)[:] = 9  # as an env that clips in place might
    assert table.to_simulator(1).tolist() == [0, -0.5]


def test_a_refusal_names_the_slot_the_value_and_the_bound():
    ledger = rules_of(**CASES["bounds"]).ledger
    with pytest.raises(ActionRefused, match=r"slot 5: force\[1\] is 0.75, outside .* \[-0.4, 0.7\]"):
        ledger.check_batch(np.array([2, 5]), np.array([[0, 0], [0, 0.75]]))


@pytest.mark.parametrize(
    ("address", "arguments"), [("x", {}), ("participant.action-contract.move", {"way": 2})]
)
def test_a_selection_that_is_not_offered_is_refused(address, arguments):
    with pytest.raises(ActionRefused):
        rules_of(**CASES["subset"]).action_of(address, arguments)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"contracts": {"a": {"f": numbers(3)}}}, r"arguments\.f: min_items and max_items must both be 2"),
        ({"contracts": {"a": {"f": numbers(2, -2, 1)}}}, r"f\.minimum: -2 is outside the env's own"),
        ({"contracts": {"a": {"f": numbers(2) | {"unique_items": True}}}}, r"f\.unique_items"),
        ({"contracts": {"a": {"f": integer()}}}, r"f\.value_type: must be number"),
        ({"contracts": {"a": {"f": numbers(1), "g": numbers(1)}}}, r"arguments\.f: needs exactly one entry"),
        (
            {"contracts": {"a": {"f": numbers(1)}}, "bindings": [{"contract": "a", "slice": "0:1"}]},
            "exactly once",
        ),
        ({"bindings": [{"contract": "pusj"}]}, r"actions\[0\]\.contract: 'pusj' is not among 'push'"),
        ({"bindings": [{"contract": "push", "argument": "f"}]}, r"actions\[0\]\.argument"),
        (
            {"contracts": {"a": {}}, "bindings": [{"contract": "a", "values": [[5, 0]]}]},
            r"values: \[5, 0\] is not",
        ),
        ({"actions": CHOICE, "contracts": {"a": {"n": integer(minimum=1, maximum=4)}}}, "4 is not an action"),
        (
            {"actions": CHOICE, "contracts": {"a": {"n": integer()}, "b": {"n": integer(minimum=3)}}},
            "same action",
        ),
        ({"actions": CHOICE, "contracts": {"a": {"n": integer(maximum=10**12)}}}, "65,536 choices"),
    ],
)
def test_a_contract_that_does_not_fit_the_env_is_refused(parts, message):
    with pytest.raises(ScenarioError, match=rf"^test\.yaml: .*{message}"):
        rules_of(**parts)
