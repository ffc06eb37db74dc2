"""The vector env that `make_vec` returns: the shares of its slots, in Gymnasium's terms."""

import copy
import weakref
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from raes_gym.core.batches import unstack
from raes_gym.core.errors import cannot_copy
from raes_gym.envs.shares.group import ShareGroup
from raes_gym.envs.shares.info_columns import FINAL, LATEST, vector_format
from raes_gym.envs.shares.share_slots import VectorResult
from raes_gym.stepping import env_attributes
from raes_gym.stepping.reset_arguments import seeds_of, slots_to_reset


class RaesVectorEnv(VectorEnv[Any, Any, Any]):
    """Gives the numbers of Gymnasium's `SyncVectorEnv`.

    `engine` is "mujoco.batch" or "gymnasium", and `workers` counts the processes that play, with this one.
    """

    def __init__(self, shares: ShareGroup) -> None:
        simulator = shares.machine.simulator
        self.shares = shares
        self.slots = shares.machine  # this process's own
        self.engine = simulator.engine
        self.workers = len(shares.spread.shares)
        self.num_envs = shares.num_envs
        self.autoreset_mode = shares.mode
        self.metadata = {**simulator.metadata, "autoreset_mode": shares.mode}
        self.render_mode = simulator.render_mode
        self.spec = simulator.spec
        self.single_observation_space = shares.own.observation_space
        self.single_action_space = copy.deepcopy(shares.own.action_space)  # it has a generator of its own
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        weakref.finalize(self, shares.seal)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        chosen, options = slots_to_reset(options, self.num_envs)
        self.shares.check_others_run(chosen)
        played = self.shares.reset(chosen, seeds_of(seed, chosen, self.num_envs), options)
        return played.observations, vector_format(played.infos, LATEST)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """If one slot's env raises, the others still step and are recorded; then the exception is raised."""
        try:
            played = self.shares.step(actions)
            infos = vector_format(played.infos, LATEST) if played.infos else {}
            if played.last_observations is not None:
                infos = self._final_infos(played) | infos
        except BaseException as error:
            if not isinstance(error, Exception):
                self.shares.interrupt()
            raise
        return played.observations, played.rewards, played.terminated, played.truncated, infos

    def action_masks(self) -> Any:
        """The discrete choices that the scenario and the env itself allow now, with a row for each slot."""
        return np.array(self._of_each("action_masks"))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each slot's env. The run notes it, unless its name says that it only reads."""
        return self._of_each("call", name, args, kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each slot's env, to one value or from a list or tuple. The run notes it."""
        self._of_each("set_attr", name, dict(enumerate(env_attributes.one_for_each(values, self.num_envs))))

    def render(self) -> tuple[Any, ...]:
        return self._of_each("render")

    def close_extras(self, **kwargs: Any) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        try:
            self.shares.seal()
        finally:
            self.slots.simulator.close()

    def __reduce__(self) -> NoReturn:
        raise cannot_copy()

    def __repr__(self) -> str:
        return f"RaesVectorEnv({self.slots.task.name}, num_envs={self.num_envs}, engine={self.engine})"

    def _of_each(self, method: str, *arguments: Any) -> tuple[Any, ...]:
        return tuple(self.shares.ask(method, range(self.num_envs), *arguments))

    def _final_infos(self, played: VectorResult) -> dict[str, Any]:
        ended = played.terminated | played.truncated
        final_obs = np.full(self.num_envs, None, object)
        final_obs[ended] = np.fromiter(
            unstack(self.single_observation_space, played.last_observations), object
        )
        final_info = vector_format(played.infos, FINAL)
        return {
            "final_obs": final_obs,
            "_final_obs": ended,
            "final_info": final_info,
            "_final_info": ended.copy(),
        }
