"""A stored run as the four v1 payloads."""

import heapq
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raes_gym.envs.arm import ARM_TASKS
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import Task
from raes_gym.hosting.archetype.contract import ContractError
from raes_gym.hosting.archetype.episodes import Cameras, check_spaces, rollout_of
from raes_gym.hosting.archetype.hosted_request import HostedRequest, Trial
from raes_gym.hosting.archetype.payloads import build_payloads
from raes_gym.hosting.archetype.settings import Settings, environment_id
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.scenarios.budgets import STEPS
from raes_gym.verification.columns import max_steps_of
from raes_gym.verification.replay import restore_all

_TIME_LIMIT = "TimeLimit"


def export_archetype(
    run: StoredRun,
    directory: Path,
    advance: Callable[[int], None],
    *,
    operation_id: str | None = None,
    frames: int | None = None,
) -> None:
    """Write `request.arrow`, `trajectory.arrow`, `results.arrow` and `manifest.arrow` into `directory`.

    Args:
        operation_id: By default it is derived from the run's digest, so that equal runs give equal bytes.
        frames: Also render both cameras, this many pixels square, into `frames/`.
    """
    if run.unsealed:
        raise ContractError(f"v1 holds only complete runs, and {run.unsealed[0]}. Finish the run first.")
    cameras = None if frames is None else Cameras(Path(directory, "frames"), frames)
    trials: list[Trial] = []
    rollouts = []
    for part in run.parts:
        check_spaces(part.header.task)
    budgets = {part: _budget(run, part) for part in run.parts}
    for shares in run.episodes.by_writer:
        played = (zip(itertools.repeat(part), restore_all(part)) for part in shares)
        for part, episode in heapq.merge(*played, key=lambda each: each[1].entry.ended_in_call or 0):
            rollouts.append(rollout_of(episode, budgets[part], cameras))
            trials.append(_trial(run, part, episode, len(trials), budgets[part]))
            advance(1)
    request = HostedRequest(f"raes-gym:{run.digest}" if operation_id is None else operation_id, trials)
    build_payloads(request, rollouts).write(directory)


def _budget(run: StoredRun, part: Part) -> int:
    """The least of the step limits that the episodes were played under."""
    task = part.header.task
    limits: list[Any] = [task.bounds.limits.get(STEPS)] if task.bounds else []
    for layer in task.env.wrappers:
        if layer.name == _TIME_LIMIT and layer.kwargs:
            limits.append(layer.kwargs["max_episode_steps"])
    limits.append(max_steps_of(run.request, part))
    if not any(limits):
        raise ContractError(f"{task.name} was played with no step limit, and v1 needs one. Set max_steps.")
    return int(min(filter(None, limits)))


def _trial(run: StoredRun, part: Part, episode: Episode, number: int, budget: int) -> Trial:
    task, provenance = part.header.task, part.header.provenance
    name, arm_task = task.env.name, ARM_TASKS.get(task.env.name)
    policy_seed = run.request.trial(number).policy_seed if run.request else None
    assert episode.seed is not None
    return Trial(
        trial_id=number,
        suite="arm" if arm_task else name,
        task_id=list(ARM_TASKS).index(name) if arm_task else 0,
        seed=episode.seed,
        instruction=arm_task.instruction if arm_task else task.name,
        max_transitions=budget,
        environment_id=environment_id(name, provenance.model_digest and provenance.versions.get("mujoco")),
        policy_id=run.request.policy if run.request else "unrecorded",
        config_json=_settings(task, policy_seed).config_json,
    )


def _settings(task: Task, policy_seed: int | None) -> Settings:
    if task.env.registered and task.env.kwargs is None:
        raise ContractError(
            f"The arguments of {task.name} have no JSON form, which v1 needs. Use plain values."
        )
    only_limits = all(layer.name == _TIME_LIMIT for layer in task.env.wrappers)
    return Settings(
        env_kwargs=task.env.kwargs or {},
        wrappers=[] if only_limits else task.env.wrappers,
        scenario_digest=task.bounds.digest if task.bounds else None,
        policy_seed=policy_seed,
    )
