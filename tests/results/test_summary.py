import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import gymnasium as gym
import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import DamagedRun, InputError
from raes_gym.runs import provenance
from tests.results.support import CRASH, OTHER, PAYS, Pays, recorded, scored, unfinished


def only_task(run):
    (task,) = run.summary().tasks
    return task


def test_scores_of_an_evaluation():
    task = only_task(scored([1, 2, 3, 4, 5, 6, 7, 100], env_kwargs={"goal": 6}))
    assert (task.mean_return.value, task.iqm_return.value, task.success_rate.value) == (16, 4.5, 3 / 8)
    assert task.mean_return.low < 16 < task.mean_return.high
    assert (task.episodes, task.endings, task.lengths.most, task.curve) == (8, {"terminated": 8}, 1, ())


def test_completing_an_episode_is_not_success():
    assert only_task(scored([1, 2])).success_rate is None


def test_row_k_of_the_table_is_episode_k_across_writers_and_tasks():
    for env, action in ((PAYS, 1), (OTHER, 2), (PAYS, 3)):
        run = recorded([action, -action], "run", gym.make(env))
    rows = run.table().to_pylist()
    names = ("episode_id", "seed", "steps", "total_reward", "success", "ending", "digest")
    assert [[row[name] for name in names] for row in rows] == [
        [getattr(episode, name) for name in names] for episode in run.episodes
    ]
    assert [(row["episode"], row["task"]) for row in rows] == list(
        enumerate(np.repeat([PAYS, OTHER, PAYS], 2))
    )


def test_tasks_of_one_name_with_other_arguments_stay_apart():
    recorded([1], "run")
    run = recorded([1, 1], "run", gym.make(PAYS, length=2))
    assert [(each.task, each.steps) for each in run.summary().tasks] == [(f"{PAYS} #1", 1), (f"{PAYS} #2", 2)]


def test_a_fault_takes_the_mean_away_and_is_a_failure():
    run = scored([-5, CRASH, -5, -5], env_kwargs={"goal": -10}, message="a typo")
    task = only_task(run)
    assert (task.mean_return, task.iqm_return, task.success_rate.value, task.faults) == (None, None, 0.75, 1)
    assert "fault_return" in task.no_score
    assert "episode 1, participant_fault: RuntimeError: a typo" in str(run.summary())
    assert run.table()["fault"].to_pylist() == [False, True, False, False]


def test_a_fault_earns_what_the_request_states():
    run = scored([-5, CRASH, -5, -5], fault_return=-25)
    assert only_task(run).mean_return.value == -10
    assert "each scored as a return of -25" in str(run.summary())


def test_overspending_is_a_fault_and_running_out_of_steps_is_not():
    path = raes_gym.write_scenario(PAYS, "s.sdl.yaml", max_effort=10, max_steps=2)
    options = {"env": path, "episodes": 2, "env_kwargs": {"length": 5, "goal": 0}}
    within = only_task(scored([1, 1, 2, 2], **options))
    assert (within.mean_return.value, within.faults, within.endings) == (3, 0, {"budget_exhausted": 2})
    assert vars(within.budgets["effort"]) == {"limit": 10, "mean": 5, "most": 8, "ended": 0}
    over = scored([1, 1, 3, 3], **options)
    task = only_task(over)
    assert (task.mean_return, task.faults, task.success_rate.value) == (None, 1, 0.5)
    assert (task.budgets["effort"].ended, task.budgets["steps"].ended) == (1, 1)
    assert over.table()["used.effort"].to_pylist() == [2, 9]


def test_a_return_that_is_not_a_number_gives_no_score_and_valid_json():
    def spoil(env):
        return gym.wrappers.TransformReward(env, lambda reward: reward or float("nan"))

    summary = scored([1, 0], wrappers=[spoil]).summary()
    assert "NaN" in summary.tasks[0].no_score
    assert json.loads(json.dumps(summary.to_json(), allow_nan=False))["tasks"][0]["mean_return"] is None


def test_an_incomplete_evaluation_has_no_score():
    summary = unfinished(scored([1, 2, 3], "run", env_kwargs={"goal": 0})).summary()
    (task,) = summary.tasks
    assert (task.mean_return, task.success_rate) == (None, None)
    assert task.no_score == "2 of 3 planned episodes have a result"
    assert "shard 2 is unknown" in str(summary)


def test_a_retry_and_vouching_are_disclosed():
    unfinished(scored([1, 2, 3], "run", policy_id=None))
    notes = " ".join(
        scored([3], "run", episodes=3, policy_id=None, resume=True, retry_unknown=True).summary().notes
    )
    assert "1 shard retried" in notes
    assert "vouched" in notes


def test_parts_from_different_platforms_are_disclosed(monkeypatch):
    assert recorded([1], "run").summary().notes == ()
    elsewhere = {**provenance._versions(), "raes": "0.1"}
    monkeypatch.setattr(provenance, "_versions", lambda: elsewhere)
    assert recorded([1], "run").summary().notes == (
        f"The episodes differ in raes: 0.1 and {version('raes')}.",
    )


