"""What the table cannot say of vector envs: slots that fare differently, and reaching the envs in them."""

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import EpisodeNotRunning
from tests.contract.counters import Script, count_in, stage
from tests.contract.interfaces import RUN, having, name_of
from tests.contract.rows import BACK, GO, HARD

BOTH = np.stack([GO, GO])


def opened(interface, scenario_for, script, bounds=None):
    """Slot 0 has the seed 0, and slot 1 the seed 1."""
    stage.set(script)
    envs = interface.open(interface.setting(scenario_for, bounds=bounds))
    interface.reset(envs, 0)
    return envs


def stored(interface, envs):
    """Each slot's endings and steps, once the run is closed and has verified."""
    envs.close()
    run = raes_gym.open_run(RUN)
    verification = run.verify(replay=True)
    assert verification.ok, verification
    for episode in run.episodes:
        assert count_in(episode.observations).tolist() == list(range(episode.steps + 1))
    return [[(each.ending, each.steps) for each in episodes] for episodes in interface.histories(run)]


@pytest.mark.parametrize("interface", having("vector"), ids=name_of)
def test_one_refused_action_moves_no_slot(interface, scenario_for):
    envs = opened(interface, scenario_for, Script())
    with pytest.raises(raes_gym.ActionRefused):
        envs.step(np.stack([GO, GO * np.nan]))
    assert count_in(envs.step(BOTH)[0]).tolist() == [1, 1]
    assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]


@pytest.mark.parametrize("interface", having("vector scenario"), ids=name_of)
def test_one_slot_overspends_and_the_other_steps(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(), {"max_effort": 0.75})
    envs.step(BOTH)
    assert envs.step(np.stack([HARD, GO]))[1].tolist() == [0, 20]
    assert stored(interface, envs) == [[("budget_exhausted", 1)], [("interrupted", 2)]]


@pytest.mark.parametrize("interface", having("vector -foreign"), ids=name_of)
def test_one_slot_blows_up_and_the_other_steps(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(blows_up=2, only_seed=0))
    envs.step(BOTH)
    assert envs.step(BOTH)[1].tolist() == [0, 20]
    assert stored(interface, envs) == [[("simulator_fault", 1)], [("interrupted", 2)]]


@pytest.mark.parametrize("interface", having("vector"), ids=name_of)
def test_one_slot_raises(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(raises=(2, ZeroDivisionError), only_seed=0))
    envs.step(BOTH)
    with pytest.raises(ZeroDivisionError):
        envs.step(BOTH)
    # One call steps all slots of a foreign or batched env, so nothing says which of them moved.
    other = ("simulator_fault", 1) if interface.traits & {"foreign", "batch"} else ("interrupted", 2)
    assert stored(interface, envs) == [[("simulator_fault", 1)], [other]]


@pytest.mark.parametrize("interface", having("vector python"), ids=name_of)
def test_the_env_of_the_last_slot_refuses_after_the_first_has_moved(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(refuses_negatives=True))
    envs.step(BOTH)
    with pytest.raises(raes_gym.ActionRefused):
        envs.step(np.stack([GO, BACK]))
    if "foreign" in interface.traits:
        assert stored(interface, envs) == [[("simulator_fault", 1)], [("simulator_fault", 1)]]
    else:
        assert count_in(envs.step(BOTH)[0]).tolist() == [3, 2]
        assert stored(interface, envs) == [[("interrupted", 3)], [("interrupted", 2)]]


@pytest.mark.parametrize("interface", having("vector"), ids=name_of)
def test_ctrl_c_in_the_last_slot_interrupts_all(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(raises=(2, KeyboardInterrupt), only_seed=1))
    envs.step(BOTH)
    with pytest.raises(KeyboardInterrupt):
        envs.step(BOTH)
    with pytest.raises(EpisodeNotRunning):
        envs.step(BOTH)
    assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]


@pytest.mark.parametrize("interface", having("vector"), ids=name_of)
def test_a_reset_that_fails_in_the_last_slot_splices_nothing(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(reset=ZeroDivisionError, only_seed=11))
    envs.step(BOTH)
    with pytest.raises(ZeroDivisionError):
        interface.reset(envs, 10)
    with pytest.raises(EpisodeNotRunning):
        envs.step(BOTH)
    assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]


@pytest.mark.parametrize("interface", having("vector no_autoreset"), ids=name_of)
def test_a_failed_reset_of_one_slot(interface, scenario_for):
    envs = opened(interface, scenario_for, Script(reset=ZeroDivisionError, only_seed=11))
    envs.step(BOTH)
    last = {"reset_mask": np.array([False, True])}
    with pytest.raises(ZeroDivisionError):
        envs.reset(seed=10, options=dict(last))
    if "foreign" in interface.traits:
        with pytest.raises(EpisodeNotRunning):
            envs.reset(seed=20, options=last)
        assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]
    else:
        envs.reset(seed=20, options=last)
        assert count_in(envs.step(BOTH)[0]).tolist() == [2, 1]
        assert stored(interface, envs) == [[("interrupted", 2)], [("interrupted", 1), ("interrupted", 1)]]


