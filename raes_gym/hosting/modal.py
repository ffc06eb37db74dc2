"""The Modal launcher. Modal only computes: the records are in a bucket, as its Dicts expire."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from raes_gym.core.errors import InputError, needs_extra
from raes_gym.evaluation.driver import Pool, ShardFuture
from raes_gym.evaluation.job_transfer import pack, work_remotely
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job
from raes_gym.runs.store import LocalStore

DEFAULT_CONTAINERS = 16
_LONGEST_CALL_SECONDS = 24 * 3600  # Modal's default of 300 would cut shards short, and leave them unknown
# What a worker imports, and what a policy needs if this process has loaded it.
_PACKAGES = ("cloudpickle", "gymnasium[mujoco]", "mujoco", "numpy", "obstore", "pyarrow", "pydantic", "raes")
_POLICY_PACKAGES = ("torch", "stable_baselines3", "sb3_contrib")
_ONLY_HERE = re.compile(r"_(FILE|PATH|DIR|BUNDLE|PROFILE)$|^AWS_(CONTAINER|METADATA|EC2_METADATA|ROLE)_")


@dataclass(frozen=True)
class OnModal:
    """What `on="modal"` stands for. The image has this machine's versions of Python and of our dependencies.

    Args:
        packages: Further requirements for pip.
        modules: Local modules that the policy or env imports.
    """

    packages: Sequence[str] = ()
    modules: Sequence[str] = ()
    cpu: int = 1
    gpu: str | None = None

    @contextlib.contextmanager
    def __call__(self, job: Job, attempts: list[Attempt], workers: int | None) -> Iterator[Pool]:
        if isinstance(job.accepted.store, LocalStore):
            raise InputError(
                "Modal's workers cannot reach this machine's disk. Give --out s3://BUCKET/PREFIX."
            )
        modal, variables = _modal(), bucket_variables()
        size = min(workers or DEFAULT_CONTAINERS, len(attempts))
        payload, app = pack(job), modal.App("raes-gym")
        # Modal runs an input again after a preemption, whatever `retries` says. The start marker stops it.
        function = app.function(
            image=self._image(),
            secrets=[modal.Secret.from_dict(variables)],
            cpu=self.cpu,
            gpu=self.gpu,
            max_containers=size,
            retries=0,
            timeout=_LONGEST_CALL_SECONDS,
            serialized=True,
            include_source=False,
        )(work_remotely)
        try:
            with ThreadPoolExecutor(size) as callers, app.run():
                yield _Calls(size, callers, function, payload, self.cpu)
        except modal.exception.Error as error:
            raise InputError(f"Modal did not run the job: {error} (`modal setup` signs in.)") from error

    def requirements(self) -> list[str]:
        names = [*_PACKAGES, *(name for name in _POLICY_PACKAGES if name in sys.modules)]
        # Without a local label such as "+cpu", which no public index serves.
        pinned = [f"{name}=={metadata.version(name.partition('[')[0]).partition('+')[0]}" for name in names]
        return [*pinned, *self.packages]

    def _image(self) -> Any:
        image = _modal().Image.debian_slim(f"{sys.version_info.major}.{sys.version_info.minor}")
        image = image.pip_install(*self.requirements())
        image = image.add_local_python_source("raes_gym", *self.modules, ignore=["**/__pycache__"])
        # Each result notes the version of raes_gym, which is read from this file.
        about = next(file for file in metadata.files("raes-gym") or () if file.name == "METADATA")
        return image.add_local_file(Path(about.locate()), f"/root/{about}")


def bucket_variables() -> dict[str, str | None]:
    """This process's AWS_* variables, but for those that name a file or a service of this machine."""
    variables: dict[str, str | None] = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("AWS_") and not _ONLY_HERE.search(name)
    }
    if variables.keys().isdisjoint({"AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"}):
        raise InputError(
            "Modal's workers cannot use credentials that are in a file or a service of this machine. Set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; `aws configure export-credentials --format env` "
            "prints them."
        )
    return variables


def _modal() -> Any:
    with needs_extra("modal"):
        import modal
    return modal


@dataclass(frozen=True)
class _Calls:
    size: int
    callers: ThreadPoolExecutor
    function: Any
    payload: bytes
    threads: int

    def submit(self, attempt: Attempt) -> ShardFuture:
        return self.callers.submit(self.function.remote, self.payload, attempt, self.threads)
