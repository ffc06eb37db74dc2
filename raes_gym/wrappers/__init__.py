"""Gymnasium wrappers that turn episodes into evidence."""
