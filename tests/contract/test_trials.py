"""What holds of every planned trial."""

import pytest

import raes_gym
from tests.contract.counters import Script, stage
from tests.contract.interfaces import RUN, Archetype, ScriptedPolicy, having, name_of
from tests.contract.rows import GO


@pytest.mark.parametrize("interface", having("policy"), ids=name_of)
def test_the_seed_of_the_policy_is_not_that_of_the_env(interface, scenario_for):
    stage.set(Script(terminates=1))
    policy = ScriptedPolicy([GO])
    interface.evaluate(interface.setting(scenario_for), policy)
    env_seeds = {episode.seed for episode in raes_gym.open_run(RUN).episodes}
    assert len(env_seeds) == len(set(policy.seeds)) == interface.trials
    assert env_seeds.isdisjoint(policy.seeds)


@pytest.mark.parametrize("interface", having("evaluated"), ids=name_of)
def test_a_trial_whose_reset_failed_has_no_surface(interface, scenario_for):
    stage.set(Script(reset=ZeroDivisionError))
    interface.play(interface.setting(scenario_for), [GO])
    episode = raes_gym.open_run(RUN).episodes[0]
    assert "ZeroDivisionError: scripted" in episode.outcome.detail
    for record in (episode.decision_surface, episode.context_view):
        with pytest.raises(raes_gym.RaesGymError):
            record(0)


@pytest.mark.parametrize("interface", having("evaluated"), ids=name_of)
def test_a_trial_that_faults_at_its_first_step_has_a_surface(interface, scenario_for):
    stage.set(Script(raises=(1, ZeroDivisionError)))
    interface.play(interface.setting(scenario_for), [GO])
    episode = raes_gym.open_run(RUN).episodes[0]
    assert (episode.ending, episode.steps) == ("simulator_fault", 0)
    assert episode.decision_surface(0).participant_view.decision_epoch == 0


@pytest.mark.parametrize("engine", ["python", "batch"])
def test_the_runner_stops_a_batched_policy_at_its_first_success(engine, scenario_for):
    stage.set(Script(terminates=3, succeeds=2))
    runner = Archetype("archetype.batched", engine, batched=True)
    assert runner.play(runner.setting(scenario_for), [GO] * 3).raised is None
    [episode] = raes_gym.open_run(RUN).episodes
    assert (episode.ending, episode.steps, episode.success) == ("truncated", 2, True)
