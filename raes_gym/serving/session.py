"""The evaluation behind a server: its trials in order, one at a time, each played once."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from raes_gym.core.errors import InputError
from raes_gym.core.space_json import space_to_json
from raes_gym.envs.source import EnvSource
from raes_gym.episodes.entry import episode_id
from raes_gym.episodes.recent import HELD_BYTES
from raes_gym.evaluation.shards import AcceptedRun, Attempt, claim, publishing, seal
from raes_gym.runs.provenance import Provenance
from raes_gym.serving.messages import Code, EvaluationState, Refused, StepRequest
from raes_gym.serving.served_trial import Reply, ServedTrial
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot


class Session:
    """Plays a request of one task, with one trial in each shard. One thread calls it.

    `over` is set once every attempt is published, or on a `failure` of the server's own, such as a full disk.
    """

    def __init__(
        self, accepted: AcceptedRun, attempts: Sequence[Attempt], source: EnvSource, deadline: float | None
    ) -> None:
        self.accepted = accepted
        self.episodes = len(attempts)
        self.played = 0
        self.over = threading.Event()
        self.failure: Exception | None = None
        self._attempts, self._source, self._deadline = attempts, source, deadline
        (self._planned,) = accepted.request.tasks
        # Loads raes now, which would otherwise use up the deadline of the first surface.
        self._rules = self._planned.task.records.rules
        self._begun = 0
        self._trial: ServedTrial | None = None
        self._open: ExitStack | None = None  # the env and the recorder of a trial that is not published yet
        self._due = math.inf
        self._seal_if_over()

    def evaluation(self) -> EvaluationState:
        with self._serving():
            return EvaluationState(
                observation_space=space_to_json(self._rules.observation_space),
                action_space=space_to_json(self._rules.action_space),
                episodes=self.episodes,
                deadline_seconds=self._deadline,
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
            if self._next_trial is None:
                raise Refused(Code.EVALUATION_OVER, f"All {self.episodes} trials have been played.")
            if number != self._next_trial:
                raise Refused(
                    Code.WRONG_TRIAL, f"Each trial is played once, in order. The next is {self._begun}."
                )
            return self._begin(self._attempts[number])

    def step(self, step: StepRequest) -> Reply:
        with self._serving():
            trial = self._named(step.episode_id)
            epoch = trial.slot.steps
            reply = trial.step(step)
            if trial.slot.steps > epoch:  # a repeat buys no time
                self._start_clock()
            return reply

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
        """End an episode whose decision is overdue, and publish one that has ended."""
        if not (self._trial and self._open) or self.failure:
            return
        try:
            if time.monotonic() > self._due:
                self._trial.forfeit(f"No decision came within the deadline of {self._deadline} s.")
            if not self._trial.slot.is_running:
                self._publish()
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
        return self._begun if self._begun < self.episodes else None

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

    def _begin(self, attempt: Attempt) -> Reply:
        request, planned = self.accepted.request, self._planned
        trial = request.trial(attempt.shard)
        self._trial = None
        self._open = stack = ExitStack()
        simulator = PlainSimulator([stack.enter_context(self._source.env())])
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
            raise Refused(Code.RESET_FAILED, "The env failed to reset, and the run notes why. Reset again.")
        turns = stack.enter_context(tempfile.SpooledTemporaryFile(HELD_BYTES))  # noqa: SIM115
        self._trial = ServedTrial(
            slot, episode_id(*recorder.place(0, trial.number)), opening, self._next_trial, turns
        )
        self._start_clock()
        return self._trial.latest

    def _start_clock(self) -> None:
        self._due = time.monotonic() + (self._deadline or math.inf)

    def _publish(self) -> None:
        stack, self._open = self._open, None
        assert stack
        stack.close()
        self.played += 1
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
