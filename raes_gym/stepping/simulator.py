"""The small protocol beneath the vector env: reset these slots, step these slots."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from raes_gym.core.batches import Indices, Space
from raes_gym.core.infos import Infos


class Opened(NamedTuple):
    """The result of a reset, with a row for each slot asked for. The caller owns the arrays."""

    observations: Any
    infos: Infos
    generators: list[Mapping[str, Any] | None]  # `bit_generator.state` before the reset; None if seeded


class Stepped(NamedTuple):
    """The result of a step, with a row for each slot asked for. The caller owns the arrays."""

    observations: Any
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: Infos
    faults: dict[int, Exception | None]  # row: what it raised, or None if unstable. Its values mean nothing.


class Simulator(Protocol):
    """Independent copies of one env, which never reset by themselves.

    `slots` is ascending and never empty. Values are batches in Gymnasium's vector layout, and actions
    arrive checked, in their own dtype. The env's own time limit applies here.
    """

    engine: str  # "mujoco.batch" or "gymnasium"
    num_envs: int
    spec: EnvSpec | None  # rebuilds one slot as a `gym.Env`, for replay
    observation_space: Space  # of one slot
    action_space: Space
    metadata: dict[str, Any]
    render_mode: str | None
    step_seconds: float | None  # simulated time per step
    model: Any  # the `mujoco.MjModel` as its file defines it, or None

    def reset(
        self, slots: Indices, seeds: Sequence[int | None], options: dict[str, Any] | None
    ) -> Opened: ...

    def step(self, slots: Indices, actions: Any) -> Stepped: ...

    def render(self) -> tuple[Any, ...]:
        """A frame of each slot."""

    def close(self) -> None: ...
