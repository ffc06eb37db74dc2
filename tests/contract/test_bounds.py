"""Masks and budgets under scenarios that `write_scenario` does not write."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from tests.contract.counters import Counter, Script, stage
from tests.contract.interfaces import RUN, Setting, having, name_of
from tests.scenarios.support import WHOLE, text_of

ENV = "contract/Counter-v0"
# One of each way in which the machine is asked: for one env, for a batch, and for a policy.
SOME = [each for each in having("") if each.name in ("wrapper", "make_vec.python.same_step", "evaluate")]


def choosing(values, actions, **parts):
    """A scenario with a contract for each of these actions of the env."""
    text = text_of(
        contracts={f"choice-{number}": {} for number in range(len(values))},
        bindings=[{"contract": f"choice-{number}", "values": [each]} for number, each in enumerate(values)],
        env={"id": ENV, "kwargs": {"actions": actions}},
        **parts,
    )
    Path("choices.sdl.yaml").write_text(text)
    return Setting(ENV, {}, "choices.sdl.yaml", asks_masks=True)


@pytest.mark.parametrize("interface", SOME, ids=name_of)
def test_the_masks_of_the_env_follow_renumbered_choices(interface):
    stage.set(Script(terminates=3, has_masks=True))
    played = interface.play(choosing([1, 2], "discrete"), [0, 1, 0])
    assert played.masks == [[True, False], [False, True], [True, True]]
    assert [value for _, value in next(iter(stage.received.values()))] == [1, 2, 1]


@pytest.mark.parametrize("interface", SOME, ids=name_of)
def test_a_choice_that_spends_the_last_of_the_effort_is_eligible(interface):
    stage.set(Script(terminates=2))
    shown = [WHOLE, {"ref": "left", "of": "budget", "key": "effort"}]
    setting = choosing([[0.5] + [0] * 6, [1] + [0] * 6], "box", shown=shown, budgets={"effort": 1})
    assert interface.play(setting, [0, 0]).masks == [[True, True], [True, False]]


@pytest.mark.parametrize("interface", SOME, ids=name_of)
def test_of_two_budgets_that_one_action_overspends_the_uses_fire(interface):
    budgets = {"effort": 1, "uses": [{"contract": "choice-1", "limit": 1}]}
    played = interface.play(choosing([[0] * 7, [1] + [0] * 6], "box", budgets=budgets), [1, 1])
    assert played.masks == [[True, True]] * 2  # neither is shown
    assert raes_gym.open_run(RUN).episodes[0].outcome.budget == "uses.choice-1"


class TwoDials(Counter):
    def __init__(self):
        super().__init__("multi_discrete")
        self.action_space = gym.spaces.MultiDiscrete([2, 3])

    def action_masks(self):
        return [[True, False], [False, True, True]]


def test_a_mask_for_each_component_is_joined():
    with raes_gym.RaesWrapper(TwoDials()) as env:
        env.reset(seed=0)
        assert np.asarray(env.action_masks()).tolist() == [True, False, False, True, True]


def test_a_choice_of_several_components_needs_the_env_to_allow_each():
    scenario = choosing([[0, 0], [0, 1], [1, 2]], "multi_discrete").scenario
    dials = gym.make(gym.envs.registration.EnvSpec(ENV, lambda actions: TwoDials()), actions="multi_discrete")
    with raes_gym.RaesWrapper(dials, scenario=scenario) as env:
        env.reset(seed=0)
        assert env.action_masks().tolist() == [False, True, False]
