import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from raes_gym.core.batches import stack
from raes_gym.core.errors import ScenarioError
from tests.scenarios.support import VECTOR, WHOLE, rules_of, unused

STEPS_LEFT = {"ref": "left", "of": "budget", "key": "steps"}


def seen(rules, raw):
    observation = rules.ledger.observe(rules.ledger.unused, raw)
    assert observation in rules.observation_space
    return observation


def test_shown_slices_keep_the_envs_order_and_bounds():
    space = Box(np.float32([-1, -2, -3, -4]), np.float32([1, 2, 3, 4]))
    rules = rules_of(space, shown=[{"ref": "b", "slice": "-1:"}, {"ref": "a", "slice": ":2"}])
    assert rules.observation_space == Box(np.float32([-1, -2, -4]), np.float32([1, 2, 4]))
    assert seen(rules, np.float32([0.5, 1, 2, 3])).tolist() == [0.5, 1, 3]


def test_hidden_members_leave_nested_spaces():
    space = Dict(arm=Tuple([VECTOR, Discrete(3), Text(4)]), goal=VECTOR, Name=Text(4))
    shown = [{"ref": "a", "key": ["arm", 0], "slice": "1:2"}, {"ref": "b", "key": ["arm", 2]}]
    rules = rules_of(space, shown=shown, hidden=[{"ref": "c", "key": "Name"}])
    raw = {"arm": (np.float32([0, 1, 2, 3]), 2, "hi"), "goal": np.zeros(4, np.float32), "Name": "x"}
    assert rules.observation_space == Dict(arm=Tuple([Box(-10, 10, (1,)), Text(4)]))
    np.testing.assert_equal(seen(rules, raw), {"arm": ([1], "hi")})


@pytest.mark.parametrize(
    "space", [Box(0, 255, (3, 2, 2), np.uint8), MultiDiscrete([2, 3, 4], start=[1, 2, 3]), MultiBinary(3)]
)
def test_a_slice_runs_along_the_first_axis_alone_and_in_a_batch(space):
    rules = rules_of(space, shown=[{"ref": "part", "slice": "1:3"}])
    values = [space.sample() for _ in range(5)]
    np.testing.assert_equal(seen(rules, values[0]), values[0][1:3])
    batch = rules.ledger.observe(unused(rules.ledger, 5), stack(space, values))
    np.testing.assert_equal(batch, np.array(values)[:, 1:3])


def test_an_observation_holds_no_reference_to_hidden_memory():
    state = np.arange(8, dtype=np.float32)
    rules = rules_of(
        Dict(a=VECTOR, b=VECTOR), shown=[{"ref": "a", "key": "a"}, {"ref": "b", "key": "b", "slice": "0:1"}]
    )
    assert [part.base for part in seen(rules, {"a": state[:4], "b": state[4:]}).values()] == [None, None]


@pytest.mark.parametrize(
    ("space", "raw", "expected"),
    [
        (Box(0, 1, (2,)), np.float32([0, 1]), [0, 1, 7]),
        (Dict(a=Discrete(2)), {"a": 1}, {"a": 1, "left": [7]}),
        (Discrete(5), 3, {"observation": 3, "left": [7]}),
    ],
)
def test_what_is_left_of_a_shown_budget_joins_the_observation(space, raw, expected):
    np.testing.assert_equal(
        seen(rules_of(space, shown=[WHOLE, STEPS_LEFT], budgets={"steps": 7}), raw), expected
    )


def test_a_budget_that_no_rule_shows_leaves_the_space_alone():
    assert rules_of(hidden=[STEPS_LEFT], budgets={"steps": 7}).observation_space == VECTOR


def test_a_participant_may_see_its_budget_alone():
    assert seen(rules_of(shown=[STEPS_LEFT], budgets={"steps": 7}), VECTOR.sample()).tolist() == [7]


def test_info_keys_are_kept_whether_shown_or_not():
    a, b = ({"ref": key, "of": "info", "key": key} for key in "ab")
    rules = rules_of(shown=[WHOLE, a], hidden=[b])
    assert (rules.info_keys, rules.visible_info_keys, rules.shows_reward) == (("a", "b"), ("a",), False)


@pytest.mark.parametrize(
    ("shown", "hidden"),
    [(WHOLE, {"ref": "b", "slice": "2:3"}), ({"ref": "a", "of": "reward"}, {"ref": "b", "of": "reward"})],
)
def test_a_value_cannot_be_both_shown_and_hidden(shown, hidden):
    with pytest.raises(ScenarioError, match=r"channels\[1\]: 'b' overlaps"):
        rules_of(shown=[shown], hidden=[hidden])