@pytest.mark.parametrize("interface", having("vector python"), ids=name_of)
def test_reading_an_attribute_changes_nothing(interface, scenario_for):
    envs = opened(interface, scenario_for, Script())
    envs.step(BOTH)
    assert tuple(envs.get_attr("count")) == (1, 1)
    if "sb3" not in interface.traits:
        assert envs.call("gain") == (10, 10)
    with pytest.raises(AttributeError):
        envs.get_attr("no_such_thing")
    assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]
    assert not any(each.entry.changed for each in raes_gym.open_run(RUN).episodes)


@pytest.mark.parametrize("name", ["gain", "scale"])
@pytest.mark.parametrize("interface", having("vector python"), ids=name_of)
def test_a_run_says_that_its_env_was_changed(interface, name, scenario_for):
    envs = opened(interface, scenario_for, Script())
    envs.step(BOTH)
    if name == "gain":
        envs.set_attr("gain", 5)
    else:
        assert tuple((envs.env_method if "sb3" in interface.traits else envs.call)("scale", 0.5)) == (5, 5)
    assert envs.step(BOTH)[1].tolist() == [10, 10]
    interface.reset(envs, 10)  # the change outlasts the episode
    assert envs.step(BOTH)[1].tolist() == [5, 5]
    envs.close()
    run = raes_gym.open_run(RUN)
    assert [name in each.entry.changed for each in run.episodes] == [True] * 4
    assert any(name in note for note in run.summary().notes)
    verification = run.verify(replay=True)
    assert [claim.status for claim in verification.claims.values()] == ["passed", "passed", "not checked"]
    assert not verification.ok


@pytest.mark.parametrize("interface", having("vector python no_autoreset"), ids=name_of)
def test_set_attr_takes_a_value_for_each_slot(interface, scenario_for):
    envs = opened(interface, scenario_for, Script())
    envs.set_attr("gain", [1, 2])
    assert envs.step(BOTH)[1].tolist() == [1, 2]
    with pytest.raises(ValueError, match="3"):
        envs.set_attr("gain", [1, 2, 3])
    envs.close()


@pytest.mark.parametrize("name", ["reset", "step"])
@pytest.mark.parametrize("interface", having("vector python"), ids=name_of)
def test_no_call_goes_round_the_recorder(interface, name, scenario_for):
    envs = opened(interface, scenario_for, Script())
    envs.step(BOTH)
    with pytest.raises(raes_gym.RaesGymError, match=name):
        (envs.env_method if "sb3" in interface.traits else envs.call)(name, *[GO] * (name == "step"))
    envs.step(BOTH)
    assert stored(interface, envs) == [[("interrupted", 2)], [("interrupted", 2)]]


@pytest.mark.parametrize("interface", having("vector batch"), ids=name_of)
def test_the_batched_engine_is_read_and_not_set(interface, scenario_for):
    envs = opened(interface, scenario_for, Script())
    assert tuple(envs.get_attr("gain")) == (10, 10)
    with pytest.raises(raes_gym.RaesGymError, match="gain"):
        envs.set_attr("gain", 5)
    assert envs.step(BOTH)[1].tolist() == [10, 10]
    assert stored(interface, envs) == [[("interrupted", 1)], [("interrupted", 1)]]


def sb3_statistics(envs):
    envs.reset()
    infos = [envs.step(BOTH)[3][0] for _ in range(6)]
    envs.close()
    return [(info["episode"]["r"], info["episode"]["l"]) if "episode" in info else None for info in infos]


@pytest.mark.parametrize("wrapper", [gym.Wrapper, lambda env: gym.wrappers.ClipReward(env, 0, 1)])
def test_sb3_gets_the_statistics_of_make_vec_env(wrapper):
    from stable_baselines3.common.env_util import make_vec_env

    stage.set(Script(terminates=3))
    due = [None, None, (60, 3)] * 2
    theirs = make_vec_env(lambda: gym.make("contract/Counter-v0"), 2, wrapper_class=wrapper)
    assert sb3_statistics(theirs) == due
    assert sb3_statistics(raes_gym.make_sb3_vec("contract/Counter-v0", 2, wrappers=[wrapper])) == due


@pytest.mark.parametrize("interface", having("sb3"), ids=name_of)
def test_sb3_gets_statistics_when_a_budget_ends_the_episode(interface, scenario_for):
    envs = interface.open(interface.setting(scenario_for, bounds={"max_steps": 3}))
    assert sb3_statistics(envs) == [None, None, (60, 3)] * 2


def test_sb3_gets_statistics_from_under_a_scenario_with_a_monitor_of_the_users(scenario_for):
    from stable_baselines3.common.monitor import Monitor

    [interface] = having("sb3 python")
    scenario = interface.setting(scenario_for, bounds={"max_steps": 3}).scenario
    for script, due in (Script(terminates=2), [None, (30, 2)] * 3), (Script(), [None, None, (60, 3)] * 2):
        stage.set(script)
        assert sb3_statistics(raes_gym.make_sb3_vec(scenario, 2, wrappers=[Monitor])) == due
