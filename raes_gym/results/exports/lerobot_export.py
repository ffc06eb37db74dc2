"""A run as LeRobot datasets, one for each task. A frame is an observation with the action that followed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from raes_gym.core.batches import dig, leaves
from raes_gym.core.checks import whole_number
from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.mujoco.cameras import LARGEST_IMAGE, CameraRig, camera_names
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS
from raes_gym.results.exports.in_order import dataset_names, episodes_in_order, exported_spaces
from raes_gym.results.exports.lerobot_dataset import Column, LeRobotWriter
from raes_gym.results.exports.lerobot_features import ObservationFeatures, Vector, video_keys
from raes_gym.results.table import TaskTable, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.stepping.plain_simulator import mujoco_part

_ROWS_AT_ONCE = 1024
_USUAL_FPS = 30
_OUTCOMES = {"next.reward": Column("float32"), "next.done": Column("bool")}


def export_lerobot(
    run: StoredRun,
    directory: Path,
    target: Path,
    advance: Callable[[int], None],
    view: str = "participant",
    env: Env | EnvName | None = None,
    frames: int | None = None,
    successes_only: bool = False,
    state: Sequence[str] | None = None,
) -> list[str]:
    """`directory` will become `target`: the dataset itself, or the root of a suite's datasets."""
    size = None if frames is None else whole_number("frames", frames, 1, LARGEST_IMAGE)
    tables = task_tables(run, ("steps", "success"))
    names = [""] if len(tables) == 1 else dataset_names(tables)
    remarks, written = [], 0
    for table, name in zip(tables, names, strict=True):
        succeeded = table.rows["success"].fill_null(False).to_numpy()
        if not (table.column("steps") * (succeeded | (not successes_only))).any():
            continue
        dataset = _Dataset(table, directory / name, view, size, successes_only, state)
        with closing(dataset.writer):
            for episode in dataset.episodes(run, env):
                dataset.add(episode)
                advance(1)
            dataset.writer.finish()
        written += dataset.writer.episodes
        place = target / name
        remarks.append(f"Open it by LeRobotDataset({f'local/{place.name}'!r}, root={str(place)!r}).")
        remarks += dataset.remarks
    if not written:
        raise InputError(
            f"No episode of {run.store} succeeded. Export all, or a run of a better policy."
            if successes_only
            else f"No episode of {run.store} has a step, and LeRobot cannot hold one without."
        )
    if left := len(run.episodes) - written:
        remarks.append(
            f"Left out {counted(left, 'episode')} without {'success' if successes_only else 'a step'}."
        )
    return remarks


