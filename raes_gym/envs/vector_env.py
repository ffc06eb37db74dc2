"""The vector env that `make_vec` returns: Gymnasium's three autoreset modes over any simulator."""

import copy
import weakref
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from raes_gym.core.batches import Indices, unstack
from raes_gym.core.codec import take_actions
from raes_gym.core.errors import cannot_copy
from raes_gym.core.infos import Infos, take_infos, vector_infos
from raes_gym.stepping.machine import Moves, Slots
from raes_gym.stepping.reset_arguments import not_running, seeds_of, slots_to_reset


class RaesVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives the numbers of Gymnasium's `SyncVectorEnv`. `engine` is "mujoco.batch" or "gymnasium"."""

    def __init__(self, slots: Slots, autoreset_mode: AutoresetMode) -> None:
        simulator = slots.simulator
        self.slots = slots
        self.engine = simulator.engine
        self.num_envs = simulator.num_envs
        self.autoreset_mode = autoreset_mode
        self.metadata = {**simulator.metadata, "autoreset_mode": autoreset_mode}
        self.render_mode = simulator.render_mode
        self.spec = simulator.spec
        shown = slots.rules or simulator
        self.single_observation_space = shown.observation_space
        self.single_action_space = copy.deepcopy(shown.action_space)  # it has a generator of its own
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._all = np.arange(self.num_envs)
        self._begun = False
        weakref.finalize(self, slots.close)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        chosen, options = slots_to_reset(options, self.num_envs)
        if not self._begun and len(chosen) < self.num_envs:
            raise not_running(0)
        infos = self.slots.reset(chosen, seeds_of(seed, chosen, self.num_envs), options)
        self._begun = True
        return self.slots.observe(self._all), vector_infos(self, (chosen, infos))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """If one slot's env raises, the others still step and are recorded; then the exception is raised."""
        running = self.slots.running
        if np.count_nonzero(running) == self.num_envs:  # quicker than `all`
            moves = self.slots.step(self._all, actions)
            groups = [(moves.moved, moves.infos)]
        elif self._begun and self.autoreset_mode is AutoresetMode.NEXT_STEP:
            moving, opening = running.nonzero()[0], (~running).nonzero()[0]
            moves = self.slots.step(
                moving, take_actions(self.single_action_space, actions, moving, self.num_envs)
            )
            groups = [(moves.moved, moves.infos), self._reopen(opening)]
        else:
            raise not_running(int(running.argmin()))
        if self.autoreset_mode is AutoresetMode.SAME_STEP and np.count_nonzero(running) < self.num_envs:
            infos = self._reopen_at_once(moves)
        else:
            infos = vector_infos(self, *groups)
        if moves.error:
            raise moves.error
        return self.slots.observe(self._all), moves.rewards, moves.terminated, moves.truncated, infos

    def action_masks(self) -> Any:
        """Which discrete choices are eligible now, with a row for each slot."""
        return (self.slots.ledger or self.slots.task.rules.ledger(self.num_envs)).action_masks(self._all)

    def render(self) -> tuple[Any, ...]:
        return self.slots.simulator.render()

    def close_extras(self, **kwargs: Any) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        self._begun = False
        try:
            self.slots.close()
        finally:
            self.slots.simulator.close()

    def __reduce__(self) -> NoReturn:
        raise cannot_copy()

    def __repr__(self) -> str:
        return f"RaesVectorEnv({self.slots.task.name}, num_envs={self.num_envs}, engine={self.engine})"

    def _reopen(self, slots: Indices) -> tuple[Indices, Infos]:
        return slots, self.slots.reset(slots, [None] * len(slots))

    def _reopen_at_once(self, moves: Moves) -> dict[str, Any]:
        over = ~self.slots.running
        ended, last = over.nonzero()[0], over[moves.moved]
        final_obs = np.full(self.num_envs, None, object)
        for slot, observation in zip(
            ended, unstack(self.single_observation_space, self.slots.observe(ended)), strict=True
        ):
            final_obs[slot] = observation
        rows, going_on = last.nonzero()[0], (~last).nonzero()[0]
        # Before the reset, which may overwrite what an env put in its last info.
        final_info = vector_infos(self, (moves.moved[rows], take_infos(moves.infos, rows)))
        infos = vector_infos(
            self, (moves.moved[going_on], take_infos(moves.infos, going_on)), self._reopen(ended)
        )
        return {
            "final_obs": final_obs,
            "_final_obs": over,
            "final_info": final_info,
            "_final_info": over.copy(),
            **infos,
        }
