"""Let a real Archetype world run the arm, then check its result against the same request played locally.

Needs Python 3.12 or later and: pip install archetype-physical-ai==0.6.3
"""

import asyncio
import dataclasses

from archetype import ArchetypeRuntime
from archetype.physical_ai.models import HostedEpisodeRequest
from archetype.physical_ai.runtime import PhysicalAI

from raes_gym.hosting.archetype import HostedRequest, Runner, Trial
from raes_gym.hosting.archetype.world import LocalHost

TRIALS = [
    Trial(
        trial_id=number,
        suite="arm",
        task_id=2,
        seed=number,
        instruction="Put the red cube on the stand.",
        max_transitions=200,
        environment_id="raes_gym/ArmPickPlace-v0",
        policy_id="expert",
    )
    for number in range(3)
]


async def run_in_a_world():
    host = LocalHost("runs/archetype/results")
    async with ArchetypeRuntime(world_library_configs=host.library_configs) as runtime:
        world = runtime.world("arm", storage="runs/archetype/world")
        requests = [HostedEpisodeRequest(**dataclasses.asdict(trial)) for trial in TRIALS]
        return await PhysicalAI(world).run_hosted_episode(requests, provider=host.provider)


hosted = asyncio.run(run_in_a_world())
local = Runner().play(HostedRequest(hosted.operation_id, TRIALS)).validate()
print(f"{hosted.success_count} of {hosted.episode_count} succeeded")
print("hosted", hosted.trajectory_digest)
print("local ", local["trajectory_digest"])
