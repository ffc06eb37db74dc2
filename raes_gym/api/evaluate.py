"""`evaluate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from raes_gym.api.run import Run
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.envs.source import Env, EnvName, EnvSource
from raes_gym.episodes.task import Task
from raes_gym.evaluation.driver import Launcher, Watcher, drive
from raes_gym.evaluation.planning import describe_env, plan_request, plan_task
from raes_gym.evaluation.policies.loading import LoadedPolicy, load_policy, policy_for
from raes_gym.evaluation.shards import propose
from raes_gym.evaluation.suites import SuiteTask, suite_of
from raes_gym.evaluation.worker import Job
from raes_gym.hosting.launchers import launcher_named
from raes_gym.runs.request import Keep
from raes_gym.runs.store import Location, TemporaryStore, open_store

DEFAULT_EPISODES = 100
MAX_WORKERS = 10_000


def evaluate(
    env: EnvName | Sequence[EnvName],
    policy: Any = None,
    episodes: int | None = None,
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
    on: str | Launcher = "local",
    resume: bool = False,
    retry_unknown: bool = False,
    watcher: Watcher | None = None,
) -> Run:
    """Play a fixed set of episodes, each at most once, and return the sealed run.

    An env or policy that raises, or an action that is refused, ends its episode and not the evaluation.
    The same call again finishes a run that was cut short.

    Args:
        env: A Gymnasium id, a scenario file, a function that makes an env, a suite's name or file, or a list.
        policy: `policy(observation) -> action`, with an optional `reset(seed)`; a batched policy; "random",
            "expert", "module:name" or "file.py:name"; an SB3 model or its file; or a dict of these by task.
        episodes: Of each task. By default what its suite file says, or 100.
        seed: Each episode's seeds follow from this and its place in its task.
        out: A directory or "s3://bucket/prefix". Without it, the run lasts as long as the returned object.
        max_steps: Truncates episodes. An env with no time limit gets 100,000.
        policy_id: Names this exact policy, so that a later call may go on with the run.
        fault_return: The return that a faulted episode earns. Without it, a run with faults has no mean.
        shard_size: Episodes that are played and published together.
        workers: Shards played at once. By default a job starts in this process, and spreads if it is long.
        on: "local", "ray", "ray:ADDRESS" or "modal"; or an `OnRay` or `OnModal`.
        resume: Vouch that a policy or env with no pinned identity is the one that began the run in `out`.
        retry_unknown: Play shards again that were started and have no result.
        watcher: Is told of progress.

    Raises:
        IncompleteRun: Some shard has no result. `open_run(out)` reads those that do.
    """
    store = TemporaryStore() if out is None else open_store(out)
    launcher = launcher_named(on, store)
    workers = None if workers is None else whole_number("workers", workers, 1, MAX_WORKERS)
    suite, wrappers = suite_of(env), tuple(wrappers)
    info_keys = [info_keys] if isinstance(info_keys, str) else list(info_keys)
    sources = [
        EnvSource.of(each.env, {**(each.env_kwargs or {}), **(env_kwargs or {})}, wrappers) for each in suite
    ]
    tasks, unpinned = zip(*(describe_env(source, info_keys) for source in sources), strict=True)
    participants = _participants(policy, suite, tasks, policy_id)
    width = participants[0].width
    planned = [
        plan_task(
            task,
            (each.episodes or DEFAULT_EPISODES) if episodes is None else episodes,
            each.max_steps if max_steps is None else max_steps,
            width,
            shard_size,
        )
        for task, each in zip(tasks, suite, strict=True)
    ]
    identities = [each.identity for each in participants]
    identity = identities[0] if len(set(identities)) == 1 else " + ".join(identities)
    request = plan_request(planned, identity, seed, width, fault_return, keep)
    doubt = next(filter(None, unpinned), None) if all(each.pinned for each in participants) else "the policy"
    job = Job(propose(store, request, doubt, resume=resume), sources, participants)
    drive(job, launcher, workers, retry_unknown, watcher or Watcher())
    return Run(store)


def _participants(
    policy: Any, suite: Sequence[SuiteTask], tasks: Sequence[Task], policy_id: str | None
) -> list[LoadedPolicy]:
    by_task = policy if isinstance(policy, Mapping) else dict.fromkeys((task.name for task in tasks), policy)
    loaded: dict[int, Any] = {}
    participants = []
    for each, task in zip(suite, tasks, strict=True):
        given = each.policy if by_task.get(task.name) is None else by_task[task.name]
        if given is None:
            raise InputError(f"There is no policy for {task.name}. Give one, such as --policy random.")
        if id(given) not in loaded:
            loaded[id(given)] = load_policy(given)
        participants.append(policy_for(loaded[id(given)], task, policy_id))
    if len(widths := {each.width for each in participants}) > 1:
        raise InputError(
            f"The policies of one request take batches of one width, and these have {sorted(widths)}. "
            "Evaluate them apart."
        )
    return participants
