"""Stored probe results and drift checks as evidence about a judge's current version.

Also serializes these records, so that a gold set can include them.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from reviewer.core.errors import ReviewerError
from reviewer.core.evidence import Evidence
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import IMPORTED_FINGERPRINT, JudgeVersion
from reviewer.features.project.judge_versions import CurrentJudge, get_rerun_error
from reviewer.features.project.project import Project
from reviewer.features.stability.models import (
    EVIDENCE_STATUS_BY_DRIFT_STATUS,
    CriterionDrift,
    CriterionProbeResults,
    DriftBaseline,
)
from reviewer.judges.user_code import read_module_sources
from reviewer.store.database import get_timestamp, to_json
from reviewer.store.labels import read_verdict_values_by_trace
from reviewer.store.stability import (
    StabilityRecord,
    StabilityRecordKind,
    add_paraphrases,
    add_stability_records,
    read_latest_stability_record,
    read_paraphrases,
    read_stability_records,
    read_stability_records_by_kind,
)
from reviewer.store.traces import read_trace_keys
from reviewer.store.verdicts import list_imported_probes
lazy from reviewer.features.stability.probe_imported import get_imported_probe_results

_EXPORTED_RECORD_TYPES: dict[StabilityRecordKind, type] = {
    "probes": CriterionProbeResults,
    "baseline": DriftBaseline,
    "drift": CriterionDrift,
}


def get_probe_evidence(project: Project, current_judge: CurrentJudge) -> Evidence:
    """Return the probe outcome for `current_judge`, or `stale` or `missing` if it has no valid result."""
    if rerun_error := get_rerun_error(project, current_judge.judge):
        return Evidence("missing", str(rerun_error))
    if probe_results := get_current_probe_results(project, current_judge):
        return probe_results.evidence
    action = NextAction("perturb", current_judge.judge)
    if read_stability_records(project.db, "probes", current_judge.judge, current_judge.criterion):
        return Evidence(
            "stale", f"The judge or the probe settings changed since it was probed: run `{action}`."
        )
    return Evidence("missing", f"It has not been probed: run `{action}`.")


def get_current_probe_results(project: Project, current_judge: CurrentJudge) -> CriterionProbeResults | None:
    """Return the stored probe results, or None if they are missing or stale.

    Imported probe verdicts are always evaluated again, because more may have been imported.
    """
    if (
        not current_judge.runnable
        and current_judge.version
        and list_imported_probes(project.db, current_judge.version.id)
    ):
        return get_imported_probe_results(project, current_judge)
    record = read_current_record(project, "probes", current_judge)
    return record.decode_body(CriterionProbeResults) if record else None


def read_current_record(
    project: Project, kind: StabilityRecordKind, current_judge: CurrentJudge
) -> StabilityRecord | None:
    """Return the record of `kind` that matches the judge's version and the probe settings, or None."""
    records = read_stability_records(project.db, kind, current_judge.judge, current_judge.criterion)
    record = next((record for record in records if _matches_version(record, current_judge.version)), None)
    return record if record and record.basis == hash_probe_inputs(project, current_judge.criterion) else None


def hash_probe_inputs(project: Project, criterion_name: str) -> str:
    """Hash every input that determines the probe outcome, except the judge."""
    criterion = project.rubric.criteria[criterion_name]
    trust, settings = project.rubric.trust, project.rubric.probes
    custom_probe_sources = {
        probe: (function_path, read_module_sources(function_path, project.directory))
        for probe, function_path in settings.custom.items()
    }
    thresholds = (trust.max_flip_rate, trust.max_score_delta, settings.min_noticed)
    return hash_values(
        sorted(criterion.may_matter), sorted(criterion.must_notice), thresholds, custom_probe_sources
    )


