"""The run format: a write-once store, its writer and its reader."""
