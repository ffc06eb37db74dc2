"""Feeds a recorder with batches."""

from typing import Any

from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.core.infos import Infos, info_of_row
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.digest import raw_bytes
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import OBSERVATIONS
from raes_gym.wrappers.faults import misfit


def log_batch(
    recorder: Recorder,
    slots: Indices,
    observations: Any,
    infos: Infos,
    texts: Texts,
    acted: NDArray[Any] | None = None,
) -> None:
    """Append a row to each slot's episode: row zero, or a step if `acted` holds its action and reward."""
    task = recorder.task
    try:
        observed = task.codecs[OBSERVATIONS].pack_batch(observations, len(slots), texts)
    except MALFORMED as error:
        raise misfit(error) from error
    noted = None
    if task.info_keys:
        noted = recorder.pack_infos(
            (info_of_row(infos, row, task.info_keys) for row in range(len(slots))), texts
        )
    keys = recorder.keys[slots].tobytes()
    recorder.log(keys, raw_bytes(observed), None if acted is None else raw_bytes(acted), noted, texts)
