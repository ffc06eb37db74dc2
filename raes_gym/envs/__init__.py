"""Environments to train in: simulators, the vector env and bridges."""
