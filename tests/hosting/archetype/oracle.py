"""Archetype's own contract module as the oracle, and generated batches to hold it against ours."""

import importlib.metadata
import importlib.util

import numpy as np

from raes_gym.hosting.archetype import Frame, HostedRequest, Payloads, Rollout, Trial
from raes_gym.hosting.archetype.contract import CAMERAS, PROPRIO_SIZES


def _load_upstream():
    """By path, because its package imports all of Archetype. The Makefile installs it without that."""
    path = importlib.metadata.distribution("archetype-physical-ai").locate_file(
        "archetype/physical_ai/hosted_episode.py"
    )
    spec = importlib.util.spec_from_file_location("upstream_hosted_episode", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


upstream = _load_upstream()

TEXTS = ("lift", "Würfel heben", "立方体を持ち上げる 🦾", 'a "quoted" \\ word', "x" * 63)
CONFIGS = ("{}", '{"b": [1.0, 1e-7, {"é": null}], "a": true}', '{"frame_skip": 5}')


def generate(seed, steps, frame_rate=0.0):
    """A request and its rollouts, with an episode of each length in `steps` and every way to end."""
    rng = np.random.default_rng(seed)

    def text():
        return TEXTS[rng.integers(len(TEXTS))]

    def numbers(*shape):
        return np.where(rng.random(shape) < 0.05, -0.0, rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9))

    def frame():
        return Frame.of(rng.bytes(rng.integers(50)), text()) if rng.random() < frame_rate else None

    trials, rollouts = [], []
    for trial_id, length in zip(np.cumsum(rng.integers(1, 9, len(steps))), steps, strict=True):
        done, success = (rng.random(2) < 0.4).tolist()
        trials.append(
            Trial(
                trial_id=trial_id,
                suite=text(),
                task_id=rng.integers(5),
                seed=rng.integers(2**63),
                instruction=text(),
                max_transitions=length + (rng.integers(3) if done or success else 0),
                environment_id=text(),
                policy_id=text(),
                config_json=CONFIGS[rng.integers(len(CONFIGS))],
            )
        )
        proprio = {name: numbers(length + 1, size) for name, size in PROPRIO_SIZES.items()}
        frames = {camera: [frame() for _ in range(length + 1)] for camera in CAMERAS if frame_rate}
        rollouts.append(
            Rollout(numbers(length, 7), numbers(length), proprio, done, success, frames, float(numbers()))
        )
    return HostedRequest(text(), trials), rollouts


def upstream_rows(request, rollouts):
    """The same batch as upstream's request rows and trajectory rows, with ids from upstream's functions."""
    operation = request.operation_id
    asked = [{"operation_id": operation, **vars(trial)} for trial in request.trials]
    payload = upstream.encode_hosted_episode_requests(asked)
    request_digest = upstream.hosted_episode_request_digest(payload)
    rows = []
    for echo, rollout in zip(upstream.decode_hosted_episode_requests(payload), rollouts, strict=True):
        del echo["config_json"]
        echo["request_digest"] = request_digest
        echo["episode_result_id"] = upstream.hosted_episode_result_id(operation, echo["episode_id"])
        reason = "environment_done" if rollout.environment_done else "transition_budget"
        for k, action in enumerate([None, *rollout.actions.tolist()]):
            last = k == len(rollout.actions)
            row = {
                **echo,
                "step_id": upstream.hosted_episode_step_id(operation, echo["episode_id"], k),
                "step_index": k,
                "action": action,
                "proprio": {name: values[k].tolist() for name, values in rollout.proprio.items()},
                "reward": float(rollout.rewards[k - 1]) if k else rollout.reset_reward,
                "environment_done": last and rollout.environment_done,
                "success": last and rollout.success,
                "terminal": last,
                "termination_reason": ("success" if rollout.success else reason) if last else None,
            }
            for camera, frames in rollout.frames.items():
                if frame := frames[k]:
                    row[f"{camera}_frame"] = {"content_id": f"sha256:{frame.sha256}", **vars(frame)}
            rows.append(row)
    return asked, rows


def upstream_payloads(request_rows, trajectory_rows):
    request = upstream.encode_hosted_episode_requests(request_rows)
    return upstream_derive(request, upstream.encode_hosted_episode_trajectory(trajectory_rows))


def upstream_derive(request, trajectory):
    results = upstream.build_hosted_episode_results(request, trajectory)
    manifest = upstream.build_hosted_episode_manifest(request, trajectory, results)
    return Payloads(request, trajectory, results, manifest)


def upstream_validate(payloads):
    return upstream.validate_hosted_episode_result(*vars(payloads).values())
