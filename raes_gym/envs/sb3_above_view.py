"""Observation wrappers above a scenario's view, for Stable-Baselines3."""

from typing import Any

from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvStepReturn, VecEnvWrapper

from raes_gym.core.batches import unstack
from raes_gym.envs.above_view import AboveView, WrappedRows


class ViewVecEnv(VecEnvWrapper):
    """What `make_sb3_vec` returns with wrappers above the view."""

    def __init__(self, venv: VecEnv, above: AboveView) -> None:
        self._rows = WrappedRows(above, venv.num_envs)
        super().__init__(venv, observation_space=self._rows.space)

    def reset(self) -> Any:
        seeds = list(self.venv._seeds)  # which the reset forgets
        for row, observation in enumerate(unstack(self._rows.view_space, self.venv.reset())):
            self._rows.start(row, observation, seeds[row])
        return self._rows.batch()

    def step_wait(self) -> VecEnvStepReturn:
        batch, rewards, ended, infos = self.venv.step_wait()
        for row, observation in enumerate(unstack(self._rows.view_space, batch)):
            if ended[row]:
                infos[row]["terminal_observation"] = self._rows.advance(
                    row, infos[row]["terminal_observation"]
                )
            (self._rows.start if ended[row] else self._rows.advance)(row, observation)
        return self._rows.batch(), rewards, ended, infos
