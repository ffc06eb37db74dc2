"""Pieces that tasks share. Each gives for a row the very bits that NumPy gives for that row alone."""

import numpy as np

from raes_gym.envs.mujoco.data import Array, Data


def add_uniform_noise(data: Data, scale: float) -> None:
    """Move every position and velocity by up to `scale`."""
    positions = data.qpos.shape[1]
    noise = data.uniform(-scale, scale, positions + data.qvel.shape[1])
    data.qpos += noise[:, :positions]
    data.qvel += noise[:, positions:]


def add_normal_velocity_noise(data: Data, scale: float) -> None:
    """Move every position by up to `scale`, and every velocity with that standard deviation."""
    data.qpos += data.uniform(-scale, scale, data.qpos.shape[1])
    data.qvel += scale * data.normal(data.qvel.shape[1])


def flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def join(*parts: Array) -> Array:
    """The parts side by side, with each row flattened."""
    return np.concatenate([part if part.ndim == 2 else flat(part) for part in parts], axis=1)


def norm(vectors: Array) -> Array:
    """The length of each row. `np.linalg.norm(axis=1)` differs from it in the last bit."""
    if (width := vectors.shape[-1]) > 2:  # Intel's BLAS rounds otherwise where a row starts off 16 bytes
        aligned = np.empty((*vectors.shape[:-1], width + -width % 4), vectors.dtype)[..., :width]
        aligned[...] = vectors
        vectors = aligned
    lengths: Array = np.sqrt(np.vecdot(vectors, vectors))
    return lengths


def sum_of_squares(values: Array) -> Array:
    """Over each row, in the dtype of the values."""
    sums: Array = np.add.reduce(np.square(values) if values.ndim == 2 else flat(np.square(values)), 1)
    return sums


def between(values: Array, bounds: tuple[float, float]) -> Array:
    """Where the values lie strictly inside the bounds."""
    low, high = bounds
    return (low < values) & (values < high)


def all_finite(data: Data) -> Array:
    """The rows whose positions and velocities are all numbers."""
    return everywhere(np.isfinite(np.concatenate((data.qpos, data.qvel), axis=1)))


def everywhere(holds: Array) -> Array:
    """The rows that are true in every column."""
    if (
        holds.size and holds.dtype == bool and 0 not in holds.tobytes()
    ):  # much quicker than reducing short rows
        return holds[:, 0].copy()
    rows: Array = np.logical_and.reduce(holds, axis=1)
    return rows
