"""Many slots of one robot on MuJoCo's thread pool.

This calls the C interface beneath `mujoco.batch` (mjbatch.h), because the Python class cannot run
`mj_rnePostConstraint` on the pool, without which contact forces are not those that Gymnasium observes.
"""

import ctypes
import functools
import os
import re
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from raes_gym.core.batches import Indices
from raes_gym.core.errors import InputError
from raes_gym.envs.mujoco.data import STATE_FIELDS, Array
from raes_gym.envs.mujoco.robot import Robot

# As mjbatch.h has them. The ctypes prototypes are derived from these.
DECLARATIONS = (
    "void mjb_defaultConfig(mjBatchConfig* config)",
    "mjBatch* mjb_makeBatch(const mjModel* m, int nsim, const mjBatchConfig* config, char* error, "
    "int error_sz)",
    "void mjb_deleteBatch(mjBatch* b)",
    "mjtNum* mjb_state(mjBatch* b)",
    "mjtNum* mjb_stateComponent(mjBatch* b, int component, int* size)",
    "mjWarningStat* mjb_warning(mjBatch* b)",
    "void* mjb_output(mjBatch* b, const char* name, int* size, int* elemsize)",
    "const char* mjb_error(const mjBatch* b, int sim)",
    "void mjb_getData(mjBatch* b, int sim, mjData* d)",
    "int mjb_reset(mjBatch* b, const int* ids, int nid, const int* key, int stage)",
    "int mjb_forward(mjBatch* b, const int* ids, int nid, int stage)",
    "int mjb_step(mjBatch* b, const int* ids, int nid, int nstep, int stage)",
    "int mjb_apply(mjBatch* b, const int* ids, int nid, mjfBatchFunc func, void* arg, int save)",
)
_TYPES = (
    "typedef void (*mjfBatchFunc)(const mjModel* m, mjData* d, int sim, void* arg);",
    "typedef struct mjBatchConfig_ { int nthread; mjtBool persistent; } mjBatchConfig;",
)
# Every forward pass computes these afresh. Any other field may keep a value from an earlier step, which in
# an MjData that slots share would be another slot's.
_ALWAYS_COMPUTED = frozenset(
    [
        "xpos",
        "xquat",
        "xmat",
        "xipos",
        "ximat",
        "xanchor",
        "xaxis",
        "geom_xpos",
        "geom_xmat",
        "site_xpos",
        "site_xmat",
        "subtree_com",
        "cdof",
        "cinert",
        "cvel",
        "ten_length",
        "ten_velocity",
        "qfrc_bias",
        "qfrc_constraint",
        "qacc",
    ]
)
_C_TYPES = {"void": None, "int": c_int, "const char*": c_char_p}  # all others are pointers
_NO_STAGE = int(mujoco.mjtStage.mjSTAGE_NONE)
_VELOCITY_STAGE = int(mujoco.mjtStage.mjSTAGE_VEL)
_ALL_STAGES = int(mujoco.mjtStage.mjSTAGE_ACC)
_FORCE_FIELDS = frozenset({"cacc", "cfrc_ext", "cfrc_int"})  # filled by mj_rnePostConstraint
_UNSTABLE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)


class _Config(ctypes.Structure):
    _fields_ = (("nthread", c_int), ("persistent", ctypes.c_bool))


def interface_is_known() -> bool:
    """Whether the installed MuJoCo's own header declares all that is called here, word for word."""
    header = Path(mujoco.__file__).parent / "include/mujoco/mjbatch.h"
    text = " ".join(re.sub("//.*", "", header.read_text()).split()) if header.is_file() else ""
    return all(each in text for each in (*_TYPES, *(f"MJAPI {each};" for each in DECLARATIONS)))


@functools.cache
def _library() -> ctypes.CDLL:
    folder = Path(mujoco.__file__).parent
    path = next(each for each in folder.iterdir() if each.name.startswith(("libmujoco.", "mujoco.dll")))
    library = ctypes.CDLL(str(path))
    for declaration in DECLARATIONS:
        kinds, names = zip(*(each.rsplit(" ", 1) for each in re.split(r"\(|, ", declaration)), strict=True)
        function = getattr(library, names[0])
        function.restype, *function.argtypes = (_C_TYPES.get(kind, c_void_p) for kind in kinds)
    return library


@functools.cache
def _profiler_clock() -> c_void_p:
    return c_void_p.in_dll(_library(), "mjcb_time")


