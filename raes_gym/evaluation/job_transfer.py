"""Carries a job to another process. It is pickled on the way there, and never into a run."""

import dataclasses
import functools
import traceback

import cloudpickle

from raes_gym.core.errors import InputError, RaesGymError, describe
from raes_gym.envs.registrations import by_value, register, registrations
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job, work


def pack(job: Job) -> bytes:
    """Closures, and whatever `__main__` defines, travel by value. Modules must be importable there."""
    sources = [dataclasses.replace(source, origin=by_value(source.origin)) for source in job.sources]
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


@functools.lru_cache(maxsize=1)
def unpack(payload: bytes) -> Job:
    job: Job
    try:
        job, specs = cloudpickle.loads(payload)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the policy or env: {describe(error)}. Make their modules importable there."
        ) from error
    register(specs)
    return job


def work_remotely(payload: bytes, attempt: Attempt, threads: int) -> bool | RaesGymError:
    """`work`, with its failure as a value, since a launcher's exceptions mean that the worker was lost."""
    try:
        return work(unpack(payload), attempt, threads)
    except RaesGymError as error:
        return error
    except Exception:
        return RaesGymError(f"A worker failed on shard {attempt.shard}:\n{traceback.format_exc()}")
