"""An evaluation as RAES experiment artefacts: task, capture spec, evidence records, measures and run."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from raes_backend_protocols.manifest import backend_manifest_payload
from raes_contracts import contracts
from raes_contracts.canonical import canonical_json_digest
from raes_processor.manifest import reference_processor_manifest_payload

from raes_gym.contracts.lifecycle import Payload
from raes_gym.contracts.participant import BACKEND, Participant
from raes_gym.contracts.runtime import backend_manifest

# Upstream rechecks its own schemas for each piece of evidence, which takes about a second, and reads at
# most 64 MiB of one. So it is offered a few histories, and the table binds all of them by checksum.
_MAX_HISTORIES, _MAX_HISTORY_BYTES = 3, 2**26
_VERSION = "1"
_OUTCOMES, _WINDOW, _CAPTURE = "episode-outcomes", "whole-run", "capture"
_RECORD, _HISTORY = "experiment-evidence-record-v1", "participant-behavior-history-event-stream-v1"
_CLOCK = {"clock_id": "wall", "authority": "the clocks of the recording hosts", "time_domain": "wall-clock"}


class File(NamedTuple):
    """A file of the export. `uri` is relative to its root."""

    uri: str
    sha256: str
    size: int

    @classmethod
    def of(cls, uri: str, data: bytes) -> "File":
        return cls(uri, hashlib.sha256(data).hexdigest(), len(data))


class Measure(NamedTuple):
    """A score. `note` gives its uncertainty, or why it has no value."""

    metric_id: str
    meaning: str
    value: float | None
    note: str


class Experiment(NamedTuple):
    """The facts of one evaluated task."""

    run_id: str
    task_id: str
    scenario_digest: str
    seed: int
    policy: str  # its identity, which ends in a SHA-256 if it has one
    deviations: Sequence[str]
    parameters: Mapping[str, str | int | float | None]
    started_at: str
    ended_at: str
    complete: bool  # every planned episode was played
    measures: Sequence[Measure]
    scenario: File
    platform: File
    outcomes: File  # the episode table, from which the measures are computed
    histories: Mapping[str, File]  # the behavior history of each episode that took a step, by episode id


def json_bytes(payload: Any) -> bytes:
    return json.dumps(payload, allow_nan=False).encode() + b"\n"


def experiment_files(participant: Participant, experiment: Experiment, directory: str) -> dict[str, bytes]:
    """The content of each file, by its place under `directory`."""
    manifests = {
        "processor": reference_processor_manifest_payload(compatible_backends=(BACKEND,)),
        "backend": backend_manifest_payload(backend_manifest()),
        "participant-implementation": participant.manifest.model_dump(mode="json")
        | {"identity": {"name": experiment.policy, "version": _VERSION}},
    }
    files = {f"{directory}/manifests/{kind}.json": json_bytes(each) for kind, each in manifests.items()}

    def add(name: str, model: Any, payload: Payload) -> File:
        uri = f"{directory}/{name}.json"
        files[uri] = json_bytes(model.model_validate(payload).model_dump(mode="json", exclude_unset=True))
        return File.of(uri, files[uri])

    # RAES proves only behavior histories and evidence records, so the table enters through a record.
    table = _evidence_record(experiment, _OUTCOMES, _RECORD, experiment.outcomes)
    table["evidence_record_id"] = "episode-table"
    proven = {_OUTCOMES: (_RECORD, add("episode-table", contracts.ExperimentEvidenceRecordModel, table))}
    readable = [name for name, file in experiment.histories.items() if file.size <= _MAX_HISTORY_BYTES]
    for name in readable[:_MAX_HISTORIES]:
        proven[name] = (_HISTORY, experiment.histories[name])
    for name, (contract, file) in proven.items():
        record = _evidence_record(experiment, name, contract, file)
        add(f"evidence/{name}", contracts.ExperimentEvidenceRecordModel, record)
    for measure in experiment.measures:
        derived = _derived_measure(experiment, measure)
        add(f"measures/{measure.metric_id}", contracts.ExperimentDerivedMeasureModel, derived)
    add("capture-spec", contracts.ExperimentCaptureSpecModel, _capture_spec(experiment, proven))
    add("task", contracts.ExperimentTaskModel, _task(experiment, manifests))
    add("run", contracts.ExperimentRunModel, _run(participant, experiment, manifests, proven))
    return files


def _ref(kind: str, name: str, version: str = _VERSION) -> Payload:
    return {"ref_kind": kind, "ref_id": name, "ref_version": version}


def _evidence_ref(name: str) -> Payload:
    return {"ref_kind": "evidence", "ref_id": name}


def _channel() -> Payload:
    return _ref("measurement-channel", f"{BACKEND}-recorder")


def _scenario_ref(experiment: Experiment) -> Payload:
    return _ref("scenario-snapshot", experiment.task_id) | {"ref_digest": experiment.scenario_digest}


def _manifest_ref(kind: str, manifest: Payload) -> Payload:
    name, version = manifest["identity"]["name"], manifest["identity"]["version"]
    return _ref("manifest", name, manifest["schema_version"]) | {"subject_ref": _ref(kind, name, version)}


def _artifact(experiment: Experiment, name: str, role: str, file: File) -> Payload:
    return {
        "artifact_id": name,
        "role": role,
        "media_type": "application/yaml" if file is experiment.scenario else "application/json",
        "uri": file.uri,
        "checksum": {"algorithm": "sha256", "value": file.sha256},
        "size_bytes": file.size,
        "created_at": experiment.ended_at,
        "source": BACKEND,
        "sensitivity": "internal",
    }


def _evidence_record(experiment: Experiment, name: str, contract: str, file: File) -> Payload:
    return {
        "schema_version": "experiment-evidence-record/v1",
        "evidence_record_id": name,
        "record_version": _VERSION,
        "capture_spec_ref": _ref("capture-spec", _CAPTURE),
        "capture_requirement_ref": name,
        "output_contract": contract,
        "run_ref": _ref("run", experiment.run_id),
        "task_ref": _ref("task", experiment.task_id),
        "source_refs": [_channel()],
        "evidence_kind": "trace",
        "captured_at": experiment.ended_at,
        "capture_window_ref": _WINDOW,
        "raw_content": {
            "content_uri": file.uri,
            "content_checksum": {"algorithm": "sha256", "value": file.sha256},
        },
        "sensitivity": "internal",
        "redaction_state": "none",
    }


def _value(measure: Measure) -> Payload:
    if measure.value is None:
        return {"value_status": "missing"}
    return {"value_status": "reported", "value": measure.value, "uncertainty": measure.note}


def _derived_measure(experiment: Experiment, measure: Measure) -> Payload:
    return {
        "schema_version": "experiment-derived-measure/v1",
        "derived_measure_id": measure.metric_id,
        "measure_version": _VERSION,
        "measure_kind": "metric",
        "metric_ref": _ref("metric-definition", measure.metric_id),
        "method": {"method_id": f"{BACKEND}-summary", "method_version": _VERSION, "name": measure.meaning},
        "source_evidence_refs": [_ref("evidence-record", _OUTCOMES)],
        "generated_at": experiment.ended_at,
        "limitations": [measure.note] if measure.value is None else [],
        **_value(measure),
    }


def _capture_spec(experiment: Experiment, proven: Mapping[str, tuple[str, File]]) -> Payload:
    times = {"starts_at": experiment.started_at, "ends_at": experiment.ended_at}
    return {
        "schema_version": "experiment-capture-spec/v1",
        "capture_spec_id": _CAPTURE,
        "spec_version": _VERSION,
        "title": f"Evidence of {experiment.task_id}",
        "description": "Every episode's outcome, and the first few behavior histories.",
        "scope_refs": [_ref("task", experiment.task_id), _ref("run", experiment.run_id)],
        "capture_windows": [{"window_id": _WINDOW, "window_kind": "run", **times}],
        "capture_requirements": {
            name: {
                "requirement_id": name,
                "title": name,
                "capture_kind": "trace",
                "capture_scope": "participant",
                "channel_ref": _channel(),
                "window_refs": [_WINDOW],
                "expected_media_types": ["application/json"],
                "output_contract": contract,
                "field_selectors": ["/raw_content" if contract == _RECORD else "/0/action_contract_address"],
                "sensitivity": "internal",
                "integrity_requirements": ["sha256-digest"],
            }
            for name, (contract, _) in proven.items()
        },
    }


def _task(experiment: Experiment, manifests: Mapping[str, Payload]) -> Payload:
    processor, backend = (_manifest_ref(kind, manifests[kind]) for kind in ("processor", "backend"))
    return {
        "schema_version": "experiment-task/v1",
        "task_id": experiment.task_id,
        "task_version": _VERSION,
        "title": experiment.task_id,
        "description": "Play a set of episodes that is fixed beforehand.",
        "scenario_ref": _scenario_ref(experiment),
        "evaluation_protocol": {
            "protocol_id": f"{BACKEND}-evaluation",
            "protocol_version": _VERSION,
            "intent": "Score one policy over every planned episode. A faulted episode is a failure.",
            "unit_of_analysis": "episode",
            "metric_definitions": {
                measure.metric_id: {
                    "metric_id": measure.metric_id,
                    "metric_version": _VERSION,
                    "name": measure.metric_id,
                    "measured_construct": measure.meaning,
                    "unit_of_analysis": "episode",
                    "value_kind": "number",
                    "direction": "higher-is-better",
                    "evidence_requirements": [_evidence_ref(_OUTCOMES)],
                }
                for measure in experiment.measures
            },
            "observation_requirements": [_evidence_ref(_OUTCOMES)],
        },
        "intended_use": "Compare policies on the same task and seeds.",
        "population_or_construct": "The start states that the environment draws from its seeds.",
        "split_and_leakage_controls": {
            "partitioning_strategy": "An episode's seed depends on the run seed and its trial number alone.",
            "hidden_material_policy": "The participant gets only what the scenario's view rules show.",
        },
        "apparatus_constraints": {
            "allowed_processor_refs": [processor["subject_ref"]],
            "allowed_backend_refs": [backend["subject_ref"]],
            "required_manifest_refs": [processor, backend],
        },
        "validity_notes": [{"category": "external", "note": "Scores hold for this simulator only."}],
        "artifact_refs": [_artifact(experiment, "scenario", "protocol", experiment.scenario)],
    }


def _selection(participant: Participant, experiment: Experiment, manifest: Payload) -> Payload:
    """The implementation that an episode's records leave unnamed, as the policy that played."""
    selection: Payload = participant.implementation.model_dump(mode="json") | {
        "implementation_identity": manifest["identity"],
        "manifest_ref": experiment.policy,
        "manifest_digest": canonical_json_digest(manifest),
    }
    if digest := re.search(r"\b[0-9a-f]{64}$", experiment.policy):
        selection |= {"configuration_ref": experiment.policy, "configuration_digest": f"sha256:{digest[0]}"}
    return selection