def untimed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call with MuJoCo's profiler paused.

    The Python bindings switch it on for the whole process, and reading the clock around every stage of a
    forward pass takes a small model almost as long as its physics.
    """
    clock = _profiler_clock()
    running, clock.value = clock.value, None
    try:
        return function(*arguments)
    finally:
        if running:  # else another thread's batch has paused it, and will put it back
            clock.value = running


class BatchPhysics:
    """The `Physics` of many slots. Its arrays lie in MuJoCo's memory and must not outlive it."""

    def __init__(self, robot: Robot, model: Any, num_slots: int, threads: int) -> None:
        self._lib = _library()
        self._frame_skip = robot.frame_skip
        self._stage = _VELOCITY_STAGE if robot.reads_are_current else _NO_STAGE
        self._reads_forces = not _FORCE_FIELDS.isdisjoint(robot.reads)
        # An MjData for each thread stays in the cache, so slots get their own only where it must last.
        self._persistent = bool(
            not _ALWAYS_COMPUTED.issuperset(robot.reads)
            or robot.reads_are_current
            or robot.render_mode
            or model.nplugin
            or model.nhistory
            or model.opt.enableflags
        )
        error = ctypes.create_string_buffer(1000)
        config = _Config()
        self._lib.mjb_defaultConfig(byref(config))
        config.nthread, config.persistent = threads, self._persistent
        self._batch = self._lib.mjb_makeBatch(model._address, num_slots, byref(config), error, len(error))
        if not self._batch:
            raise InputError(f"MuJoCo cannot batch this model: {error.value.decode()}")
        self._process = os.getpid()
        deletion = weakref.finalize(self, _delete, self._batch, self._process)
        deletion.atexit = False  # exit hooks may still step
        width = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
        self._rows = _view(self._lib.mjb_state(self._batch), (num_slots, width), np.float64)
        self._default_row = self._rows[0].copy()
        shape = (num_slots, int(mujoco.mjtWarning.mjNWARNING), 2)
        self._warnings = _view(self._lib.mjb_warning(self._batch), shape, np.intc)
        self._no_warnings = bytes(self._warnings.nbytes)  # comparing bytes is quicker than counting
        self._instabilities = self._warnings[:, _UNSTABLE, 1]
        self.state = {name: self._state_field(name, robot.data) for name in STATE_FIELDS}
        self.state |= robot.fresh_memory(num_slots)
        self.computed = {name: self._computed_field(name, robot.data) for name in robot.reads}
        self._errors: dict[int, Exception | None] = {}

    def reset(self, slots: Indices) -> None:
        if self._persistent:
            self._lib.mjb_reset(*self._select(slots), None, _NO_STAGE)
        else:
            self._rows[slots] = self._default_row
            if self._warnings.tobytes() != self._no_warnings:
                self._warnings[slots] = 0

    def forward(self, slots: Indices) -> None:
        # This pass changes no state, so it can go where nothing looks at its results.
        wanted = self.computed or self._persistent
        if wanted and untimed(self._lib.mjb_forward, *self._select(slots), _ALL_STAGES):
            raise next(iter(self._raised(slots).values()))

    def step(self, slots: Indices) -> None:
        lib, selection = self._lib, self._select(slots)
        stage = _NO_STAGE if self._reads_forces else self._stage
        if untimed(lib.mjb_step, *selection, self._frame_skip, stage):
            self._errors.update(self._raised(slots))
        if self._reads_forces:
            lib.mjb_apply(*selection, lib.mj_rnePostConstraint, None, 0)
            lib.mjb_forward(*selection, self._stage)  # also copies the computed fields out

    def take_faults(self, slots: Indices) -> dict[int, Exception | None]:
        """The rows of the last step in which MuJoCo raised, or went unstable and reset itself (None)."""
        faults, self._errors = self._errors, {}
        if self._warnings.tobytes() != self._no_warnings:
            unstable = np.flatnonzero(self._instabilities[slots].any(axis=1)).tolist()
            return dict.fromkeys(unstable) | faults
        return faults

    def copy_slot(self, slot: int, data: Any) -> None:
        self._lib.mjb_getData(self._batch, slot, data._address)

    def _select(self, slots: Indices) -> tuple[int, bytes, int]:
        if os.getpid() != self._process:
            raise InputError("A forked process lacks this env's threads. Call make_vec in that process.")
        return self._batch, slots.astype(np.intc).tobytes(), len(slots)

    def _raised(self, slots: Indices) -> dict[int, Exception]:
        messages = (self._lib.mjb_error(self._batch, slot).decode() for slot in slots.tolist())
        return {row: mujoco.FatalError(message) for row, message in enumerate(messages) if message}

    def _state_field(self, name: str, template: Any) -> Array:
        size = c_int()
        part = int(getattr(mujoco.mjtState, STATE_FIELDS[name]))
        address = self._lib.mjb_stateComponent(self._batch, part, byref(size))
        first = (address - self._rows.ctypes.data) // self._rows.itemsize
        columns = self._rows[:, first : first + size.value]
        return columns.reshape(len(columns), *np.shape(getattr(template, name)))

    def _computed_field(self, name: str, template: Any) -> Array:
        field = getattr(template, name)
        shape = (len(self._rows), *field.shape)
        if not field.size:
            return np.empty(shape, field.dtype)
        size = c_int()
        address = self._lib.mjb_output(self._batch, name.encode(), byref(size), None)
        if not address or size.value != field.size:
            raise InputError(f"`reads` lists {name!r}, which mujoco.batch cannot copy out. Remove it.")
        return _view(address, shape, field.dtype)


def _delete(batch: int, process: int) -> None:
    if os.getpid() == process:  # a forked child would wait for threads that it does not have
        _library().mjb_deleteBatch(batch)


def _view(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    memory = (ctypes.c_byte * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)
