"""Feeds a recorder with batches."""

from typing import Any

from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.core.infos import Infos, info_of_row
from raes_gym.core.leaves import Texts
from raes_gym.core.space_json import MALFORMED
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import OBSERVATIONS
from raes_gym.wrappers.faults import misfit


def log_batch(
    recorder: Recorder,
    slots: Indices,
    observations: Any,
    infos: Infos,
    texts: Texts,
    stepped: Indices | None = None,
    acted: NDArray[Any] | None = None,
) -> None:
    """Append a row to each slot's episode: a step for those in `stepped`, and row zero for the others."""
    task = recorder.task
    try:
        observed = task.codecs[OBSERVATIONS].batch_bytes(observations, len(slots), texts)
    except MALFORMED as error:
        raise misfit(error) from error
    noted = None
    if task.info_keys:
        rows = (info_of_row(infos, row, task.info_keys) for row in range(len(slots)))
        noted = recorder.pack_infos(rows, texts)
    keys = recorder.keys[slots].tobytes()
    if acted is None:
        recorder.log(keys, observed, b"", b"", noted, texts)
    else:
        acting = keys if stepped is slots else recorder.keys[stepped].tobytes()
        recorder.log(keys, observed, acting, acted.tobytes(), noted, texts)
