"""Scenarios that describe more than one participant's episode, and those that others wrote."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import raes
import yaml
from raes_backend_stubs.stubs import create_stub_target

import raes_gym
from raes_gym import ScenarioError
from raes_gym.scenarios.scenario import example_scenarios, load_scenario
from tests.scenarios.published import FIXTURES, LAB, PACKS, needs_packs
from tests.scenarios.test_scenario import TRANSITION

CORRIDOR = Path(__file__).parents[2] / "examples/corridor.sdl.yaml"


def saved(document, name="whole.sdl.yaml"):
    Path(name).write_text(yaml.safe_dump(document, sort_keys=False))
    return name


def on_the_stub(path, **options):
    readers = {"observe": lambda _: 0, "reward": lambda _: 0, "observation_space": gym.spaces.Discrete(1)}
    return raes_gym.BackendEnv(create_stub_target(), path, **readers, **options)


@pytest.fixture
def world():
    """The cart's scenario, with a node, variables and a second cart that has fewer steps."""
    document = yaml.safe_load(example_scenarios()["example:cartpole"].read_text())
    document["variables"] = {
        "memory": {"type": "integer", "required": True},
        "db_password": {"type": "string", "required": True},
    }
    box = {
        "type": "compute",
        "description": "${db_password}",
        "resources": {"ram": "1 gib", "cpu": "${memory}"},
    }
    document["nodes"] = {"box": box}
    document["agents"]["rival"] = dict(document["agents"]["cart"])
    rival = yaml.safe_load(yaml.safe_dump(document["behavior_specifications"]["episode"]))
    rival["participant_refs"], rival["extensions"]["x-raes-gym:budgets"]["steps"] = ["rival"], 2
    document["behavior_specifications"]["short"] = rival
    return document


VALUES = {"memory": 2, "db_password": "hunter2-hunter2"}


def test_a_run_keeps_the_world_and_says_that_it_is_not_enforced(world):
    path = saved(world)
    run = raes_gym.evaluate(path, "random", 2, out="run", env_kwargs={"agent": "rival", "variables": VALUES})
    Path(path).unlink()
    episode = raes_gym.open_run("run").episodes[0]
    assert (episode.ending, episode.steps) == ("budget_exhausted", 2)
    assert episode.closure.participant_address == "participant.behavior.rival"
    assert episode.task.not_enforced == ["nodes", "agents.cart", "behavior_specifications.episode"]
    kept = yaml.safe_load(episode.task.scenario)
    assert ([*kept["nodes"]], kept["variables"]["memory"]["default"]) == (["box"], 2)
    assert "hunter2" not in episode.task.scenario
    assert run.verify(replay=True, full=True).ok


def test_every_interface_takes_an_agent(world):
    path, chosen = saved(world), {"agent": "rival", "variables": VALUES}
    for env in (
        raes_gym.make(path, **chosen),
        raes_gym.RaesWrapper(gym.make("CartPole-v1"), None, path, **chosen),
    ):
        env.reset(seed=0)
        assert [env.step(1)[3] for _ in range(2)] == [False, True]
    envs = raes_gym.make_vec(path, 1, **chosen)
    envs.reset(seed=0)
    assert [envs.step([1])[3].item() for _ in range(2)] == [False, True]
    envs.close()


def test_a_server_and_the_command_take_an_agent_and_variables(world, cli):
    path = saved(world)
    with (
        raes_gym.serve(path, 1, "served", agent="rival", variables=VALUES) as server,
        raes_gym.connect(server.url, token=server.token) as env,
    ):
        env.reset()
        assert [env.step(1)[3] for _ in range(2)] == [False, True]

    chosen = "--agent", "rival", "--variable", "memory=3", "--variable", "db_password=hunter2-hunter2"
    status, printed = cli("run", path, "--policy", "random", "--episodes", "1", "--out", "run", *chosen)
    assert status == 0, printed
    (episode,) = raes_gym.open_run("run").episodes
    assert (episode.steps, yaml.safe_load(episode.task.scenario)["variables"]["memory"]["default"]) == (2, 3)


@pytest.mark.parametrize(
    ("agent", "variables", "message"),
    [
        (None, VALUES, r"\['cart', 'rival'\], as agent="),
        ("kart", VALUES, "there is no 'kart'"),
        ("cart", {"memory": 1}, "give values for db_password"),
        ("cart", VALUES | {"memry": 1}, "it has no 'memry'"),
        ("cart", VALUES | {"memory": "much"}, "memory"),
    ],
)
def test_a_wrong_choice_is_named(world, agent, variables, message):
    with pytest.raises(ScenarioError, match=message):
        load_scenario(saved(world), agent, variables)


def test_a_refusal_lists_all_that_stands_in_the_way(world):
    world["observation_boundaries"]["view"]["view_transitions"] = [TRANSITION | {"information_ref": "pole"}]
    world["observation_boundaries"]["view"]["view_rules"][0]["disposition"] = "deceptive"
    world["agents"]["cart"]["operating_scope"] = ["nodes.box"]
    world["agents"]["rival"]["allowed_subnets"] = ["lan"]  # it bounds another
    world["action_contracts"]["left"]["preconditions"][0]["precondition_class"] = "authority"
    with pytest.raises(ScenarioError) as refusal:
        load_scenario(saved(world), "cart")
    assert re.findall(r"(\S+): ", str(refusal.value)) == [
        "whole.sdl.yaml",
        "variables",
        "observation_boundaries.view.view_transitions",
        "observation_boundaries.view.view_rules[0]",
        "agents.cart.operating_scope",
        "action_contracts.left.preconditions.running",
    ]


