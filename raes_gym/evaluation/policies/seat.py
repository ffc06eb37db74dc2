"""Moved."""

from raes_gym.evaluation.policies.preparation import may_spread

__all__ = ["may_spread"]
