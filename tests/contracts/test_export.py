"""`export_raes`, judged by upstream's schemas and its content-backed validation."""

import hashlib
import io
import json
from pathlib import Path

import pytest
import raes
from raes_contracts import contracts
from raes_contracts.canonical import canonical_json_digest
from raes_contracts.contracts.experiment_run_evidence_validation import ExperimentRunEvidenceInputs
from raes_contracts.participant_episode_closure import iter_participant_episode_closure_violations
from raes_contracts.runtime_state import RuntimeSnapshot
from raes_processor.compiler import compile_runtime_model
from raes_processor.models import iter_participant_behavior_history_violations

import raes_gym
from raes_gym.contracts import experiment
from raes_gym.results.exports.raes_export import export_raes
from raes_gym.verification.validators import schema_violations, surface_violations
from tests.contracts.support import FINISH, GO, WHO, Scripted, bounded

SCHEMAS = {
    "episodes/*/state.json": "participant-episode-state-envelope-v1",
    "episodes/*/lifecycle.json": "participant-episode-history-event-stream-v1",
    "episodes/*/behavior-history.json": "participant-behavior-history-event-stream-v1",
    "episodes/*/surface.json": "participant-decision-surface-v2",
    "episodes/*/context-view.json": "participant-context-view-v1",
    "experiment/task.json": "experiment-task-v1",
    "experiment/run.json": "experiment-run-v1",
    "experiment/capture-spec.json": "experiment-capture-spec-v1",
    "experiment/episode-table.json": "experiment-evidence-record-v1",
    "experiment/evidence/*.json": "experiment-evidence-record-v1",
    "experiment/measures/*.json": "experiment-derived-measure-v1",
    "experiment/manifests/backend.json": "backend-manifest-v2",
    "experiment/manifests/participant-implementation.json": "participant-implementation-manifest-v1",
}


def read(path):
    return json.loads(path.read_bytes())


def exported(run):
    Path("export").mkdir()
    export_raes(run, Path("export"), lambda count: None)
    return Path("export/task-0")


def proven_evidence(root):
    """What a RAES consumer would do with the folder. Returns the ids of the evidence that upstream proved."""

    def load(model, name):
        return model.model_validate(read(root / "experiment" / name))

    run, spec = load(contracts.ExperimentRunModel, "run.json"), "capture-spec.json"
    records = {
        path.stem: load(contracts.ExperimentEvidenceRecordModel, f"evidence/{path.name}")
        for path in root.glob("experiment/evidence/*")
    }
    readers = {
        each.artifact_id: io.BytesIO((root / each.uri).read_bytes()) for each in run.evidence_artifacts
    }
    inputs = ExperimentRunEvidenceInputs(
        {"capture": load(contracts.ExperimentCaptureSpecModel, spec)}, records, readers
    )
    task = load(contracts.ExperimentTaskModel, "task.json")
    proof = contracts.validate_experiment_run_against_task(task, run, evidence=inputs)
    contracts.validate_experiment_apparatus_context_against_manifests(
        run.apparatus_context,
        load(contracts.ProcessorManifestV2Model, "manifests/processor.json"),
        load(contracts.BackendManifestV2Model, "manifests/backend.json"),
    )
    return sorted(binding.requirement_id for binding in proof.bindings)


def measures(root):
    return {path.stem: read(path) for path in root.glob("experiment/measures/*")}


def evaluate(policy, env="CartPole-v1", **options):
    return raes_gym.evaluate(env, policy, episodes=2, seed=2**60, out="run", max_steps=3, **options)


def test_an_evaluation_passes_upstreams_schemas_and_proves_its_evidence():
    run = evaluate(lambda observation: 1, "example:cartpole")
    root = exported(run)
    for pattern, contract in SCHEMAS.items():
        paths = list(root.glob(pattern))
        assert paths
        assert [problem for path in paths for problem in schema_violations(contract, read(path))] == []
    assert proven_evidence(root) == ["episode-0", "episode-1", "episode-outcomes"]

    document = read(root / "experiment/run.json")
    scenario = raes.parse_sdl_file(root / "scenario.sdl.yaml")
    assert document["scenario_snapshot_ref"]["ref_digest"] == raes.canonical_sdl_digest(scenario).value
    assert document["stochastic_controls"][0]["value"] == str(2**60)
    assert (measures(root)["mean-return"]["value"], measures(root)["success-rate"]["value_status"]) == (
        3,
        "missing",
    )
    assert [row["digest"] for row in read(root / "episodes.json")] == [each.digest for each in run.episodes]

    table = read(root / "experiment/episode-table.json")["raw_content"]
    assert (
        hashlib.sha256((root / table["content_uri"]).read_bytes()).hexdigest()
        == table["content_checksum"]["value"]
    )
    history = root / "episodes/episode-1/behavior-history.json"
    history.write_bytes(history.read_bytes().replace(b"000001Z", b"000002Z"))
    with pytest.raises(ValueError, match="checksum does not match"):
        proven_evidence(root)


def crash(observation):
    raise RuntimeError("no action")


def test_faults_leave_no_mean_return_and_say_why():
    root = exported(evaluate(crash))
    mean = measures(root)["mean-return"]
    assert (mean["value_status"], "value" in mean) == ("missing", False)
    assert "ended in a fault" in mean["limitations"][0]
    assert [path.stem for path in root.glob("experiment/evidence/*")] == ["episode-outcomes"]
    assert not list(root.glob("episodes/*/closure.json"))


