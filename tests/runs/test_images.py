import hashlib
import io
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from PIL import Image

import raes_gym
from raes_gym import RaesVectorWrapper, RaesWrapper, open_run
from raes_gym.verification.integrity import integrity_problems
from tests.toy import Sampler, play

TRACK = Path("run/writers/0000/observations.arrows")


class Film(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, frames):
        self.frames = frames
        self.observation_space = spaces.Box(0, 255, frames[0].shape, frames[0].dtype)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.frames[0], {}

    def step(self, action):
        self.count += 1
        return self.frames[self.count], 0.0, self.count == len(self.frames) - 1, False, {}


def record(frames):
    with RaesWrapper(Film(frames), "run") as env:
        play(env)
    return open_run("run")


def slopes(count, shape=(60, 100, 3), dtype=np.uint8):
    """Each line is the one above it plus one, so differences pay."""
    first = np.random.default_rng(0).integers(0, 100, (count, 1, *shape[1:]))
    return (first + np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))).astype(dtype)


def rewrite(cells):
    Path("run/writers/0000/seal.json").unlink(missing_ok=True)
    table = pa.ipc.open_stream(TRACK.read_bytes()).read_all()
    table = table.set_column(2, table.field(2), pa.array(cells, pa.large_binary()))
    with TRACK.open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
        stream.write(table)


@pytest.mark.parametrize("shape", [(60, 100, 3), (40, 30), (3, 32, 32), (4, 20, 20, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_images_read_back_exactly_under_the_digest_of_raw_ones(shape, dtype):
    frames = slopes(70, shape, dtype)
    frames[64:] = np.random.default_rng(1).integers(0, 2, frames[64:].shape)
    run = record(frames)
    assert run.episodes[0].observations.tobytes() == frames.tobytes()
    assert run.episodes[0].entry.observations_digest == hashlib.sha256(frames.tobytes()).digest()
    assert run.verify(env=Film(frames)).ok


def test_images_beside_other_values_in_a_vector_env():
    image = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    space = spaces.Dict(a=spaces.Discrete(3), left=image, m=spaces.Box(0, 1, (1,)), right=image)
    envs = RaesVectorWrapper(gym.vector.SyncVectorEnv([lambda: Sampler(space)] * 3), "run")
    first, _ = envs.reset(seed=0)
    for _ in range(5):
        envs.step(envs.action_space.sample())
    envs.close()
    assert open_run("run").episodes[2].observations["right"][0].tolist() == first["right"][2].tolist()
    assert open_run("run").verify(env=lambda: Sampler(space)).ok


def test_rendered_frames_take_less_than_twice_their_png():
    with RaesWrapper(
        gym.wrappers.AddRenderObservation(gym.make("CartPole-v1", render_mode="rgb_array")), "run"
    ) as env:
        play(env)
    png = io.BytesIO()
    for frame in open_run("run").episodes[0].observations:
        Image.fromarray(frame).save(png, "PNG")
    assert sum(path.stat().st_size for path in Path("run").rglob("*.arrows")) < 2 * png.tell()


@pytest.mark.parametrize(
    ("frames", "differenced"), [(slopes(2), True), (np.zeros((2, 480, 640, 3), "u1"), False)]
)
def test_pyarrow_alone_reads_an_image(frames, differenced):
    record(frames)
    table = pa.ipc.open_stream(TRACK.read_bytes()).read_all()
    row, facts = table.to_pylist()[1], table.field("observation").metadata
    lines = np.frombuffer(pa.decompress(row["observation"], int(facts[b"bytes"]), "zstd"), np.uint8)
    assert row["observation#differenced"] is differenced
    if differenced:
        lines = lines.reshape(-1, int(facts[b"line_bytes"])).cumsum(axis=0, dtype=np.uint8)
    assert lines.tobytes() == frames[1].tobytes()


@pytest.mark.parametrize(
    ("unpacked", "padding", "problem"),
    [(2**20, 0, "more than 1,024 times"), (2**27, 0, "does not unpack"), (2**19, 2000, "does not unpack")],
)
def test_a_cell_that_is_too_dense_or_of_another_size_is_refused(unpacked, padding, problem):
    record(np.zeros((2, 1024, 1024), np.uint8))
    noise = np.random.default_rng(0).bytes(padding)
    rewrite([pa.compress(noise + bytes(unpacked - padding), "zstd", asbytes=True)] * 2)
    assert problem in open_run("run").verify().integrity.problems[0]
    with pytest.raises(raes_gym.DamagedRun):
        _ = open_run("run").episodes[0].observations


def test_a_long_film_in_one_batch_is_read_in_flat_memory():
    record(np.broadcast_to(np.uint8(7), (100, 1024, 1024)))
    table = pa.ipc.open_stream(TRACK.read_bytes()).read_all().combine_chunks()
    Path("run/writers/0000/seal.json").unlink()
    with TRACK.open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
        stream.write(table)
    run = open_run("run")
    tracemalloc.start()
    try:
        assert sum(int(frame[5, 5]) for frame in run.episodes[0].values("observations")) == 700
        assert not list(integrity_problems(run))
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