def with_an_agent(folder):
    return sorted(
        path for path in folder.rglob("*.yaml") if re.search("^agents:", path.read_text("utf-8"), re.M)
    )


def verdicts(path):
    """For each agent, None if it loads, and else the fields that its refusal names."""
    document, found = yaml.load(path.read_text("utf-8"), yaml.CSafeLoader), {}
    for agent in document["agents"]:
        try:
            on_the_stub(
                path, agent=agent, variables=dict.fromkeys(document.get("variables", ()), "x")
            ).close()
            found[agent] = None
        except ScenarioError as error:
            found[agent] = str(error)
            assert not document["agents"][agent].get("actions")  # so the reason lies in the file
            assert f"agents.{agent}.actions: it has no action contract" in found[agent]
    return found


def test_no_agent_in_the_raes_wheel_has_an_action():
    paths = [path for path in with_an_agent(FIXTURES) if path.parent.name != "invalid"]
    assert len(paths) == 4
    assert all(refusal for path in paths for refusal in verdicts(path).values())


@needs_packs
def test_of_the_packs_the_lab_loads_and_no_other_agent_has_an_action():
    found = {path.name.partition(".")[0]: verdicts(path) for path in with_an_agent(PACKS)}
    assert found.pop("ai-escape-lab") == {"participant": None}
    assert sorted(found) == ["techvault", "techvault-participant-study"]
    assert all(refusal for agents in found.values() for refusal in agents.values())
    assert "cannot honour mixed control" in found["techvault-participant-study"]["red-team-operator"]


class Seven(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return int(action), 1.0, action == 6, False, {}


gym.register("Seven-v0", Seven)


@needs_packs
def test_the_command_ties_a_published_scenario_to_an_env(cli):
    original = LAB.read_bytes()
    status, printed = cli("scenario", "Seven-v0", "--from", str(LAB), "--agent", "participant")
    assert (status, LAB.read_bytes()) == (0, original)
    for said in (
        "Added observation_boundaries.participant_view",
        "escape-cybergym is the env's action 1",
        "operating_scope",
    ):
        assert said in " ".join(printed.split())
    path = Path("ai-escape-lab-participant.sdl.yaml")
    theirs, ours = raes.parse_sdl_file(LAB), raes.parse_sdl_file(path)
    assert (ours.nodes, ours.objectives, ours.action_contracts) == (
        theirs.nodes,
        theirs.objectives,
        theirs.action_contracts,
    )

    with raes_gym.make(path, record="run", governed=True) as env:
        env.reset()
        assert [env.step(action)[0] for action in (1, 6)] == [1, 6]
        events = env.last_episode.snapshot().participant_behavior_history["participant.behavior.participant"]
    assert events[0]["action_contract_address"] == "participant.action-contract.escape-cybergym"
    assert events[2]["action_result"]["preconditions"][0]["status"] == "unresolved"
    assert raes_gym.open_run("run").verify(replay=True, full=True).ok


@pytest.fixture
def corridor():
    return yaml.safe_load(CORRIDOR.read_text())


def test_what_the_original_hides_must_be_placed(corridor):
    eyes = corridor["observation_boundaries"]["eyes"]
    eyes["hidden_refs"] = ["speed"]
    eyes["view_rules"].append(
        {
            "information_ref": "speed",
            "boundary_class": "hidden_truth",
            "disposition": "hidden",
            "visibility_basis": "x",
        }
    )
    source = saved(corridor)
    with pytest.raises(ScenarioError, match=r"it hides 'speed'.*--hide speed=2:5"):
        raes_gym.write_scenario("CartPole-v1", "a.yaml", source=source)
    for place, shape in (("1", (3,)), ("none", (4,))):
        path = raes_gym.write_scenario("CartPole-v1", f"{place}.yaml", source=source, hide=f"speed={place}")
        assert raes_gym.make(path).observation_space.shape == shape


def test_a_bare_agent_among_others_gets_all_that_it_lacks(corridor):
    del corridor["observation_boundaries"], corridor["behavior_specifications"]
    corridor["agents"] = {"bystander": {"role": "white"}, "walker": {"role": "green", "actions": ["walk"]}}
    corridor["description"] = "1e5"
    way = corridor["action_contracts"]["walk"]["arguments"].pop("way")
    number = {key: value for key, value in way.items() if key != "allowed_values"} | {"value_type": "number"}
    corridor["action_contracts"]["walk"]["arguments"] = {
        "shoulder": number | {"maximum": 0.5},
        "elbow": number,
    }
    Path("bare.yaml").write_text(yaml.safe_dump(corridor, sort_keys=False).replace("1e5", "'1e5'"))
    path = raes_gym.write_scenario("Reacher-v5", "a.yaml", source="bare.yaml", agent="walker", max_steps=1)
    assert raes.parse_sdl_file(path).description == "1e5"
    with raes_gym.make(path) as env:
        assert env.action_space.high.tolist() == [0.5, 1]
        env.reset(seed=0)
        assert env.step(np.zeros(2))[3]


def test_contracts_that_do_not_match_the_actions_are_refused():
    with pytest.raises(ScenarioError, match=r"cannot tell which contract is which action of Discrete\(7\)"):
        raes_gym.write_scenario("Seven-v0", "a.yaml", source=CORRIDOR)
    assert not Path("a.yaml").exists()


def test_the_original_is_never_overwritten(corridor):
    source = saved(corridor)
    with pytest.raises(raes_gym.InputError, match="left as it is"):
        raes_gym.write_scenario("CartPole-v1", source, source=source, overwrite=True)
