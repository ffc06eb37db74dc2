"""What a run keeps of a RAES backend that was played as an env."""

from raes_gym.core.model import Model

# The key of `info` by which a `BackendEnv` says which records its backend fails to give. Runs keep it.
MISSING_RECORDS = "missing_records"


class Backend(Model):
    name: str  # of the target
    governed: bool
    scenario: str  # SDL, with what was added and the values of its variables
    agent: str
    added: list[str]
    not_enforced: list[str]  # by raes_gym. The backend may.
