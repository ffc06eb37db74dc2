"""Suites: several tasks in one request, given by a name, as a list, or in a TOML or YAML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

import pydantic
import yaml

from raes_gym.core.errors import InputError
from raes_gym.core.model import Model
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.scenarios.scenario import EXAMPLE_PREFIX, is_scenario_path

_MUJOCO = (
    "Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum",
    "Pusher", "Reacher", "Swimmer", "Walker2d",
)  # fmt: skip
NAMED_SUITES = {"mujoco-v5": [f"{name}-v5" for name in _MUJOCO], "arm": list(ARM_TASKS)}
MAX_SUITE_BYTES = 2**20


class SuiteTask(Model):
    """One task. What it leaves open comes from the call."""

    env: Any
    episodes: int | None = None
    max_steps: int | None = None
    env_kwargs: dict[str, Any] = pydantic.Field(default_factory=dict)
    policy: str | None = None


def suite_of(given: Any) -> list[SuiteTask]:
    """The tasks that an env, a suite or a list of either stands for."""
    if isinstance(given, list | tuple):
        if not given:
            raise InputError("The list of envs is empty. Give at least one.")
        return [task for each in given for task in suite_of(each)]
    if isinstance(given, str) and given in NAMED_SUITES:
        return suite_of(NAMED_SUITES[given])
    return [SuiteTask(env=given)]
