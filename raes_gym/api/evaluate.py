"""`evaluate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from raes_gym.api.run import Run
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.envs.source import Env, EnvName
from raes_gym.evaluation.driver import Launcher, drive
from raes_gym.evaluation.planning import EvaluationOptions, options_among, plan_job
from raes_gym.hosting.local import on_this_machine
from raes_gym.hosting.ray import OnRay
from raes_gym.runs.request import Keep, SuccessRule
from raes_gym.runs.store import Location, TemporaryStore, open_store

MAX_WORKERS = 10_000


def evaluate(
    env: EnvName | Sequence[EnvName],
    policy: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    out: Location | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    agent: str | None = None,
    variables: Mapping[str, Any] | None = None,
    wrappers: Iterable[Callable[[Env], Env]] = (),
    max_steps: int | None = None,
    policy_id: str | None = None,
    fault_return: float | None = None,
    success: SuccessRule = "last",
    deadline: float | None = None,
    episode_deadline: float | None = None,
    tags: Mapping[str, Any] | None = None,
    keep: Keep = "all",
    info_keys: Iterable[str] = (),
    shard_size: int | None = None,
    workers: int | None = None,
    on: str | Launcher = "local",
    resume: bool = False,
    retry_unknown: bool = False,
) -> Run:
    """Play a fixed set of episodes, each at most once, and return the sealed run.

    An env or policy that raises, or an action that is refused, ends its episode and not the evaluation.
    The same call again finishes a run that was cut short.

    Args:
        env: A Gymnasium id, a scenario file, a function that makes an env or a vector env, a suite's name
            or file, or a list.
        policy: `policy(observation) -> action`, with an optional `reset(seed)`; a batched policy; "random",
            "expert", "module:name" or "file.py:name"; an SB3 model or its file; or a dict of these by task.
        episodes: Of each task. By default what its suite file says, or 100.
        seed: Each episode's seeds follow from this and its place in its task.
        out: A directory or "s3://bucket/prefix". Without it, the run lasts as long as the returned object.
        agent: Which agent of a scenario plays. `variables` are the values of the scenario's variables.
        max_steps: Truncates episodes. An env with no time limit gets 100,000.
        policy_id: Names this exact policy, so that a later call may go on with the run.
        fault_return: The return that a faulted episode earns. Without it, a run with faults has no mean.
        success: Whether an episode succeeds by its "last" step's success, or by that of "any" step.
        deadline: Seconds for each decision. Missing it ends the episode as `participant_fault`.
        episode_deadline: Seconds for all decisions of an episode together.
        tags: Labels that are stored with the run, outside its identity.
        shard_size: Episodes that are played and published together.
        workers: Shards played at once. By default, one for each core from 200,000 planned policy calls.
        on: "local", "ray", "ray:ADDRESS" or "modal"; or an `OnRay` or `OnModal`.
        resume: Vouch that a policy or env with no pinned identity is the one that began the run in `out`.
        retry_unknown: Play shards again that were started and have no result.

    Raises:
        IncompleteRun: Some shard has no result. `open_run(out)` reads those that do.
    """
    options = EvaluationOptions(**options_among(locals()))
    store = TemporaryStore() if out is None else open_store(out)
    launcher = _launcher_named(on)
    workers = None if workers is None else whole_number("workers", workers, 1, MAX_WORKERS)
    drive(plan_job(store, env, policy, options), launcher, workers, retry_unknown)
    return Run(store)


def _launcher_named(on: str | Launcher) -> Launcher:
    if on == "local":
        return on_this_machine
    if isinstance(on, str) and on.partition(":")[0] == "ray":
        return OnRay(on if on.startswith("ray://") else on.partition(":")[2] or None)
    if on == "modal":
        from raes_gym.hosting.modal import OnModal

        return OnModal()
    if not callable(on):
        raise InputError(f"on={on!r} is not one of 'local', 'ray', 'ray:ADDRESS' and 'modal'.")
    return on
