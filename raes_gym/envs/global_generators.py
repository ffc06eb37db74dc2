"""The global generators of NumPy, Python and PyTorch, with streams that belong to one env."""

import ctypes
import random
import sys
from typing import Any

import numpy as np

_NUMPY: Any = np.random  # its stubs lack the functions for bit generators
_TWISTER_BYTES = 625 * 4  # 624 words and a position


def _memory(address: int) -> memoryview:
    return memoryview((ctypes.c_char * _TWISTER_BYTES).from_address(address)).cast("B")


# Streams change places twice in every step. `random.getstate` and `np.random.get_state` together cost more
# than a small env's whole step, so the twisters are copied and compared where they lie.
_PYTHON: Any = vars(random)["_inst"]
_PYTHON_MEMORY = _memory(id(_PYTHON) + object.__basicsize__)


class _NumPyStream:
    """A bit generator for `np.random`, with the second normal of a pair, which changing generators drops."""

    def __init__(self, bits: Any) -> None:
        self.bits = bits
        self._memory = _memory(bits.ctypes.state_address) if type(bits) is np.random.MT19937 else None
        self._seen: bytes | None = None
        self._state_with_normal: Any = None

    def put_aside(self) -> None:
        now = None if self._memory is None else self._memory.tobytes()
        if now is None or now != self._seen or self._state_with_normal:
            state: Any = np.random.get_state(legacy=False)
            self._seen, self._state_with_normal = now, state if state["has_gauss"] else None

    def put_in_place(self) -> None:
        _NUMPY.set_bit_generator(self.bits)
        if self._state_with_normal:
            np.random.set_state(self._state_with_normal)


class OwnGlobals:
    """Inside `with`, the global generators give this object's streams. The caller's go on afterwards."""

    def __init__(self, seed: int = 0) -> None:
        self._numpy = _NumPyStream(np.random.MT19937(0))
        self._callers_numpy = self._numpy
        self._python: tuple[bytes, Any] = _PYTHON_MEMORY.tobytes(), None
        self._torch: Any = None
        self._seed: int | None = seed

    def seed(self, seed: int) -> None:
        """Takes effect at the next `with`."""
        self._seed = seed

    def __enter__(self) -> None:
        if (bits := _NUMPY.get_bit_generator()) is not self._callers_numpy.bits:
            self._callers_numpy = _NumPyStream(bits)
        self._callers_numpy.put_aside()
        self._numpy.put_in_place()
        self._exchange()
        if self._seed is not None:
            _seed_globals(self._seed)
            self._seed = None

    def __exit__(self, *_: object) -> None:
        self._numpy.put_aside()
        self._callers_numpy.put_in_place()
        self._exchange()

    def _exchange(self) -> None:
        waiting, self._python = self._python, (_PYTHON_MEMORY.tobytes(), _PYTHON.gauss_next)
        _PYTHON_MEMORY[:], _PYTHON.gauss_next = waiting
        if generator := _torch_generator():
            state, self._torch = self._torch, generator.get_state()
            if state is not None:
                generator.set_state(state)


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _seed_globals(seed: int) -> None:
    # Other numbers for each, and none that `reset(seed=)` gives the env's own generator.
    for_numpy, for_python, for_torch = np.random.SeedSequence([seed, 1]).generate_state(12).reshape(3, 4)
    np.random.seed(for_numpy)
    random.seed(for_python.tobytes())
    if generator := _torch_generator():
        generator.manual_seed(int(for_torch[0]))


def global_states() -> dict[str, Any]:
    """A value for each global generator, which changes when it is drawn from."""
    numpy: Any = np.random.get_state(legacy=False)
    states = {"numpy": (numpy["state"]["key"].tobytes(), numpy["state"]["pos"]), "random": random.getstate()}
    if generator := _torch_generator():
        states["torch"] = generator.get_state().numpy().tobytes()
    return states


def drawn_since(before: dict[str, Any]) -> list[str]:
    """The global generators that were drawn from, or seeded, since `global_states` gave `before`."""
    now = global_states()
    return [name for name, state in before.items() if now[name] != state]
