"""The base of every value that is stored as JSON."""

import hashlib
from typing import Any

from pydantic import BaseModel, ConfigDict

from raes_gym.core.argument_json import canonical_json


class Model(BaseModel):
    # Validators are built on first use, to keep imports quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @property
    def checksum(self) -> str:
        """SHA-256 of the canonical JSON."""
        return json_checksum(self.model_dump(mode="json", exclude_none=True))

    def __reduce__(self) -> tuple[Any, ...]:
        # Fields only: what a subclass caches beside them is rebuilt.
        return type(self).model_validate, (self.model_dump(),)


def json_checksum(data: Any) -> str:
    return hashlib.sha256(canonical_json(data).encode()).hexdigest()
