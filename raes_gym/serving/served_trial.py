"""One trial, played a request at a time. It tells the participant what the scenario shows and no more."""

import copy
import json
import pickle
from typing import IO, Any

from raes_gym.core.argument_json import info_to_json
from raes_gym.core.codec import refusal
from raes_gym.core.endings import Ending, Outcome, fault
from raes_gym.core.errors import ActionRefused
from raes_gym.core.facts import EpisodeFacts, Turn
from raes_gym.core.space_json import MALFORMED, value_from_json, value_to_json
from raes_gym.evaluation.play import submit
from raes_gym.serving.messages import Code, Refused, StepRequest, lost_to
from raes_gym.stepping.plain_simulator import one_number
from raes_gym.stepping.single_slot import SingleSlot, Transition

Reply = dict[str, Any]


class ServedTrial:
    """`slot` has just been reset, and gave `opening`. `turns` is an empty file, which keeps memory flat."""

    def __init__(
        self,
        slot: SingleSlot,
        episode_id: str,
        opening: tuple[Any, dict[str, Any]],
        next_trial: int | None,
        turns: IO[bytes],
    ) -> None:
        self.slot = slot
        self.episode_id = episode_id
        self._rules = slot.task.rules
        self._next_trial = next_trial
        self._turns = turns
        self._view: tuple[int, Reply] | None = None
        self._answered: tuple[int, str, Reply | Refused] | None = None  # the latest step's epoch and action
        self.latest = self._note(None, opening[0], 0.0, False, False, opening[1])

    def step(self, step: StepRequest) -> Reply:
        action = json.dumps(step.action, sort_keys=True)
        if self._answered is None or self._answered[0] != step.decision_epoch:
            self.require_running()
            if step.decision_epoch != self.slot.steps:
                raise Refused(
                    Code.WRONG_EPOCH, f"The decision epoch is {self.slot.steps}, not {step.decision_epoch}."
                )
            self._answered = step.decision_epoch, action, self._apply(step.action)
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
        self.slot.abort(self.slot.all, Outcome(Ending.PARTICIPANT_FAULT, detail=reason))

    def _apply(self, data: Any) -> Reply | Refused:
        try:
            action = value_from_json(self._rules.action_space, data)
        except MALFORMED as error:
            result: Transition | Outcome = fault(Ending.INVALID_ACTION, refusal(error))
            self.slot.abort(self.slot.all, fault(Ending.INVALID_ACTION, refusal(error)))
        else:
            result = submit(self.slot, copy.deepcopy(action))  # an env may change what it is given
        if not isinstance(result, Outcome):
            self.latest = self._note(action, *result)
            return self.latest
        if result.ending is Ending.INVALID_ACTION:
            return lost_to(ActionRefused(result.detail))
        # The exception's text stays in the run, as it may tell of hidden values.
        return self.latest | {"reward": 0.0, "truncated": True, "info": {}}

    def _note(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any],
    ) -> Reply:
        pickle.dump(Turn(action, observation, one_number(reward), self.slot.exhausted), self._turns)
        return {
            "episode_id": self.episode_id,
            "decision_epoch": self.slot.steps,
            "observation": value_to_json(self._rules.observation_space, observation, cast=True),
            "reward": info_to_json(one_number(reward)),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            # The implied scenario shows none of it, and some envs put their seed there.
            "info": info_to_json(info) if self.slot.rules else {},
            "next_trial": self._next_trial,
        }
