"""What raes_gym writes into, and reads from, the two free fields of a trial: its env id and its config."""

import json
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import pydantic

from raes_gym.core.model import Model
from raes_gym.episodes.recipe import Layer, Recipe
from raes_gym.hosting.archetype.contract import ContractError
from raes_gym.hosting.archetype.hosted_request import Trial

_ENGINE = "@mujoco-"


class Settings(Model):
    """A trial's `config_json`. Every key is optional."""

    env_kwargs: dict[str, Any] = pydantic.Field(default_factory=dict)
    wrappers: list[Layer] = pydantic.Field(default_factory=list)
    scenario_digest: str | None = None
    policy_seed: pydantic.NonNegativeInt | None = None

    @classmethod
    def of(cls, trial: Trial) -> "Settings":
        try:
            return cls.model_validate_json(trial.config_json)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise ContractError(
                f"In the config_json of trial {trial.trial_id}, {first['loc'][0]!r:.80}: {first['msg']}. "
                f"raes_gym reads {', '.join(cls.model_fields)}."
            ) from None

    @property
    def config_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude_defaults=True))


def environment_id(name: str, mujoco_version: str | None) -> str:
    """MuJoCo's version is part of the id, because the same seed and actions give other bits on another."""
    return f"{name}{_ENGINE}{mujoco_version}" if mujoco_version else name


def recipe_of(trial: Trial, settings: Settings) -> Recipe:
    """The env that a trial names. Its time limit is the trial's budget, unless its wrappers name one."""
    name, _, pinned = trial.environment_id.partition(_ENGINE)
    if pinned and pinned != version("mujoco"):
        raise ContractError(
            f"Trial {trial.trial_id} asks for MuJoCo {pinned}, and {version('mujoco')} is installed. "
            f"Install that version, or ask for {name} without one."
        )
    wrappers = settings.wrappers or _own_time_limit(name, trial.max_transitions)
    return Recipe(name=name, registered=True, kwargs=settings.env_kwargs, wrappers=wrappers)


def _own_time_limit(name: str, budget: int) -> list[Layer]:
    """Where the budget is the registered limit, the env truncates by itself, as it does in an evaluation."""
    spec = gym.registry.get(name)
    return Recipe.of_spec(spec).wrappers if spec and spec.max_episode_steps == budget else []
