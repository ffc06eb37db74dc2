"""One trial, played a request at a time. It tells the participant what the scenario shows and no more."""

import copy
import json
import pickle
from typing import IO, Any

from raes_gym.core.argument_json import info_to_json
from raes_gym.core.codec import refusal
from raes_gym.core.errors import ActionRefused
from raes_gym.core.facts import EpisodeFacts, Turn
from raes_gym.core.space_json import MALFORMED, value_from_json, value_to_json
from raes_gym.evaluation.play import invalid_action, participant_fault
from raes_gym.serving.messages import Code, Refused, StepRequest, lost_to
from raes_gym.wrappers.loop import EnvLoop

Reply = dict[str, Any]


class ServedTrial:
    """`loop` has just been reset, and gave `opening`. `turns` is an empty file, which keeps memory flat."""

    def __init__(
        self, loop: EnvLoop, opening: tuple[Any, dict[str, Any]], next_trial: int | None, turns: IO[bytes]
    ) -> None:
        self.loop = loop
        _, self.episode_id = loop.recorder.position(0)
        self._rules = loop.task.rules
        self._next_trial = next_trial
        self._turns = turns
        self._view: tuple[int, Reply] | None = None
        self._answered: tuple[int, str, Reply | Refused] | None = None  # the latest step's epoch and action
        self.latest = self._note(None, opening[0], 0.0, False, False, opening[1])

    def step(self, step: StepRequest) -> Reply:
        action = json.dumps(step.action, sort_keys=True)
        if self._answered is None or self._answered[0] != step.decision_epoch:
            self.require_running()
            if step.decision_epoch != self.loop.steps:
                raise Refused(
                    Code.WRONG_EPOCH, f"The decision epoch is {self.loop.steps}, not {step.decision_epoch}."
                )
            self._answered = step.decision_epoch, action, self._apply(step.action)
        _, first_action, answer = self._answered
        if action != first_action:
            raise Refused(Code.CONFLICTING_ACTION, f"Epoch {step.decision_epoch} has had another action.")
        if isinstance(answer, Refused):
            raise answer.with_traceback(None)
        return answer

    def require_running(self) -> None:
        if not self.loop.running:
            raise Refused(Code.EPISODE_OVER, "The episode has ended or missed a deadline. Reset to go on.")

    def participant_view(self) -> Reply:
        if self._view is None or self._view[0] != self.loop.steps:
            self._turns.seek(0)
            turns = [pickle.load(self._turns) for _ in range(self.loop.steps + 1)]
            facts = EpisodeFacts(self.episode_id, self.loop.steps)
            surface = self.loop.task.records.decision_surface([facts], turns)
            self._view = self.loop.steps, surface.participant_view.model_dump(mode="json")
        return self._view[1]

    def action_masks(self) -> list[bool]:
        return list((self.loop.ledger or self._rules.ledger(1)).action_masks(0).tolist())

    def _apply(self, data: Any) -> Reply | Refused:
        try:
            try:
                action = value_from_json(self._rules.action_space, data)
            except MALFORMED as error:
                raise refusal(error) from None
            result = self.loop.step(copy.deepcopy(action))  # an env may change what it is given
        except ActionRefused as error:
            self.loop.end(invalid_action(error))
            return lost_to(error)
        except Exception as error:
            self.loop.end(participant_fault(error))  # unless the env raised: that has ended it already
            self.loop.recorder.pace()  # raises again if it was the recorder that failed
            # The exception's text stays in the run, as it may tell of hidden values.
            return self.latest | {"reward": 0.0, "truncated": True, "info": {}}
        self.latest = self._note(action, *result)
        return self.latest

    def _note(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any],
    ) -> Reply:
        ledger = self.loop.ledger
        exhausted = ledger.exhausted(0) if ledger else frozenset()
        pickle.dump(Turn(action, observation, float(reward), exhausted), self._turns)
        return {
            "episode_id": self.episode_id,
            "decision_epoch": self.loop.steps,
            "observation": value_to_json(self._rules.observation_space, observation, cast=True),
            "reward": info_to_json(float(reward)),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            # The implied scenario shows none of it, and some envs put their seed there.
            "info": info_to_json(info) if ledger else {},
            "next_trial": self._next_trial,
        }
