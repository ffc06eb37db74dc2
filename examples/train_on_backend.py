"""Train a Q-learning agent on a RAES backend that knows nothing of Gymnasium.

Every reset and step is an operation of a real RAES control plane. Run: python examples/train_on_backend.py
"""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
from raes_backend_protocols.participant_runtime_base import BaseParticipantRuntime
from raes_backend_stubs.stubs import create_stub_target
from raes_contracts.contracts import ParticipantActionResultModel
from raes_contracts.participant_binding import ParticipantNativeActionExecution
from raes_contracts.runtime_state import ApplyResult

import raes_gym

SCENARIO = Path(__file__).with_name("corridor.sdl.yaml")
DOOR = 3


class Corridor(BaseParticipantRuntime):
    """The backend, as its author would write it for RAES alone."""

    def __init__(self):
        super().__init__()
        self.cells = {}  # by episode id

    def cell(self, snapshot):
        episode = snapshot.participant_episode_results["participant.behavior.walker"]
        return self.cells.get(episode["episode_id"], 0)

    def _model_action(self, request, snapshot, *, episode_id):
        pace = 1 if request.validated_selection.argument_map["way"] == "right" else -1
        self.cells[episode_id] = max(0, self.cell(snapshot) + pace)
        where = {
            "participant_address": request.participant_address,
            "episode_id": episode_id,
            "action_contract_address": request.action_contract_address,
            "observation_point": f"{request.action_instance_id}:terminal-observation",
        }
        inside = {"precondition_id": "inside", "precondition_class": "realization", "status": "satisfied"}
        paced = {"effect_id": "paced", "effect_class": "intended_effect", "target_refs": ["cell"]}
        result = ParticipantActionResultModel(
            status="succeeded",
            action_instance_id=request.action_instance_id,
            preconditions=[inside | where],
            effects=[paced | {"description": "The walker moves."}],
            **where,
        )
        return ParticipantNativeActionExecution(ApplyResult(True, snapshot), action_result=result)


def corridor_env(scenario=SCENARIO):
    corridor = Corridor()
    return raes_gym.BackendEnv(
        dataclasses.replace(create_stub_target(), participant_runtime=corridor),
        scenario,
        observation_space=gym.spaces.Discrete(DOOR + 1),
        observe=corridor.cell,
        reward=lambda snapshot: -1.0,
        finished=lambda snapshot: corridor.cell(snapshot) == DOOR,
        max_steps=8,
    )


def train(env, episodes=6):
    """Every pace costs 1, so untried actions look best and the greedy agent explores by itself."""
    values = np.zeros((env.observation_space.n, env.action_space.n))
    lengths = []
    for episode in range(episodes):
        cell, _ = env.reset()
        steps, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            action = values[cell].argmax()
            next_cell, reward, terminated, truncated, _ = env.step(action)
            values[cell, action] = reward + (0.0 if terminated else values[next_cell].max())
            cell, steps = next_cell, steps + 1
        lengths.append(steps)
        print(f"episode {episode}: {steps} steps, {'at the door' if terminated else 'out of time'}")
    return lengths


if __name__ == "__main__":
    with corridor_env() as env:
        train(env)
