"""The claims about a run: integrity, conformance, replay, policy and signature."""
