"""The one machine that runs every episode, and the simulators beneath it."""
