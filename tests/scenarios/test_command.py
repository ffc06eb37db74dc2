import pytest

from raes_gym.scenarios.scenario import load_scenario


def test_the_command_writes_what_it_is_asked_for(cli):
    bounds = "--hide 0:2 --hide reward --max-steps 9 --max-seconds 1.5 --max-effort 3 --action-limit 0.5"
    assert cli(*f"scenario Hopper-v5 --out new/a.sdl.yaml {bounds} --env-kwarg frame_skip=2".split())[0] == 0
    scenario = load_scenario("new/a.sdl.yaml")
    assert (scenario.env_id, scenario.env_kwargs) == ("Hopper-v5", {"frame_skip": 2})
    (boundary,) = scenario.model.observation_boundaries.values()
    assert boundary.hidden_refs == ("observation.0-2", "reward")
    assert "x-raes-gym:budgets: {steps: 9, seconds: 1.5, effort: 3.0}" in scenario.text
    assert "minimum: -0.5, maximum: 0.5" in scenario.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Hoper-v5 --out a.yaml", "Hopper"),
        ("CartPole-v1 --out a.txt", "a.sdl.yaml"),
        ("CartPole-v1 --out a.yaml --max-uses left", "2=10"),
        ("example:hopper --out a.yaml", "a scenario already"),
    ],
)
def test_a_mistake_exits_with_a_message(line, message, cli):
    code, printed = cli("scenario", *line.split())
    assert code == 2
    assert message in printed
