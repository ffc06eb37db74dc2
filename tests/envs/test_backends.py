import dataclasses
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from raes_backend_stubs.stubs import create_stub_target
from raes_conformance.conformance import run_target_conformance
from raes_contracts.participant_episode import ParticipantEpisodeTerminalReason
from raes_runtime.control_plane import RuntimeControlPlane

from raes_gym import ActionRefused, RaesGymError, RaesWrapper
from raes_gym.api.write_scenario import write_scenario
from raes_gym.contracts.surfaces import Decision, decision_surface
from raes_gym.core.endings import LINEAGE_LENGTH
from raes_gym.envs.backend_env import BackendEnv
from raes_gym.envs.env_backend import EnvBackend
from tests.contracts.support import BOOST, CRASH, CUT, FINISH, GO, WHO, Scripted, all_violations, bounded

EXAMPLES = Path(__file__).parents[2] / "examples"
ACT = "participant.action-contract.act"


class Program:
    """A RAES program with a control plane of its own."""

    def __init__(self, env, plane_of):
        self.env, self.backend = env, EnvBackend(env)
        self.plane = plane_of(self.backend.target)

    def verdict(self, receipt):
        """None if the operation succeeded, else what was said against it."""
        status = self.plane.get_operation(receipt.operation_id) if receipt.accepted else None
        if status and status.state == "succeeded":
            return None
        return " ".join(each.message for each in (status or receipt).diagnostics)

    def choice(self, action, contract=ACT):
        surface = self.backend.decision_surface(self.plane.snapshot)
        return self.backend.select(surface, contract, {} if action is None else {"action": action})

    def submit(self, keywords):
        return self.verdict(self.plane.admit_participant_decision_surface_selection_v2(**keywords))

    @property
    def state(self):
        return self.plane.snapshot.participant_episode_results[WHO]


@pytest.fixture
def plane_of():
    planes = []
    yield lambda target: planes.append(RuntimeControlPlane(target)) or planes[-1]
    for plane in planes:
        plane.close()


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return bounded(tmp_path_factory.mktemp("scenario") / "s.yaml", max_uses={BOOST: 1})


@pytest.fixture
def program(scenario, plane_of):
    with RaesWrapper(Scripted(), scenario=scenario) as env:
        program = Program(env, plane_of)
        program.backend.seed_next_episode(3)
        assert program.verdict(program.plane.initialize_participant_episode(WHO, episode_id="one")) is None
        yield program


def test_a_program_plays_the_episode_that_the_env_would(program, scenario):
    direct = RaesWrapper(Scripted(), scenario=scenario)
    assert (direct.reset(seed=3)[0] == program.backend.observation).all()
    for action in (GO, FINISH):
        assert program.submit(program.choice(action)) is None
        observation, reward, *_ = direct.step(action)
        assert (observation.tolist(), reward) == (
            program.backend.observation.tolist(),
            program.backend.reward,
        )

    snapshot = program.plane.snapshot
    (closure,) = snapshot.participant_episode_closure_records[WHO]
    assert (program.state["terminal_reason"], closure["episode_id"]) == ("completed", "one")
    assert closure["evidence_refs"][-1] == f"episode:sha256:{direct.last_episode.digest}"
    assert all_violations(program.env.slot.task.records.participant, snapshot) == []


def test_each_way_to_end_leaves_conforming_records(program):
    plane = program.plane
    assert program.submit(program.choice(CUT)) is None
    plane.restart_participant_episode(WHO)
    assert "RuntimeError: the simulator broke" in program.submit(program.choice(CRASH))
    plane.restart_participant_episode(WHO)
    plane.reset_participant_episode(WHO)
    plane.terminate_participant_episode(WHO, terminal_reason=ParticipantEpisodeTerminalReason.INTERRUPTED)

    history = plane.snapshot.participant_episode_history[WHO]
    assert [event["details"]["detail"] for event in history if event["terminal_reason"]] == [
        "truncated",
        "simulator_fault",
        "terminated by operator",
    ]
    assert [facts.ending for facts in program.env.last_episode.lineage] == [
        "truncated",
        "simulator_fault",
        "reset",
        "interrupted",
    ]
    assert all_violations(program.env.slot.task.records.participant, plane.snapshot) == []