def _run(
    participant: Participant,
    experiment: Experiment,
    manifests: Mapping[str, Payload],
    proven: Mapping[str, tuple[str, File]],
) -> Payload:
    # As text: JSON readers round a number of 128 bits.
    seed = {"control_id": "run-seed", "role": "seed", "value": str(experiment.seed)}
    parameters = [
        {"name": name, "value": value, "value_kind": "protocol"}
        for name, value in experiment.parameters.items()
    ]
    refs = {kind: _manifest_ref(kind, manifest) for kind, manifest in manifests.items()}
    return {
        "schema_version": "experiment-run/v1",
        "run_id": experiment.run_id,
        "run_version": _VERSION,
        "task_ref": _ref("task", experiment.task_id),
        "scenario_snapshot_ref": _scenario_ref(experiment),
        "apparatus_context": {
            "schema_version": "experiment-apparatus-context/v1",
            "apparatus_context_id": f"{experiment.run_id}-apparatus",
            "context_version": _VERSION,
            "declared_at": experiment.started_at,
            "components": {
                kind: {"component_kind": kind, "identity": manifests[kind]["identity"], "manifest_ref": ref}
                for kind, ref in refs.items()
            },
            "selected_manifests": list(refs.values()),
            "compatibility_declarations": [{"ref_kind": "capability", "ref_id": "behavior_history"}],
            "configuration_parameters": parameters,
            "stochastic_controls": [seed],
            "clocks": [_CLOCK, {"clock_id": "records", "authority": BACKEND, "time_domain": "logical"}],
            "measurement_channels": [_channel()],
            "observed_setup_evidence": [
                _artifact(experiment, "platform", "apparatus-evidence", experiment.platform)
            ],
            "known_limitations": [
                {"category": "apparatus", "note": "Episodes replay bit for bit only on a matching platform."}
            ],
        },
        "participant_implementation_provenance": {
            "run_id": experiment.run_id,
            "participant_implementations": [
                _selection(participant, experiment, manifests["participant-implementation"])
            ],
        },
        "parameter_set": parameters,
        "stochastic_controls": [seed],
        "started_at": experiment.started_at,
        "ended_at": experiment.ended_at,
        "clock_context": _CLOCK,
        "run_status": "completed" if experiment.complete else "aborted",
        "deviations": list(experiment.deviations),
        "outcome_status": "not-evaluated",  # the scores say how well it went; no pass mark was set
        "traceability": {
            "capture_spec_refs": [_ref("capture-spec", _CAPTURE)],
            "evidence_record_refs": [_ref("evidence-record", name) for name in proven],
            "derived_measure_refs": [_ref("derived-measure", each.metric_id) for each in experiment.measures],
        },
        "evidence_artifacts": [
            _artifact(experiment, name, "observation", file) | {"satisfies_refs": [_evidence_ref(name)]}
            for name, (_, file) in proven.items()
        ],
        "result_summaries": {
            measure.metric_id: {
                "metric_id": measure.metric_id,
                "evidence_refs": [_evidence_ref(_OUTCOMES)],
                **_value(measure),
            }
            for measure in experiment.measures
        },
    }
