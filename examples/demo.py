"""Evaluate a simple controller on MuJoCo's inverted pendulum, then verify the run by replay: `make demo`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import raes_gym


def balance(observation):
    """Push the cart under the pole."""
    return np.clip([observation @ [0.3, 6.0, 0.5, 0.9]], -3, 3)


Path("runs").mkdir(exist_ok=True)
out = tempfile.mkdtemp(prefix="demo-", dir="runs")
run = raes_gym.evaluate("InvertedPendulum-v5", balance, episodes=10, seed=0, out=out)
print(run.summary(), end="\n\n")

episode = run.episodes[0]
print(episode)
print("first surface:", episode.decision_surface(0).participant_view.surface_id)
print("closure:      ", episode.closure.source_signal.value, "->", episode.terminal_reason, end="\n\n")

verification = run.verify(replay=True)
print(verification)
sys.exit(0 if verification.ok else 1)
