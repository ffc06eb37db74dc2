import asyncio
import dataclasses
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from archetype import ArchetypeRuntime
from archetype.physical_ai.models import HostedEpisodeRequest
from archetype.physical_ai.runtime import PhysicalAI

import raes_gym
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.hosting.archetype import HostedRequest, Runner, Trial
from raes_gym.hosting.archetype.world import LocalHost

REACH, LIFT, PICK_PLACE = ARM_TASKS
TRIALS = [
    Trial(
        trial_id=number,
        suite="arm",
        task_id=number,
        seed=7 + number,
        instruction="Hebe den Würfel",
        max_transitions=budget,
        environment_id=env_id,
        policy_id=policy_id,
    )
    for number, (env_id, policy_id, budget) in enumerate(
        [(PICK_PLACE, "expert", 200), (REACH, "expert", 50), (LIFT, "random", 3), (LIFT, "expert", 0)]
    )
]
WITHOUT_ARCHETYPE = """
import sys
sys.modules["archetype"] = None
from raes_gym.hosting.archetype import Runner
manifest = Runner().play(sys.stdin.buffer.read()).validate()
print(manifest["trajectory_digest"], manifest["episode_results_digest"])
"""


def run_hosted(world, provider):
    requests = [HostedEpisodeRequest(**dataclasses.asdict(trial)) for trial in TRIALS]
    return PhysicalAI(world).run_hosted_episode(requests, provider=provider, activity_id="once")


async def in_a_new_world(host, provider):
    async with ArchetypeRuntime(world_library_configs=host.library_configs) as runtime:
        world = runtime.world("arm", storage="world")
        return await run_hosted(world, provider), world.world_id


def test_a_world_gets_the_digests_of_the_same_request_run_without_archetype():
    host = LocalHost("results")
    hosted, _ = asyncio.run(in_a_new_world(host, host.provider))
    assert (hosted.episode_count, hosted.success_count) == (4, 2)
    request = HostedRequest(hosted.operation_id, TRIALS)
    assert request.digest == hosted.request_digest
    local = subprocess.check_output([sys.executable, "-c", WITHOUT_ARCHETYPE], input=request.payload)
    assert local.decode().split() == [hosted.trajectory_digest, hosted.episode_results_digest]


def test_a_resumed_world_recovers_its_result_and_plays_nothing_twice():
    host = LocalHost("results", Runner(record="run"))
    first, world_id = asyncio.run(in_a_new_world(host, host.provider))

    async def again():
        later = LocalHost("results", Runner(record="run"))
        async with ArchetypeRuntime(world_library_configs=later.library_configs) as runtime:
            return await run_hosted(await runtime.resume(world_id, storage="world"), later.provider)

    assert asyncio.run(again()).trajectory_digest == first.trajectory_digest
    run = raes_gym.open_run("run")
    assert len(run.episodes) == len(TRIALS)
    assert run.verify(replay=True).ok


def test_the_provider_of_another_directory_is_refused():
    with pytest.raises(raes_gym.RaesGymError, match=r"provider=host\.provider"):
        asyncio.run(in_a_new_world(LocalHost("results"), LocalHost("elsewhere").provider))


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/archetype_world.py"))
    succeeded, hosted, local = capsys.readouterr().out.splitlines()
    assert succeeded == "3 of 3 succeeded"
    assert hosted.split()[1] == local.split()[1]
