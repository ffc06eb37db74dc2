"""Moved."""

from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy, ProcessLocal

__all__ = ["LoadedPolicy", "ProcessLocal"]
