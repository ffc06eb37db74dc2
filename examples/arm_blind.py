"""Lift a cube without seeing it, under the packaged scenario `example:arm`.

The policy gets the arm's own sensors and the goal. The evaluator's record also holds the cube's pose.
"""

import numpy as np

import raes_gym

USUAL_SPOT = np.array([0.45, -0.12, 0.02])


def blind_grasp(seen):
    """Close the fingers where the cube usually is, then carry whatever they hold to the goal."""
    move = USUAL_SPOT - seen["eef_pos"]
    is_closed = seen["gripper"][0] < 0.05
    close = is_closed or np.linalg.norm(move) < 0.008
    if is_closed:
        move = seen["goal_pos"] - seen["eef_pos"]
    elif np.linalg.norm(move[:2]) > 0.01:
        move[2] += 0.06
    return np.array([*np.clip(24 * move, -1, 1), 0, 0, 0, 1 if close else -1], np.float32)


run = raes_gym.evaluate("example:arm", blind_grasp, episodes=20, seed=0, out="runs/arm-blind")
for episode in run.episodes[:5]:
    x, y, _ = episode.observations["object_pos"][0]
    print(f"cube at ({x:.3f}, {y:.3f}): success {episode.success} after {episode.steps} steps")
print(f"{sum(episode.success for episode in run.episodes)} of {len(run.episodes)} lifted")
