"""What a reader should know before trusting a run's numbers."""

from collections.abc import Iterator, Sequence

from raes_gym.core.endings import Ending
from raes_gym.core.wording import counted, listed
from raes_gym.results.phrases import brief, percent
from raes_gym.results.scores import TaskScores, successes_of, whole_episodes
from raes_gym.results.table import TaskTable
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.integrity import recoveries

_SEEDING = {
    "order": "the env ignores seeds, so one instance played all trials in order, whatever the seed.",
    "nothing": "no seed reaches the env, and it does not repeat itself.",
}


def notes_on(run: StoredRun, tasks: Sequence[TaskTable], scores: Sequence[TaskScores]) -> Iterator[str]:
    for table, score in zip(tasks, scores, strict=True):
        yield from (f"{table.label}: {note}" for note in _on_task(table, score))
    for name, values in platforms_of(run).items():
        if len(values) > 1 and name != "engine":  # the tasks of a suite may each take their own
            yield f"The episodes differ in {name}: {' and '.join(values)}."
    yield from how_it_was_finished(run)


def how_it_was_finished(run: StoredRun) -> Iterator[str]:
    yield from recoveries(run)
    if manifest := run.manifest:
        if retried := manifest.retried:
            shards = counted(len(retried), "shard")
            yield f"{shards} retried after an attempt without a result: {listed(retried)}."
        if manifest.vouched:
            yield "The run was resumed with a policy or env that was vouched for, and could not be checked."


def _on_task(table: TaskTable, score: TaskScores) -> Iterator[str]:
    wrappers, episodes = table.task.env.wrappers, counted(len(table.rows), "episode")
    if 0 < score.distinct < len(table.rows):
        distinct = f"{score.distinct:,} of {episodes} {'is' if score.distinct == 1 else 'are'} distinct"
        if score.independent == len(table.rows):
            yield f"{distinct}. Each had a seed of its own, so equal ones count as separate draws."
        else:
            effect = "there is no interval" if score.distinct == 1 else "intervals count each of those once"
            yield f"only {distinct}. Copies are no independent evidence, so {effect}."
    if (seeding := table.task.env.seeding) and seeding.by in _SEEDING:
        yield _SEEDING[seeding.by]
    if table.task.not_enforced:
        yield f"not enforced by raes_gym: {listed(table.task.not_enforced)}."
    if table.task.env.whole_games:
        yield "whole games were scored, though a wrapper ends episodes at a lost life."
    if names := ", ".join(layer.name for layer in wrappers if layer.alters_rewards):
        yield f"rewards were recorded after {names}, so returns are not the env's own."
    if names := ", ".join(layer.name for layer in wrappers if layer.keeps_state):
        yield f"{names} kept state across episodes, so each depends on those before it."
    cut = int((table.column("ending") == Ending.RESET.value).sum())
    if cut and cut * 2 >= len(table.rows):
        yield (
            f"reset() cut {counted(cut, 'episode')} short, which the curve leaves out. "
            "If a time limit or another wrapper ends them, put it beneath the recorder."
        )
    if changed := table.rows["changed"].drop_null():
        calls = dict.fromkeys(call for text in changed.unique().to_pylist() for call in text.split(", "))
        yield (
            f"{len(changed):,} of {episodes} ended after {brief(', '.join(calls))}, "
            "which may have changed the env."
        )
    if unknown := int(table.rows["last_observation_unknown"].fill_null(False).to_numpy().sum()):
        yield (
            f"the last observation of {unknown:,} of {episodes} is unknown, and stored as a blank: "
            "the env reset in the same step, and gave no final_obs."
        )
    if table.planned is None:
        yield from _on_passing_success(table)
    if len({part.header.provenance.model_digest for part in table.parts}) > 1:
        yield "episodes were played on different compiled MuJoCo models."


def _on_passing_success(table: TaskTable) -> Iterator[str]:
    ever, last, whole = successes_of(table, "any"), successes_of(table, "last"), whole_episodes(table)
    if ever is not None and whole.any():
        at_any, at_last = ever[whole].mean(), 0 if last is None else last[whole].mean()
        if at_any > at_last:
            yield (
                f"{percent(at_any)} of whole episodes had success at any step, and {percent(at_last)} "
                "at the last, which the curve shows."
            )


def platforms_of(run: StoredRun) -> dict[str, list[str]]:
    """Every value that the engine, a fact of the platform or a version has in some part of the run."""
    found: dict[str, set[str]] = {}
    for part in run.parts:
        origin = part.header.provenance
        for name, value in {"engine": origin.engine, **origin.platform, **origin.versions}.items():
            found.setdefault(name, set()).add(value)
    return {name: sorted(values) for name, values in found.items()}
