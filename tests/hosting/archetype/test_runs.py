"""Real runs: requests played by the runner, and stored runs exported."""

import asyncio
import dataclasses
import hashlib
import json
from pathlib import Path

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium import spaces

import raes_gym
from raes_gym.core.errors import InputError, MissingExtra
from raes_gym.envs.arm import ARM_TASKS
from raes_gym.envs.arm.experts import expert_for
from raes_gym.hosting.archetype import Cameras, ContractError, HostedRequest, Payloads, Runner, Trial
from raes_gym.hosting.archetype.contract import PROPRIO_SIZES
from raes_gym.results.exports.archetype_export import export_archetype
from tests.hosting.archetype.oracle import upstream, upstream_validate

REACH, LIFT, PICK_PLACE = ARM_TASKS


class Scripted(gym.Env):
    """Has v1's spaces, and raises each of its three flags at the step that it is told to."""

    def __init__(self, success=0, terminated=0, truncated=0):
        self.observation_space = spaces.Dict(
            {name: spaces.Box(0, 9, (n,)) for name, n in PROPRIO_SIZES.items()}
        )
        self.action_space = spaces.Box(-1, 1, (7,))
        self.flags_at = terminated, truncated, success

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        terminated, truncated, success = (self.count == step for step in self.flags_at)
        return self.observe(), 0.5, terminated, truncated, {"success": success}

    def observe(self):
        return {name: np.full(n, self.count, np.float32) for name, n in PROPRIO_SIZES.items()}


@pytest.fixture
def scripted():
    gym.register("Scripted-v0", Scripted)
    yield "Scripted-v0"
    del gym.registry["Scripted-v0"]


def trial(environment_id=REACH, max_transitions=50, policy_id="expert", trial_id=0, **config):
    return Trial(
        trial_id=trial_id,
        suite="arm",
        task_id=0,
        seed=40 + trial_id,
        instruction="Greif den Würfel",
        max_transitions=max_transitions,
        environment_id=environment_id,
        policy_id=policy_id,
        config_json=json.dumps(config),
    )


def play(*trials, **runner):
    return Runner(**runner).play(HostedRequest("op", trials))


def results(payloads, *columns):
    upstream_validate(payloads)
    return [tuple(map(row.get, columns)) for row in upstream.decode_hosted_episode_results(payloads.results)]


def exported(run, **options):
    export_archetype(run, Path("export"), lambda count: None, **options)
    return Payloads.read("export")


def test_upstream_accepts_a_request_of_its_own_played_on_the_arm():
    trials = [trial(PICK_PLACE, 200), trial(LIFT, 4, "random", 1), trial(LIFT, 0, trial_id=2)]
    request = upstream.encode_hosted_episode_requests(
        [{"operation_id": "op", **vars(each)} for each in trials]
    )
    payloads = Runner(record="run").play(request)
    assert payloads.request == request
    assert results(payloads, "termination_reason") == [("success",), *[("transition_budget",)] * 2]
    assert results(payloads, "transition_count")[1:] == [(4,), (0,)]
    assert asyncio.run(Runner().run(request)) == payloads.trajectory
    assert raes_gym.open_run("run").verify(replay=True).ok


def test_a_trajectory_holds_what_the_env_gives():
    rows = upstream.decode_hosted_episode_trajectory(
        play(trial(LIFT, env_kwargs={"cube_turn": 0})).trajectory
    )
    env = gym.make(LIFT, cube_turn=0)
    seen, reward, action = env.reset(seed=40)[0], 0.0, None
    for row in rows:
        if row["step_index"]:
            action = expert_for(LIFT)(seen).tolist()
            seen, reward, *_ = env.step(np.array(action))
        proprio = {name: seen[name].squeeze().tolist() for name in PROPRIO_SIZES}
        assert (row["action"], row["reward"], row["proprio"]) == (action, reward, proprio)


def test_the_requests_budget_replaces_the_registered_time_limit():
    assert results(play(trial(REACH, 53, "random")), "transition_count", "environment_done") == [(53, False)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (3, False, False, "transition_budget")),
        ({"success": 2}, (2, True, False, "success")),
        ({"success": 3}, (3, True, False, "success")),
        ({"success": 2, "terminated": 2}, (2, True, True, "success")),
        ({"terminated": 2}, (2, False, True, "environment_done")),
        ({"terminated": 3}, (3, False, True, "environment_done")),
        ({"truncated": 2}, (2, False, True, "environment_done")),
        ({"truncated": 3}, (3, False, False, "transition_budget")),
    ],
)
def test_success_done_and_the_terminal_decision_stay_distinct(scripted, flags, expected):
    payloads = play(trial(scripted, 3, "random", env_kwargs=flags))
    assert results(payloads, "transition_count", "success", "environment_done", "termination_reason") == [
        expected
    ]


