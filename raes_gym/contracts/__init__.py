"""Plain facts in, RAES records out."""