def test_an_overspending_action_fails_and_ends_the_episode_in_one_commit(plane_of):
    path = write_scenario("Pendulum-v1", "s.yaml", max_effort=1.0)
    with RaesWrapper(gym.make("Pendulum-v1"), scenario=path) as env:
        program = Program(env, plane_of)
        program.plane.initialize_participant_episode(WHO)
        assert "ended as budget_exhausted" in program.submit(program.choice([1.5]))
        (closure,) = program.plane.snapshot.participant_episode_closure_records[WHO]
        assert (closure["evidence_refs"][-1], env.last_episode.steps) == ("budget:effort", 0)


def changed(keywords, name, **fields):
    old = keywords[name]
    new = (
        dataclasses.replace(old, **fields) if dataclasses.is_dataclass(old) else old.model_copy(update=fields)
    )
    return keywords | {name: new}


def stale(program):
    old = program.choice(GO)
    program.submit(program.choice(GO))
    return changed(old, "admission_request", action_instance_id="new")


def replayed(program):
    program.submit(keywords := program.choice(GO))
    return keywords


def from_the_last_episode(program):
    old = program.choice(GO)
    program.plane.reset_participant_episode(WHO)
    return old


def reusing_an_id(program):
    program.submit(old := program.choice(GO))
    name = old["admission_request"].action_instance_id
    return changed(program.choice(GO), "admission_request", action_instance_id=name)


def ineligible(program):
    program.submit(program.choice(None, f"{ACT}-4"))
    return program.choice(None, f"{ACT}-4")


BAD_SUBMISSIONS = {
    "empty": (lambda p: p.choice(None), "argument-shape"),
    "out of bounds": (lambda p: p.choice(7), "argument-shape"),
    "undelivered": (
        lambda p: changed(p.choice(GO), "surface", surface_state="projected", delivery=None),
        "requires delivered state",
    ),
    "forged": (
        lambda p: changed(p.choice(GO), "selection", participant_view_digest="sha256:" + "0" * 64),
        "participant_view_digest",
    ),
    "stale": (stale, "empty current-episode behavior"),
    "replayed": (replayed, "empty current-episode behavior"),
    "cross-episode": (from_the_last_episode, "stale or does not resolve"),
    "reused id": (reusing_an_id, "was used before"),
    "ineligible": (ineligible, "not eligible"),
    "unauthorized contract": (
        lambda p: changed(p.choice(GO), "selection", action_contract_address=f"{ACT}-secret"),
        "not carried by",
    ),
}


@pytest.mark.parametrize("kind", BAD_SUBMISSIONS)
def test_a_bad_selection_never_reaches_the_simulator(program, kind):
    build, complaint = BAD_SUBMISSIONS[kind]
    keywords = build(program)
    moves = program.env.unwrapped.moves
    assert complaint in program.submit(keywords)
    assert program.env.unwrapped.moves == moves
    assert program.submit(program.choice(GO)) is None


def test_another_participant_cannot_use_the_surface(program):
    keywords, other = program.choice(GO), "participant.behavior.other"
    program.plane.initialize_participant_episode(other)
    theirs = keywords["admission_request"].implementation_selection.model_copy(
        update={"participant_address": other}
    )
    keywords = changed(
        keywords, "admission_request", participant_address=other, implementation_selection=theirs
    )
    assert "participant_address must match" in program.submit(keywords)
    assert program.env.unwrapped.moves == 0


def test_a_hidden_ref_can_be_neither_projected_nor_requested(program):
    with pytest.raises(ValueError, match="withheld_refs"):
        changed(program.choice(GO), "admission_request", visible_refs=("reward",))
    participant = dataclasses.replace(program.env.slot.task.records.participant, visible_refs=("reward",))
    with pytest.raises(ValueError, match="not participant-visible"):
        decision_surface(Decision(participant, program.plane.snapshot, "sha256:0"))


def test_an_action_without_a_surface_is_refused(program):
    keywords = program.choice(GO)
    receipt = program.plane.admit_participant_action(
        keywords["participant_behavior"], keywords["admission_request"]
    )
    assert "no checked arguments" in program.verdict(receipt)