def test_a_stated_fault_return_is_what_a_fault_earns():
    assert measures(exported(evaluate(crash, fault_return=-5.0)))["mean-return"]["value"] == -5.0


def test_each_task_is_an_experiment_that_lists_every_history_and_offers_the_first(monkeypatch):
    monkeypatch.setattr(experiment, "_MAX_HISTORIES", 1)
    export = exported(evaluate(lambda observation: 0, ["CartPole-v1", "MountainCar-v0"])).parent
    assert [measures(export / f"task-{n}")["mean-return"]["value"] for n in (0, 1)] == [3, -3]
    assert proven_evidence(export / "task-1") == ["episode-2", "episode-outcomes"]
    uri, last = "episodes/episode-3/behavior-history.json", read(export / "task-1/episodes.json")[-1]
    assert last["files"][uri] == hashlib.sha256((export / "task-1" / uri).read_bytes()).hexdigest()


def record(keep="all", **options):
    with raes_gym.RaesWrapper(Scripted(), record="run", keep=keep, **options) as env:
        for actions in ([GO], [GO, FINISH]):
            env.reset(seed=0)
            for action in actions:
                env.step(action)
    return raes_gym.open_run("run")


def test_a_recording_gives_records_that_hold_without_the_run_and_no_experiment():
    record(scenario=bounded())
    export = exported(record()).parent
    assert sorted(path.name for path in export.glob("*/episodes/*")) == [f"episode-{n}" for n in range(4)]
    assert not list(export.glob("*/experiment"))

    root = export / "task-0"
    files = {path.stem: read(path) for path in root.glob("episodes/episode-1/*")}
    model = compile_runtime_model(raes.parse_sdl_file(root / "scenario.sdl.yaml"))
    assert len(files["behavior-history"]) == 6
    assert not list(
        iter_participant_behavior_history_violations(
            files["behavior-history"],
            action_contracts=model.action_contracts,
            observation_boundaries=model.observation_boundaries,
        )
    )
    assert not list(
        iter_participant_episode_closure_violations({WHO: [files["closure"]]}, {WHO: files["lifecycle"]})
    )
    state = files["state"] | {"status": "running", "terminal_reason": None, "terminated_at": None}
    opened = RuntimeSnapshot(
        participant_episode_results={WHO: state}, participant_episode_history={WHO: files["lifecycle"][:-1]}
    )
    assert list(surface_violations(opened, files["surface"], files["context-view"])) == []


@pytest.mark.parametrize(("keep", "cause"), [("actions", "Pass the env"), ("digests", "keep='digests'")])
def test_observations_that_cannot_be_restored_are_refused_before_any_episode_is_written(keep, cause):
    with pytest.raises(raes_gym.RaesGymError, match=cause):
        exported(record(keep))
    assert not list(Path("export").rglob("*.json"))


def test_the_policy_that_played_is_named_with_its_digest():
    root = exported(evaluate(lambda observation: 1, policy_id=f"sb3:{'ab' * 32}"))
    document = read(root / "experiment/run.json")
    (played,) = document["participant_implementation_provenance"]["participant_implementations"]
    assert played["implementation_identity"]["name"] == f"sb3:{'ab' * 32}"
    assert played["configuration_digest"] == f"sha256:{'ab' * 32}"
    manifest = read(root / "experiment/manifests/participant-implementation.json")
    assert played["manifest_digest"] == canonical_json_digest(manifest)
    assert document["deviations"] == []


def test_a_retry_and_a_vouched_resume_are_disclosed():
    with pytest.raises(KeyboardInterrupt):
        evaluate(lambda observation: interrupt(), workers=1)
    root = exported(evaluate(lambda observation: 0, workers=1, resume=True, retry_unknown=True))
    assert read(root / "experiment/run.json")["deviations"] == read(root / "deviations.json")
    assert read(root / "deviations.json") == [
        "These shards were played again after an attempt without a result: 0.",
        "The run was resumed with a policy or env that was vouched for, and could not be checked.",
    ]


def interrupt():
    raise KeyboardInterrupt


def test_a_recovered_writer_is_disclosed():
    record()
    Path("run/writers/0000/seal.json").unlink()
    raes_gym.seal("run")
    (deviation,) = read(exported(raes_gym.open_run("run")) / "deviations.json")
    assert "writers/0000" in deviation


def test_self_reported_tokens_are_measurements_of_their_step():
    with raes_gym.RaesWrapper(Scripted(), record="run") as env:
        env.reset(seed=0)
        env.step(GO)
        env.slot.empty_buffer()
        env.slot.episodes.note(0, "usage", '{"input_tokens": 12, "output_tokens": 3}')
        env.step(FINISH)
    root = exported(raes_gym.open_run("run"))
    history = read(root / "episodes/episode-0/behavior-history.json")
    results = [event["action_result"] for event in history if event.get("action_result")]
    measured = [[each["measured"] for each in result.get("resource_measurements", ())] for result in results]
    assert measured == [[], [12, 3]]
    assert list(schema_violations("participant-behavior-history-event-stream-v1", history)) == []
    assert read(root / "episodes.json")[0]["self_reported_tokens"] == {"input_tokens": 12, "output_tokens": 3}


def test_a_history_that_is_streamed_is_the_snapshots():
    run = record()
    written = (exported(run) / "episodes/episode-1/behavior-history.json").read_bytes()
    (history,) = run.episodes[1].snapshot().participant_behavior_history.values()
    assert written == experiment.json_bytes(history)
