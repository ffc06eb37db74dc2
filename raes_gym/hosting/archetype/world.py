"""Our runner as the hosted-episode provider of a real Archetype world. Only this module needs Archetype."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from raes_gym.core.errors import InputError, MissingExtra
from raes_gym.hosting.archetype.contract import digest
from raes_gym.hosting.archetype.runner import Runner

try:
    from archetype.physical_ai.config import PhysicalAIExtensionConfig
    from archetype.physical_ai.hosted_activity_values import LocalDurableHostedEpisodeProvider
    from archetype.physical_ai.hosted_modal import ModalHostedEpisodeConfig
except (ModuleNotFoundError, SyntaxError) as error:  # an older Python cannot parse it
    raise MissingExtra(
        "This needs Archetype, on Python 3.12 or later. Run: pip install archetype-physical-ai==0.6.3"
    ) from error


class LocalHost:
    """Runs a world's hosted episodes on this machine, at most once each, keeping results in `directory`.

    Pass `library_configs` to `ArchetypeRuntime(world_library_configs=...)`, and `provider` to
    `run_hosted_episode`. Nothing contacts Modal: Archetype merely names every provider in Modal's terms.
    """

    def __init__(
        self, directory: str | os.PathLike[str], runner: Runner | None = None, lease_seconds: float = 300
    ) -> None:
        root = Path(directory).resolve()
        self._durable = LocalDurableHostedEpisodeProvider(root, runner=runner or Runner())
        # The name follows the directory, or a world could resume against one that lacks its start markers.
        name = "raes-gym-" + digest("directory", os.fsencode(root))[:32]
        self.provider = ModalHostedEpisodeConfig(*[name] * 6)
        self.library_configs = {
            "physical-ai": PhysicalAIExtensionConfig(
                hosted_episode_provider_factory=self._provider_for,
                hosted_activity_lease_seconds=lease_seconds,
            )
        }

    def _provider_for(self, config: Any) -> Any:
        if config != self.provider:
            raise InputError("This runtime's episodes run locally. Pass provider=host.provider.")
        return SimpleNamespace(
            provider=config.provider_identity,
            execute=self._durable.execute,
            reconcile=self._durable.reconcile,
        )
