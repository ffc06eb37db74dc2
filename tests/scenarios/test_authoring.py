import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.utils.env_checker import data_equivalence

from raes_gym.api.write_scenario import write_scenario
from raes_gym.core.errors import ActionRefused, InputError
from raes_gym.scenarios.authoring import implied_scenario
from raes_gym.scenarios.scenario import load_scenario, parse_scenario
from tests.scenarios.support import FORCE, VECTOR
from tests.scenarios.test_actions import upstream_admits

SPACES = [
    FORCE,
    Box(0, 255, (8, 8, 3), np.uint8),
    Box(-1, 1, ()),
    Box(0, 1, (2,), bool),
    Box(np.float32([-np.inf, 0, 0, -0.7]), np.float32([0.4, 1, 1, np.inf])),
    Discrete(3, start=-1),
    Discrete(2**60),
    spaces.MultiDiscrete([[2, 3], [3, 5]]),
    spaces.MultiDiscrete(np.arange(2, 400)),
    spaces.MultiBinary(3),
    spaces.Text(5),
    spaces.Sequence(FORCE),
    spaces.Graph(FORCE, Discrete(3)),
    spaces.OneOf([FORCE, Discrete(2)]),
    Dict(
        {
            "Left arm": FORCE,
            "é": Tuple([Discrete(2), spaces.Text(3)]),
            "source": FORCE,
            "1e5": FORCE,
            "true": FORCE,
        }
    ),
    Dict({1: FORCE}),
    Dict({"${x}": FORCE}),
    Tuple([Discrete(2)] * 300),
]


class Spaces(gym.Env):
    def __init__(self, observation_space=VECTOR, action_space=FORCE, **unused):
        self.observation_space, self.action_space = observation_space, action_space


gym.register("Spaces-v0", Spaces)


def written(env, **options):
    return load_scenario(write_scenario(env, "a.yaml", **options)).bind(
        env.observation_space, env.action_space, 0.1
    )


@pytest.mark.parametrize("space", SPACES, ids=lambda space: str(space)[:30])
def test_implied_and_generated_scenarios_fit_any_space(space):
    implied = parse_scenario(implied_scenario(space, space)).bind(space, space, None)
    space.seed(0)
    value = space.sample()
    for rules in (implied, written(Spaces(space, space))):
        assert (rules.observation_space, rules.action_space, rules.shows_reward) == (space, space, True)
        assert data_equivalence(rules.ledger.observe(rules.ledger.unused, value), value, exact=True)
        selection = rules.selection(value)
        assert upstream_admits(rules, *selection)
        assert rules.selection(rules.action_of(*selection)) == selection


def test_only_a_generated_scenario_bounds_a_box():
    beyond = np.float32([0, 5])
    parse_scenario(implied_scenario(VECTOR, FORCE)).bind(VECTOR, FORCE, None).ledger.check(beyond)
    with pytest.raises(ActionRefused):
        written(Spaces()).ledger.check(beyond)


def test_an_implied_scenario_is_written_without_raes():
    code = (
        "import sys, gymnasium.spaces as s, raes_gym.scenarios.scenario, raes_gym.scenarios.authoring as a;"
        "a.implied_scenario(s.Discrete(2), s.Discrete(2)); sys.exit('raes' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("space", "hide", "expected"),
    [
        (VECTOR, ["0:2", "1:3"], Box(-10, 10, (1,))),
        (VECTOR, ["0", "-1"], Box(-10, 10, (2,))),
        (VECTOR, "2:", Box(-10, 10, (2,))),
        (Dict(a=VECTOR, b=VECTOR), ["a"], Dict(b=VECTOR)),
        (
            Dict({"A": VECTOR, "a": VECTOR, "x/y": VECTOR}),
            ["a/1:4", "x/y"],
            Dict(A=VECTOR, a=Box(-10, 10, (1,))),
        ),
        (Tuple([Discrete(2), Discrete(3)]), ["0"], Tuple([Discrete(3)])),
    ],
)
def test_hiding(space, hide, expected):
    assert written(Spaces(space), hide=hide).observation_space == expected


@pytest.mark.parametrize("limit", [0.4, 0.7])
def test_actions_clipped_to_the_limit_are_admitted_in_either_precision(limit):
    ledger = written(Spaces(), action_limit=limit).ledger
    for dtype in (np.float32, np.float64):
        ledger.check(np.clip(np.array([-1, 1], dtype), -limit, limit))
    with pytest.raises(ActionRefused):
        ledger.check(np.array([0, limit + 1e-6]))


def test_budgets_reward_and_info():
    rules = written(
        Spaces(), max_steps=9, max_seconds=None, max_effort=0, show_budgets=True, hide="reward", show_info="x"
    )
    assert rules.limits == {"steps": 9, "effort": 0}
    assert (rules.observation_space.shape, rules.shows_reward, rules.visible_info_keys) == (
        (6,),
        False,
        ("x",),
    )


def test_limited_uses_show_in_the_masks():
    ledger = written(Spaces(action_space=Discrete(3)), max_uses={1: 1}).ledger
    assert ledger.action_masks(ledger.price(ledger.unused, 1)).tolist() == [True, False, True]


@pytest.mark.parametrize(
    "kwargs", [{"range": (0.5, np.inf), "max_episode_steps": 7}, {"Mass": 2, "source": "a"}, {"key": 2**60}]
)
def test_the_file_names_the_env_and_its_arguments(kwargs):
    scenario = load_scenario(write_scenario("Spaces-v0", "a.yaml", env_kwargs=kwargs))
    assert (scenario.env_id, scenario.env_kwargs) == ("Spaces-v0", kwargs)


def test_a_wrapped_env_is_not_named_by_an_id_that_would_lose_its_wrappers():
    assert (
        load_scenario(write_scenario(gym.wrappers.ClipAction(gym.make("Pendulum-v1")), "a.yaml")).env_id
        is None
    )


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {"hide": "2:9"}, "hide '2:9': .* within 0:3"),
        ("Pendulum-v1", {"hide": "speed"}, "hide 'speed': a Box has no keys"),
        ("Pendulum-v1", {"hide": "0:3"}, "shows any of the observation"),
        ("Pendulum-v1", {"max_steps": -1}, "steps: .* greater than 0"),
        ("Pendulum-v1", {"max_effort": np.nan}, "effort"),
        ("Pendulum-v1", {"action_limit": 0}, "positive"),
        ("Pendulum-v1", {"max_uses": {0: 1}}, "Discrete"),
        ("CartPole-v1", {"max_uses": {2: 1}}, "not all actions"),
        ("CartPole-v1", {"max_effort": 1}, "no Box"),
        ("CartPole-v1", {"action_limit": 1}, "bounds a Box"),
    ],
)
def test_bad_options_write_nothing(env, options, message):
    with pytest.raises(InputError, match=message):
        write_scenario(env, "a.yaml", **options)
    assert not list(Path().iterdir())


def test_an_edited_file_is_replaced_only_on_request():
    path = write_scenario("CartPole-v1", "a.yaml")
    write_scenario("CartPole-v1", path)
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_scenario("CartPole-v1", path)
    assert path.read_text() == "mine"
    assert load_scenario(write_scenario("CartPole-v1", path, overwrite=True)).env_id == "CartPole-v1"
