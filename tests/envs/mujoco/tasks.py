"""The 11 tasks, each with arguments that move every default that it has, and exact comparison."""

import numpy as np

HUMAN = {"frame_skip": 3, "ctrl_cost_weight": 0.3, "reset_noise_scale": 0.02}
MOVER = {
    "frame_skip": 3,
    "forward_reward_weight": 1.7,
    "ctrl_cost_weight": 0.03,
    "reset_noise_scale": 0.03,
    "exclude_current_positions_from_observation": False,
}
ARM = {"frame_skip": 3, "reward_dist_weight": 1.3, "reward_control_weight": 0.7}
OTHER_ARGUMENTS = {
    "InvertedPendulum-v5": {"frame_skip": 1, "reset_noise_scale": 0.1},
    "InvertedDoublePendulum-v5": {"frame_skip": 3, "reset_noise_scale": 0.2, "healthy_reward": 7},
    "Reacher-v5": ARM,
    "Pusher-v5": ARM | {"reward_near_weight": 0.9, "xml_file": "pusher.xml"},
    "Swimmer-v5": MOVER,
    "HalfCheetah-v5": MOVER | {"ctrl_cost_weight": np.float64(0.03)},
    "Hopper-v5": MOVER
    | {
        "healthy_reward": 2,
        "healthy_state_range": (-4.0, 4.0),
        "healthy_z_range": (1.21, 1.3),
        "healthy_angle_range": (-0.1, 0.05),
    },
    "Walker2d-v5": MOVER
    | {
        "xml_file": "walker2d.xml",
        "healthy_reward": 0.3,
        "terminate_when_unhealthy": False,
        "healthy_z_range": [1.2, 1.3],
        "healthy_angle_range": (-0.2, 0.1),
    },
    "Ant-v5": MOVER
    | {
        "contact_cost_weight": 0.002,
        "contact_force_range": (-3.0, 20.0),
        "healthy_reward": 0.7,
        "healthy_z_range": (0.5, 0.78),
        "main_body": "aux_2",
        "include_cfrc_ext_in_observation": False,
    },
    "Humanoid-v5": MOVER
    | HUMAN
    | {
        "contact_cost_weight": 1e-4,
        "contact_cost_range": (0.01, 3.0),
        "healthy_reward": 4.1,
        "healthy_z_range": (1.28, 1.5),
        "include_cinert_in_observation": False,
        "include_qfrc_actuator_in_observation": False,
    },
    "HumanoidStandup-v5": HUMAN
    | {
        "uph_cost_weight": 2.0,
        "impact_cost_weight": 1e-5,
        "impact_cost_range": (0.1, 2.0),
        "exclude_current_positions_from_observation": False,
        "include_cvel_in_observation": False,
        "include_cfrc_ext_in_observation": False,
    },
}
TASKS = list(OTHER_ARGUMENTS)


def assert_same(ours, theirs, where=""):
    """Equal nesting, dtypes, shapes and bytes."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for index, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(one, other, f"{where}/{index}")
    elif theirs is None:
        assert ours is None, where
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert ours.tobytes() == theirs.tobytes(), f"{where}: {ours} != {theirs}"


def random_actions(space, rng, dtype=np.float32):
    """Some lie outside the bounds, which MuJoCo clamps and the rewards do not."""
    return rng.uniform(1.2 * space.low, 1.2 * space.high).astype(dtype)
