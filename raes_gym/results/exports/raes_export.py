"""A run as RAES's own JSON. docs/raes.md lists the files."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pyarrow.compute as pc

from raes_gym.contracts.experiment import Experiment, File, Measure, experiment_files, json_bytes
from raes_gym.core.argument_json import info_to_json
from raes_gym.core.errors import writing
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.episode import Episode
from raes_gym.results.intervals import CONFIDENCE, Estimate
from raes_gym.results.summary import TaskSummary, summarise
from raes_gym.results.table import TaskTable, task_tables
from raes_gym.runs.reader import StoredRun
from raes_gym.verification.replay import restore_all

_OUTCOME_COLUMNS = (
    "episode", "trial", "steps", "total_reward", "success", "ending", "budget", "fault", "digest",
)  # fmt: skip


def export_raes(run: StoredRun, directory: Path, env: Env | EnvName | None = None) -> None:
    """Write a folder for each task of `run` into the empty `directory`."""
    tasks = task_tables(run)
    for number, (table, scores) in enumerate(zip(tasks, summarise(run, None, tasks).tasks, strict=True)):
        _export_task(run, number, table, scores, directory / f"task-{number}", env)


def _export_task(
    run: StoredRun, number: int, table: TaskTable, scores: TaskSummary, root: Path, env: Env | EnvName | None
) -> None:
    def write(uri: str, data: bytes) -> File:
        with writing(root / uri):
            (root / uri).parent.mkdir(parents=True, exist_ok=True)
            (root / uri).write_bytes(data)
        return File.of(uri, data)

    scenario = write("scenario.sdl.yaml", table.task.scenario.encode())
    rows, histories = [], {}
    episodes = (each for part in table.parts for each in restore_all(part, env))
    for episode, outcome in zip(episodes, table.rows.select(_OUTCOME_COLUMNS).to_pylist(), strict=True):
        # Named by its place in the run, never by its id: a run from elsewhere could put a path there.
        name = f"episode-{outcome['episode']}"
        files = {kind: write(f"episodes/{name}/{kind}.json", data) for kind, data in _records(episode)}
        if episode.steps:
            histories[name] = files["behavior-history"]
        described = {
            "episode_id": episode.episode_id,
            "seed": None if episode.seed is None else str(episode.seed),
        }
        checksums = {file.uri: file.sha256 for file in files.values()}
        rows.append(
            info_to_json({**described, **outcome, "budget_used": episode.budget_used, "files": checksums})
        )
    outcomes = write("episodes.json", json_bytes(rows))
    if (request := run.request) is None or not rows:
        return
    provenances = [part.header.provenance for part in table.parts]
    started_at = min(datetime.fromisoformat(each.started_at) for each in provenances)
    ended_at = pc.max(table.rows["ended_at"]).as_py()
    setup = {
        "env": table.task.env.model_dump(mode="json"),
        "shards": [each.model_dump() for each in provenances],
    }
    experiment = Experiment(
        run_id=f"run-{run.digest[:16]}-{number}",
        task_id=table.label,
        scenario_digest=table.task.rules.scenario.digest,
        seed=request.seed,
        parameters={
            "policy": request.policy,
            "episodes": table.planned,
            "max-steps": request.tasks[number].max_steps,
            "fault-return": request.fault_return,
            "run-digest": run.digest,
        },
        started_at=started_at.isoformat(),
        ended_at=max(started_at, ended_at).isoformat(),  # the hosts' clocks need not agree
        complete=len(rows) == table.planned,
        measures=_measures(scores),
        scenario=scenario,
        platform=write("platform.json", json_bytes(setup)),
        outcomes=outcomes,
        histories=histories,
    )
    for uri, data in experiment_files(table.task.records.participant, experiment, "experiment").items():
        write(uri, data)


def _records(episode: Episode) -> Iterator[tuple[str, bytes]]:
    records, lineage = episode.task.records, episode.lineage
    turns = None if episode.entry.reset_failed else list(episode.turns())
    snapshot, address = records.snapshot(lineage, turns), records.participant.address
    yield "state", json_bytes(snapshot.participant_episode_results[address])
    yield "lifecycle", json_bytes(snapshot.participant_episode_history[address])
    if turns:
        yield "surface", json_bytes(records.decision_surface(lineage, turns[:1]).model_dump(mode="json"))
        yield "context-view", json_bytes(records.context_view(lineage, turns[:1]).model_dump(mode="json"))
    yield "behavior-history", json_bytes(snapshot.participant_behavior_history.get(address, []))
    if closure := records.closure(lineage):
        yield "closure", json_bytes(closure.to_payload())


def _measures(scores: TaskSummary) -> list[Measure]:
    def measure(
        metric_id: str, meaning: str, estimate: Estimate | None, method: str, missing: str
    ) -> Measure:
        if estimate is None:
            return Measure(metric_id, meaning, None, missing)
        if estimate.low is None:
            return Measure(metric_id, meaning, estimate.value, "One episode says nothing about spread.")
        interval = f"{CONFIDENCE:.0%} {method}: {estimate.low!r} to {estimate.high!r}"
        return Measure(metric_id, meaning, estimate.value, interval)

    unscored, bootstrap = f"No score: {scores.no_score}.", "bootstrap interval over episodes"
    return [
        measure(
            "mean-return", "Mean return over all planned episodes", scores.mean_return, bootstrap, unscored
        ),
        measure("iqm-return", "Interquartile mean of those returns", scores.iqm_return, bootstrap, unscored),
        measure(
            "success-rate",
            "Share of planned episodes that report success, and no fault",
            scores.success_rate,
            "Wilson interval",
            "The task reports no success, or not every planned episode has a result.",
        ),
    ]
