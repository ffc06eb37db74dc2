"""Carries a job to another process. It is pickled on the way there, and never into a run."""

import dataclasses
import functools
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raes_gym.core.errors import InputError, RaesGymError, describe
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job, work


def pack(job: Job) -> bytes:
    """Closures, and whatever `__main__` defines, travel by value. Modules must be importable there."""
    sources = [dataclasses.replace(source, origin=_portable(source.origin)) for source in job.sources]
    # A function that makes the env may call gym.make with an id that only this process has registered.
    specs = registrations(planned.task.env.name for planned in job.accepted.request.tasks)
    try:
        payload: bytes = cloudpickle.dumps((dataclasses.replace(job, sources=sources), specs))
    except Exception as error:
        raise InputError(
            f"The policy or env cannot be sent to a worker: {describe(error)}. "
            "Open such things on first use, or evaluate in this process with workers=1."
        ) from error
    return payload


def registrations(names: Iterable[str]) -> dict[str, EnvSpec]:
    """What another process must add to Gymnasium's registry to make these envs as this one does."""
    return {name: _portable(gym.registry[name]) for name in sorted(set(names)) if name in gym.registry}


def import_path() -> str:
    """The PYTHONPATH under which a worker on this machine imports what this process can."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)


def _portable(origin: Any) -> Any:
    entry_point = origin.entry_point if isinstance(origin, EnvSpec) else None
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        return dataclasses.replace(origin, entry_point=load_env_creator(entry_point))
    return origin


@functools.lru_cache(maxsize=1)
def unpack(payload: bytes) -> Job:
    job: Job
    try:
        job, specs = cloudpickle.loads(payload)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the policy or env: {describe(error)}. Make their modules importable there."
        ) from error
    gym.registry.update(specs)
    return job


def work_remotely(payload: bytes, attempt: Attempt, threads: int) -> bool | RaesGymError:
    """`work`, with its failure as a value, since a launcher's exceptions mean that the worker was lost."""
    try:
        return work(unpack(payload), attempt, threads)
    except RaesGymError as error:
        return error
    except Exception:
        return RaesGymError(f"A worker failed on shard {attempt.shard}:\n{traceback.format_exc()}")