def test_a_policy_is_found_by_its_id_and_does_not_get_the_envs_seed():
    class Still:
        def reset(self, seed):
            self.seed = seed

        def __call__(self, observation):
            return np.zeros(7)

    policy = Still()
    assert results(play(trial(REACH, 2, "still"), policies={"still": policy}), "success") == [(False,)]
    assert policy.seed != 40


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (trial("os:Nothing-v0"), "is not in Gymnasium's registry"),
        (trial(f"{REACH}@mujoco-1.0"), "asks for MuJoCo 1.0"),
        (trial("Pusher-v5"), "does not observe eef_pos"),
        (trial("CartPole-v1"), "v1's action is 7 numbers"),
        (trial(policy_id="os:getcwd"), "Add it to the runner's `policies`"),
        (trial(env_kwargs={"xml_file": "./other.xml"}), "may name a path"),
        (trial(env_kwargs={"colour": 1}), "has no argument colour"),
        (trial(frame_skip=2), "'frame_skip'.*raes_gym reads env_kwargs"),
        (trial(scenario_digest="sha256:0"), "Give the runner the scenario"),
    ],
)
def test_a_trial_that_cannot_be_played_stops_the_request_before_any_is(bad, message):
    with pytest.raises(ContractError, match=message):
        play(trial(), dataclasses.replace(bad, trial_id=1), record="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("env", "policy", "options"),
    [
        ("arm", "expert", {"keep": "actions"}),
        (LIFT, "random", {"max_steps": 5, "env_kwargs": {"cube_spread": 0.01}}),
        (REACH, "random", {"max_steps": 5, "wrappers": [lambda env: gym.wrappers.ClipReward(env, -0.2, 1)]}),
        ("example:arm", "random", {}),
    ],
)
def test_an_exported_request_played_again_gives_the_same_four_payloads(env, policy, options):
    run = raes_gym.evaluate(env, policy, episodes=2, seed=5, out="run", **options)
    payloads = exported(run)
    assert results(payloads, "transition_count", "success", "total_reward") == [
        (episode.steps, episode.success, pytest.approx(episode.total_reward)) for episode in run.episodes
    ]
    assert Runner(scenario=env if env == "example:arm" else None).play(payloads.request) == payloads


def test_a_policy_that_draws_from_the_global_generator_plays_as_it_was_evaluated():
    def noisy(observation):
        return np.random.uniform(-1, 1, 7)

    payloads = exported(raes_gym.evaluate(REACH, noisy, episodes=2, max_steps=2, policy_id="noisy"))
    assert Runner(policies={"noisy": noisy}).play(payloads.request) == payloads


def test_a_seeded_recording_exports():
    with raes_gym.make(REACH, record="run", max_episode_steps=2) as env:
        env.reset(seed=3)
        env.step(np.zeros(7))
        env.step(np.ones(7, np.float32))
    [row] = upstream.decode_hosted_episode_requests(
        exported(raes_gym.open_run("run"), operation_id="op").request
    )
    assert (row["operation_id"], row["seed"], row["max_transitions"], row["policy_id"]) == (
        "op",
        3,
        2,
        "unrecorded",
    )


def recorded(env, steps, **reset):
    with env:
        env.reset(**reset)
        for _ in range(steps):
            env.step(np.zeros(7))
    return raes_gym.open_run("run")


@pytest.mark.parametrize(
    ("make_run", "message"),
    [
        (lambda: raes_gym.evaluate("Hopper-v5", "random", 1, out="run"), "v1's action is 7 numbers"),
        (lambda: raes_gym.evaluate(REACH, lambda seen: 1 / 0, 1, out="run"), "participant_fault.*division"),
        (lambda: raes_gym.evaluate(REACH, lambda seen: np.full(7, np.nan), 1, out="run"), "invalid_action"),
        (lambda: recorded(raes_gym.make(REACH, "run"), 1, seed=0), "ended as interrupted"),
        (lambda: recorded(raes_gym.make(REACH, "run", max_episode_steps=1), 1), "no seed"),
        (lambda: recorded(raes_gym.RaesWrapper(Scripted(terminated=1), "run"), 1, seed=0), "no step limit"),
        (
            lambda: raes_gym.evaluate(
                lambda: Scripted(success=1), "random", 1, out="run", max_steps=3, info_keys=["success"]
            ),
            "went on after a success",
        ),
    ],
)
def test_a_run_that_v1_cannot_express_is_refused_with_the_reason(make_run, message):
    with pytest.raises(ContractError, match=message):
        exported(make_run())
    assert not Path("export").exists()


def test_a_run_that_is_still_being_written_is_refused():
    with raes_gym.make(REACH, "run") as env:
        env.reset(seed=0)
        with pytest.raises(ContractError, match="only complete runs"):
            exported(raes_gym.open_run("run"))


@pytest.mark.opengl
def test_frames_cross_as_references_to_images_stored_beside():
    payloads = exported(raes_gym.evaluate(LIFT, "expert", 1, out="run", max_steps=2), frames=48)
    upstream_validate(payloads)
    rows = upstream.decode_hosted_episode_trajectory(payloads.trajectory)
    frames = [row[column] for row in rows for column in ("agentview_frame", "wrist_frame")]
    assert len({frame["sha256"] for frame in frames}) == 6
    for frame in frames:
        image = Path("export/frames", frame["sha256"] + ".png").read_bytes()
        assert (hashlib.sha256(image).hexdigest(), len(image)) == (frame["sha256"], frame["size_bytes"])
        assert imageio.imread(image).shape == (48, 48, 3)
    assert Runner(cameras=Cameras("again", 48)).play(payloads.request) == payloads


def test_frames_never_come_from_another_camera():
    episode = raes_gym.evaluate("Pusher-v5", "random", 1, out="run", max_steps=1).episodes[0]
    with pytest.raises(ContractError, match="no camera named wrist"):
        Cameras("frames").film(episode, "wrist")


def test_the_command_exports_four_files_that_upstream_accepts(cli):
    assert cli("run", LIFT, "--policy", "expert", "--episodes", 2, "--out", "run")[0] == 0
    assert cli("export", "run", "--format", "archetype", "--out", "v1", "--operation-id", "mine")[0] == 0
    manifest = upstream_validate(Payloads.read("v1"))
    assert (manifest["operation_id"], manifest["success_count"]) == ("mine", 2)


def test_a_frame_size_is_checked():
    with pytest.raises(InputError, match="1 to 2048"):
        Cameras("frames", 10**6)


def test_only_the_world_needs_archetype():
    with pytest.raises(MissingExtra, match="pip install archetype-physical-ai"):
        import raes_gym.hosting.archetype.world  # noqa: F401
