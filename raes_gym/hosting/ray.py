"""The Ray launcher: a task for each shard."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from raes_gym.core.errors import InputError, RaesGymError, needs_extra
from raes_gym.core.workers import import_path
from raes_gym.evaluation.driver import Pool, ShardFuture
from raes_gym.evaluation.job_transfer import pack, work_remotely
from raes_gym.evaluation.shards import Attempt
from raes_gym.evaluation.worker import Job


@dataclass(frozen=True)
class OnRay:
    """What `on="ray"` stands for, with what each shard reserves.

    It uses the cluster that this process is connected to, else the one at `address` or in RAY_ADDRESS, and
    else a private one that lasts as long as the evaluation.
    """

    address: str | None = None
    num_cpus: int = 1
    num_gpus: float = 0

    @contextlib.contextmanager
    def __call__(self, job: Job, attempts: list[Attempt], workers: int | None) -> Iterator[Pool]:
        payload = pack(job)
        with self._connected(workers) as (ray, environment):
            size = workers or max(int(ray.cluster_resources().get("CPU", 0) // self.num_cpus), 1)
            # The driver offers a lost attempt again by itself, and counts the losses.
            task = ray.remote(num_cpus=self.num_cpus, num_gpus=self.num_gpus, max_retries=0)(_work)
            pool = _Tasks(size, task, (ray.put(payload), self.num_cpus, environment), {})
            try:
                yield pool
            finally:
                for reference in list(pool.running.values()):
                    ray.cancel(reference, force=True)

    @contextlib.contextmanager
    def _connected(self, workers: int | None) -> Iterator[tuple[Any, dict[str, str]]]:
        """Ray, and the variables that a task must set."""
        address = self.address or os.environ.get("RAY_ADDRESS")
        joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if joined:
            yield _ray(), {}
        elif address and address != "local":
            ray = _ray()
            try:
                ray.init(address=address)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
            with contextlib.ExitStack() as stack:
                stack.callback(ray.shutdown)
                yield ray, {}
        else:
            with private_cluster(workers and workers * self.num_cpus, self.num_gpus):
                yield _ray(), {"HOME": str(Path.home())}


def _ray() -> Any:
    with needs_extra("ray"):
        import ray
    return ray


# The second keeps it on the loopback address.
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextlib.contextmanager
def private_cluster(cpus: int | None = None, gpus: float = 0) -> Iterator[str]:
    """Starts Ray on this machine, on loopback alone, and yields its address.

    Even with usage statistics off, Ray asks cloud metadata addresses which cloud it is in, unless its home
    directory holds a cluster configuration. So it gets a home of its own.
    """
    could_join = "ray" not in sys.modules or _ray()._private.ray_constants.ENABLE_RAY_CLUSTER
    with _variables(_PRIVATE):
        ray = _ray()
    # A process goes on using the first access token that it has read, so that stays in the real home.
    ray._private.worker.ensure_token_if_auth_enabled()
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    access = {"RAY_AUTH_TOKEN_PATH": str(token)} if token.exists() else {}
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory(prefix="raes-gym-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        # Ray reads the loopback setting at import, which may be past. A real cluster may be joined later.
        constants = ray._private.ray_constants
        stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", could_join)
        constants.ENABLE_RAY_CLUSTER = False
        with _variables({**_PRIVATE, **access, "HOME": home, "PYTHONPATH": import_path()}):
            context = ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=None if gpus else 0,
                resources={"TPU": 0},
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
            )
        stack.callback(ray.shutdown)
        yield context.address_info["address"]


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@dataclass(frozen=True)
class _Tasks:
    size: int
    task: Any
    arguments: tuple[Any, ...]
    running: dict[ShardFuture, Any]

    def submit(self, attempt: Attempt) -> ShardFuture:
        reference = self.task.remote(attempt, *self.arguments)
        future: ShardFuture = reference.future()
        self.running[future] = reference
        future.add_done_callback(self.running.pop)
        return future


def _work(attempt: Attempt, payload: bytes, threads: int, environment: dict[str, str]) -> bool | RaesGymError:
    with _variables(environment):
        return work_remotely(payload, attempt, threads)
