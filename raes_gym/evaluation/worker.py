"""The one worker function. Every launcher calls `work`, and nothing else plays a shard."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raes_gym.envs.seeding import made_for_trials, trial_env
from raes_gym.envs.source import EnvSource, separate_envs
from raes_gym.envs.vector_rounds import VectorRounds
from raes_gym.episodes.recipe import Seeding
from raes_gym.episodes.task import Task
from raes_gym.evaluation.play import play
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy
from raes_gym.evaluation.policies.preparation import prepared, refuse_memory
from raes_gym.evaluation.policies.process_state import borrowed_globals
from raes_gym.evaluation.shards import AcceptedRun, Attempt, claim, is_open, publishing
from raes_gym.runs.provenance import Provenance
from raes_gym.stepping.machine import EpisodeSlots
from raes_gym.stepping.simulator import Simulator
from raes_gym.stepping.single_slot import SingleSlot


@dataclass(frozen=True)
class Job:
    """An accepted request with the code that plays it: an env and a participant for each of its tasks."""

    accepted: AcceptedRun
    sources: Sequence[EnvSource]
    participants: Sequence[LoadedPolicy]


def work(job: Job, attempt: Attempt, threads: int | None = None) -> bool:
    """Play and publish one shard. False if that attempt was ever started, or the shard has a result.

    Each shard gets new envs, so nothing that an env remembers depends on where other shards ran. They are
    built before the claim, so a failure to build them leaves the shard absent and not unknown.
    `threads` is for the batched engine.
    """
    accepted, request = job.accepted, job.accepted.request
    if not is_open(accepted, attempt):
        return False
    shard = request.shard(attempt.shard)
    source, policy = job.sources[shard.task], job.participants[shard.task]
    task, max_steps = request.tasks[shard.task].task, request.tasks[shard.task].max_steps
    trials = [request.trial(number) for number in shard.trials]
    if task.bounds:
        _ = task.rules  # compiled before the claim too
    with contextlib.ExitStack() as stack:
        stack.enter_context(borrowed_globals())
        simulator: Any = _simulator(source, task, min(request.width, len(trials)), policy.batched, threads)
        slots = simulator.num_envs
        stack.callback(simulator.close)
        has_masks = bool(task.bounds) or simulator.has_masks
        participant = stack.enter_context(prepared(policy, task, request.rules, has_masks))
        if not claim(accepted, attempt):
            return False
        provenance = Provenance.here(simulator.engine, simulator.model, task.env, policy.versions)
        with publishing(accepted, attempt, provenance, slots) as recorder:
            kind = EpisodeSlots if policy.batched else SingleSlot
            machine = kind(task, simulator, lambda: recorder, max_steps)
            if task.env.vector_slots:
                for first in range(0, len(trials), slots):
                    simulator.begin_round([trial.seed for trial in trials[first : first + slots]])
                    play(machine, participant, trials[first : first + slots])
            else:
                play(machine, participant, trials)
            refuse_memory(policy)
    return True


def _simulator(source: EnvSource, task: Task, slots: int, batched: bool, threads: int | None) -> Simulator:
    recipe, seeding = task.env, task.env.seeding or Seeding()
    if recipe.vector_slots:
        return VectorRounds(made_for_trials(source.made, recipe), task.info_keys)
    if batched and seeding == Seeding() and (engine := source.batched(slots, threads)):
        return engine
    if seeding.by == "order":  # each further instance would play the same episodes
        slots = 1
    return separate_envs(lambda: trial_env(source.env, recipe), slots)