def test_wrappers_that_alter_rewards_or_keep_state_are_disclosed():
    altered, kept = recorded([1, 2], "run", gym.wrappers.NormalizeReward(gym.make(PAYS))).summary().notes
    assert "after NormalizeReward" in altered
    assert "NormalizeReward kept state" in kept


@pytest.mark.parametrize(
    ("options", "normalise", "stated", "mean"),
    [
        ({}, None, "reward threshold (10, 100)", (0.4 + 0.2) / 2),
        ({"env_kwargs": {"goal": 5}}, None, "success", (0.5 + 1) / 2),
        ({}, {PAYS: (2, 4), OTHER: (0, 10), "Unplayed-v0": (0, 1)}, f"{PAYS} 2 to 4", (1 + 2) / 2),
        ({"wrappers": [lambda env: gym.wrappers.ClipReward(env, 0, 99)]}, None, "raw return", (4 + 20) / 2),
    ],
)
def test_a_suite_has_an_aggregate_over_a_stated_normalisation(options, normalise, stated, mean):
    whole = scored([3, 5, 10, 30], env=[PAYS, OTHER], episodes=2, **options).summary(normalise).aggregate
    assert stated in whole.normalisation
    assert whole.mean.low < whole.mean.value == pytest.approx(mean)


def test_a_suite_with_an_unscored_task_has_no_aggregate():
    assert scored([3, 5, CRASH, 30], env=[PAYS, OTHER], episodes=2).summary().aggregate is None


@pytest.mark.parametrize(
    "ranges", [{"Typo-v0": (0, 1)}, {PAYS: (1, 1)}, {PAYS: (0, float("nan"))}, {PAYS: 3}]
)
def test_ranges_that_cannot_scale_are_refused(ranges):
    with pytest.raises(InputError, match=PAYS):
        scored([1, 2]).summary(ranges)


def test_a_training_run_is_a_curve_of_its_whole_episodes():
    run = recorded([*np.repeat(range(200), 2), 999], "run", Pays(length=2))
    task = only_task(run)
    assert (task.mean_return, task.endings) == (None, {"terminated": 200, "interrupted": 1})
    assert [(each.steps, each.mean_return) for each in task.curve] == [
        (4 * k + 4, 4 * k + 1) for k in range(100)
    ]
    assert "400        20        379.0  " + "#" * 30 in str(run.summary())


def test_a_curve_follows_the_order_of_ending_across_writers():
    first = recorded([1], "run", close=False)
    recorded([2], "run")
    first.reset()
    first.step(np.array([3.0]))
    first.close()
    assert [each.mean_return for each in only_task(raes_gym.open_run("run")).curve] == [1, 2, 3]


def test_runs_without_episodes_give_sensible_output():
    planned = unfinished(scored([1], "planned"))
    assert "0 of 1 planned episode" in str(planned.summary())
    recorded([1], "begun")
    shutil.rmtree("begun/writers")
    empty = raes_gym.open_run("begun")
    assert (empty.summary().tasks, empty.summary().incomplete) == ((), ("no writer has begun",))
    assert (len(empty.table()), len(planned.table())) == (0, 0)
    assert empty.table().schema == planned.table().schema


@pytest.mark.parametrize("damage", ["table", "shard", "writer"])
def test_no_score_is_read_from_a_damaged_run(damage):
    if damage == "writer":
        recorded([1], "run"), recorded([2], "run")
        shutil.rmtree("run/writers/0000")
    elif damage == "shard":
        scored([-9, 2], "run")
        shutil.rmtree("run/shards/00000")
    else:
        run = scored([-9, 2], "run")
        path = run.store.path(run.parts[0].files["episodes"])
        path.write_bytes(path.read_bytes().replace(np.float64(-9).tobytes(), np.float64(9).tobytes()))
    with pytest.raises(DamagedRun):
        raes_gym.open_run("run").summary()


def test_a_summary_loads_no_raes_no_mujoco_and_no_trajectory():
    run = raes_gym.evaluate("example:hopper", "random", 2, out="run")
    for part in run.parts:
        for track in part.files.keys() - {"episodes"}:
            run.store.path(part.files[track]).unlink()
    code = (
        "import sys, raes_gym; print(raes_gym.open_run('run').summary());"
        "assert not {'raes', 'raes_contracts', 'mujoco'} & set(sys.modules)"
    )
    assert "budget effort" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_note_counts_the_episodes_that_ended_after_a_change_to_the_env():
    envs = raes_gym.make_vec(PAYS, 2, record="run", autoreset_mode="same_step")
    envs.reset(seed=0)
    envs.step(np.ones((2, 1)))
    envs.set_attr("goal", 1)
    envs.step(np.ones((2, 1)))
    envs.close()
    run = raes_gym.open_run("run")
    assert run.table()["changed"].to_pylist() == [None] * 2 + ["set_attr(goal)"] * 4
    assert run.summary().notes == (
        f"{PAYS}: 4 of 6 episodes ended after set_attr(goal), which may have changed the env.",
    )
