"""The Network Attack Simulator, driven as a RAES backend.

Theirs: NASim, with its `tiny` network, its observations and its rewards.
Ours: the scenario that describes that network, and this participant runtime. Nothing is provisioned.

    pip install nasim
    python examples/nasim_backend.py
"""

import dataclasses
from pathlib import Path

import nasim
import numpy as np
from raes_backend_protocols.participant_runtime_base import BaseParticipantRuntime
from raes_backend_stubs.stubs import create_stub_target
from raes_contracts.contracts import ParticipantActionResultModel
from raes_contracts.participant_binding import ParticipantNativeActionExecution
from raes_contracts.runtime_state import ApplyResult

import raes_gym

SCENARIO = Path(__file__).with_name("nasim-tiny.sdl.yaml")
HOSTS = {"gateway": (1, 0), "records": (2, 0), "payroll": (3, 0)}  # NASim's subnet and host
SCANS = {"services": "service_scan", "os": "os_scan", "subnet": "subnet_scan", "processes": "process_scan"}
ATTACKS = {"exploit-ssh": "e_ssh", "escalate-tomcat": "pe_tomcat"}


class Network(BaseParticipantRuntime):
    def __init__(self, generator):
        super().__init__()
        self.generator = generator  # returns the generator to draw from
        self.simulator = nasim.make_benchmark("tiny")
        self.numbers = {
            (each.name, each.target): i for i, each in enumerate(self.simulator.action_space.actions)
        }
        self.episode_id = None

    def observe(self, snapshot):
        episode_id = snapshot.participant_episode_results["participant.behavior.attacker"]["episode_id"]
        if episode_id != self.episode_id:
            self.episode_id, (self.observation, _) = episode_id, self.simulator.reset()
        return self.observation

    def number_of(self, contract, arguments, targets):
        """NASim's action for a RAES one."""
        name = SCANS[arguments["of"]] if arguments else ATTACKS[contract.rpartition(".")[2]]
        return self.numbers[name, HOSTS[targets[0].rpartition(".")[2]]]

    def is_discovered(self, number):
        target = self.simulator.action_space.actions[number].target
        return bool(self.simulator.current_state.host_discovered(target))

    def _model_action(self, request, snapshot, *, episode_id):
        arguments = request.validated_selection.argument_map
        number = self.number_of(request.action_contract_address, arguments, request.target_addresses)
        is_discovered = self.is_discovered(number)
        # NASim draws from NumPy's global generator. It is lent the env's, so that any episode replays alone.
        usual = np.random.get_bit_generator()
        np.random.set_bit_generator(self.generator().bit_generator)
        try:
            self.observation, self.reward, self.has_won, _, info = self.simulator.step(number)
        finally:
            np.random.set_bit_generator(usual)

        if info["success"]:
            effect = {"effect_id": "done", "effect_class": "intended_effect", "target_refs": ["network"]}
            outcome = {"status": "succeeded", "effects": [effect | {"description": "NASim reports success."}]}
        else:
            failure = "authority_denied" if info["permission_error"] else "target_unavailable"
            outcome = {"status": "failed", "failure_class": failure}
        where = {
            "participant_address": request.participant_address,
            "episode_id": episode_id,
            "action_contract_address": request.action_contract_address,
            "observation_point": f"{request.action_instance_id}:terminal-observation",
        }
        known = {"precondition_id": "discovered", "precondition_class": "knowledge"}
        known["status"] = "satisfied" if is_discovered else "unsatisfied"
        result = ParticipantActionResultModel(
            action_instance_id=request.action_instance_id, preconditions=[known | where], **outcome, **where
        )
        return ParticipantNativeActionExecution(ApplyResult(True, snapshot), action_result=result)


def nasim_env(governed=False):
    network = Network(lambda: env.np_random)
    env = raes_gym.BackendEnv(
        dataclasses.replace(create_stub_target(), participant_runtime=network),
        SCENARIO,
        observation_space=network.simulator.observation_space,
        observe=network.observe,
        reward=lambda snapshot: network.reward,
        finished=lambda snapshot: network.has_won,
        info=lambda snapshot: {"is_success": bool(network.has_won)},
        action_masks=lambda snapshot: np.array([network.is_discovered(number) for number in numbers]),
        targets=dict.fromkeys(["scan", *ATTACKS], tuple(HOSTS)),
        max_steps=1000,
        governed=governed,
    )
    numbers = [network.number_of(*env.selection(action)) for action in range(env.action_space.n)]
    return env


if __name__ == "__main__":
    run = raes_gym.evaluate(nasim_env, "random", episodes=20)
    print(run.summary(), run.verify(replay=True, env=nasim_env), sep="\n")
