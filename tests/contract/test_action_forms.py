"""What the env receives for each form of an action, live and in replay."""

import numpy as np
import pytest

import raes_gym
from tests.contract.counters import Script, stage
from tests.contract.interfaces import RUN, having, name_of

HALVES, ONES = [0.5] * 7, [1] * 7
INTEGER = "int, or any of NumPy's"


def forms(actions):
    """Each action, its form as given, and the form that the env gets where the interface converts."""
    import torch

    def array(values, dtype, shape):
        return np.array(values, dtype), f"ndarray[{dtype}]{shape}", f"ndarray[{dtype}]{shape}"

    return {
        "box": [
            *(array(HALVES, dtype, "(7,)") for dtype in ("float32", "float64", "float16")),
            array(ONES, "int64", "(7,)"),
            (np.full(14, 0.25, np.float32)[::2], "ndarray[float32](7,)", "ndarray[float32](7,)"),
            (HALVES, "list[float]", "ndarray[float64](7,)"),
            (tuple(HALVES), "tuple[float]", "ndarray[float64](7,)"),
            (ONES, "list[int]", "ndarray[int64](7,)"),
            (list(np.float32(HALVES)), "list[float32]", "ndarray[float32](7,)"),
            (torch.tensor(HALVES), "Tensor[float32](7,)", "ndarray[float32](7,)"),
            (torch.tensor(HALVES, dtype=torch.float64), "Tensor[float64](7,)", "ndarray[float64](7,)"),
        ],
        "scalar": [
            (0.5, "float", "ndarray[float64]()"),
            (np.float32(0.5), "float32", "ndarray[float32]()"),
            array(0.5, "float32", "()"),
            (torch.tensor(0.5), "Tensor[float32]()", "ndarray[float32]()"),
        ],
        "discrete": [
            (1, "int", INTEGER),
            (np.int64(2), "int64", INTEGER),
            (np.int32(1), "int32", INTEGER),
            (np.uint8(2), "uint8", INTEGER),
            (1.0, "float", INTEGER),
            (np.array(2), "ndarray[int64]()", INTEGER),
            (torch.tensor(1), "Tensor[int64]()", INTEGER),
        ],
        "multi_discrete": [
            array([1, 2], "int64", "(2,)"),
            ([2, 1], "list[int]", "ndarray[int64](2,)"),
            ((0, 1), "tuple[int]", "ndarray[int64](2,)"),
            (torch.tensor([1, 0]), "Tensor[int64](2,)", "ndarray[int64](2,)"),
        ],
    }[actions]


def is_due(form, given, converted, interface):
    if "foreign" in interface.traits:  # Gymnasium takes a row of the batch, which makes a 0-d array a scalar
        return form == {"ndarray[int64]()": "int64", "ndarray[float32]()": "float32"}.get(given, given)
    if "as_given" in interface.traits:
        return form == given
    if converted == INTEGER:
        is_kept = interface.name == "evaluate" and given.startswith(("int", "uint"))
        return form == given if is_kept else form.startswith(("int", "uint"))
    return form == converted or f"ndarray[{form}]()" == converted  # a row of a batch of scalars is a scalar


def play_and_replay(interface, setting, moves):
    """What each episode's env received. Replay must send the same, and the run hold the values."""
    stage.set(Script(terminates=len(moves)))
    assert interface.play(setting, moves).raised is None
    live, run = dict(stage.received), raes_gym.open_run(RUN)
    for [episode] in interface.histories(run):
        assert (episode.ending, episode.steps) == ("terminated", len(moves)), episode.outcome
        assert episode.actions.tolist() == [np.asarray(move).tolist() for move in moves]
    stage.received.clear()
    verification = run.verify(replay=True)
    assert verification.ok, verification
    assert stage.received == live
    return list(live.values())


CELLS = [
    pytest.param(interface, actions, id=f"{actions}-{interface.name}")
    for actions in ("box", "scalar", "discrete", "multi_discrete")
    for interface in having("" if actions == "box" else "discrete")
]


@pytest.mark.parametrize(("interface", "actions"), CELLS)
def test_forms_that_change_within_an_episode(interface, actions, scenario_for):
    # Two of each, as an interface may take a shorter path once a form repeats.
    repeats = 1 if interface.name == "governed" else 2
    cases = [each for each in forms(actions) for _ in range(repeats)]
    episodes = play_and_replay(interface, interface.setting(scenario_for, actions), [c[0] for c in cases])
    assert episodes or "batch" in interface.traits
    for received in episodes:
        steps = zip(received, cases, strict=True)
        assert [(form, case[1]) for (form, _), case in steps if not is_due(form, *case[1:], interface)] == []


@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.parametrize("interface", having("scenario python discrete"), ids=name_of)
def test_under_a_scenario_replay_sends_what_the_env_received(interface, actions, scenario_for):
    setting = interface.setting(scenario_for, actions, {"max_steps": 100})
    assert play_and_replay(interface, setting, [each[0] for each in forms(actions)])


@pytest.mark.parametrize("actions", ["box", "scalar", "discrete", "multi_discrete"])
def test_each_episode_keeps_a_form_of_its_own(actions):
    stage.set(Script(terminates=4))
    with raes_gym.make("contract/Counter-v0", RUN, actions=actions) as env:
        for seed, (action, *_) in enumerate(forms(actions)):
            env.reset(seed=seed)
            for _ in range(4):
                env.step(action)
    stage.received.clear()
    assert raes_gym.open_run(RUN).verify(replay=True).ok
    replayed = [[form for form, _ in stage.received[seed]] for seed in sorted(stage.received)]
    assert replayed == [[given] * 4 for _, given, _ in forms(actions)]


def test_the_form_is_no_part_of_the_digest():
    stage.set(Script(terminates=1))
    digests = []
    with raes_gym.make("contract/Counter-v0", actions="discrete") as env:
        for action in (1, np.int64(1), np.uint8(1), np.array(1), 1.0, 2):
            env.reset(seed=0)
            env.step(action)
            digests.append(env.last_episode.digest)
    assert [each == digests[0] for each in digests] == [True, True, True, True, True, False]
