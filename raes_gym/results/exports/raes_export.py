"""A run as RAES's own JSON. docs/raes.md lists the files."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from raes_gym.contracts.experiment import Experiment, File, Measure, experiment_files, json_bytes
from raes_gym.core.argument_json import info_to_json
from raes_gym.core.errors import writing
from raes_gym.envs.source import Env, EnvName
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.usage import token_usage
from raes_gym.results.intervals import CONFIDENCE, Estimate
from raes_gym.results.summary import TaskSummary, summarise
from raes_gym.results.table import TaskTable, task_tables
from raes_gym.runs.documents import START_PATTERN, Start
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import ParticipantRules
from raes_gym.verification.integrity import recoveries
from raes_gym.verification.replay import restore_all

_OUTCOME_COLUMNS = (
    "episode", "trial", "steps", "total_reward", "success", "ending", "budget", "fault", "digest",
)  # fmt: skip


def export_raes(
    run: StoredRun, directory: Path, advance: Callable[[int], None], env: Env | EnvName | None = None
) -> None:
    """Write a folder for each task of `run` into the empty `directory`."""
    for number, (table, scores) in enumerate(zip(task_tables(run), summarise(run).tasks, strict=True)):
        write = functools.partial(_write, directory / f"task-{number}")
        _export_task(run, number, table, scores, write, env, advance)


def _write(root: Path, uri: str, data: bytes | Iterable[bytes]) -> File:
    hasher, size = hashlib.sha256(), 0
    with writing(root / uri):
        (root / uri).parent.mkdir(parents=True, exist_ok=True)
        with (root / uri).open("wb") as file:
            for piece in [data] if isinstance(data, bytes) else data:
                hasher.update(piece)
                size += file.write(piece)
    return File(uri, hasher.hexdigest(), size)


def _export_task(
    run: StoredRun,
    number: int,
    table: TaskTable,
    scores: TaskSummary,
    write: Callable[[str, bytes | Iterable[bytes]], File],
    env: Env | EnvName | None,
    advance: Callable[[int], None],
) -> None:
    scenario = write("scenario.sdl.yaml", table.task.scenario.encode())
    columns = table.rows.select(["episode_id", *_OUTCOME_COLUMNS]).to_pylist()
    rows, histories = {row["episode_id"]: row for row in columns}, {}
    for episode in (each for part in table.parts for each in restore_all(part, env)):
        row, tokens = rows[episode.episode_id], token_usage(episode)
        # Named by its place in the run, never by its id: a run from elsewhere could put a path there.
        name = f"episode-{row['episode']}"
        files = {
            kind: write(f"episodes/{name}/{kind}.json", data) for kind, data in _records(episode, tokens)
        }
        if episode.steps:
            histories[name] = files["behavior-history"]
        row["seed"] = None if episode.seed is None else str(episode.seed)
        row["budget_used"] = episode.budget_used
        if tokens:
            row["self_reported_tokens"] = dict(sum(tokens.values(), Counter[str]()))
        row["files"] = {file.uri: file.sha256 for file in files.values()}
        advance(1)
    outcomes = write("episodes.json", _json_list(map(info_to_json, rows.values())))
    deviations = _deviations(run)
    write("deviations.json", json_bytes(deviations))
    if (request := run.request) is None or not rows:
        return
    rules = request.rules or ParticipantRules()
    policies = request.policy.split(" + ")  # where the tasks of a suite had one each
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
        policy=policies[number] if len(policies) == len(request.tasks) else request.policy,
        deviations=deviations,
        parameters={
            "policy": request.policy,
            "episodes": table.planned,
            "max-steps": request.tasks[number].max_steps,
            "fault-return": request.fault_return,
            "success": request.success or "last",
            "deadline": rules.deadline,
            "episode-deadline": rules.episode_deadline,
            "policy-place": rules.place if request.rules else None,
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


def _records(
    episode: Episode, tokens: Mapping[int, Mapping[str, int]]
) -> Iterator[tuple[str, bytes | Iterable[bytes]]]:
    records, lineage = episode.task.records, episode.lineage
    snapshot, address = records.snapshot(lineage, None), records.participant.address
    yield "state", json_bytes(snapshot.participant_episode_results[address])
    yield "lifecycle", json_bytes(snapshot.participant_episode_history[address])
    if episode.entry.reset_failed:
        yield "behavior-history", json_bytes([])
    else:
        first = [next(episode.turns())]
        yield "surface", json_bytes(records.decision_surface(lineage, first).model_dump(mode="json"))
        yield "context-view", json_bytes(records.context_view(lineage, first).model_dump(mode="json"))
        yield "behavior-history", _json_list(records.behavior(lineage, episode.turns(), tokens))
    if closure := records.closure(lineage):
        yield "closure", json_bytes(closure.to_payload())


def _json_list(items: Iterable[Any]) -> Iterator[bytes]:
    """The bytes of `json_bytes(list(items))`, an item at a time."""
    yield b"["
    for place, item in enumerate(items):
        yield (b", " if place else b"") + json_bytes(item)[:-1]
    yield b"]\n"


def _deviations(run: StoredRun) -> list[str]:
    """How the run came about, where that was not in one go."""
    starts = [match for key in sorted(run.keys) if (match := START_PATTERN.fullmatch(key))]
    found = []
    if retried := sorted({int(match[1]) for match in starts if int(match[2])}):
        shards = ", ".join(map(str, retried))
        found.append(f"These shards were played again after an attempt without a result: {shards}.")
    if run.manifest.vouched if run.manifest else any(run.load(each[0], Start).vouched for each in starts):
        found.append(
            "The run was resumed with a policy or env that was vouched for, and could not be checked."
        )
    return [*found, *recoveries(run), *(f"The run is incomplete: {reason}." for reason in run.unsealed)]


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
