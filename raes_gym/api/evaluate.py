"""`evaluate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from raes_gym.api.run import Run
from raes_gym.core.errors import IncompleteRun, InputError
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.evaluation.planning import describe_env, plan_request, plan_task
from raes_gym.evaluation.policies import load_policy, participant_of
from raes_gym.evaluation.protocol import admit, open_attempts, seal
from raes_gym.evaluation.suites import suite_of
from raes_gym.evaluation.worker import Job, work
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location, TemporaryStore, open_store


def evaluate(
    env: EnvName | Sequence[EnvName],
    policy: Any,
    episodes: int = 100,
    seed: int = 0,
    out: Location | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    max_steps: int | None = None,
    policy_id: str | None = None,
    fault_return: float | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    shard_size: int | None = None,
    workers: int | None = None,
    on: str = "local",
    resume: bool = False,
    retry_unknown: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Run:
    store = TemporaryStore() if out is None else open_store(out)
    policy = load_policy(policy)
    sources = [EnvSource.of(each.env, env_kwargs, wrappers) for each in suite_of(env)]
    described = [describe_env(source, info_keys) for source in sources]
    participants = [participant_of(policy, each.task, policy_id) for each in described]
    first = participants[0]
    tasks = [plan_task(each.task, episodes, max_steps, first.width, shard_size) for each in described]
    request = plan_request(tasks, first.identity, seed, first.width, fault_return, keep)
    admitted = admit(store, request, described[0].unpinned if first.pinned else "the policy", resume=resume)
    job = Job(admitted, sources, participants)
    for attempt in open_attempts(admitted, retry_unknown=retry_unknown):
        work(job, attempt)
    if not seal(admitted):
        raise IncompleteRun("; ".join(Run(store).unsealed))
    return Run(store)
