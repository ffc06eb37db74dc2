"""The slots of a vector env, split into shares that each have a process."""
