"""A run as Minari datasets, one for each task, written by Minari's own storage."""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import h5py  # noqa: F401  Minari loads it late, and its absence is to be reported with Minari's
import minari
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from raes_gym.core.argument_json import argument_from_json
from raes_gym.core.batches import ARRAY_SPACES, Space, leaves, map_leaves, stack
from raes_gym.core.errors import InputError, NotReplayable
from raes_gym.core.space_json import CustomSpace
from raes_gym.core.wording import counted
from raes_gym.envs.rebuild import rebuild
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.entry import UNSTORABLE, Entry
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import Task
from raes_gym.results.exports.in_order import (
    dataset_names,
    entries_in_order,
    episodes_in_order,
    exported_spaces,
)
from raes_gym.results.exports.text_spaces import with_text_spaces
from raes_gym.results.table import TaskTable, task_tables
from raes_gym.runs.reader import StoredRun

Advance: TypeAlias = Callable[[int], None]

_DATASET_NAME = re.compile(r"[-\w]+-v\d+")
_LARGEST_ATTRIBUTE = 64_000  # bytes
_SPARE_BYTES = 2**26  # twice the most that HDF5 caches


def export_minari(
    run: StoredRun,
    directory: Path,
    target: Path,
    advance: Advance,
    view: str = "participant",
    env: Env | EnvName | None = None,
) -> list[str]:
    """`directory` will become `target`: the dataset itself if it is named as one, or else their root."""
    tasks = [each for each in task_tables(run, ("steps",)) if each.column("steps").any()]
    if not tasks:
        raise InputError(f"No episode of {run.store} has a step, and Minari cannot hold one without.")
    names = [""] if len(tasks) == 1 and _DATASET_NAME.fullmatch(target.name) else dataset_names(tasks)
    remarks = []
    for table, name in zip(tasks, names, strict=True):
        root, dataset_id = _identity(target / name)
        bounded = view == "participant" and table.task.bounds is not None
        storage = _write(run, table, directory / name / "data", bounded, env, advance)
        described = {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "description": f"{table.label} as its {'participant' if bounded else 'simulator'} had it.",
            "raes_gym_run_digest": run.digest,
        }
        storage.update_metadata(described | ({"algorithm_name": run.request.policy} if run.request else {}))
        remarks.append(f"With MINARI_DATASETS_PATH={root}, open it by minari.load_dataset({dataset_id!r}).")
        entries = (entry for part in table.parts for entry in part.entries() if entry.steps)
        if not bounded and (unheld := sum(not _holds_options(entry) for entry in entries)):
            remarks.append(
                f"Minari cannot hold the reset options of {counted(unheld, 'episode')}, so their seeds are "
                "left out too. Their metadata has the options as JSON, under reset_options."
            )
    if empty := len(run.episodes) - sum(int(np.count_nonzero(each.column("steps"))) for each in tasks):
        remarks.append(f"Left out {counted(empty, 'episode')} without a step, which Minari cannot hold.")
    return remarks


