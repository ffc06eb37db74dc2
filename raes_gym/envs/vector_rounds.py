"""A vector env of the user's as an evaluation plays it: in rounds of one episode for each slot.

Its slots cannot move alone. So a round resets all, and a slot that has ended is stepped on, unrecorded, until
the last has. Short episodes thus get no more weight than long ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from gymnasium.vector import AutoresetMode, VectorEnv

from raes_gym.core.batches import Indices, dig, leaves, map_leaves, take
from raes_gym.core.infos import take_infos
from raes_gym.envs.global_generators import OwnGlobals
from raes_gym.stepping.foreign_simulator import ForeignSimulator
from raes_gym.stepping.simulator import ResetResult, StepResult


class VectorRounds(ForeignSimulator):
    """`begin_round` moves the env. `reset` then only hands out its first rows."""

    repeats_resets = True

    def __init__(self, envs: VectorEnv[Any, Any, Any], info_keys: Sequence[str] = ()) -> None:
        super().__init__(envs)
        self.info_keys += info_keys
        self.mode_is_assumed = False  # if it is another, a round merely lacks its last observations
        self._all = np.arange(self.num_envs)
        self._globals = OwnGlobals()
        self._failure: Exception | None = None
        self._ended = np.zeros(self.num_envs, bool)
        self._example: Any = None  # an array of the env's, if they are not NumPy's

    def begin_round(self, seeds: Sequence[int]) -> Exception | None:
        """Gymnasium's own vector envs take a seed for each slot, and any other takes the first."""
        self._globals.seed(seeds[0])
        self._failure, self._ended = None, np.zeros(self.num_envs, bool)
        padded = [*seeds, *[0] * (self.num_envs - len(seeds))]
        try:
            with self._globals:
                super().reset(self._all, padded if self.shows_seeds else seeds[0], None)
        except Exception as error:
            self._failure = error
            return error
        first = dig(self.returned[0], next(leaves(self.observation_space))[0])
        is_foreign = hasattr(first, "__dlpack__") and not isinstance(first, np.ndarray)
        self._example = first if is_foreign else None
        return None

    def reset(self, slots: Indices, seeds: Any, options: dict[str, Any] | None) -> ResetResult:
        if self._failure:
            raise self._failure
        return self.first_rows(slots)._replace(generators=[None] * len(slots))

    def step(self, slots: Indices, actions: Any) -> StepResult:
        rows = np.zeros(self.num_envs, np.intp)  # the others repeat an action that was admitted
        rows[slots] = np.arange(len(slots))
        actions = take(self.action_space, actions, rows)
        if self._example is not None:
            actions = map_leaves(self._in_the_envs_arrays, self.action_space, actions)
        with self._globals:
            if self.autoreset_mode is AutoresetMode.DISABLED and self._ended.any():
                self.envs.reset(options={"reset_mask": self._ended})
            result = super().step(self._all, actions)
        self._ended = result.terminated | result.truncated
        return result._replace(
            observations=take(self.observation_space, result.observations, slots),
            rewards=result.rewards[slots],
            terminated=result.terminated[slots],
            truncated=result.truncated[slots],
            infos=take_infos(result.infos, slots),
        )

    def _in_the_envs_arrays(self, _: object, values: Any) -> Any:
        return array_namespace(self._example).asarray(values, device=device(self._example))
