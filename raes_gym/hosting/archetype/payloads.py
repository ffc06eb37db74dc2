"""The four payloads of one operation: derive them, validate them, and keep them as files."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from raes_gym.core.errors import InputError, writing
from raes_gym.hosting.archetype.contract import (
    VERSION,
    ContractError,
    digest,
    identity,
    read_batch,
    require_same,
    write_rows,
)
from raes_gym.hosting.archetype.hosted_request import HostedRequest, read_request
from raes_gym.hosting.archetype.rollout import Rollout
from raes_gym.hosting.archetype.trajectory import (
    TrialRollout,
    pair_with_trials,
    read_rollouts,
    write_trajectory,
)


@dataclass(frozen=True, repr=False)
class Payloads:
    """Four Arrow IPC streams. As files, they are `request.arrow` and so on."""

    request: bytes
    trajectory: bytes
    results: bytes
    manifest: bytes

    @classmethod
    def read(cls, directory: str | os.PathLike[str]) -> "Payloads":
        """The files in `directory`, as they are: `validate` checks them."""
        try:
            return cls(*(Path(directory, f"{field.name}.arrow").read_bytes() for field in fields(cls)))
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. Pass a directory with the four v1 payloads."
            ) from error

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Add the four files to `directory`, the manifest last. No file is overwritten."""
        paths = {Path(directory, f"{name}.arrow"): payload for name, payload in vars(self).items()}
        for path in filter(Path.exists, paths):
            raise InputError(f"{path} already exists. Choose another directory.")
        with writing(directory):
            Path(directory).mkdir(parents=True, exist_ok=True)
            for path, payload in paths.items():
                path.write_bytes(payload)

    def validate(self) -> dict[str, Any]:
        """Return the manifest's row, or raise `ContractError` at the first thing that breaks v1."""
        request = read_request(self.request)
        expected = build_payloads(request, read_rollouts(request, self.trajectory))
        for name, payload in vars(self).items():
            require_same(name, payload, getattr(expected, name))
        return dict(read_batch("manifest", self.manifest).to_pylist()[0])


def build_payloads(request: HostedRequest, rollouts: Sequence[Rollout]) -> Payloads:
    """Encode a rollout for each of `request.trials`, in that order, and derive results and manifest."""
    paired = pair_with_trials(request, rollouts)
    trajectory = write_trajectory(paired)
    trajectory_digest = digest("trajectory", trajectory)
    results = write_rows("results", [_result(each, trajectory_digest) for each in paired])
    digests = {
        "request_digest": request.digest,
        "trajectory_digest": trajectory_digest,
        "episode_results_digest": digest("episode-results", results),
    }
    transitions = sum(len(rollout.actions) for rollout in rollouts)
    manifest = {
        **digests,
        "contract_version": VERSION,
        "operation_id": request.operation_id,
        "manifest_id": identity("manifest", request.operation_id, *digests.values()),
        "episode_count": len(rollouts),
        "trajectory_row_count": len(rollouts) + transitions,
        "transition_count": transitions,
        "success_count": sum(bool(rollout.success) for rollout in rollouts),
    }
    return Payloads(request.payload, trajectory, results, write_rows("manifest", [manifest]))


def _result(episode: TrialRollout, trajectory_digest: str) -> dict[str, Any]:
    rollout = episode.rollout
    try:
        total_reward = math.fsum(rollout.rewards.tolist())
    except OverflowError as error:
        raise ContractError(
            f"The rewards of trial {episode.row['trial_id']} overflow, but v1 needs a finite total."
        ) from error
    return {
        **episode.row,
        "trajectory_digest": trajectory_digest,
        "episode_trajectory_digest": digest("episode-trajectory", write_trajectory([episode])),
        "terminal_step_index": len(rollout.actions),
        "trajectory_row_count": len(rollout.actions) + 1,
        "transition_count": len(rollout.actions),
        "environment_done": bool(rollout.environment_done),
        "success": bool(rollout.success),
        "termination_reason": rollout.termination_reason,
        "total_reward": total_reward,
    }
