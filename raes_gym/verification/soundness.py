"""Refuses to hand on what a damaged run holds."""

from collections import deque
from contextlib import suppress

from raes_gym.core.errors import DamagedRun, InputError, NotStored
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.integrity import integrity_problems


def require_integrity(run: StoredRun) -> None:
    if problem := next(integrity_problems(run), None):
        raise DamagedRun(f"{run.store} is damaged: {problem} Run `raes-gym verify` for the full list.")


def sound_episode(run: StoredRun, index: int) -> tuple[Part, Episode]:
    """One episode and its part, checked against its digests at a cost that does not grow with the run."""
    try:
        part, _ = run.episodes.locate(index)
    except IndexError as error:
        raise InputError(f"{error} Episodes count from 0.") from None
    episode = run.episodes[index]
    if part.header.keep == "actions":
        part.check_file(OBSERVATIONS)  # the first observations have no digest of their own
    for track in (OBSERVATIONS, ACTIONS):
        with suppress(NotStored):
            deque(episode.pieces(track), maxlen=0)  # a track is checked when it has been read to its end
    return part, episode
