"""What a robot's methods see: the fields of some slots, as arrays with a row for each."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raes_gym.core.batches import Indices
from raes_gym.core.errors import InputError

Array: TypeAlias = NDArray[Any]

# The `MjData` fields that every robot may read and write, with MuJoCo's names for them as parts of a state.
STATE_FIELDS = {
    "time": "mjSTATE_TIME",
    "qpos": "mjSTATE_QPOS",
    "qvel": "mjSTATE_QVEL",
    "act": "mjSTATE_ACT",
    "ctrl": "mjSTATE_CTRL",
    "qfrc_applied": "mjSTATE_QFRC_APPLIED",
    "xfrc_applied": "mjSTATE_XFRC_APPLIED",
    "eq_active": "mjSTATE_EQ_ACTIVE",
    "mocap_pos": "mjSTATE_MOCAP_POS",
    "mocap_quat": "mjSTATE_MOCAP_QUAT",
}


class Physics(Protocol):
    """Copies of one model. Its arrays are live, with a row for each slot."""

    state: dict[str, Array]  # STATE_FIELDS and the robot's memory
    computed: dict[str, Array]  # what the robot `reads`

    def reset(self, slots: Indices) -> None: ...

    def forward(self, slots: Indices) -> None: ...

    def step(self, slots: Indices) -> None: ...


class Data:
    """The slots that are being reset or stepped: `data.qpos` has shape (len(data), nq), and so on.

    Changes to state fields and to the robot's memory, in place or by assignment, are kept. Row i may be
    any slot, so nothing computed for one row may depend on another.
    """

    __slots__ = ("__dict__", "_physics", "_rows", "_slots", "options", "rngs")

    def __init__(
        self,
        physics: Physics,
        slots: Indices,
        rngs: Sequence[np.random.Generator],
        options: dict[str, Any] | None = None,
    ) -> None:
        self._physics = physics
        self._slots = slots
        self._rows: Any = ... if len(slots) == len(physics.state["time"]) else slots
        self.rngs = rngs  # each row's own generator, in `start`
        self.options = options  # those of `reset`, in `start`

    def __len__(self) -> int:
        return len(self._slots)

    def __getattr__(self, name: str) -> Array:
        """Python calls this only after a slow, failed search, so each name then gets a `_Field`."""
        if name not in self._physics.state and name not in self._physics.computed:
            raise AttributeError(_undeclared(name))
        setattr(Data, name, _Field(name))
        rows: Array = getattr(self, name)
        return rows

    if TYPE_CHECKING:  # any field may be set

        def __setattr__(self, name: str, value: Any) -> None: ...

    def uniform(self, low: Any, high: Any, size: int) -> Array:
        """`size` draws from each row's generator."""
        is_interval = isinstance(low, float) and isinstance(high, float) and 0 <= high - low < np.inf
        if is_interval and _scales_as_numpy_does():
            return _scaled(self._draws(np.random.Generator.random, size), low, high)
        return np.array([rng.uniform(low, high, size) for rng in self.rngs])

    def normal(self, size: int) -> Array:
        """`size` standard normal draws from each row's generator."""
        return self._draws(np.random.Generator.standard_normal, size)

    def _draws(self, draw: Callable[..., Any], size: int) -> Array:
        return np.array([draw(rng, size) for rng in self.rngs])

    def forward(self) -> None:
        """Bring the computed fields up to date with the state as it has been changed."""
        self.save()
        self._physics.forward(self._slots)

    def save(self) -> None:
        """Store the changes, and read every field afresh from now on. It is called for the robot."""
        state = self._physics.state
        for name, rows in self.__dict__.items():
            if (field := state.get(name)) is not None:
                field[self._rows] = rows
            elif name not in self._physics.computed:
                raise InputError(_undeclared(name))
        self.__dict__.clear()


class _Field:
    """Reads a field's rows, which `data` then holds until `save`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, data: Data | None, owner: type) -> Any:
        if data is None:
            return self
        name, physics = self._name, data._physics
        if (field := physics.state.get(name)) is not None:
            rows = field.copy() if data._rows is ... else field[data._slots]
        elif (field := physics.computed.get(name)) is not None:
            rows = field.take(data._slots, 0)
        else:
            raise AttributeError(_undeclared(name))
        data.__dict__[name] = rows
        return rows


def _scaled(draws: Array, low: float, high: float) -> Array:
    """What `uniform` makes of `random`'s draws. It takes longer to check its bounds than to draw."""
    return low + (high - low) * draws


@functools.cache
def _scales_as_numpy_does() -> bool:
    """A NumPy that was compiled to fuse the product and the sum rounds once, and not twice."""
    scaled = _scaled(np.random.default_rng(0).random(256), -0.1, 0.7)
    return np.array_equal(scaled, np.random.default_rng(0).uniform(-0.1, 0.7, 256))


def _undeclared(name: str) -> str:
    return (
        f"data.{name} is not declared. List a field that MuJoCo computes in the robot's `reads`, "
        "and a value of the robot's own in its `memory`."
    )
