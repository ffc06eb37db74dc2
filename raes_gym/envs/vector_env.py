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
from raes_gym.stepping import env_attributes
from raes_gym.stepping.machine import INTERRUPTED, EpisodeSlots, Step, not_running
from raes_gym.stepping.reset_arguments import seeds_of, slots_to_reset


class RaesVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives the numbers of Gymnasium's `SyncVectorEnv`. `engine` is "mujoco.batch" or "gymnasium"."""

    def __init__(self, slots: EpisodeSlots, autoreset_mode: AutoresetMode) -> None:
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
        if (
            not self._begun
            and len(chosen) < self.num_envs
            and not np.delete(self.slots.running, chosen).all()
        ):
            raise not_running(int(self.slots.running.argmin()))
        seeds = seeds_of(seed, chosen, self.num_envs)
        self._begun = False
        infos = self.slots.reset(chosen, seeds, options)
        self._begun = True
        return self.slots.observe(self._all), vector_infos(self, (chosen, infos))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """If one slot's env raises, the others still step and are recorded; then the exception is raised."""
        try:
            step, infos = self._step(actions)
            observations = self.slots.observe(self._all)
        except BaseException as error:
            if not isinstance(error, Exception):  # the caller has lost this step's flags
                self._begun = False
                self.slots.abort(self._all, INTERRUPTED)
            raise
        if step.errors:
            raise next(iter(step.errors.values()))
        return observations, step.rewards, step.terminated, step.truncated, infos

    def _step(self, actions: Any) -> tuple[Step, dict[str, Any]]:
        slots = self.slots
        if self._begun and self.autoreset_mode is AutoresetMode.NEXT_STEP and not slots.all_running:
            moving, opening = slots.running.nonzero()[0], (~slots.running).nonzero()[0]
            step = slots.step(moving, take_actions(self.single_action_space, actions, moving, self.num_envs))
            return step, vector_infos(self, (step.moved, step.infos), self._reopen(opening))
        step = slots.step(self._all, actions)
        if step.outcomes and self.autoreset_mode is AutoresetMode.SAME_STEP:
            return step, self._reopen_at_once(step)
        return step, vector_infos(self, (step.moved, step.infos))

    def action_masks(self) -> Any:
        """The discrete choices that the scenario and the env itself allow now, with a row for each slot."""
        return self.slots.action_masks(self._all)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each slot's env. The run notes it, unless its name says that it only reads."""
        return tuple(env_attributes.call(self.slots, name, range(self.num_envs), *args, **kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each slot's env, to one value or from a list or tuple. The run notes it."""
        values = env_attributes.one_for_each(values, self.num_envs)
        env_attributes.set_attr(self.slots, name, range(self.num_envs), values)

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

    def _reopen_at_once(self, step: Step) -> dict[str, Any]:
        over = ~self.slots.running
        ended, last = over.nonzero()[0], over[step.moved]
        final_obs = np.full(self.num_envs, None, object)
        for slot, observation in zip(
            ended, unstack(self.single_observation_space, self.slots.observe(ended)), strict=True
        ):
            final_obs[slot] = observation
        rows, going_on = last.nonzero()[0], (~last).nonzero()[0]
        # Before the reset, which may overwrite what an env put in its last info.
        final_info = vector_infos(self, (step.moved[rows], take_infos(step.infos, rows)))
        infos = vector_infos(
            self, (step.moved[going_on], take_infos(step.infos, going_on)), self._reopen(ended)
        )
        return {
            "final_obs": final_obs,
            "_final_obs": over,
            "final_info": final_info,
            "_final_info": over.copy(),
            **infos,
        }
