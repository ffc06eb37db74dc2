"""The claims about a run: integrity, conformance and replay."""
