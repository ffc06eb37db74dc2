from pathlib import Path

import gymnasium as gym
import pytest
import raes

from raes_gym.core.errors import ScenarioError
from raes_gym.scenarios.scenario import example_scenarios, is_scenario_path, load_scenario
from tests.scenarios.support import edited

HOPPER = example_scenarios()["example:hopper"].read_text()
VIEW, DRIVE = ["observation_boundaries", "view"], ["action_contracts", "drive"]
TRANSITION = {
    "transition_id": "reveal",
    "transition_kind": "concealment",
    "information_ref": "pose",
    "certainty": "sure",
    "latency_profile": "same-step",
    "trigger": "a fall",
    "effective_from": "fall",
    "effective_order": 1,
    "history_event_type": "episode_close",
    "from_disposition": "observable",
    "to_disposition": "concealed",
    "evidence_refs": ["evidence.episode"],
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


def bound(data):
    Path("mine.sdl.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    observations, actions = gym.spaces.Box(-9, 9, (11,)), gym.spaces.Box(-1, 1, (3,))
    return load_scenario("mine.sdl.yaml").bind(observations, actions, 0.008)


@pytest.mark.parametrize("name", ["example:cartpole", "example:hopper", "example:reacher"])
def test_examples_are_plain_sdl_that_fits_its_env(name):
    scenario = load_scenario(name)
    assert scenario.digest == raes.canonical_sdl_digest(raes.parse_sdl_file(example_scenarios()[name])).value
    with gym.make(scenario.env_id) as env:
        rules = scenario.bind(env.observation_space, env.action_space, 0.01)
    assert rules.observation_space != env.observation_space
    assert rules.limits


def test_scenarios_are_told_from_env_ids():
    assert all(map(is_scenario_path, ["a.sdl.yaml", "A.YML", Path("a"), "example:hopper"]))
    assert not any(map(is_scenario_path, ["Hopper-v5", "ALE/Pong-v5", "module:Env-v0", gym.make, None]))


@pytest.mark.parametrize(
    "data",
    [
        HOPPER.replace("\n", "\r\n").encode(),
        HOPPER.encode("utf-8-sig"),
        HOPPER.replace("\n", "\r\n").encode("utf-16"),
        f"# Épreuve de Müller\n---\n{HOPPER.rstrip()}".replace("\n", "  \n").encode(),
    ],
    ids=["crlf", "bom", "powershell", "comments"],
)
def test_files_load_as_people_save_them(data):
    assert bound(data).scenario.digest == load_scenario("example:hopper").digest


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["@channels", 0, "ref"], "posse", r"view_rules\[0\]\.information_ref: unknown channel 'pose'"),
        (
            ["@channels", 1, "ref"],
            "torso",
            r"view_rules\[3\]\.information_ref: unknown channel 'torso-velocity'",
        ),
        (["@channels", 1, "ref"], "pose", r"channels\[1\]\.ref: 'pose' is taken"),
        (["@channels", 2, "slice"], "8:12", r"channels\[2\]\.slice: 8:12 is .* out of range.* 0:11"),
        (["@channels", 2, "slice"], "8-11", r"channels\[2\]\.slice: '8-11' is not a slice"),
        (["@channels", 2, "slices"], "8:11", r"channels\[2\]\.slices: unknown key. .* slice"),
        (["@channels", 2, "key"], "goal", r"channels\[2\]\.key: the Box has no key 'goal'"),
        (["@channels", 3, "of"], "budget", r"channels\[3\]\.key"),
        (["@budgets", "effort"], -1, r"budgets\.effort: .* greater than or equal to 0 \(found -1\)"),
        (["@budgets", "steps"], True, r"budgets\.steps: .* valid integer"),
        (["@budgets", "seconds"], 0.001, r"budgets\.seconds: 0.001 is less than one step"),
        (["@budgets", "max_steps"], 5, r"budgets\.max_steps: unknown key"),
        (["@budgets", "uses"], [{"contract": "fly", "limit": 1}], r"uses\[0\]\.contract"),
        (["@budget"], {"steps": 5}, "x-raes-gym:budget: unknown key"),
        (
            ["behavior_specifications", "episode", "extensions", "x-raesgym:budgets"],
            {},
            "x-raesgym:budgets: unknown",
        ),
        (["@env", "id"], "antigravity:Hopper-v5", r"env\.id: .* would import a module"),
        (["@env", "kwargs"], "{", r"env\.kwargs"),
        ([*DRIVE, "arguments", "torque", "maximun"], 1, r"torque\.maximun \(line \d+\)"),
        ([*VIEW, "evidence_refs"], ["other"], "evidence"),
        ([*VIEW, "view_rules", 4, "disposition"], "hidden", "participant.action-contract.drive"),
        (
            [*VIEW, "view_transitions"],
            [TRANSITION],
            r"view\.view_transitions: .* cannot honour view transitions",
        ),
        ([*VIEW, "view_rules", 0, "disposition"], "deceptive", "cannot honour the disposition 'deceptive'"),
        ([*VIEW, "view_rules", 0, "effective_from"], "later", "cannot honour a view that changes"),
        (["imports"], [{"source": "local:other.yaml", "namespace": "other"}], "imports"),
        (
            [*DRIVE, "preconditions", 0, "precondition_class"],
            "authority",
            "precondition of class 'authority'",
        ),
        ([*DRIVE, "effects", 0, "target_refs"], ["torso-velocity"], r"drive\.effects: .* shown channel"),
        ([*DRIVE, "arguments", "torque", "omission"], "omit", r"torque\.omission"),
    ],
)
def test_a_mistake_is_named_by_file_and_field(path, value, message):
    with pytest.raises(ScenarioError, match=rf"(?s)^mine\.sdl\.yaml: .*{message}"):
        bound(edited("hopper", path, value))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HOPPER + "#" * 2**20, "at most 256 KiB"),
        ("name: " + "[" * 100_000, "depth"),
        ("".join(" " * depth + "a:\n" for depth in range(600)), "depth"),
        (BOMB, "40000 nodes"),
        ("name: [" + "1," * 100_000, "2,048 items"),
        ("name: [" + "[1, 1, 1, 1, 1, 1, 1, 1, 1, 1]," * 2000, "20,000 YAML nodes"),
        ("name: &a [*a]", "(?i)cycl"),
        ("name: " + "9" * 5000, "line 1"),
        ("name: !!python/object/apply:os.getcwd []", "tag"),
        (HOPPER + "name: twice\n", "name"),
        ("name:\xa0a\nversion: 1", r"name:\\xa0a"),
        ("", "empty"),
        ("- a list", "mapping"),
        (b"name: a\n# \xe9\n", "line 2 is not UTF-8"),
        ("name: a\n\tversion: 1", "line 2"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_file_that_is_no_scenario_is_refused(data, message):
    with pytest.raises(ScenarioError, match=r"^mine\.sdl\.yaml: ") as refusal:
        bound(data)
    assert refusal.match(message)
    assert len(str(refusal.value)) < 1000


@pytest.mark.parametrize(("name", "message"), [("no.yaml", "No such file"), ("example:no", "example:hopper")])
def test_a_missing_file_is_named(name, message):
    with pytest.raises(ScenarioError, match=f"^{name}: .*{message}"):
        load_scenario(name)
