import json
from pathlib import Path

import gymnasium as gym
import pytest

from raes_gym import evaluate
from raes_gym.cli.main import main
from raes_gym.cli.options import parse_env_kwargs
from raes_gym.core.errors import InputError
from raes_gym.evaluation.suites import suite_of

TOML = """
episodes = 2
policy = "random"
tasks = [
    "CartPole-v1",
    {env = "Pendulum-v1", episodes = 3, max_steps = 4, env_kwargs = {g = 1e-3}, policy = "still.py:policy"},
]
"""
YAML = """
episodes: 2
policy: random
tasks:
  - CartPole-v1
  - env: Pendulum-v1
    episodes: 3
    max_steps: 4
    env_kwargs: {g: 1e-3}
    policy: still.py:policy
"""


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["run", *arguments])
    return stop.value.code


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", TOML.encode()),
        ("a.TOML", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yaml", YAML.encode()),
        ("a.yml", YAML.replace("\n", "\r\n").encode("utf-16")),
    ],
)
def test_a_suite_file_sets_each_task(name, content):
    Path("suites").mkdir()
    Path("suites/still.py").write_text("policy = lambda observation: [0.0]")
    Path("suites", name).write_bytes(content)
    run = evaluate(f"suites/{name}")
    assert [(each.task.name, each.episodes, each.max_steps) for each in run.request.tasks] == [
        ("CartPole-v1", 2, None),
        ("Pendulum-v1", 3, 4),
    ]
    assert run.request.tasks[1].task.env.kwargs == {"g": 0.001}
    assert run.episodes[4].actions.tolist() == [[0.0]] * 4
    assert run.episodes[0].seed == run.episodes[2].seed


def test_the_call_overrides_a_suite_file():
    Path("a.toml").write_text(TOML)
    request = evaluate("a.toml", "random", 1, max_steps=2).request
    assert (request.policy, {(each.episodes, each.max_steps) for each in request.tasks}) == (
        "random",
        {(1, 2)},
    )


def test_the_mujoco_suite_has_every_v5_task():
    registered = {
        name
        for name, spec in gym.registry.items()
        if "mujoco." in str(spec.entry_point) and spec.version == 5
    }
    assert {task.env for task in suite_of("mujoco-v5")} == registered
    assert len(registered) == 11


LAUGHS = "tasks: [a]\nenv_kwargs:\n  k0: &k0 [x, x]\n" + "".join(
    f"  k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", "tasks = [", "Cannot read a.toml"),
        ("a.toml", "tasks = []", "tasks: List should have at least 1"),
        ("a.toml", "tasks = [{env = 'a', episode = 1}]", "tasks.0.episode: Extra inputs"),
        ("a.toml", "tasks = " + "[" * 5000, "nested"),
        ("a.yaml", "tasks: " + "[" * 5000, "nested"),
        ("a.yaml", "tasks: [a]\nepisodes: yes", "episodes: Input should be a valid integer"),
        ("a.yaml", "tasks: [a]\ntasks: [b]", "line 2"),
        ("a.yaml", LAUGHS, "at most 50,000 values"),
        ("a.yaml", "tasks: [a]\n" + "#" * 2**18, "256 KiB"),
    ],
    ids=range(9),
)
def test_a_bad_suite_file_is_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        suite_of(name)


def test_env_kwargs_are_literals_or_text():
    pairs = ["a=1e-3", "b=false", "c=False", "d=(1, 2)", "e=./robot.xml", "f=8x8", "g=a=b", "h="]
    expected = {
        "a": 0.001,
        "b": False,
        "c": False,
        "d": (1, 2),
        "e": "./robot.xml",
        "f": "8x8",
        "g": "a=b",
        "h": "",
    }
    assert parse_env_kwargs(pairs) == expected


def test_the_command_prints_json_alone_and_names_the_remedy_for_unknown_shards(capsys):
    Path("loud.py").write_text("def policy(observation):\n    print('thinking')\n    return 0\n")
    arguments = [
        "CartPole-v1",
        "Acrobot-v1",
        "--policy",
        "loud.py:policy",
        "--episodes",
        "2",
        "--max-steps",
        "3",
    ]
    arguments += ["--out", "run", "--json"]
    assert command(*arguments) == 0
    digest = json.loads(capsys.readouterr().out)["digest"]
    for key in ("manifest.json", "shards/00002/result.json"):
        Path("run", key).unlink()
    assert command(*arguments) == 2
    assert "--resume" in capsys.readouterr().err
    assert command(*arguments, "--resume") == 1
    assert "shard 2. " in (complaint := capsys.readouterr().err)
    assert "--retry-unknown" in complaint
    assert command(*arguments, "--resume", "--retry-unknown") == 0
    assert json.loads(capsys.readouterr().out)["digest"] == digest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--policy random"),
        (["--policy", "random", "--stochastic"], "SB3"),
        (["--env-kwarg", "g"], "NAME=VALUE"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message, capsys):
    assert command("CartPole-v1", *arguments) == 2
    assert message in capsys.readouterr().err
