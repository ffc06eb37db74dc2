"""What a summary or a comparison must say, or refuse, so that its numbers mislead nobody."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import InputError
from raes_gym.results import repeats
from raes_gym.results.intervals import mean_and_iqm, wilson
from tests.results.support import CRASH, MARKUP, PAYS, Pays, recorded, scored

FORGERY = "E\x1b[31m\nreplay       passed\r\u2028\u202e"


class Blank(Pays):
    """Its episodes differ only by their actions."""

    def observe(self):
        return np.zeros(2)


class Drawn(Blank):
    """It ignores seeds, and starts in one of two states by a generator that nobody can reach."""

    def reset(self, **how):
        super().reset(**how)
        return np.array([0.0, np.random.default_rng().integers(2)]), {}


def test_print_is_as_safe_as_the_command():
    env = type(FORGERY, (Pays,), {})
    run = scored([1, CRASH], "run", env, message=FORGERY, tags={FORGERY: FORGERY})
    with pytest.raises(InputError) as refusal:
        run.compare(scored([1]))
    for shown in (run, run.summary(), run.compare(run), run.episodes[1], run.verify(), refusal.value):
        for text in (str(shown), repr(shown)):
            assert text.replace("\n", "").isprintable()
            assert "\nreplay       passed" not in text
    assert "E\\x1b[31m\\nreplay" in str(run.summary())


def test_a_notebook_gets_tables_in_which_markup_stays_text():
    run = scored([1, 3], "run", policy_id=MARKUP, tags={"algorithm": "PPO"})
    for shown in (run, run.summary(), run.compare(run)):
        page = shown._repr_html_()
        assert "<table>" in page
        assert ">2.00" in page
        assert "&lt;script&gt;" in page
        assert "<script" not in page
    assert "algorithm=PPO" in run._repr_html_()
    assert "by step</th>" in recorded([1, 2], "training")._repr_html_()


@pytest.mark.parametrize(("rule", "rate"), [("last", 0.25), ("any", 0.75)])
def test_both_successes_are_shown_and_the_request_says_which_counts(rule, rate):
    summary = scored(
        [9, 0, 9, 0, 0, 9, 0, 0], episodes=4, env_kwargs={"length": 2, "goal": 5}, success=rule
    ).summary()
    (task,) = summary.tasks
    assert (task.success_rate.value, task.last_step_success.value, task.any_step_success.value) == (
        rate,
        0.25,
        0.75,
    )
    counts, other = (text for name, text in summary.rows(task) if name == "success")
    assert counts.startswith(f"{rate:.1%}")
    assert counts.endswith("which counts")
    assert other.startswith(f"{1 - rate:.1%}")


def test_equal_successes_are_shown_once():
    assert str(scored([9, 0], env_kwargs={"goal": 5}).summary()).count("  success ") == 1


def test_copies_of_one_episode_get_no_interval():
    summary = scored([7] * 30, env=Blank, env_kwargs={"goal": 5}).summary()
    (task,) = summary.tasks
    assert (task.distinct_episodes, task.mean_return.low, task.success_rate.low) == (1, None, None)
    assert "only 1 of 30 episodes is distinct" in summary.notes[0]


def test_a_sequence_that_repeats_counts_once():
    run = scored([1, 2, 3, 10] * 12, env=Blank, env_kwargs={"goal": 3})
    (task,) = run.summary().tasks
    assert (task.distinct_episodes, task.mean_return.value, task.success_rate.value) == (4, 4, 0.5)
    assert (task.success_rate.low, task.success_rate.high) == pytest.approx((0.15, 0.85), abs=0.001)
    assert task.mean_return.high - task.mean_return.low > 10  # Student's interval over four is 13 wide
    difference = scored([0] * 48, env=Blank, env_kwargs={"goal": 3}).compare(run).tasks[0].returns.difference
    assert difference.low < 0


def test_repeats_count_once_where_no_seed_reaches_the_env():
    (task,) = scored([7] * 40, env=Drawn, env_kwargs={"goal": 5}).summary().tasks
    assert (task.distinct_episodes, task.success_rate) == (2, wilson(2, 2))


def test_repeats_under_their_own_seeds_are_honest_draws():
    run = raes_gym.evaluate("FrozenLake-v1", lambda state: 1, 200)
    summary, returns = run.summary(), run.table()["total_reward"].to_numpy()
    assert 1 < summary.tasks[0].distinct_episodes < 150
    assert summary.tasks[0].mean_return == mean_and_iqm([returns])[0]
    assert "count as separate draws" in summary.notes[0]


def test_chance_is_not_taken_for_a_cycle():
    rng = np.random.default_rng(0)
    for count in (5, 30, 1000):
        for chance in (0.5, 0.02):
            draws = (np.int64(rng.random(count) < chance) for _ in range(100))
            assert not any(map(repeats._cycles, draws))


def test_an_unknown_last_observation_is_noted():
    class NoFinal(gym.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    inner = gym.vector.SyncVectorEnv([Pays] * 2, autoreset_mode="SameStep")
    envs = raes_gym.RaesVectorWrapper(NoFinal(inner), "run")
    envs.reset(seed=0)
    envs.step(np.ones((2, 1)))
    envs.close()
    assert "the last observation of 2 of 4 episodes is unknown" in str(raes_gym.open_run("run").summary())


def test_a_recovery_is_disclosed(cli):
    recorded([1, 2], "run")
    Path("run/writers/0000/seal.json").unlink()
    assert cli("seal", "run", "--force")[0] == 0
    for shown in (raes_gym.open_run("run").summary(), raes_gym.study({"A": "run"})):
        assert "after its process had gone" in str(shown)


def test_a_factory_s_arguments_are_compared():
    with pytest.raises(InputError, match=r"argument goal.*: 1 against 2"):
        scored([1], env=Pays, env_kwargs={"goal": 1}).compare(scored([1], env=Pays, env_kwargs={"goal": 2}))


def test_rules_and_decision_times_are_shown_and_other_rules_are_refused():
    free, timed = (raes_gym.evaluate(PAYS, "random", 2, deadline=limit) for limit in (None, 30))
    assert "no deadline; the policy ran in process" in str(free.summary())
    assert "30 s for a decision; the policy ran in a process apart" in str(timed.summary())
    longest = max(each.entry.longest_decision_seconds for each in timed.episodes)
    assert timed.summary().tasks[0].decision_times.longest == longest > 0
    assert "decisions    longest" in str(timed.summary())
    with pytest.raises(InputError, match=r"deadline: None against 30\.0; place: in_process against apart"):
        free.compare(timed)
    with pytest.raises(InputError, match="success at step: last against any"):
        free.compare(raes_gym.evaluate(PAYS, "random", 2, success="any"))


def test_a_comparison_claims_no_probability_for_algorithms():
    text = str(scored([1, 2, 3]).compare(scored([2, 3, 4])))
    assert "P(B" not in text
    assert "100.0% of these 3 trials" in text
    assert "not the algorithms that trained them" in text
