"""The evaluation behind a server: its trials in order, one at a time, each played once."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from raes_gym.core.errors import InputError
from raes_gym.core.space_json import space_to_json
from raes_gym.envs.seeding import trial_env
from raes_gym.envs.source import EnvSource
from raes_gym.episodes.entry import episode_id
from raes_gym.episodes.recent import HELD_BYTES
from raes_gym.evaluation.shards import AcceptedRun, Attempt, claim, publishing, seal
from raes_gym.runs.provenance import Provenance
from raes_gym.runs.request import ParticipantRules
from raes_gym.serving.description import describe_task
from raes_gym.serving.messages import Code, EvaluationState, Refused, StepRequest
from raes_gym.serving.served_trial import Reply, ServedTrial
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot

_FORFEIT_SECONDS = 0.2


class Session:
    """Plays a request of one task, with one trial in each shard. One thread calls it.

    `over` is set once every attempt is published, or on a `failure` of the server's own, such as a full disk.
    """

    def __init__(
        self, accepted: AcceptedRun, attempts: Sequence[Attempt], source: EnvSource, max_absence: float
    ) -> None:
        self.accepted = accepted
        self.episodes = len(attempts)
        self.played = 0
        self.over = threading.Event()
        self.failure: Exception | None = None
        self._attempts, self._source, self._max_absence = attempts, source, max_absence
        self._time_limits = accepted.request.rules or ParticipantRules()
        (self._planned,) = accepted.request.tasks
        # Loads raes now, which would otherwise use up the deadline of the first surface.
        self._rules = self._planned.task.records.rules
        self.observation_space = self._rules.observation_space
        self._description = describe_task(self._planned.task)
        self._begun = 0
        self._trial: ServedTrial | None = None
        self._open: ExitStack | None = None  # the env and the recorder of a trial that is not published yet
        self._idle_since = math.inf  # between episodes, once the participant has begun
        self._is_forfeited = False
        self._seal_if_over()

    def evaluation(self) -> EvaluationState:
        with self._serving():
            return EvaluationState(
                observation_space=space_to_json(self._rules.observation_space),
                action_space=space_to_json(self._rules.action_space),
                episodes=self.episodes,
                deadline_seconds=self._time_limits.deadline,
                episode_deadline_seconds=self._time_limits.episode_deadline,
                description=self._description,
                next_trial=self._next_trial,
                running_episode=self._trial.episode_id if self._trial and self._open else None,
            )

    def reset(self, number: int) -> Reply:
        with self._serving():
            if self._trial and self._open:
                if number == self._begun - 1 and self._trial.slot.steps == 0:
                    return self._trial.latest
                raise Refused(
                    Code.EPISODE_RUNNING,
                    f"{self._trial.episode_id} is running. Finish it, or give it up as lost: "
                    "POST /v1/abandon, or reset(options={'abandon': True}).",
                )
            if self._is_forfeited:
                raise Refused(Code.EVALUATION_OVER, f"The trials that were left are lost. {self._absence}")
            if self._next_trial is None:
                raise Refused(Code.EVALUATION_OVER, f"All {self.episodes} trials have been played.")
            if number != self._next_trial:
                raise Refused(
                    Code.WRONG_TRIAL, f"Each trial is played once, in order. The next is {self._begun}."
                )
            if (trial := self._begin()) is None:
                raise Refused(
                    Code.RESET_FAILED, "The env failed to reset, and the run notes why. Reset again."
                )
            return trial.latest

    def step(self, step: StepRequest) -> Reply:
        with self._serving():
            return self._named(step.episode_id).step(step)

    def abandon(self, name: str) -> None:
        with self._serving():
            self._named(name).forfeit("The participant abandoned the episode.")

    def participant_view(self) -> Reply:
        with self._serving():
            return self._running().participant_view()

    def action_masks(self) -> list[bool]:
        with self._serving():
            return self._running().action_masks()

    def settle(self) -> None:
        """End an episode whose decision is overdue, publish one that has ended, and forfeit the absent."""
        if self.failure:
            return
        try:
            if self._trial and self._open:
                self._trial.forfeit_if_late()
                if not self._trial.slot.is_running:
                    self._publish()
            if not self._open and time.monotonic() - self._idle_since > self._max_absence:
                self._forfeit_some()
        except Exception as error:
            self._fail(error)

    def close(self) -> None:
        """Drop a running trial. It stays unknown: its partial return may not count, nor is it a fault."""
        stack, self._open = self._open, None
        if stack:
            cut = InterruptedError()
            stack.__exit__(type(cut), cut, None)

    @property
    def _next_trial(self) -> int | None:
        return self._begun if self._begun < self.episodes and not self._is_forfeited else None

    @property
    def _absence(self) -> str:
        return f"The participant stayed away for more than {self._max_absence:g} s."

    def _named(self, name: str) -> ServedTrial:
        if self._trial is None or name != self._trial.episode_id:
            raise Refused(
                Code.WRONG_EPISODE, "That is not the current episode. Name the one of the last reset."
            )
        return self._trial

    def _running(self) -> ServedTrial:
        if self._trial is None:
            raise Refused(Code.EPISODE_OVER, "No episode is running. Reset first.")
        self._trial.require_running()
        return self._trial

    def _forfeit_some(self) -> None:
        """For a moment only, so that the server still answers and can be closed."""
        until = time.monotonic() + _FORFEIT_SECONDS
        while self._begun < self.episodes and time.monotonic() < until:
            self._is_forfeited = True
            if trial := self._begin():
                trial.forfeit(self._absence)
                self._publish()

    def _begin(self) -> ServedTrial | None:
        """The next trial, or None if its reset failed."""
        request, planned, attempt = self.accepted.request, self._planned, self._attempts[self._begun]
        trial = request.trial(attempt.shard)
        self._trial = None
        self._open = stack = ExitStack()
        simulator = PlainSimulator([stack.enter_context(trial_env(self._source.env, planned.task.env))])
        if not claim(self.accepted, attempt):
            raise InputError(
                f"Another process is playing {self.accepted.store}. Serve a run from one at a time."
            )
        self._begun += 1
        provenance = Provenance.here(simulator.engine, simulator.model, planned.task.env)
        recorder = stack.enter_context(publishing(self.accepted, attempt, provenance))
        slot = SingleSlot(planned.task, simulator, lambda: recorder, planned.max_steps)
        opening = slot.reset_env(trial.seed, trial=trial.number)
        if not slot.is_running:
            self._publish()
            return None
        turns = stack.enter_context(tempfile.SpooledTemporaryFile(HELD_BYTES))  # noqa: SIM115
        name = episode_id(*recorder.place(0, trial.number))
        self._trial = ServedTrial(slot, name, opening, self._next_trial, turns, self._time_limits)
        return self._trial

    def _publish(self) -> None:
        stack, self._open = self._open, None
        assert stack
        stack.close()
        self.played += 1
        if not self._is_forfeited:
            self._idle_since = time.monotonic()
        self._seal_if_over()

    def _seal_if_over(self) -> None:
        if self.played == self.episodes:
            seal(self.accepted)
            self.over.set()

    def _fail(self, error: Exception) -> None:
        self.failure = error
        self.over.set()

    @contextmanager
    def _serving(self) -> Iterator[None]:
        """Around each request. So an episode is on the disk before the participant hears that it ended."""
        self.settle()
        self._require_health()
        try:
            yield
        except Refused:
            raise
        except Exception as error:
            self._fail(error)
        finally:
            self.settle()
            self._require_health()

    def _require_health(self) -> None:
        if self.failure:
            raise Refused(Code.SERVER_FAULT, "The evaluation has stopped. Its operator was told why.")
