"""`make_sb3_vec`. Stable-Baselines3 loads when it is called."""

from typing import TYPE_CHECKING, Any

from raes_gym.core.errors import InputError, ScenarioError, needs_extra
from raes_gym.envs.make import make_vec
from raes_gym.envs.source import EnvName
from raes_gym.runs.store import Location

if TYPE_CHECKING:
    from raes_gym.envs.sb3_vec_env import RaesVecEnv


def make_sb3_vec(
    env: EnvName,
    num_envs: int = 1,
    record: Location | None = None,
    *,
    seed: int | None = None,
    **make_vec_kwargs: Any,
) -> "RaesVecEnv":
    """`make_vec` as a Stable-Baselines3 `VecEnv`, with the numbers of SB3's own `make_vec_env`.

    Args:
        env: A Gymnasium id, a scenario file, or a function that makes an env.
        record: A run directory. It gets raw values, whatever normalises them further up.
        seed: Slot i starts from `seed + i`. A model that has a seed puts its own in place of this one.
        make_vec_kwargs: `threads`, `keep`, `info_keys`, `wrappers` and the env's own arguments.
    """
    with needs_extra("sb3"):
        from raes_gym.envs.sb3_vec_env import RaesVecEnv

    if "autoreset_mode" in make_vec_kwargs:
        raise InputError("A VecEnv always resets in the step that ends an episode. Leave autoreset_mode out.")
    envs = make_vec(env, num_envs, record, autoreset_mode="disabled", **make_vec_kwargs)
    if envs.slots.rules and not envs.slots.rules.shows_reward:
        envs.close()
        raise ScenarioError(
            f"{env} hides the reward, so a learner would be paid 0 at every step. "
            "Train on a scenario that shows it, and keep this one for evaluation."
        )
    vec_env = RaesVecEnv(envs)
    if seed is not None:
        vec_env.seed(seed)
    return vec_env
