"""Policies: how they are loaded, identified and called."""
