"""Plays trials one at a time. Whatever goes wrong in one ends that episode, and the next begins."""

import copy
import reprlib
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from raes_gym.core.batches import ARRAY_SPACES, map_leaves
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import ActionRefused, describe
from raes_gym.core.leaves import Texts
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import OBSERVATIONS
from raes_gym.evaluation.policies.loading import LoadedPolicy
from raes_gym.evaluation.policies.process_state import seed_globals
from raes_gym.runs.request import PlannedTrial
from raes_gym.wrappers.loop import EnvLoop


def play_in_turn(loop: EnvLoop, participant: LoadedPolicy, trials: Iterable[PlannedTrial]) -> None:
    act, start = participant.act, participant.reset
    masks = participant.mask_source(loop.ledger, [loop.env])
    for trial in trials:
        seed_globals(trial.policy_seed)
        try:
            observation, _ = loop.reset(trial.seed, trial=trial.number)
        except Exception as error:
            record_failed_reset(loop.recorder, 0, trial, error)
            continue
        try:
            if start:
                start(trial.policy_seed)
            while loop.running:
                action = act(observation, action_masks=masks(0)) if masks else act(observation)
                observation = _step(loop, action)
        except Exception as error:
            loop.end(participant_fault(error))
            loop.recorder.pace()  # raises again if it was the recorder that failed


def _step(loop: EnvLoop, action: Any) -> Any:
    try:
        return loop.step(action)[0]
    except ActionRefused as error:
        loop.end(invalid_action(error, f"The policy returned {reprlib.repr(action)}. "))
        return None


def participant_fault(error: Exception) -> Outcome:
    return Outcome(Ending.PARTICIPANT_FAULT, detail=describe(error))


def invalid_action(error: Exception, preface: str = "") -> Outcome:
    return Outcome(Ending.INVALID_ACTION, detail=preface + describe(error).removeprefix("ActionRefused: "))


def record_failed_reset(recorder: Recorder, slot: int, trial: PlannedTrial, error: Exception) -> None:
    """A planned trial always has an episode. This one has no steps, and a blank for its first observation."""
    recorder.pace()  # raises again if it was the recorder that failed
    codec, texts = recorder.task.codecs[OBSERVATIONS], Texts()
    observed = codec.pack(map_leaves(_blank, codec.space), texts)
    infos = recorder.pack_infos([{}], texts) if recorder.task.info_keys else None
    recorder.begin([slot], [trial.seed], [None], None, [trial.number])
    recorder.log(struct.pack("<q", recorder.keys[slot]), observed, b"", b"", infos, texts)
    recorder.end(slot, Outcome(Ending.SIMULATOR_FAULT, detail=f"reset() raised {describe(error)}"))


def _blank(space: Any) -> Any:
    if isinstance(space, ARRAY_SPACES):
        return np.zeros(space.shape or (), space.dtype) + getattr(space, "start", 0)
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()
