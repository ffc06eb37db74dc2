"""The one worker function. Every launcher calls `work`, and nothing else plays a trial."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cloudpickle

from raes_gym.core.errors import InputError
from raes_gym.envs.slots import Slots
from raes_gym.envs.source import EnvSource
from raes_gym.evaluation.play import play_in_turn
from raes_gym.evaluation.play_batched import play_side_by_side
from raes_gym.evaluation.policies import Participant, one_torch_thread
from raes_gym.evaluation.protocol import Admitted, Attempt, claim, is_open, publishing
from raes_gym.runs.provenance import Provenance
from raes_gym.wrappers.faults import describe, mujoco_part
from raes_gym.wrappers.loop import EnvLoop


@dataclass(frozen=True)
class Job:
    """An admitted request with the code that plays it: an env and a participant for each of its tasks."""

    admitted: Admitted
    sources: Sequence[EnvSource]
    participants: Sequence[Participant]


def work(job: Job, attempt: Attempt, threads: int | None = None) -> None:
    """Play and publish one shard, unless that attempt was ever started. `threads` is for the batched engine.

    Each shard gets new envs, so nothing that an env remembers depends on where other shards ran. They are built
    before the claim, so a failure to build them leaves the shard absent and not unknown.
    """
    admitted, request = job.admitted, job.admitted.request
    if not is_open(admitted, attempt):
        return
    shard = request.shard(attempt.shard)
    planned, source, participant = (
        each[shard.task] for each in (request.tasks, job.sources, job.participants)
    )
    task, trials = planned.task, [request.trial(number) for number in shard.trials]
    if task.bounds:
        _ = task.rules
    with one_torch_thread():
        if participant.batched:
            with contextlib.closing(source.simulator(min(request.width, len(trials)), threads)) as simulator:
                provenance = Provenance.here(simulator.engine, simulator.model)
                if claim(admitted, attempt):
                    with publishing(admitted, attempt, provenance, simulator.num_envs) as recorder:
                        slots = Slots(simulator, task, lambda: recorder, planned.max_steps)
                        play_side_by_side(slots, participant, trials)
        else:
            with source.env() as env:
                provenance = Provenance.here(model=mujoco_part(env, "model"))
                if claim(admitted, attempt):
                    with publishing(admitted, attempt, provenance) as recorder:
                        play_in_turn(
                            EnvLoop(env, task, lambda: recorder, planned.max_steps), participant, trials
                        )
