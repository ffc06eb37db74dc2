import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raes_gym.core.errors import InputError
from raes_gym.hosting.archetype import (
    ContractError,
    Frame,
    HostedRequest,
    Payloads,
    Rollout,
    Trial,
    build_payloads,
    read_request,
)
from tests.hosting.archetype.oracle import generate, upstream_payloads, upstream_rows, upstream_validate

MINIMAL = {
    **dict.fromkeys(("trial_id", "task_id", "seed", "max_transitions"), 0),
    **{"suite": "s", "instruction": "i", "environment_id": "e", "policy_id": "p"},
}
KNOWN_DIGEST = "8ab85c1d9fc08ae69a944b28ba76be7136870bec3a472b0470dfc90ed76d6635"


def still(steps, **changes):
    rows = steps + 1
    proprio = {
        "eef_pos": np.zeros((rows, 3)),
        "eef_quat": np.zeros((rows, 4)),
        "gripper": np.zeros(rows),
        "gripper_qpos": np.zeros((rows, 2)),
    }
    return Rollout(
        **{"actions": np.zeros((steps, 7)), "rewards": np.zeros(steps), "proprio": proprio, **changes}
    )


def asking_for(steps):
    return HostedRequest("op", [Trial(**{**MINIMAL, "max_transitions": steps})])


@given(
    st.integers(0, 2**32), st.lists(st.integers(0, 17), min_size=1, max_size=4), st.sampled_from([0, 0.3, 1])
)
def test_all_four_payloads_are_upstreams_bytes(seed, steps, frame_rate):
    request, rollouts = generate(seed, steps, frame_rate)
    theirs = upstream_payloads(*upstream_rows(request, rollouts))
    assert vars(build_payloads(request, rollouts)) == vars(theirs)
    assert theirs.validate()["transition_count"] == sum(steps)
    assert read_request(theirs.request) == request


@pytest.mark.parametrize("steps", [[0], [0, 0, 0], [63, 0, 64], [129]])
def test_empty_episodes_and_bitmap_edges_match_upstream(steps):
    request, rollouts = generate(1, steps, 0.1)
    ours = build_payloads(request, rollouts)
    assert vars(ours) == vars(upstream_payloads(*upstream_rows(request, rollouts)))
    assert ours.validate() == upstream_validate(ours)


def test_a_known_request_keeps_its_bytes():
    request = asking_for(0)
    assert (len(request.payload), request.digest) == (1960, KNOWN_DIGEST)


def test_arrows_environment_switches_do_not_change_the_bytes(monkeypatch):
    monkeypatch.setenv("ARROW_PRE_1_0_METADATA_VERSION", "1")
    monkeypatch.setenv("ARROW_PRE_0_15_IPC_FORMAT", "1")
    code = (
        f"from raes_gym.hosting.archetype import *; print(HostedRequest('op', [Trial(**{MINIMAL})]).digest)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == KNOWN_DIGEST


def test_trials_are_put_in_order():
    trials = [Trial(**{**MINIMAL, "trial_id": trial_id}) for trial_id in (10, 2, np.int64(7))]
    assert [trial.trial_id for trial in HostedRequest("op", trials).trials] == [2, 7, 10]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": -1},
        {"seed": 2**63},
        {"seed": True},
        {"seed": 1.0},
        {"suite": ""},
        {"suite": " s"},
        {"instruction": "a\nb"},
        {"instruction": "\ud800"},
        {"policy_id": "p" * 4097},
        {"config_json": {}},
        {"config_json": "[]"},
        {"config_json": '{"a": NaN}'},
        {"config_json": '{"a": 1e999}'},
        {"config_json": '{"a":' + "[" * 100_000},
    ],
    ids=lambda change: ascii(change)[:40],
)
def test_a_trial_that_v1_cannot_hold_names_its_field(change):
    with pytest.raises(ContractError, match=next(iter(change))):
        Trial(**{**MINIMAL, **change})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HostedRequest("op", []), "at least one trial"),
        (lambda: HostedRequest("op", [Trial(**MINIMAL)] * 2), "2 trials have trial_id 0"),
        (lambda: HostedRequest("o" * 257, [Trial(**MINIMAL)]), "operation_id"),
        (lambda: still(2, actions=np.zeros((2, 4))), r"actions has shape \(2, 4\)"),
        (lambda: still(2, rewards=np.zeros(3)), r"rewards has shape \(3,\)"),
        (lambda: still(1, rewards=[np.nan]), "rewards holds NaN"),
        (lambda: still(1, proprio={}), "eef_pos is missing"),
        (lambda: still(1, frames={"wrist": [None]}), "has 1 frames"),
        (lambda: still(0, frames={"top": [None]}), "agentview or wrist"),
        (lambda: Frame("AB" * 32, "image/png", 1), "lower-case"),
        (lambda: build_payloads(asking_for(2), []), "0 episodes for 1 trials"),
        (lambda: build_payloads(asking_for(2), [still(1)]), "took 1 actions of a budget of 2"),
        (lambda: build_payloads(asking_for(2), [still(3, success=True)]), "took 3 actions of a budget of 2"),
        (lambda: build_payloads(asking_for(2), [still(2, rewards=[1e308] * 2)]), "overflow"),
    ],
)
def test_what_v1_cannot_express_is_refused_with_the_reason(build, message):
    with pytest.raises(ContractError, match=message):
        build()


def test_a_column_past_two_gibibytes_is_refused_before_it_is_built():
    steps = 2**17
    trial = dataclasses.replace(asking_for(steps).trials[0], instruction="🦾" * 4096)
    with pytest.raises(ContractError, match="2 GiB"):
        build_payloads(HostedRequest("op", [trial]), [still(steps)])


def test_payloads_survive_as_files_and_are_never_overwritten(tmp_path):
    payloads = build_payloads(*generate(0, [2]))
    payloads.write("out")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"request.arrow", "trajectory.arrow", "results.arrow", "manifest.arrow"}
    with pytest.raises(InputError, match="already exists"):
        build_payloads(*generate(1, [3])).write("out")
    assert Payloads.read("out") == payloads
    with pytest.raises(InputError, match=r"request\.arrow"):
        Payloads.read("elsewhere")
