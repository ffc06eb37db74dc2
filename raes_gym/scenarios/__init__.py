"""RAES scenarios as bounds on what a participant sees, does and spends."""
