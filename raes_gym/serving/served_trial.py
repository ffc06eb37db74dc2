"""One trial, played a request at a time. It tells the participant what the scenario shows and no more."""

import copy
import json
import pickle
import time
from typing import IO, Any

from raes_gym.core.argument_json import info_to_json
from raes_gym.core.batches import in_arrays
from raes_gym.core.codec import refusal
from raes_gym.core.endings import Ending, Outcome, fault
from raes_gym.core.errors import ActionRefused
from raes_gym.core.facts import EpisodeFacts, Turn
from raes_gym.core.space_json import MALFORMED, value_from_json
from raes_gym.episodes.entry import TRANSCRIPT, USAGE
from raes_gym.evaluation.play import submit
from raes_gym.runs.request import ParticipantRules
from raes_gym.serving.messages import Code, Refused, StepRequest, lost_to
from raes_gym.stepping.plain_simulator import one_number
from raes_gym.stepping.single_slot import SingleSlot, Transition

Reply = dict[str, Any]

MAX_TRANSCRIPT_CHARACTERS = 2**22
_CUT = f" [The transcript has reached its limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters.]"


class ServedTrial:
    """`slot` has just been reset, and gave `opening`. `turns` is an empty file, which keeps memory flat."""

    def __init__(
        self,
        slot: SingleSlot,
        episode_id: str,
        opening: tuple[Any, dict[str, Any]],
        next_trial: int | None,
        turns: IO[bytes],
        rules: ParticipantRules,
    ) -> None:
        self.slot = slot
        self.episode_id = episode_id
        self._rules = slot.task.rules
        self._next_trial = next_trial
        self._turns = turns
        self._view: tuple[int, Reply] | None = None
        self._answered: tuple[int, str, Reply | Refused] | None = None  # the latest step's epoch and action
        self.latest = self._reply(None, opening[0], 0.0, False, False, opening[1])
        self._transcript_room = MAX_TRANSCRIPT_CHARACTERS
        self._deadline, self._episode_deadline = rules.deadline, rules.episode_deadline
        self._decision_seconds = self._longest_decision = 0.0
        self.asked_at = time.monotonic()  # when the open decision became due
        slot.episodes.decision_times = lambda _: (self._decision_seconds, self._longest_decision)

    def step(self, step: StepRequest) -> Reply:
        action = json.dumps(step.action, sort_keys=True)
        if self._answered is None or self._answered[0] != step.decision_epoch:
            self.require_running()
            if step.decision_epoch != self.slot.steps:
                raise Refused(
                    Code.WRONG_EPOCH, f"The decision epoch is {self.slot.steps}, not {step.decision_epoch}."
                )
            self._charge_decision()
            self._keep_transcript(step)
            self._answered = step.decision_epoch, action, self._apply(step.action)
            self.asked_at = time.monotonic()  # a repeat buys no time
        _, first_action, answer = self._answered
        if action != first_action:
            raise Refused(Code.CONFLICTING_ACTION, f"Epoch {step.decision_epoch} has had another action.")
        if isinstance(answer, Refused):
            raise answer.with_traceback(None)
        return answer

    def require_running(self) -> None:
        if not self.slot.is_running:
            raise Refused(Code.EPISODE_OVER, "The episode has ended or missed a deadline. Reset to go on.")

    def participant_view(self) -> Reply:
        if self._view is None or self._view[0] != self.slot.steps:
            self._turns.seek(0)
            turns = [pickle.load(self._turns) for _ in range(self.slot.steps + 1)]
            facts = EpisodeFacts(self.episode_id, self.slot.steps)
            surface = self.slot.task.records.decision_surface([facts], turns)
            self._view = self.slot.steps, surface.participant_view.model_dump(mode="json")
        return self._view[1]

    def action_masks(self) -> list[bool]:
        return list(self.slot.action_masks(self.slot.all)[0].tolist())

    def forfeit(self, reason: str) -> None:
        if self.slot.is_running:
            self._charge_decision()
            self.slot.abort(self.slot.all, Outcome(Ending.PARTICIPANT_FAULT, detail=reason))

    def forfeit_if_late(self) -> None:
        waited = time.monotonic() - self.asked_at
        if self._deadline and waited > self._deadline:
            self.forfeit(f"No decision came within the deadline of {self._deadline} s.")
        elif self._episode_deadline and self._decision_seconds + waited > self._episode_deadline:
            self.forfeit(
                f"Its decisions took more than the episode's deadline of {self._episode_deadline} s."
            )

    def _charge_decision(self) -> None:
        waited = time.monotonic() - self.asked_at
        self._decision_seconds += waited
        self._longest_decision = max(self._longest_decision, waited)

    def _keep_transcript(self, step: StepRequest) -> None:
        if not (step.note or step.usage):
            return
        self.slot.empty_buffer()  # so that notes get the number of this step
        if step.note and self._transcript_room > 0:
            text = step.note[: self._transcript_room].encode(errors="replace").decode()
            self._transcript_room -= len(step.note)
            self.slot.episodes.note(0, TRANSCRIPT, text if self._transcript_room > 0 else text + _CUT)
        if step.usage:
            self.slot.episodes.note(0, USAGE, step.usage.model_dump_json())

    def _apply(self, data: Any) -> Reply | Refused:
        try:
            action = value_from_json(self._rules.action_space, data)
        except MALFORMED as error:
            refused = fault(Ending.INVALID_ACTION, refusal(error))
            self.slot.abort(self.slot.all, refused)
            result: Transition | Outcome = refused
        else:
            result = submit(self.slot, copy.deepcopy(action))  # an env may change what it is given
        if not isinstance(result, Outcome):
            self.latest = self._reply(action, *result)
            return self.latest
        if result.ending is Ending.INVALID_ACTION:
            return lost_to(ActionRefused(result.detail))
        # The exception's text stays in the run, as it may tell of hidden values.
        return self.latest | {"reward": 0.0, "truncated": True, "info": {}}

    def _reply(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any],
    ) -> Reply:
        # A copy, as envs reuse their buffers.
        observation = copy.deepcopy(in_arrays(self._rules.observation_space, observation))
        pickle.dump(Turn(action, observation, one_number(reward), self.slot.exhausted), self._turns)
        return {
            "episode_id": self.episode_id,
            "decision_epoch": self.slot.steps,
            "observation": observation,
            "reward": info_to_json(one_number(reward)),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            # The implied scenario shows none of it, and some envs put their seed there.
            "info": info_to_json(info) if self.slot.rules else {},
            "next_trial": self._next_trial,
        }