def get_drift_evidence(project: Project, current_judge: CurrentJudge) -> Evidence:
    """Return the outcome of the latest drift check, or `stale` or `missing` if there is no valid one."""
    if rerun_error := get_rerun_error(project, current_judge.judge):
        return Evidence("missing", rerun_error.problem)
    record = read_latest_stability_record(project.db, "drift", current_judge.judge, current_judge.criterion)
    if record is None:
        action = NextAction("drift", current_judge.judge, "--accept")
        return Evidence("missing", f"It has no baseline for drift: run `{action}`.")
    if not _matches_version(record, current_judge.version) or record.basis != hash_drift_inputs(
        project, current_judge.version
    ):
        action = NextAction("drift", current_judge.judge)
        return Evidence(
            "stale", f"The judge changed since its last drift check: run `{action}`.", at=record.at
        )
    drift = record.decode_body(CriterionDrift)
    alarms = tuple(test.name for test in drift.tests if test.alarm)
    summary = " ".join((f"{drift.summary.removesuffix('.')} ({record.at[:10]}).", *drift.changes))
    return Evidence(EVIDENCE_STATUS_BY_DRIFT_STATUS[drift.status], summary, alarms, record.at)


def hash_drift_inputs(
    project: Project, version: JudgeVersion | None, baseline: DriftBaseline | None = None
) -> str:
    """Hash an imported judge's current verdicts on the anchors, or return "" for any other judge.

    The fingerprint of an imported judge does not change with its verdicts, so this hash is what makes its
    drift check stale. `baseline` defaults to the stored baseline.
    """
    if version is None or version.fingerprint != IMPORTED_FINGERPRINT:
        return ""
    if baseline is None:
        record = read_latest_stability_record(project.db, "baseline", version.judge, version.criterion)
        baseline = record.decode_body(DriftBaseline) if record else None
    keys_by_id = read_trace_keys(project.db)
    values_by_key = read_verdict_values_by_trace(project.db, version.id)
    anchors = baseline.anchors if baseline else ()
    return hash_values([values_by_key.get(keys_by_id.get(anchor.trace_id, 0)) for anchor in anchors])


def make_stability_record(
    kind: StabilityRecordKind, version: JudgeVersion, body: object, inputs_hash: str = ""
) -> StabilityRecord:
    """Build a record for `version` with the current timestamp and `body` encoded as JSON."""
    identity = (version.judge, version.criterion, version.fingerprint, version.model)
    return StabilityRecord(kind, *identity, inputs_hash, get_timestamp(), to_json(body))


def _matches_version(record: StabilityRecord, version: JudgeVersion | None) -> bool:
    return version is not None and (record.fingerprint, record.model) == (version.fingerprint, version.model)


class _StabilityState(Struct, frozen=True):
    records: list[dict[str, Any]] = []
    rewrites: dict[str, str] = {}


def dump_stability_state(project: Project) -> dict[str, Any]:
    """Return the probe results, baselines, drift checks and cached paraphrases as JSON-compatible data."""
    records = (
        record
        for kind in _EXPORTED_RECORD_TYPES
        for record in read_stability_records_by_kind(project.db, kind)
    )
    decoded_records = [asdict(record) | {"body": msgspec.json.decode(record.body)} for record in records]
    return asdict(_StabilityState(decoded_records, read_paraphrases(project.db)))


def restore_stability_state(project: Project, data: object) -> None:
    """Store the output of `dump_stability_state`. Raise `ReviewerError` if `data` is malformed."""
    try:
        state = msgspec.convert(data, _StabilityState)
        records = [
            msgspec.convert(raw_record | {"body": to_json(raw_record.get("body"))}, StabilityRecord)
            for raw_record in state.records
        ]
        validated_records = [
            replace(record, body=to_json(record.decode_body(_EXPORTED_RECORD_TYPES[record.kind])))
            for record in records
            if record.kind in _EXPORTED_RECORD_TYPES
        ]
    except msgspec.ValidationError as error:
        raise ReviewerError(
            f"The results of probes and drift are malformed: {error}.", "Export the gold set again."
        ) from None
    with project.db.open_transaction():
        add_stability_records(project.db, validated_records)
        add_paraphrases(project.db, state.rewrites)
