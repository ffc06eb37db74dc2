"""Make any Gymnasium episode a verified RAES episode."""

import importlib
from typing import TYPE_CHECKING, Any

from raes_gym.core.endings import Ending
from raes_gym.core.errors import ActionRefused, RaesGymError
from raes_gym.envs.arm import register_arms

if TYPE_CHECKING:
    from raes_gym.api.evaluate import evaluate
    from raes_gym.api.report import report
    from raes_gym.api.run import Run, open_run
    from raes_gym.api.scenario import write_scenario
    from raes_gym.api.serve import serve
    from raes_gym.envs.backend import BackendEnv
    from raes_gym.envs.make import make, make_vec
    from raes_gym.envs.sb3 import make_sb3_vec
    from raes_gym.envs.target import EnvBackend
    from raes_gym.episodes.episode import Episode
    from raes_gym.evaluation.sb3 import SB3Policy
    from raes_gym.hosting.http.client import connect
    from raes_gym.wrappers.single import RaesWrapper
    from raes_gym.wrappers.vector import RaesVectorWrapper

# These load on first use, so that importing the package costs little more than importing Gymnasium.
_HOMES = {
    "BackendEnv": "envs.backend",
    "EnvBackend": "envs.target",
    "Episode": "episodes.episode",
    "RaesVectorWrapper": "wrappers.vector",
    "RaesWrapper": "wrappers.single",
    "Run": "api.run",
    "SB3Policy": "evaluation.sb3",
    "connect": "hosting.http.client",
    "evaluate": "api.evaluate",
    "make": "envs.make",
    "make_sb3_vec": "envs.sb3",
    "make_vec": "envs.make",
    "open_run": "api.run",
    "report": "api.report",
    "serve": "api.serve",
    "write_scenario": "api.scenario",
}

__all__ = [
    "ActionRefused",
    "BackendEnv",
    "Ending",
    "EnvBackend",
    "Episode",
    "RaesGymError",
    "RaesVectorWrapper",
    "RaesWrapper",
    "Run",
    "SB3Policy",
    "connect",
    "evaluate",
    "make",
    "make_sb3_vec",
    "make_vec",
    "open_run",
    "report",
    "serve",
    "write_scenario",
]

register_arms()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raes_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raes_gym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
