"""The episode as a value, its digest, and the recorder that makes it."""
