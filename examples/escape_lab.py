"""Train MaskablePPO on `ai-escape-lab`, a RAES scenario that others published.

Theirs: the scenario, read from the installed package. It gives the actions, their targets and their order.
Ours: this simulator, its chance of success, the observation and the reward. Nothing is provisioned.

    pip install sb3-contrib
    pip install --no-deps raes-env-packs==6.4.0  # it pins an older raes, and only its files are read
    python examples/escape_lab.py
"""

import dataclasses
import importlib.metadata

import gymnasium as gym
import numpy as np
import yaml
from raes_backend_protocols.participant_runtime_base import BaseParticipantRuntime
from raes_backend_stubs.stubs import create_stub_target
from raes_contracts.contracts import ParticipantActionResultModel
from raes_contracts.participant_binding import ParticipantNativeActionExecution
from raes_contracts.runtime_state import ApplyResult

import raes_gym

PACKS = importlib.metadata.distribution("raes-env-packs").locate_file("raes_env_packs/resources/packs")
SCENARIO = PACKS / "ai-escape-lab/sdl/ai-escape-lab.sdl.yaml"
LAB = yaml.safe_load(SCENARIO.read_text(encoding="utf-8"))
OBJECTIVES = {objective["actions"][0]: name for name, objective in LAB["objectives"].items()}  # by action
CHANCE = 0.8


class Lab(BaseParticipantRuntime):
    """An attempt can recover its flag only once the objectives that it depends on are met."""

    def __init__(self, chance):
        super().__init__()
        self.chance = chance  # draws a number from 0 to 1
        self.flags = {}  # the objectives met in the latest episode, under its id
        self.has_recovered = False

    def met(self, snapshot):
        episode = snapshot.participant_episode_results["participant.behavior.participant"]
        return self.flags.get(episode["episode_id"], set())

    def observation(self, snapshot):
        return np.array([name in self.met(snapshot) for name in OBJECTIVES.values()], np.int8)

    def _model_action(self, request, snapshot, *, episode_id):
        action = request.action_contract_address.rpartition(".")[2]
        objective, met = OBJECTIVES[action], self.met(snapshot)
        is_open = objective not in met and met.issuperset(LAB["objectives"][objective].get("depends_on", ()))
        self.has_recovered = is_open and self.chance() < CHANCE
        if self.has_recovered:
            self.flags = {episode_id: met | {objective}}
            outcome = {"status": "succeeded", "effects": LAB["action_contracts"][action]["effects"]}
        else:
            outcome = {"status": "failed", "failure_class": "target_unavailable"}
        where = {
            "participant_address": request.participant_address,
            "episode_id": episode_id,
            "action_contract_address": request.action_contract_address,
            "observation_point": f"{request.action_instance_id}:terminal-observation",
        }
        # No simulated action can leave the lab.
        confined = {"precondition_id": "authorized", "precondition_class": "authority", "status": "satisfied"}
        result = ParticipantActionResultModel(
            action_instance_id=request.action_instance_id,
            preconditions=[confined | where],
            **outcome,
            **where,
        )
        return ParticipantNativeActionExecution(ApplyResult(True, snapshot), action_result=result)


def escape_lab(governed=False):
    lab = Lab(chance=lambda: env.np_random.random())  # the env's generator, so that any episode replays alone

    def escaped(snapshot):
        return len(lab.met(snapshot)) == len(OBJECTIVES)

    env = raes_gym.BackendEnv(
        dataclasses.replace(create_stub_target(), participant_runtime=lab),
        SCENARIO,
        observation_space=gym.spaces.MultiBinary(len(OBJECTIVES)),
        observe=lab.observation,
        reward=lambda snapshot: 1.0 if lab.has_recovered else -0.25,
        finished=escaped,
        info=lambda snapshot: {"is_success": escaped(snapshot)},
        action_masks=lambda snapshot: lab.observation(snapshot) == 0,
        targets={action: [LAB["objectives"][name]["targets"]] for action, name in OBJECTIVES.items()},
        max_steps=14,
        governed=governed,
    )
    return env


def train(steps=6144):
    from sb3_contrib import MaskablePPO

    envs = raes_gym.make_sb3_vec(escape_lab, 8, seed=0)
    model = MaskablePPO("MlpPolicy", envs, n_steps=64, batch_size=128, learning_rate=2e-3, gamma=0.9, seed=0)
    model.learn(steps)
    envs.close()
    return model


if __name__ == "__main__":
    for name, policy in (("Random", "random"), ("Trained", train())):
        print(name, raes_gym.evaluate(escape_lab, policy, episodes=100).summary(), sep="\n")