def _identity(dataset: Path) -> tuple[Path, str]:
    """A root, which is Minari's own if the dataset lies within it, and the path from there: the id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    if root in dataset.parents:
        dataset_id = dataset.relative_to(root).as_posix()
        if minari.dataset.minari_dataset.DATASET_ID_RE.fullmatch(dataset_id):
            return root, dataset_id
    return dataset.parent, dataset.name


def _write(
    run: StoredRun, table: TaskTable, data: Path, bounded: bool, env: Env | EnvName | None, advance: Advance
) -> Any:
    task = table.task
    observed, acted = exported_spaces(task, bounded)
    if any(isinstance(leaf, CustomSpace) for _, leaf in leaves(observed)):
        episodes = episodes_in_order(run, table, env)
        observed = with_text_spaces(observed, (_observations(each, observed, bounded) for each in episodes))
    for space in (observed, acted):
        _check_space(table.label, space)
    data.parent.mkdir(exist_ok=True)
    spec = None if bounded else _spec(task)  # under a scenario it would make an env that shows everything
    storage = MinariStorage.new(data, observed, acted, spec, "hdf5", jpeg_encoding=False)
    width = sum(codec.row.itemsize for codec in task.codecs.values())
    roomy = _while_there_is_room(
        data, episodes_in_order(run, table, env), lambda episode: 2 * width * episode.steps
    )
    storage.update_episodes(_buffer(each, observed, acted, bounded) for each in _counted(roomy, advance))
    entries = (entry for _, entry in entries_in_order(run, table) if entry.steps)
    metadata = (_metadata(entry, bounded) for entry in entries)
    storage.update_episode_metadata(_while_there_is_room(data, metadata, lambda _: 0))
    return storage


def _counted(episodes: Iterable[Episode], advance: Advance) -> Iterator[Episode]:
    for episode in episodes:
        if episode.steps:
            yield episode
        advance(1)


def _while_there_is_room(place: Path, items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[Any]:
    """HDF5 crashes the interpreter on a full disk, so stop while it can still close its file."""
    for item in items:
        if shutil.disk_usage(place).free < size_of(item) + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"Less than {_SPARE_BYTES >> 20} MiB would be left on the device")
        yield item


def _check_space(label: str, space: Space) -> None:
    for path, leaf in leaves(space):
        if not isinstance(leaf, (*ARRAY_SPACES, spaces.Text)):
            kind = leaf.name if isinstance(leaf, CustomSpace) else type(leaf).__name__
            raise InputError(f"{label} has a {kind} space, which Minari cannot hold. Export as raes.")
        if any(key in ("", ".") or "/" in str(key) for key in path):
            raise InputError(f"{label} has a key in {path} that HDF5 would take for a path. Rename that key.")


def _spec(task: Task) -> EnvSpec | None:
    """For `recover_environment()`, where the run can rebuild its env and Gymnasium can write that down."""
    try:
        env = rebuild(task.env)
        env.close()
        return env.spec if env.spec and env.spec.to_json() else None
    except (NotReplayable, TypeError, ValueError):
        return None


def _observations(episode: Episode, observed: Space, bounded: bool) -> Any:
    if not bounded:
        return episode.observations
    return stack(observed, [turn.observation for turn in episode.turns()], cast=True)


def _buffer(episode: Episode, observed: Space, acted: Space, bounded: bool) -> Any:
    task, entry = episode.task, episode.entry
    observations, actions = _observations(episode, observed, bounded), episode.actions
    rewards, infos = episode.rewards, episode.infos
    if bounded:
        rewards = rewards if task.rules.shows_reward else np.zeros_like(rewards)
        infos = {key: infos[key] for key in task.rules.visible_info_keys}
    elif task.bounds:
        actions = task.rules.to_simulator(actions)
    # With the seed, anyone could replay what was withheld. Without its options, it gives another episode.
    seed, options = (None, None) if bounded or not _holds_options(entry) else (entry.seed, _options(entry))
    last = np.arange(episode.steps) == episode.steps - 1
    return EpisodeBuffer(
        seed=seed,
        options=options,
        observations=map_leaves(_listed, observed, observations),
        actions=map_leaves(_listed, acted, actions),
        rewards=rewards,
        terminations=last & entry.terminated,
        # Minari knows two endings, and wants one of them.
        truncations=last & (entry.truncated or not entry.terminated),
        infos={key.replace("/", "%2F"): _info_column(values) for key, values in infos.items()},
    )


def _options(entry: Entry) -> Any:
    return argument_from_json(json.loads(entry.options or "null"))


def _holds_options(entry: Entry) -> bool:
    """Minari keeps those of a reset as HDF5 attributes: numbers, texts and small arrays, in dicts."""
    return entry.options != UNSTORABLE and _fits_attributes(_options(entry) or {})


def _fits_attributes(value: Any) -> bool:
    if isinstance(value, dict):
        return all(
            "/" not in key and _fits_attributes(item) and (not isinstance(item, dict) or item)
            for key, item in value.items()
        )
    texts = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(text, str) and "\0" not in text for text in texts):
        return True
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return False
    return array.dtype.kind in "biuf" and array.nbytes <= _LARGEST_ATTRIBUTE


def _listed(space: Space, column: Any) -> Any:
    return list(column) if isinstance(space, spaces.Text) else column


def _info_column(values: list[Any]) -> Any:
    """Numbers of one shape as an array, with NaN where the env gave none. Anything else as JSON texts."""
    try:
        given = np.array([value for value in values if value is not None])
    except ValueError:  # ragged
        given = np.array([], object)
    if given.dtype.kind not in "biuf" or not given.size:
        return [json.dumps(value) for value in values]
    if len(given) == len(values):
        return given
    column = np.full((len(values), *given.shape[1:]), np.nan)
    column[[value is not None for value in values]] = given
    return column


def _metadata(entry: Entry, bounded: bool) -> dict[str, str]:
    unheld = {} if bounded or _holds_options(entry) else {"reset_options": str(entry.options)}
    return {"episode_id": entry.episode_id, "ending": entry.ending, **unheld}
