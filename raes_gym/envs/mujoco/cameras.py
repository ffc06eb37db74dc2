"""Pictures from a model's cameras. Each is a function of the pose alone, whatever was drawn before."""

import copy
import functools
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from raes_gym.core.checks import whole_number
from raes_gym.core.compiled_model import digest_of_model
from raes_gym.core.errors import InputError
from raes_gym.core.opengl import current, new_context, release
from raes_gym.envs.mujoco.data import Array

LARGEST_IMAGE = 4096
_DECORATIONS = 1000  # room in a scene beyond the model's geoms and sites, as for tendons


class CameraRig:
    """Square RGB pictures without shadows or reflections, which are most of a software renderer's work."""

    def __init__(self, model: Any, names: Sequence[str], size: int) -> None:
        known = camera_names(model)
        if isinstance(names, str) or not isinstance(names, Sequence):
            raise InputError(f"cameras must be a list of names, as in {known[:1]}, not {names!r}.")
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"The model has no camera {unknown[0]!r}. Its named cameras are {known}.")
        self.size = size = whole_number("image_size", size, 1, LARGEST_IMAGE)
        self._ids = {name: model.camera(name).id for name in names}
        self.space = spaces.Dict({name: spaces.Box(0, 255, (size, size, 3), np.uint8) for name in names})
        model = copy.copy(model)
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        model.vis.quality.shadowsize = 0
        model.mat_reflectance[:] = 0
        self._scenery = _Scenery(digest_of_model(model), model)

    def draw(self, qpos: Array, mocap_pos: Array, mocap_quat: Array) -> dict[str, Array]:
        """For each camera, a picture of each row's pose."""
        canvas = _canvas_for(self._scenery, os.getpid(), threading.get_ident())
        images = {name: np.empty((len(qpos), self.size, self.size, 3), np.uint8) for name in self._ids}
        with current(canvas.context):
            for row, pose in enumerate(zip(qpos, mocap_pos, mocap_quat, strict=True)):
                canvas.pose(*pose)
                for name, camera in self._ids.items():
                    images[name][row] = canvas.picture(camera)
        return images


def camera_names(model: Any) -> list[str]:
    return [name for camera in range(model.ncam) if (name := model.camera(camera).name)]


@dataclass(frozen=True)
class _Scenery:
    digest: str
    model: Any = field(compare=False)


class _Canvas:
    def __init__(self, model: Any) -> None:
        size = model.vis.global_.offwidth
        self._model, self._data = model, mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + _DECORATIONS)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._viewport, self._pixels = mujoco.MjrRect(0, 0, size, size), np.empty((size, size, 3), np.uint8)
        self.context = new_context(size, size)
        with current(self.context):
            self._shapes = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._shapes)
        weakref.finalize(self, release, self.context, self._shapes).atexit = False

    def pose(self, qpos: Array, mocap_pos: Array, mocap_quat: Array) -> None:
        model, data = self._model, self._data
        data.qpos, data.mocap_pos, data.mocap_quat = qpos, mocap_pos, mocap_quat
        for stage in ("kinematics", "comPos", "camlight", "flex", "tendon"):
            getattr(mujoco, f"mj_{stage}")(model, data)

    def picture(self, camera: int) -> Array:
        """A view that the next picture overwrites."""
        self._camera.fixedcamid = camera
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, everything, self._scene
        )
        mujoco.mjr_render(self._viewport, self._scene, self._shapes)
        mujoco.mjr_readPixels(self._pixels, None, self._viewport, self._shapes)
        return self._pixels[::-1]


@functools.lru_cache(maxsize=16)
def _canvas_for(scenery: _Scenery, process: int, thread: int) -> _Canvas:
    """A context costs as much as 30 pictures, so a thread's envs of one model share one."""
    return _Canvas(scenery.model)
