"""Suites: several tasks in one request, given by a name, as a list, or in a TOML or YAML file."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import pydantic
import yaml

from raes_gym.core.errors import InputError
from raes_gym.core.model import Model
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.references import env_named
from raes_gym.scenarios.scenario import EXAMPLE_PREFIX, is_scenario_path

_MUJOCO = (
    "Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum",
    "InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d",
)  # fmt: skip
NAMED_SUITES = {"mujoco-v5": [f"{name}-v5" for name in _MUJOCO], "arm": list(ARM_TASKS)}
MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000  # with YAML's aliases written out
MAX_DEPTH = 32


class _TaskDefaults(Model):
    episodes: Annotated[int, pydantic.Field(ge=1, strict=True)] | None = None
    max_steps: Annotated[int, pydantic.Field(ge=1, strict=True)] | None = None
    env_kwargs: dict[str, Any] | None = None
    policy: str | None = None


class SuiteTask(_TaskDefaults):
    """One task, with what its suite says about it."""

    env: Any


class _ListedTask(_TaskDefaults):
    env: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"env": given} if isinstance(given, str) else given


class _SuiteFile(_TaskDefaults):
    tasks: Annotated[list[_ListedTask], pydantic.Field(min_length=1)]


def suite_of(given: Any) -> list[SuiteTask]:
    """The tasks that an env, a suite, or a list of either stands for."""
    if isinstance(given, list | tuple):
        if not given:
            raise InputError("The list of envs is empty. Give at least one.")
        return [task for each in given for task in suite_of(each)]
    if isinstance(given, str | os.PathLike) and (file := _read(Path(given).expanduser())):
        home = Path(given).expanduser().parent
        return [task for each in file.tasks for task in _tasks(each, file, home)]
    return [SuiteTask(env=env) for env in _members(given)]


def _members(env: Any) -> list[Any]:
    return NAMED_SUITES.get(env, [env]) if isinstance(env, str) else [env]


def _tasks(task: _ListedTask, file: _SuiteFile, home: Path) -> list[SuiteTask]:
    policy = task.policy or file.policy
    return [
        SuiteTask(
            env=env,
            episodes=task.episodes or file.episodes,
            max_steps=task.max_steps or file.max_steps,
            env_kwargs={**(file.env_kwargs or {}), **(task.env_kwargs or {})},
            policy=policy and _relative_to(home, policy),
        )
        for env in _members(env_named(_relative_to(home, task.env)))
    ]


def _relative_to(home: Path, name: str) -> str:
    """Files that a suite names are found from its own directory."""
    is_file = is_scenario_path(name) or name.lower().endswith(".zip") or ".py:" in name
    return str(home / Path(name).expanduser()) if is_file and not name.startswith(EXAMPLE_PREFIX) else name


def _read(path: Path) -> _SuiteFile | None:
    """None if it is no suite file. A YAML file is one if it has `tasks`, and else it is a scenario."""
    is_toml = path.suffix.lower() == ".toml"
    if not (is_toml or (path.suffix.lower() in (".yaml", ".yml") and path.is_file())):
        return None
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if not is_toml and b"tasks" not in content.replace(b"\0", b""):
            return None
        if len(content) > MAX_BYTES:
            raise ValueError(f"it may be at most {MAX_BYTES // 1024} KiB")
        text = content.decode(json.detect_encoding(content))
        data = tomllib.loads(text) if is_toml else yaml.load(text, _Loader)
        if not is_toml and not (isinstance(data, dict) and "tasks" in data):
            return None
        _check_size(data)
        return _SuiteFile.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except OSError as error:
        reason = str(error.strerror)
    except RecursionError:
        reason = f"it is nested more than {MAX_DEPTH} deep"
    except (ValueError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:300]
    raise InputError(
        f"Cannot read {path}: {reason}. A suite has a list `tasks`, each an id or a table of env, episodes, "
        "max_steps, env_kwargs and policy."
    )


def _check_size(data: Any) -> None:
    waiting = [data]
    for _ in range(MAX_VALUES):
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        if not waiting:
            return
        if len(waiting) > MAX_VALUES:
            break
    raise ValueError(f"it may hold at most {MAX_VALUES:,} values")


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, refuses a repeated key, and stops early at deep nesting."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise RecursionError
        super().fetch_more_tokens()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen or key.value == "<<":
                raise ValueError(f"the key on line {key.start_mark.line + 1} is repeated, merged or no name")
            seen.add(key.value)
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