def test_a_wrong_transition_or_a_used_id_leaves_the_env_alone(program):
    assert "non-terminated" in program.verdict(program.plane.restart_participant_episode(WHO))
    program.plane.reset_participant_episode(WHO, episode_id="two")
    assert "used before" in program.verdict(program.plane.reset_participant_episode(WHO, episode_id="one"))
    assert len(program.env.last_episode.lineage) == 1


def test_a_restored_snapshot_cannot_step_a_simulator_that_is_elsewhere(program, scenario):
    keywords, other = program.choice(GO), EnvBackend(RaesWrapper(Scripted(), scenario=scenario))
    with RuntimeControlPlane(other.target, initial_snapshot=program.plane.snapshot) as program.plane:
        assert "opened last" in program.submit(keywords)


def test_upstreams_participant_probes_pass(scenario):
    # The probes first provision a node, which our own target refuses, so they get the stub's provisioner.
    runtime = EnvBackend(RaesWrapper(Scripted(), scenario=scenario)).target.participant_runtime
    report = run_target_conformance(dataclasses.replace(create_stub_target(), participant_runtime=runtime))
    probes = ["initialize", "reset", "terminate", "restart", "snapshot-consistent"]
    passed = {case.name: case.passed for case in report.cases if case.name.startswith("participant-")}
    assert {f"participant-{probe}" for probe in probes} <= passed.keys()
    assert all(passed.values())


def test_our_target_has_a_valid_manifest_and_provisions_nothing():
    report = run_target_conformance(EnvBackend(RaesWrapper(Scripted())).target)
    passed = {case.name: case.passed for case in report.cases}
    assert (passed["target-manifest"], passed["target-provisioning"]) == (True, False)


@pytest.mark.parametrize("env", [Scripted, lambda: RaesWrapper(Scripted(), governed=True)])
def test_only_a_plain_wrapper_makes_a_backend(env):
    with pytest.raises(RaesGymError, match="without governed=True"):
        EnvBackend(env())


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "train_on_backend.py"))


