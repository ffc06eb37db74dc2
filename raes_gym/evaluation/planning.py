"""From envs, policies and options to a request. Nothing here depends on where it is played."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from raes_gym.core.checks import is_number, one_or_several, whole_number
from raes_gym.core.endings import SECONDS
from raes_gym.core.errors import InputError
from raes_gym.envs.above_view import AboveView, lift_wrappers
from raes_gym.envs.source import Env, EnvSource
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.evaluation.each_row import for_slots
from raes_gym.evaluation.env_description import describe_env as describe_env
from raes_gym.evaluation.env_description import refuse_moving_statistics
from raes_gym.evaluation.going_on import as_first_probed
from raes_gym.evaluation.going_on import standing_request as standing_request
from raes_gym.evaluation.pinning import changed_package
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy
from raes_gym.evaluation.policies.loading import load_policy, policy_for
from raes_gym.evaluation.shards import propose
from raes_gym.evaluation.suites import SuiteTask, suite_of
from raes_gym.evaluation.worker import Job
from raes_gym.runs.destination import check_keep
from raes_gym.runs.documents import RUN_KEY
from raes_gym.runs.request import (
    MAX_EPISODES,
    Keep,
    ParticipantRules,
    Place,
    PlannedTask,
    Request,
    SuccessRule,
)
from raes_gym.runs.store import Store

DEFAULT_EPISODES = 100
# For an env with no time limit of its own, where a policy that never ends an episode would run forever.
DEFAULT_MAX_STEPS = 100_000
MAX_SHARDS = 200_000  # the manifest lists them all, and must stay a document that can be read


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """What `evaluate` or `serve` was given. A new option is a field here, and a parameter of theirs."""

    episodes: int | None
    seed: int | None  # None only when served, for a secret one
    env_kwargs: Mapping[str, Any] | None
    wrappers: Iterable[Callable[[Env], Env]]
    max_steps: int | None
    policy_id: str | None
    fault_return: float | None
    keep: Keep
    info_keys: Iterable[str]
    shard_size: int | None = 1  # a server publishes each trial by itself
    resume: bool
    retry_unknown: bool
    deadline: float | None = None
    episode_deadline: float | None = None
    success: SuccessRule = "last"
    tags: Mapping[str, Any] | None = None
    agent: str | None = None
    variables: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        # A scenario takes these two from among the env's arguments.
        chosen = {name: value for name in ("agent", "variables") if (value := getattr(self, name))}
        object.__setattr__(self, "env_kwargs", {**(self.env_kwargs or {}), **chosen})
        # Each task of a suite reads these again, so an iterator would not do.
        object.__setattr__(self, "info_keys", tuple(one_or_several(self.info_keys)))
        object.__setattr__(self, "wrappers", tuple(self.wrappers))
        for name in ("deadline", "episode_deadline"):
            object.__setattr__(self, name, _seconds(name, getattr(self, name)))
        if self.success not in ("last", "any"):
            raise InputError(f"success must be 'last' or 'any', not {self.success!r:.80}.")


def _seconds(name: str, given: Any) -> float | None:
    if given is None:
        return None
    if not (is_number(given) and 0 < given < math.inf):
        raise InputError(f"The {name} must be a positive number of seconds, not {given!r:.80}.")
    return float(given)


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's arguments that are fields of `EvaluationOptions`."""
    names = [field.name for field in fields(EvaluationOptions)]
    return {name: arguments[name] for name in names if name in arguments}


def plan_job(store: Store, env: Any, policy: Any, options: EvaluationOptions) -> Job:
    """The request for an env or a suite, with the code that plays it. Nothing is written yet."""
    suite = suite_of(env)
    sources, aboves = [], []
    for each in suite:
        env_kwargs = {**(each.env_kwargs or {}), **(options.env_kwargs or {})}
        source, above = lift_wrappers(EnvSource.of(each.env, env_kwargs, options.wrappers).for_trials())
        if above:
            refuse_moving_statistics(above.wrapped())
        sources.append(source)
        aboves.append(above)
    tasks, unpinned = zip(
        *(describe_env(source, options.info_keys, options.seed or 0) for source in sources), strict=True
    )
    tasks = as_first_probed(store, tasks)
    participants = _participants(policy, suite, tasks, aboves, options.policy_id)
    width = participants[0].width
    planned = []
    for task, each in zip(tasks, suite, strict=True):
        episodes = (each.episodes or DEFAULT_EPISODES) if options.episodes is None else options.episodes
        max_steps = each.max_steps if options.max_steps is None else options.max_steps
        planned.append(plan_task(task, replace(options, episodes=episodes, max_steps=max_steps), width))
    identities = [each.identity for each in participants]
    identity = identities[0] if len(set(identities)) == 1 else " + ".join(identities)
    place: Place = "apart" if options.deadline or options.episode_deadline else "in_process"
    request = standing_request(store, plan_request(planned, identity, options, width, place))
    doubt = next(filter(None, unpinned), None) if all(each.pinned for each in participants) else "the policy"
    if doubt is None and any(aboves):
        doubt = "the wrappers above the view"
    if doubt is None and store.read(RUN_KEY):
        doubt = changed_package(store, request)
    accepted = propose(store, request, doubt, resume=options.resume, tags=options.tags)
    return Job(accepted, sources, participants)


