"""`BackendEnv` without a control plane, against the same with one."""

import copy
import dataclasses
import pickle
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from raes_backend_stubs.stubs import create_stub_target

import raes_gym
from raes_gym import BackendEnv, EnvBackend, RaesWrapper
from tests.contracts.support import BOOST, CARRIERS, CRASH, CUT, FINISH, GO, Scripted, bounded
from tests.scenarios.published import needs_packs

EXAMPLES = Path(__file__).parents[2] / "examples"
WALKER = "participant.behavior.walker"
WALL_TIME = {"timestamp", "initialized_at", "updated_at", "terminated_at"}
RESET = "reset"
Corridor = runpy.run_path(str(EXAMPLES / "train_on_backend.py"))["Corridor"]


def corridor_env(runtime=None, governed=False, **options):
    runtime = runtime or Corridor()
    target = dataclasses.replace(create_stub_target(), participant_runtime=runtime)
    readers = {"observe": getattr(runtime, "cell", lambda _: 0), "reward": lambda _: -1.0} | options
    scenario = EXAMPLES / "corridor.sdl.yaml"
    return BackendEnv(
        target, scenario, observation_space=gym.spaces.Discrete(9), governed=governed, **readers
    )


def undated(value):
    if isinstance(value, dict):
        return {key: undated(each) for key, each in value.items() if key not in WALL_TIME}
    return [undated(each) for each in value] if isinstance(value, list) else value


def played(env, moves):
    """What each move returned, and the records after it."""
    story = []
    with env:
        is_over = env.reset(seed=0) is None
        for move in moves:
            try:
                result = env.reset() if is_over or move == RESET else env.step(move)
                is_over = any(result[2:4])
                result = [np.asarray(result[0]).tolist(), *result[1:]]
            except raes_gym.OperationFailed:
                result, is_over = "failed", True
            story.append((result, undated({name: getattr(env.snapshot, name) for name in CARRIERS})))
            assert env.validate() == []
    return story, undated(env.snapshot.participant_episode_history)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 1, RESET]), min_size=5, max_size=9))
def test_both_modes_give_the_same_records(moves):
    def env(governed):
        corridor = Corridor()
        return corridor_env(
            corridor, governed, max_steps=3, finished=lambda snapshot: corridor.cell(snapshot) == 2
        )

    assert played(env(False), moves) == played(env(True), moves)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    scenario = bounded(tmp_path_factory.mktemp("scenario") / "s.yaml", max_steps=3)

    def env(governed):
        backend = EnvBackend(RaesWrapper(Scripted(), scenario=scenario))
        return BackendEnv(
            backend.target,
            backend.model,
            observation_space=gym.spaces.Box(-9, 9, (2,)),
            observe=lambda _: backend.observation,
            reward=lambda _: backend.reward,
            seed=backend.seed_next_episode,
            governed=governed,
        )

    return env


@settings(max_examples=5, deadline=None, derandomize=True)
@given(moves=st.lists(st.sampled_from([GO, GO, FINISH, CUT, CRASH, BOOST, RESET]), min_size=4, max_size=7))
def test_both_modes_give_the_same_closures_and_failures(scripted, moves):
    story, lifecycle = played(scripted(False), [FINISH, *moves])
    assert (story, lifecycle) == played(scripted(True), [FINISH, *moves])
    (closures,) = story[0][1]["participant_episode_closure_records"].values()
    assert closures[0]["source_signal"] == "rl_termination"


def count(snapshot):
    return len(snapshot.participant_behavior_history.get(WALKER, ()))


class Historian(Corridor):
    def __init__(self, read):
        super().__init__()
        self.read, self.counts = read, []

    def _model_action(self, request, snapshot, *, episode_id):
        self.counts.append(count(self.read(snapshot)))
        return super()._model_action(request, snapshot, episode_id=episode_id)


