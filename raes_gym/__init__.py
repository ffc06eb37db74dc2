"""Make any Gymnasium episode a verified RAES episode."""

import importlib
from typing import TYPE_CHECKING, Any

from raes_gym.core.endings import Ending
from raes_gym.core.errors import (
    ActionRefused,
    DamagedRun,
    Diverged,
    EpisodeNotRunning,
    IncompleteRun,
    InputError,
    MissingExtra,
    NotReplayable,
    NotStored,
    NoVideo,
    OperationFailed,
    RaesGymError,
    ScenarioError,
    ServerUnreachable,
    StorageError,
)
from raes_gym.envs.arm import register_arms

if TYPE_CHECKING:
    from raes_gym.api.evaluate import evaluate
    from raes_gym.api.report import report
    from raes_gym.api.run import Run, open_run
    from raes_gym.api.seal import seal
    from raes_gym.api.serve import serve
    from raes_gym.api.sign import sign
    from raes_gym.api.study import study
    from raes_gym.api.write_scenario import write_scenario
    from raes_gym.core.workers import WorkerLost
    from raes_gym.envs.arm.experts import expert_for
    from raes_gym.envs.backend_env import BackendEnv
    from raes_gym.envs.env_backend import EnvBackend
    from raes_gym.envs.make import make, make_sb3_vec, make_vec
    from raes_gym.envs.mujoco.robot import Robot
    from raes_gym.episodes.episode import Episode
    from raes_gym.evaluation.policies.sb3_policy import SB3Policy
    from raes_gym.hosting.modal import OnModal
    from raes_gym.hosting.ray import OnRay
    from raes_gym.serving.client import connect
    from raes_gym.wrappers.env_wrapper import RaesWrapper
    from raes_gym.wrappers.vector_wrapper import RaesVectorWrapper

# These load on first use, so that importing the package costs little more than importing Gymnasium.
_HOMES = {
    "BackendEnv": "envs.backend_env",
    "EnvBackend": "envs.env_backend",
    "Episode": "episodes.episode",
    "OnModal": "hosting.modal",
    "OnRay": "hosting.ray",
    "RaesVectorWrapper": "wrappers.vector_wrapper",
    "RaesWrapper": "wrappers.env_wrapper",
    "Robot": "envs.mujoco.robot",
    "Run": "api.run",
    "SB3Policy": "evaluation.policies.sb3_policy",
    "WorkerLost": "core.workers",
    "connect": "serving.client",
    "evaluate": "api.evaluate",
    "expert_for": "envs.arm.experts",
    "make": "envs.make",
    "make_sb3_vec": "envs.make",
    "make_vec": "envs.make",
    "open_run": "api.run",
    "report": "api.report",
    "seal": "api.seal",
    "sign": "api.sign",
    "serve": "api.serve",
    "study": "api.study",
    "write_scenario": "api.write_scenario",
}

__all__ = [
    "ActionRefused",
    "BackendEnv",
    "DamagedRun",
    "Diverged",
    "Ending",
    "EnvBackend",
    "Episode",
    "EpisodeNotRunning",
    "IncompleteRun",
    "InputError",
    "MissingExtra",
    "NoVideo",
    "NotReplayable",
    "NotStored",
    "OnModal",
    "OnRay",
    "OperationFailed",
    "RaesGymError",
    "RaesVectorWrapper",
    "RaesWrapper",
    "Robot",
    "Run",
    "SB3Policy",
    "ScenarioError",
    "ServerUnreachable",
    "StorageError",
    "WorkerLost",
    "connect",
    "evaluate",
    "expert_for",
    "make",
    "make_sb3_vec",
    "make_vec",
    "open_run",
    "report",
    "seal",
    "serve",
    "sign",
    "study",
    "write_scenario",
]

register_arms()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raes_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raes_gym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
