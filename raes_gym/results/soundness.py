"""Refuses to hand on what a damaged run holds."""

import hashlib

from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.runs.integrity import integrity_problems
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun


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
    stated = {ACTIONS: episode.entry.actions_digest, OBSERVATIONS: episode.entry.observations_digest}
    if part.header.keep == "digests":
        return part, episode
    if part.header.keep == "actions":
        part.check_file(OBSERVATIONS)  # the first observations have no digest of their own
        del stated[OBSERVATIONS]
    for track, digest in stated.items():
        hasher = hashlib.sha256()
        for piece in episode.pieces(track):
            hasher.update(raw_bytes(piece.packed))
        if hasher.digest() != digest:
            raise DamagedRun(
                f"The {track} of episode {index} in {run.store} were changed. Run `raes-gym verify`."
            )
    return part, episode