def _participants(
    policy: Any,
    suite: Sequence[SuiteTask],
    tasks: Sequence[Task],
    aboves: Sequence[AboveView | None],
    policy_id: str | None,
) -> list[LoadedPolicy]:
    by_task = policy if isinstance(policy, Mapping) else dict.fromkeys((task.name for task in tasks), policy)
    loaded: dict[int, Any] = {}
    participants = []
    for each, task, above in zip(suite, tasks, aboves, strict=True):
        given = each.policy if by_task.get(task.name) is None else by_task[task.name]
        if given is None:
            raise InputError(f"There is no policy for {task.name}. Give one, such as --policy random.")
        if id(given) not in loaded:
            loaded[id(given)] = load_policy(given)
        participant = policy_for(loaded[id(given)], task, policy_id, above)
        if slots := task.env.vector_slots:
            spaces = task.codecs[OBSERVATIONS].space, task.codecs[ACTIONS].space
            participant = for_slots(participant, slots, *spaces)
        participants.append(participant)
    if len(widths := {each.width for each in participants}) > 1:
        raise InputError(
            f"The policies of one request take batches of one width, and these have {sorted(widths)}. "
            "Evaluate them apart."
        )
    by_object = {id(each.policy): each.local for each in participants}
    return [replace(each, local=by_object[id(each.policy)]) for each in participants]


def plan_task(task: Task, options: EvaluationOptions, width: int = 1) -> PlannedTask:
    episodes = whole_number("episodes", options.episodes, 1, MAX_EPISODES)
    max_steps, shard_size = options.max_steps, options.shard_size
    if max_steps is not None:
        max_steps = whole_number("max_steps", max_steps, 1)
    elif not _has_time_limit(task):
        max_steps = DEFAULT_MAX_STEPS
    by = task.env.seeding.by if task.env.seeding else "reset"
    if task.env.vector_slots or by == "order" or (by == "nothing" and shard_size is None):
        rounds = math.ceil(episodes / width)  # new instances could play the same episodes again
    elif shard_size is not None:
        rounds = math.ceil(whole_number("shard_size", shard_size, 1, MAX_EPISODES) / width)
    elif task.env.keeps_state:
        rounds = 1  # so each episode gets a new env, and depends on no other
    elif width == 1:
        rounds = min(math.ceil(episodes / 16), 1000)
    else:
        # A row idles once it has played its share, and longer shards waste less of the batch on that.
        rounds = min(math.ceil(episodes / width / 4), 16)
    return PlannedTask(task=task, episodes=episodes, max_steps=max_steps, shard_size=rounds * width)


def _has_time_limit(task: Task) -> bool:
    limits = task.bounds.limits if task.bounds else {}
    return (
        "steps" in limits or SECONDS in limits or any(each.name == "TimeLimit" for each in task.env.wrappers)
    )


def _refuse_to_serve(planned: PlannedTask) -> None:
    seeding, name = planned.task.env.seeding, planned.task.env.name
    if planned.task.env.vector_slots:
        raise InputError("A server plays one episode at a time. Give it a function that makes one env.")
    if seeding and seeding.by == "order" and planned.episodes > 1:
        raise InputError(
            f"A server gives each trial a new env, and no seed reaches {name}, so all trials would be one "
            "episode. Make its reset(seed=) seed it, or use evaluate."
        )
    if seeding and seeding.bits < 63 and planned.task.bounds:
        raise InputError(
            f"{name} takes seeds of only {seeding.bits} bits. A participant could try them all, "
            "and so learn what the scenario hides. Make it take 63 bits, or use evaluate."
        )


def plan_request(
    tasks: list[PlannedTask],
    policy: str,
    options: EvaluationOptions,
    width: int = 1,
    place: Place = "in_process",
) -> Request:
    check_keep(options.keep)
    fault_return = options.fault_return
    if fault_return is not None and not (
        isinstance(fault_return, numbers.Real) and math.isfinite(fault_return)
    ):
        raise InputError(f"fault_return must be a finite number, not {fault_return!r}.")
    if place == "served":
        _refuse_to_serve(tasks[0])
    request = Request(
        tasks=tasks,
        seed=whole_number("seed", options.seed, 0, 2**128 - 1),
        policy=policy,
        width=width,
        fault_return=None if fault_return is None else float(fault_return),
        keep=options.keep,
        rules=ParticipantRules(
            deadline=options.deadline, episode_deadline=options.episode_deadline, place=place
        ),
        success=options.success,
    )
    if request.shard_count > MAX_SHARDS:
        raise InputError(
            f"The request has {request.shard_count:,} shards, and may have {MAX_SHARDS:,}. "
            "Ask for fewer episodes, or a larger shard_size."
        )
    return request
