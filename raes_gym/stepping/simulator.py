"""The small protocol beneath the machine: reset these slots, step these slots."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, Space
from raes_gym.core.errors import InputError
from raes_gym.core.infos import Infos
from raes_gym.episodes.entry import GeneratorState
from raes_gym.episodes.recipe import Recipe


class ResetResult(NamedTuple):
    """It has a row for each slot asked for. The caller owns the arrays."""

    observations: Any
    infos: Infos
    generators: Sequence[GeneratorState]  # before the reset; None if seeded


class StepResult(NamedTuple):
    """It has a row for each slot asked for. The caller owns the arrays."""

    observations: Any
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: Infos
    faults: dict[int, Exception | None]  # row: what it raised, or None if unstable. Its values mean nothing.
    lacks_last_observations: bool = False  # the rows that end an episode hold a blank


class Simulator(Protocol):
    """Independent copies of one env, which never reset by themselves.

    `slots` is ascending and never empty. Values are batches in Gymnasium's vector layout, and actions
    arrive checked. The env's own time limit applies here.
    """

    engine: str  # such as "mujoco.batch" or "gymnasium"
    num_envs: int
    recipe: Recipe
    observation_space: Space  # of one slot
    action_space: Space
    metadata: dict[str, Any]
    render_mode: str | None
    step_seconds: float | None  # simulated time per step
    model: Any  # the `mujoco.MjModel` as its file defines it, or None
    has_masks: bool  # whether the env has an `action_masks` of its own
    repeats_resets: bool  # whether a reset that failed may be tried again, as it has no other effect

    @property
    def spec(self) -> EnvSpec | None: ...

    @property
    def slot_recipes(self) -> Mapping[int, Recipe]:
        """Those that differ from `recipe`."""

    @property
    def array_form(self) -> str | None:
        """That of its observations, once it was reset, if the env works in another library than NumPy."""

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> ResetResult: ...

    def step(self, slots: Indices, actions: Any) -> StepResult: ...

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        """An attribute or method of each slot's env, found through its wrappers, or `AttributeError`."""

    def set_attr(self, name: str, slots: Sequence[int], values: Sequence[Any]) -> None: ...

    def wrappers(self, slot: int) -> list[Any]:
        """The wrappers of a slot's env that are within reach, outermost first."""

    def render(self) -> tuple[Any, ...]:
        """A frame of each slot."""

    def close(self) -> None: ...


def misfit(error: Exception) -> InputError:
    """What is raised when a codec finds an observation malformed."""
    reason = f"the observation lacks the key {error}" if isinstance(error, KeyError) else error
    return InputError(
        f"The env returned a value that does not fit its own spaces: {reason}. "
        "Correct its observation_space, or what it returns."
    )
