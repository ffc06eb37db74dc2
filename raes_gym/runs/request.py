"""An evaluation's request: the frozen value that fixes every trial before any is played."""

import bisect
import hashlib
import itertools
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from raes_gym.core.model import Model, json_checksum
from raes_gym.episodes.task import Task

Keep = Literal["all", "actions", "digests"]
SuccessRule = Literal["last", "any"]
Place = Literal["in_process", "apart", "served"]
MAX_EPISODES = 10**8


class PlannedTask(Model):
    task: Task
    episodes: Annotated[int, Field(ge=0, le=MAX_EPISODES)]
    max_steps: Annotated[int, Field(ge=1)] | None = None  # transitions; reset consumes none
    shard_size: Annotated[int, Field(ge=1)]


class PlannedTrial(NamedTuple):
    """One row of the request."""

    number: int  # counts through all tasks
    seed: int
    policy_seed: int


class Shard(NamedTuple):
    """Consecutive trials of one task, which are played and published together."""

    number: int
    task: int  # index into the request's tasks
    trials: range


class ParticipantRules(Model):
    """What the participant was held to, and where it ran."""

    deadline: Annotated[float, Field(gt=0)] | None = None  # seconds for each decision
    episode_deadline: Annotated[float, Field(gt=0)] | None = None  # for all decisions of an episode
    place: Place = "in_process"


class Request(Model):
    tasks: Annotated[list[PlannedTask], Field(min_length=1)]
    seed: Annotated[int, Field(ge=0)]
    policy: str  # its identity
    width: Annotated[int, Field(ge=1)]  # rows in each call of a batched policy; 1 for any other
    fault_return: float | None = None
    keep: Keep = "all"
    rules: ParticipantRules | None = None  # None in format version 1
    success: SuccessRule | None = None  # which step's success counts; None, in version 1, is "last"

    @cached_property
    def digest(self) -> str:
        return self.checksum

    @cached_property
    def name(self) -> str:
        """Starts each episode id. Participants see ids, so it omits the seed and the tasks' arguments."""
        return json_checksum([self.policy, [(each.task.name, each.episodes) for each in self.tasks]])[:8]

    @property
    def episodes(self) -> int:
        return self._first_trials[-1]

    @property
    def shard_count(self) -> int:
        return self._first_shards[-1]

    def shard(self, number: int) -> Shard:
        task = bisect.bisect_right(self._first_shards, number) - 1
        size = self.tasks[task].shard_size
        start = self._first_trials[task] + (number - self._first_shards[task]) * size
        return Shard(number, task, range(start, min(start + size, self._first_trials[task + 1])))

    def trial(self, number: int) -> PlannedTrial:
        """Its seeds depend on the run's seed and its place in its task. Neither gives the other away."""
        task = bisect.bisect_right(self._first_trials, number) - 1
        place, seeding = number - self._first_trials[task], self.tasks[task].task.env.seeding
        seed = self._seed("env", place)
        return PlannedTrial(number, seed % 2**seeding.bits if seeding else seed, self._seed("policy", place))

    def _seed(self, stream: str, place: int) -> int:
        digest = hashlib.sha256(f"raes-gym/seed/v1\0{stream}\0{self.seed}\0{place}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1

    @cached_property
    def _first_trials(self) -> list[int]:
        return [0, *itertools.accumulate(each.episodes for each in self.tasks)]

    @cached_property
    def _first_shards(self) -> list[int]:
        return [0, *itertools.accumulate(-(-each.episodes // each.shard_size) for each in self.tasks)]