class _Dataset:
    def __init__(
        self,
        table: TaskTable,
        root: Path,
        view: str,
        size: int | None,
        successes_only: bool,
        state: Sequence[str] | None,
    ) -> None:
        self._table, self._size, self._successes_only = table, size, successes_only
        self._task = task = table.task
        self._bounded = view == "participant" and task.bounds is not None
        observed, acted = exported_spaces(task, self._bounded)
        self._features = ObservationFeatures(observed, state)
        self._action = Vector(dict(leaves(acted)), "action")
        # Under a scenario, only a camera whose whole picture the participant had may be drawn again.
        shown, whole = dict(leaves(observed)), dict(leaves(task.codecs[OBSERVATIONS].space))
        self._shown_cameras = [
            path[1] for path in shown if path[:-1] == ("images",) and shown[path] == whole.get(path)
        ]
        if size and self._bounded and not self._shown_cameras:
            raise InputError(
                f"{table.label} shows its participant no camera, and frames would show what it hides. "
                "Leave frames out, or export the view 'simulator'."
            )
        self._cameras: CameraRig | None = None
        self._has_success = table.rows["success"].null_count < len(table.rows)
        columns = {"action": self._action.column, **_OUTCOMES}
        if self._features.state:
            columns["observation.state"] = self._features.state.column
        if self._has_success:
            columns["next.success"] = Column("bool")
        rate = 1 / task.step_seconds if task.step_seconds else None
        fps = max(round(rate), 1) if rate else _USUAL_FPS
        self.remarks = []
        if rate is None or abs(rate - fps) > 1e-6:
            truth = f"has {rate:.6g} steps a second" if rate else "does not say how long a step is"
            self.remarks.append(f"{table.label} {truth}. The dataset's timestamps count {fps} a second.")
        self.writer = LeRobotWriter(root, fps, columns, task.env.name)

    def episodes(self, run: StoredRun, env: Env | EnvName | None) -> Iterator[Episode]:
        if not self._size:
            return episodes_in_order(run, self._table, env)
        is_mujoco = self._table.parts[0].header.provenance.model_digest
        overrides = {} if is_mujoco or callable(env) else {"render_mode": "rgb_array"}
        return episodes_in_order(run, self._table, env, self._draw, **overrides)

    def add(self, episode: Episode) -> None:
        if not self._wants(episode):
            return
        rows = self._rows(episode)
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            values = {key: [row[key] for row in batch] for key in batch[0]}
            self.writer.add_rows(values, values["task"])
        self.writer.end_episode(
            {"raes_gym/episode_id": episode.episode_id, "raes_gym/ending": episode.entry.ending}
        )

    def _wants(self, episode: Episode) -> bool:
        return episode.steps > 0 and (bool(episode.success) or not self._successes_only)

    def _rows(self, episode: Episode) -> Iterator[dict[str, Any]]:
        """It also writes the stored pictures as it goes, so that no batch of rows holds any."""
        features, arm_task = self._features, ARM_TASKS.get(self._task.env.name)
        task = arm_task.instruction if arm_task else self._table.label
        for step, (observation, action, reward) in enumerate(self._transitions(episode), start=1):
            if not self._size:
                for key, path in features.videos.items():
                    self.writer.add_picture(key, _in_colour(dig(observation, path)))
            yield {
                "task": task if features.instruction is None else dig(observation, features.instruction),
                "observation.state": features.state.of(observation) if features.state else None,
                "action": self._action.of(action),
                "next.reward": reward,
                "next.done": step == episode.steps,
                "next.success": step == episode.steps and bool(episode.success),
            }

    def _transitions(self, episode: Episode) -> Iterator[tuple[Any, Any, float]]:
        if self._bounded:
            turns = itertools.pairwise(episode.turns())
            return ((before.observation, after.action, after.reward) for before, after in turns)
        actions = episode.values(ACTIONS)
        if self._task.bounds:
            actions = map(self._task.rules.to_simulator, actions)
        return zip(episode.values(OBSERVATIONS), actions, episode.rewards, strict=False)

    def _draw(self, episode: Episode, env: Env) -> None:
        if self._wants(episode):
            pictures = self._pictures(env)
            for key, picture in video_keys(list(pictures), list(pictures.values())).items():
                self.writer.add_picture(key, picture)

    def _pictures(self, env: Env) -> dict[str, NDArray[np.uint8]]:
        """From the model's named cameras, as `cameras=` gives them; or else what the env renders."""
        assert self._size
        model, data = mujoco_part(env, "model"), mujoco_part(env, "data")
        if self._cameras is None and model is not None and data is not None and camera_names(model):
            names = self._shown_cameras if self._bounded else camera_names(model)
            self._cameras = CameraRig(model, names, self._size)
        if self._cameras:
            drawn = self._cameras.draw(data.qpos[None], data.mocap_pos[None], data.mocap_quat[None])
            return {name: pictures[0] for name, pictures in drawn.items()}
        if self._bounded or "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(f"{self._table.label} has no camera to draw from. Leave frames out.")
        env.unwrapped.render_mode = "rgb_array"
        picture = Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
        return {"render": np.asarray(picture.resize((self._size, self._size)))}


def _in_colour(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.broadcast_to(np.atleast_3d(picture), (*picture.shape[:2], 3))
