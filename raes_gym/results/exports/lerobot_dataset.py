"""Writes LeRobot's dataset format v3.0 as a stream. LeRobot's own writer needs torch and torchvision."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import imageio_ffmpeg  # noqa: F401 (a missing extra shows before anything is written)
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from raes_gym.results.exports.feature_statistics import FeatureStatistics
from raes_gym.results.ffmpeg import frame_writer, frames_in

_PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_PLACE}.parquet", f"videos/{{video_key}}/{_PLACE}.mp4"
_EPISODES_PATH = f"meta/episodes/{_PLACE}.parquet"
_FILES_IN_A_CHUNK = 1000
# LeRobot finds a frame by a float32 time, to within 0.1 ms. So videos stay short.
_VIDEO_SECONDS, _FILE_FRAMES, _FILE_EPISODES = 300, 100_000, 500
# Colour at full resolution, as a small object is a few pixels. Key frames lie close, for reading at random.
_PIXEL_FORMAT, _QUALITY, _KEY_FRAME_GAP = "yuv444p", 15, 2
_INDICES = ("frame_index", "episode_index", "index", "task_index")
# LeRobot reads the tasks with pandas, and wants their texts as the index.
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Column(NamedTuple):
    dtype: str
    names: Sequence[str] | None = None  # one for each of its numbers; None for a single one

    @property
    def width(self) -> int:
        return len(self.names) if self.names else 1


class LeRobotWriter:
    """Give it an episode's pictures and rows in order, then `end_episode`; at last `finish` and `close`."""

    def __init__(self, root: Path, fps: int, columns: Mapping[str, Column], robot: str) -> None:
        self._root, self._fps, self._robot = root, fps, robot
        self._columns = {**columns, "timestamp": Column("float32")} | dict.fromkeys(_INDICES, Column("int64"))
        self._shapes: dict[str, tuple[int, ...]] = {}  # of each video's pictures
        self._tasks: dict[str, int] = {}
        self._statistics: dict[str, FeatureStatistics] = {}
        self._episode_statistics: dict[str, FeatureStatistics] = {}
        self._episode_tasks: dict[str, None] = {}
        self.episodes = self._frames = self._episode_start = 0
        # A data file, a file of episodes and the videos are begun and ended together.
        self._file = self._file_start = 0
        self._open_files = ExitStack()
        self._data: Any = None
        self._videos: dict[str, Any] = {}
        self._episode_rows: list[dict[str, Any]] = []

    def add_picture(self, key: str, picture: NDArray[np.uint8]) -> None:
        if key not in self._videos:
            self._shapes[key] = picture.shape
            self._videos[key] = self._new_video(key)
        self._videos[key].send(picture.tobytes())
        stride = max(1, max(picture.shape) // 24)
        self._note(key, picture[::stride, ::stride].reshape(-1, 3) / 255)

    def add_rows(self, values: Mapping[str, Any], tasks: Sequence[str]) -> None:
        count = len(tasks)
        self._episode_tasks |= dict.fromkeys(tasks)
        index = self._frames + np.arange(count)
        values = {
            **values,
            "timestamp": (index - self._episode_start) / self._fps,
            "frame_index": index - self._episode_start,
            "episode_index": [self.episodes] * count,
            "index": index,
            "task_index": [self._tasks.setdefault(task, len(self._tasks)) for task in tasks],
        }
        arrays = {}
        for key, column in self._columns.items():
            rows = np.asarray(values[key], column.dtype).reshape(count, column.width)
            self._note(key, rows)
            flat = pa.array(rows.ravel())
            arrays[key] = flat if column.width == 1 else pa.FixedSizeListArray.from_arrays(flat, column.width)
        table = pa.table(arrays)
        if self._data is None:
            self._data = self._open_files.enter_context(
                pq.ParquetWriter(self._path(_DATA_PATH), table.schema)
            )
        self._data.write_table(table)
        self._frames += count

    def end_episode(self, notes: Mapping[str, Any]) -> None:
        length = self._frames - self._episode_start
        start, end = self._episode_start - self._file_start, self._frames - self._file_start
        row = {
            "episode_index": self.episodes,
            "tasks": list(self._episode_tasks),
            "length": length,
            "dataset_from_index": self._episode_start,
            "dataset_to_index": self._frames,
            **notes,
        }
        for home in ("data", "meta/episodes", *(f"videos/{key}" for key in self._videos)):
            row |= {f"{home}/{name}": number for name, number in self._place().items()}
        for key in self._videos:
            row[f"videos/{key}/from_timestamp"] = start / self._fps
            row[f"videos/{key}/to_timestamp"] = end / self._fps
        for key, figures in self._summaries(self._episode_statistics, length).items():
            row |= {f"stats/{key}/{name}": value for name, value in figures.items()}
        self._episode_rows.append(row)
        self._episode_statistics, self._episode_tasks, self._episode_start = {}, {}, self._frames
        self.episodes += 1
        most_frames = _VIDEO_SECONDS * self._fps if self._videos else _FILE_FRAMES
        if end >= most_frames or len(self._episode_rows) == _FILE_EPISODES:
            self._end_files()

    def finish(self) -> None:
        if self._episode_rows:
            self._end_files()
        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        tasks = tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_AS_INDEX)})
        pq.write_table(tasks, self._path("meta/tasks.parquet"))
        statistics = self._summaries(self._statistics, self._frames)
        for name, document in (("info", self._info()), ("stats", statistics)):
            self._path(f"meta/{name}.json").write_text(json.dumps(document, indent=2))

    def close(self) -> None:
        self._open_files.close()

    def _end_files(self) -> None:
        self._open_files.close()
        for key in self._videos:
            written = frames_in(self._path(_VIDEO_PATH, key))
            if written != self._frames - self._file_start:
                raise OSError(f"ffmpeg wrote {written} of {self._frames - self._file_start} frames of {key}")
        pq.write_table(pa.Table.from_pylist(self._episode_rows), self._path(_EPISODES_PATH))
        self._data, self._videos, self._episode_rows = None, {}, []
        self._file, self._file_start = self._file + 1, self._frames

    def _new_video(self, key: str) -> Any:
        options = ["-crf", str(_QUALITY), "-g", str(_KEY_FRAME_GAP), "-bf", "0"]
        path, shape = self._path(_VIDEO_PATH, key), self._shapes[key]
        video = frame_writer(path, shape, self._fps, "libx264", _PIXEL_FORMAT, options)
        return self._open_files.enter_context(closing(video))

    def _note(self, key: str, rows: NDArray[Any]) -> None:
        for statistics in (self._statistics, self._episode_statistics):
            if key not in statistics:
                statistics[key] = FeatureStatistics(rows.shape[1])
            statistics[key].add(rows)

    def _summaries(self, statistics: Mapping[str, FeatureStatistics], count: int) -> dict[str, Any]:
        summaries = {}
        for key, each in statistics.items():
            shape = (3, 1, 1) if key in self._shapes else (-1,)
            figures = {name: values.reshape(shape).tolist() for name, values in each.summary().items()}
            summaries[key] = figures | {"count": [count]}
        return summaries

    def _info(self) -> dict[str, Any]:
        features: dict[str, Any] = {
            key: {"dtype": column.dtype, "shape": [column.width], "names": column.names}
            for key, column in self._columns.items()
        }
        for key, (height, width, channels) in self._shapes.items():
            stream = {"height": height, "width": width, "channels": channels, "fps": self._fps}
            stream |= {"g": _KEY_FRAME_GAP, "crf": _QUALITY}
            coding = {"video.codec": "h264", "video.pix_fmt": _PIXEL_FORMAT}
            features[key] = {
                "dtype": "video",
                "shape": [height, width, channels],
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in stream.items()}
                | coding
                | {"has_audio": False, "is_depth_map": False},
            }
        return {
            "codebase_version": "v3.0",
            "robot_type": self._robot,
            "fps": self._fps,
            "total_episodes": self.episodes,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._shapes else None,
            "features": features,
        }

    def _place(self) -> dict[str, int]:
        return dict(zip(("chunk_index", "file_index"), divmod(self._file, _FILES_IN_A_CHUNK), strict=True))

    def _path(self, pattern: str, video_key: str = "") -> Path:
        path = self._root / pattern.format(video_key=video_key, **self._place())
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
