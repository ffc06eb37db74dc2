"""The envs that are tried, as their packages give them."""

from typing import Any, NamedTuple

import pytest


class Case(NamedTuple):
    env: Any
    kwargs: dict[str, Any]
    seeded_by: str = "reset"
    bits: int = 63


def gymnax_cart_pole():
    import gymnax
    from gymnax.wrappers.gym import GymnaxToGymWrapper

    return GymnaxToGymWrapper(*gymnax.make("CartPole-v1"))


def gymnax_cart_poles():
    import gymnax
    from gymnax.wrappers.gym import GymnaxToVectorGymWrapper

    env, params = gymnax.make("CartPole-v1")
    return GymnaxToVectorGymWrapper(env, 2, params)


ON_MUJOCO_3 = {"metaworld", "fetch"}
CASES = {
    "dm_control": Case("shimmy:dm_control/cartpole-swingup-v0", {}, bits=32),
    "metaworld": Case("metaworld:Meta-World/MT1", {"env_name": "push-v3", "seed": 0}, "generators"),
    "atari": Case("ale_py:ALE/Breakout-v5", {}),
    "minigrid": Case("minigrid:MiniGrid-DoorKey-8x8-v0", {}),
    "highway": Case("highway_env:highway-fast-v0", {}, "generators"),
    "fetch": Case("gymnasium_robotics:FetchPush-v4", {}),
    "pusht": Case("gym_pusht:gym_pusht/PushT-v0", {}),
    "nasim": Case("nasim:Tiny-v0", {}),
    "box2d": Case("LunarLander-v3", {}),
    "gymnax": Case(gymnax_cart_pole, {}, "generators"),
}
each_env = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.mujoco3] * (name in ON_MUJOCO_3)) for name in CASES]
)
