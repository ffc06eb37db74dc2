"""The Stable-Baselines3 `VecEnv` that `make_sb3_vec` returns."""

import copy
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from raes_gym.core.batches import Indices, unstack
from raes_gym.core.endings import success_in
from raes_gym.envs.shares.info_columns import FINAL, LATEST, TOTALS, dict_format
from raes_gym.envs.shares.share_slots import VectorResult
from raes_gym.envs.vector_env import RaesVectorEnv
from raes_gym.stepping.reset_arguments import seeds_of

Info = dict[str, Any]
CUT = "TimeLimit.truncated"


class RaesVecEnv(VecEnv):
    """Behaves as a `DummyVecEnv` of `Monitor`ed envs. `engine` is "mujoco.batch" or "gymnasium".

    It reads the shares of a `same_step` vector env, whose batched infos would have to be taken apart again.
    """

    def __init__(self, vector_env: RaesVectorEnv) -> None:
        self._vector_env, self.shares = vector_env, vector_env.shares
        self.engine, self.workers = vector_env.engine, vector_env.workers
        # VecNormalize rewrites the image spaces of a Dict in place.
        observation_space = copy.deepcopy(vector_env.single_observation_space)
        super().__init__(vector_env.num_envs, observation_space, vector_env.single_action_space)
        self.metadata = vector_env.metadata
        self._made_at = time.time()

    def reset(self) -> Any:
        slots = self.shares.all
        seeds = seeds_of(self._seeds, slots, self.num_envs)
        if any(self._options):
            for slot in range(self.num_envs):
                observations = self._open(np.array([slot]), [seeds[slot]], self._options[slot] or None)
        else:
            observations = self._open(slots, seeds)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        try:
            played = self.shares.step(self._actions)
            dones = played.terminated | played.truncated
            infos = dict_format(played.infos, LATEST, self.num_envs)
            if played.last_observations is not None:
                self._note_endings(played, dones.nonzero()[0], infos)
            for info, cut in zip(infos, (played.truncated & ~played.terminated).tolist(), strict=True):
                info[CUT] = cut
        except BaseException as error:
            if not isinstance(error, Exception):
                self.shares.interrupt()
            raise
        return played.observations, played.rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        """Ends running episodes as interrupted, and seals what was recorded."""
        self._vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._vector_env.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = self._get_indices(indices)
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name) for _ in chosen]
        return self.shares.get_attr(attr_name, list(chosen))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        values = dict.fromkeys(range(self.num_envs), value)
        self.shares.ask("set_attr", self._get_indices(indices), attr_name, values)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self.shares.ask("call", self._get_indices(indices), method_name, method_args, method_kwargs)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """True for `Monitor`, whose statistics are in the infos, so that `evaluate_policy` uses them."""
        chosen = self._get_indices(indices)
        if wrapper_class is Monitor:
            return [True for _ in chosen]
        return self.shares.ask("is_wrapped", chosen, wrapper_class)

    def _open(self, slots: Indices, seeds: Sequence[int | None], options: Info | None = None) -> Any:
        played = self.shares.reset(slots, seeds, options)
        infos = dict_format(played.infos, LATEST, self.num_envs, slots)
        for slot, info in zip(slots.tolist(), infos, strict=True):
            self.reset_infos[slot] = info
        return played.observations

    def _note_endings(self, played: VectorResult, ended: Indices, infos: list[Info]) -> None:
        """SB3 has an ending's info where Gymnasium has that of the reset."""
        seconds = round(time.time() - self._made_at, 6)
        for slot, info, totals, observation in zip(
            ended.tolist(),
            dict_format(played.infos, FINAL, self.num_envs, ended),
            dict_format(played.infos, TOTALS, self.num_envs, ended),
            unstack(self.observation_space, played.last_observations),
            strict=True,
        ):
            self.reset_infos[slot], infos[slot] = infos[slot], info
            info["terminal_observation"] = observation
            if totals:
                info["episode"] = {"r": round(totals["r"], 6), "l": totals["l"], "t": seconds}
            if (success := success_in(info)) is not None:
                info.setdefault("is_success", success)