def test_the_example_learns_the_shortest_walk(example):
    with example["corridor_env"]() as env:
        lengths = example["train"](env)
        assert env.snapshot.participant_episode_results["participant.behavior.walker"]["sequence_number"] == 5
    assert lengths[0] > lengths[-1] == example["DOOR"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_backend_is_a_gymnasium_env_that_can_be_recorded(example):
    with example["corridor_env"]() as env:
        check_env(env, skip_render_check=True)
    with RaesWrapper(example["corridor_env"]()) as env:
        env.reset()
        assert [env.step(1)[:3] for _ in range(3)] == [(1, -1.0, False), (2, -1.0, False), (3, -1.0, True)]
        assert env.last_episode.ending == "terminated"


def test_a_backend_gets_a_new_lineage_and_an_interruption_at_close(example):
    with example["corridor_env"]() as env:
        for _ in range(LINEAGE_LENGTH + 1):
            env.reset()
    (history,) = env.snapshot.participant_episode_history.values()
    assert [event["event_type"] for event in history] == [
        "episode_initialized",
        "episode_running",
        "episode_interrupted",
    ]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_the_two_directions_compose(scenario):
    backend = EnvBackend(RaesWrapper(Scripted(), scenario=scenario))
    with BackendEnv(
        backend.target,
        backend.model,
        observation_space=spaces.Box(-np.inf, np.inf, (3,)),
        observe=lambda _: backend.observation,
        reward=lambda _: backend.reward,
        seed=backend.seed_next_episode,
        max_steps=2,
    ) as env:
        assert env.action_space == spaces.Discrete(5)
        assert env.reset(seed=1)[0].tolist() == env.reset(seed=1)[0].tolist()
        for actions, flags in (
            ([FINISH], (True, False)),
            ([CUT], (False, True)),
            ([BOOST, GO], (False, True)),
        ):
            env.reset()
            assert [env.step(action)[2:4] for action in actions][-1] == flags
        env.reset()
        with pytest.raises(ActionRefused, match="no choice"):
            env.step(5)
        with pytest.raises(RaesGymError, match="the simulator broke"):
            env.step(CRASH)


def on_the_stub(path, **options):
    readers = {"observe": lambda _: 0, "reward": lambda _: 0}
    return BackendEnv(create_stub_target(), path, observation_space=spaces.Discrete(1), **readers, **options)


def test_a_backend_without_action_results_is_told_so():
    with on_the_stub(EXAMPLES / "corridor.sdl.yaml") as env:
        env.reset()
        env.step(0)
        with pytest.raises(RaesGymError, match="must carry SEM-211 action_result"):
            env.step(0)


def corridor_with(argument):
    text = (EXAMPLES / "corridor.sdl.yaml").read_text()
    fields = "\n        ".join(f"{key}: {value}" for key, value in argument.items())
    Path("s.yaml").write_text(
        text.replace("value_type: string\n        allowed_values: [left, right]", fields)
    )
    return on_the_stub("s.yaml")


PAIR = {"cardinality": "many", "min_items": 2, "max_items": 2, "unique_items": "false"}


@pytest.mark.parametrize(
    ("argument", "space"),
    [
        ({"value_type": "boolean"}, spaces.Discrete(2)),
        ({"value_type": "integer", "minimum": -1, "maximum": 1}, spaces.Discrete(3)),
        ({"value_type": "integer", "minimum": 1, "maximum": 2, **PAIR}, spaces.MultiDiscrete([2, 2])),
        ({"value_type": "number", "minimum": 0}, spaces.Box(0, np.inf, (), np.float64)),
        (
            {"value_type": "number", "minimum": 0, "maximum": 0.4, **PAIR},
            spaces.Box(0, 0.4, (2,), np.float64),
        ),
    ],
)
def test_contracts_give_a_space_whose_samples_are_admitted(argument, space):
    with corridor_with(argument) as env:
        assert env.action_space == space
        env.action_space.seed(0)
        env.reset()
        env.step(env.action_space.sample())
        assert len(*env.snapshot.participant_behavior_history.values()) == 3


def test_contracts_that_are_not_all_choices_give_a_one_of():
    document = yaml.safe_load((EXAMPLES / "corridor.sdl.yaml").read_text())
    walk = document["action_contracts"]["walk"]
    way = walk["arguments"]["way"]
    length = {key: value for key, value in way.items() if key != "allowed_values"} | {"value_type": "number"}
    document["action_contracts"]["leap"] = walk | {"arguments": {"way": way, "length": length}}
    document["agents"]["walker"]["actions"].append("leap")
    document["agents"]["bystander"] = {"role": "white"}
    document["behavior_specifications"]["find-the-door"]["action_contract_refs"].append("leap")
    eyes, leap = document["observation_boundaries"]["eyes"], "participant.action-contract.leap"
    eyes["observable_refs"].append(leap)
    eyes["view_rules"].append(eyes["view_rules"][-1] | {"information_ref": leap})
    Path("s.yaml").write_text(yaml.safe_dump(document))

    with pytest.raises(RaesGymError, match=r"\['bystander', 'walker'\], as agent="):
        on_the_stub("s.yaml")
    with on_the_stub("s.yaml", agent="walker") as env:
        leaps = spaces.Dict(way=spaces.Discrete(2), length=spaces.Box(-np.inf, np.inf, (), np.float64))
        assert env.action_space == spaces.OneOf([spaces.Discrete(2), leaps])
        env.reset()
        env.step((1, {"way": 0, "length": np.array(2.5)}))
        (history,) = env.snapshot.participant_behavior_history.values()
        assert history[0]["action_contract_address"] == leap


def test_a_broken_bound_is_refused_by_name_and_the_episode_goes_on():
    with corridor_with({"value_type": "number", "minimum": 0, "maximum": 1}) as env:
        env.reset()
        with pytest.raises(ActionRefused, match="'way' violates maximum"):
            env.step(np.array(1.5))
        env.step(np.array(0.5))


def test_what_cannot_be_played_is_refused_by_name(example):
    with pytest.raises(RaesGymError, match=r"walk\.arguments\.way fits no action space"):
        corridor_with({"value_type": "integer"})
    with pytest.raises(RaesGymError, match=r"absent\.yaml"):
        example["corridor_env"]("absent.yaml")
