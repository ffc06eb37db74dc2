"""Archetype's hosted-episode contract, `archetype.physical-ai.hosted-episode/v1`. See docs/archetype.md."""

from raes_gym.hosting.archetype.contract import ContractError
from raes_gym.hosting.archetype.episodes import Cameras
from raes_gym.hosting.archetype.hosted_request import HostedRequest, Trial, read_request
from raes_gym.hosting.archetype.payloads import Payloads, build_payloads
from raes_gym.hosting.archetype.rollout import Frame, Rollout
from raes_gym.hosting.archetype.runner import Runner

__all__ = [
    "Cameras",
    "ContractError",
    "Frame",
    "HostedRequest",
    "Payloads",
    "Rollout",
    "Runner",
    "Trial",
    "build_payloads",
    "read_request",
]