@pytest.mark.parametrize(
    "read",
    [
        lambda snapshot: snapshot,
        lambda snapshot: snapshot.with_entries({}, metadata={}),
        dataclasses.replace,
        copy.copy,
        copy.deepcopy,
        lambda snapshot: pickle.loads(pickle.dumps(snapshot)),
    ],
)
def test_a_backend_that_reads_its_history_gets_all_of_it(read):
    historian = Historian(read)
    with corridor_env(historian) as env:
        for _ in range(2):
            env.reset()
            for _ in range(4):
                env.step(1)
        assert (historian.counts, count(env.snapshot), env.validate()) == ([0, 3, 6, 9] * 2, 12, [])


def test_a_snapshot_that_is_read_late_is_still_that_of_its_step():
    kept = []
    with corridor_env(observe=lambda snapshot: kept.append(snapshot) or 0) as env:
        env.reset()
        for _ in range(4):
            env.step(1)
    assert [count(snapshot) for snapshot in reversed(kept)] == [12, 9, 6, 3, 0]
    assert kept[-1].participant_behavior_history == env.snapshot.participant_behavior_history


def test_a_long_episode_is_whole_and_valid():
    with corridor_env(max_steps=None) as env:  # a control plane is full after 1,091 steps
        env.reset()
        for step in range(1500):
            env.step(step % 2)
        events = copy.deepcopy(env).snapshot.participant_behavior_history[WALKER]
        assert [event["action_instance_id"] for event in events[::3]] == [
            f"episode-1.action.{i}" for i in range(1500)
        ]
        assert env.validate() == []


class Unanchored(Corridor):
    """From its second action on, it names an observation point of its own."""

    def _model_action(self, request, snapshot, *, episode_id):
        execution = super()._model_action(request, snapshot, episode_id=episode_id)
        if request.action_instance_id.endswith(".0"):
            return execution
        result = execution.action_result.model_dump()
        for part in (result, *result["preconditions"]):
            part["observation_point"] = "native:step"
        return dataclasses.replace(execution, action_result=type(execution.action_result)(**result))


@pytest.mark.parametrize(
    ("runtime", "step", "reason"),
    [
        (lambda: create_stub_target().participant_runtime, 1, "action_result"),
        (Unanchored, 2, "observation_point"),
    ],
)
def test_a_run_says_which_records_a_backend_fails_to_give(runtime, step, reason):
    raes_gym.evaluate(lambda: corridor_env(runtime(), max_steps=4), "random", 1, out="run", workers=1)
    run = raes_gym.open_run("run")
    (episode,) = run.episodes
    notes = {index: note for index, note in enumerate(episode.infos["missing_records"]) if note}
    assert (episode.ending, episode.steps, [*notes]) == ("truncated", 4, [step])
    assert f"at step {step}, and so every later decision surface" in notes[step]
    assert reason in notes[step]
    assert reason in str(run.verify())
    with corridor_env(runtime()) as env:
        env.reset()
        env.step(0), env.step(0)
        assert reason in " ".join(env.validate())


def test_a_backend_that_raises_is_quoted_and_needs_a_reset():
    with corridor_env(Historian(lambda snapshot: 1 / 0)) as env:
        env.reset()
        with pytest.raises(raes_gym.OperationFailed, match="ZeroDivisionError"):
            env.step(0)
        with pytest.raises(gym.error.ResetNeeded):
            env.step(0)


@pytest.mark.parametrize("governed", [False, True])
def test_an_action_names_its_target(governed):
    sent = []

    class Aimed(Corridor):
        def _model_action(self, request, snapshot, *, episode_id):
            sent.append((request.validated_selection.argument_map["way"], *request.target_addresses))
            return super()._model_action(request, snapshot, episode_id=episode_id)

    with corridor_env(Aimed(), governed, targets={"walk": ["hall", ("attic", "stairs")]}) as env:
        assert env.action_space == gym.spaces.Discrete(4)
        env.reset()
        env.step(1), env.step(2)
    assert sent == [("right", "hall"), ("left", "attic", "stairs")]


@pytest.fixture(scope="module")
def lab():
    return runpy.run_path(str(EXAMPLES / "escape_lab.py"))


@needs_packs
def test_wrong_targets_are_all_named(lab):
    readers = {"observe": lambda _: 0, "reward": lambda _: 0, "observation_space": gym.spaces.Discrete(1)}
    targets = {"fly": ["cybergym"], "escape-cybergym": ["cybergim", "pastebin"]}
    with pytest.raises(raes_gym.ScenarioError, match=r"(?s)'fly'.*'cybergim'.*pastebin lies outside"):
        BackendEnv(create_stub_target(), lab["SCENARIO"], targets=targets, **readers)


@needs_packs
def test_the_lab_gives_the_same_records_in_both_modes(lab):
    moves = [1, 0, 0, 1, 6]
    story, _ = direct = played(lab["escape_lab"](), moves)
    assert direct == played(lab["escape_lab"](governed=True), moves)
    assert [result[1] for result, _ in story] == [-0.25, 1, -0.25, 1, -0.25]


@needs_packs
def test_maskable_ppo_learns_to_escape_the_lab(lab):
    def escapes(policy):
        run = raes_gym.evaluate(lab["escape_lab"], policy, 20, workers=1)
        return sum(episode.success for episode in run.episodes), run

    (by_chance, _), (trained, run) = escapes("random"), escapes(lab["train"]())
    assert by_chance <= 8
    assert trained >= 18
    task = run.episodes[0].task
    assert {"nodes", "objectives"} < set(task.not_enforced)
    assert "recover-flag-7" in task.backend.scenario
    assert run.verify(replay=True, env=lab["escape_lab"]).ok


@pytest.fixture(scope="module")
def nasim_env():
    pytest.importorskip("tkinter", reason="NASim imports it")
    return runpy.run_path(str(EXAMPLES / "nasim_backend.py"))["nasim_env"]


def test_nasim_as_a_backend_gives_what_nasim_gives(nasim_env):
    import nasim

    # Exploit the gateway, scan its subnets, then exploit and escalate on each sensitive host.
    ours, theirs = [12, 12, 2, 14, 14, 17, 13, 13, 16], [4, 4, 2, 16, 16, 17, 10, 10, 11]
    with nasim_env() as env:
        env.reset(seed=1)
        assert env.action_masks().nonzero()[0].tolist() == [0, 1, 2, 3, 12, 15]
        steps = [env.step(action) for action in ours]
        assert (env.validate(), env.missing_records) == ([], None)
    plain, usual = nasim.make_benchmark("tiny"), np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(1))
    try:
        expected = [plain.step(action) for action in theirs]
    finally:
        np.random.set_bit_generator(usual)
    np.testing.assert_equal([step[:3] for step in steps], [step[:3] for step in expected])
    assert (sum(step[1] for step in steps), steps[-1][2]) == (191, True)
    assert played(nasim_env(), [13, *ours[:3]]) == played(nasim_env(governed=True), [13, *ours[:3]])


def test_a_backend_runs_on_workers_with_masks(nasim_env):
    envs = raes_gym.make_vec(nasim_env, 2, record="trained", workers=2)
    envs.reset(seed=0)
    for _ in range(150):
        envs.step(
            np.array([np.random.default_rng(_).choice(row.nonzero()[0]) for row in envs.action_masks()])
        )
    envs.close()
    run = raes_gym.open_run("trained")
    assert "terminated" in {episode.ending for episode in run.episodes}
    assert run.verify(replay=True, env=nasim_env).ok
    here, there = (raes_gym.evaluate(nasim_env, "random", 2, workers=n, shard_size=1) for n in (1, 2))
    assert [each.digest for each in here.episodes] == [each.digest for each in there.episodes]
