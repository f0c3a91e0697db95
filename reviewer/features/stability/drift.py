"""Drift detection: record a baseline on anchor traces, judge the anchors again, and compare the verdicts.

Also compares two judges, or two versions of one judge, from their stored verdicts.
"""

import json
from collections.abc import Sequence
from secrets import token_hex

from msgspec.structs import replace

from reviewer.config.rubric import CONTROL_RUN_COUNT
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.verdict import CostEstimate, JudgeVersion
from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.project.judge_versions import (
    JudgeVersionResolver,
    get_current_version,
    get_judge_versions,
    list_rerunnable_criteria,
)
from reviewer.features.project.project import Project
from reviewer.features.stability.drift_statistics import (
    compare_with_baseline,
    describe_baseline,
    describe_judge_changes,
    needs_confirmation_run,
)
from reviewer.features.stability.evidence import hash_drift_inputs, make_stability_record
from reviewer.features.stability.models import (
    AnchorTrace,
    CriterionDrift,
    DriftBaseline,
    DriftReport,
    build_drift_report,
)
from reviewer.features.stability.probe_plan import read_traces_in_order, shuffle_trace_keys
from reviewer.judges.requests import JudgeJob
from reviewer.judges.spec import JudgeSpec
from reviewer.store.labels import read_verdict_values_by_trace
from reviewer.store.stability import StabilityRecord, add_stability_records, read_latest_stability_record
from reviewer.store.traces import read_trace_ids, read_trace_keys
from reviewer.store.verdicts import find_traces_judged_since
lazy from reviewer.features.judging.run import create_project_runner, resolve_runnable_judge
lazy from reviewer.judges.runner import JudgeRunner

type AnchorVerdicts = dict[str, str | None]
"""The verdict value of each anchor, by trace id."""


class _AnchorVerdictSource:
    """The source of a judge's anchor verdicts: new calls if it is runnable, else imported verdicts."""

    def __init__(self, project: Project, judge_name: str, runner: JudgeRunner) -> None:
        self.project, self.runner = project, runner
        self.judge: JudgeSpec | None = (
            resolve_runnable_judge(project, judge_name) if judge_name in project.rubric.judges else None
        )
        self._imported_versions = {} if self.judge else get_judge_versions(project, judge_name)
        if any(current.is_missing_from_rubric for current in self._imported_versions.values()):
            raise ReviewerError(
                f"rubric.toml has no [judges.{judge_name}], so its anchors cannot be judged again.",
                "Add that table.",
            )
        self.criteria = (
            list_rerunnable_criteria(project, self.judge)
            if self.judge
            else [project.rubric.criteria[criterion] for criterion in self._imported_versions]
        )

    def get_version(self, criterion: Criterion) -> JudgeVersion:
        version = (
            get_current_version(self.project, self.judge, criterion)
            if self.judge
            else self._imported_versions[criterion.name].version
        )
        assert version is not None
        return version

    def read_candidate_ids(self, criterion: Criterion) -> dict[int, str]:
        """Return the ids, by trace key, of the traces that can serve as anchors."""
        trace_ids = read_trace_ids(self.project.db, criterion.is_pairwise)
        if self.judge:
            return trace_ids
        return {
            key: trace_ids[key]
            for key in read_verdict_values_by_trace(self.project.db, self.get_version(criterion).id)
        }

    def build_jobs(self, criterion: Criterion, trace_keys: list[int]) -> list[JudgeJob]:
        run_name = f"drift {token_hex(6)}"  # a unique run name bypasses the verdict cache
        return [
            JudgeJob(trace, criterion, key, run=run_name)
            for key, trace in read_traces_in_order(self.project, trace_keys)
        ]

    def collect_verdicts(
        self, criterion: Criterion, anchor_ids: dict[int, str], since: str = ""
    ) -> AnchorVerdicts:
        """Return one run of verdicts on `anchor_ids`.

        For an imported judge, the run is its current verdicts. It is empty unless at least one of them was
        stored after the timestamp `since`.
        """
        if self.judge:
            jobs = self.build_jobs(criterion, list(anchor_ids))
            verdicts = self.runner.collect_verdicts(
                self.judge, jobs, f"Judging the anchors of {criterion.name}"
            )
            return {job.trace.id: verdict.value for job, verdict in zip(jobs, verdicts, strict=True)}
        db, version_id = self.project.db, self.get_version(criterion).id
        if find_traces_judged_since(db, version_id, since).isdisjoint(anchor_ids):
            return {}
        return {
            anchor_ids[key]: value
            for key, value in read_verdict_values_by_trace(db, version_id).items()
            if key in anchor_ids
        }


def accept_baseline(
    project: Project,
    judge_name: str,
    *,
    runner: JudgeRunner | None = None,
    progress: ProgressCallback = ignore_progress,
) -> DriftReport:
    """Select anchors for each criterion, collect the judge's verdicts, and store them as its baseline."""
    source = _AnchorVerdictSource(
        project, judge_name, runner or create_project_runner(project, progress=progress)
    )
    drift_by_criterion, records = {}, []
    for criterion in source.criteria:
        anchors = _build_baseline_anchors(source, criterion)
        version = source.get_version(criterion)
        drift_by_criterion[criterion.name] = describe_baseline(anchors)
        baseline = DriftBaseline(anchors, json.loads(version.settings))
        inputs_hash = hash_drift_inputs(project, version, baseline)
        records.append(make_stability_record("baseline", version, baseline))
        records.append(
            make_stability_record("drift", version, drift_by_criterion[criterion.name], inputs_hash)
        )
    add_stability_records(project.db, records)
    return build_drift_report(judge_name, "", drift_by_criterion)


def check_drift(
    project: Project,
    judge_name: str,
    *,
    runner: JudgeRunner | None = None,
    progress: ProgressCallback = ignore_progress,
) -> DriftReport:
    """Compare new verdicts on the anchors with the baseline, and store the result of each comparison."""
    source = _AnchorVerdictSource(
        project, judge_name, runner or create_project_runner(project, progress=progress)
    )
    no_baseline_result = CriterionDrift(
        "inconclusive", f"There is no baseline: run `{NextAction('drift', judge_name, '--accept')}`."
    )
    drift_by_criterion = {
        criterion.name: _check_criterion_drift(source, criterion, record)
        if (record := _read_baseline_record(project, judge_name, criterion))
        else no_baseline_result
        for criterion in source.criteria
    }
    return build_drift_report(judge_name, "its baseline", drift_by_criterion)


def estimate_drift_cost(
    project: Project, judge_name: str, *, accept: bool, runner: JudgeRunner | None = None
) -> CostEstimate:
    """Estimate the cost of recording a baseline (`accept=True`) or of one drift check.

    A check that needs a confirmation run makes twice the estimated number of calls.
    """
    source = _AnchorVerdictSource(project, judge_name, runner or create_project_runner(project))
    total_cost = CostEstimate()
    if not source.judge:
        return total_cost
    for criterion in source.criteria:
        record = _read_baseline_record(project, judge_name, criterion)
        if accept:
            anchor_ids, _ = _select_anchors(source, criterion)
        else:
            anchor_ids = _read_anchor_ids(project, record) if record else {}
        jobs = source.build_jobs(criterion, list(anchor_ids)) * (CONTROL_RUN_COUNT if accept else 1)
        total_cost += source.runner.estimate_cost(source.judge, jobs)
    return total_cost


def compare_judge_versions(project: Project, judge_name: str, baseline_name: str) -> DriftReport:
    """Report the drift from `baseline_name` to `judge_name`, using stored verdicts and storing nothing.

    Either name may have a version suffix: `NAME@2` is the second version of the judge `NAME`.
    """
    new_versions = _resolve_judge_versions(project, judge_name)
    old_versions = _resolve_judge_versions(project, baseline_name)
    shared_criteria = [
        criterion
        for criterion in project.rubric.criteria.values()
        if criterion.name in new_versions.keys() & old_versions
    ]
    if not shared_criteria:
        raise ReviewerError(
            f"{judge_name!r} and {baseline_name!r} have verdicts on no criterion in common.",
            "Compare judges that share a criterion.",
        )
    drift_by_criterion = {
        criterion.name: _compare_stored_verdicts(
            project,
            criterion,
            old_versions[criterion.name],
            new_versions[criterion.name],
            len(shared_criteria),
        )
        for criterion in shared_criteria
    }
    return build_drift_report(judge_name, baseline_name, drift_by_criterion)


def _select_anchors(
    source: _AnchorVerdictSource, criterion: Criterion
) -> tuple[dict[int, str], dict[int, dict[str, float]]]:
    """Return the anchor ids (labelled traces first) and the gold value fractions, both by trace key."""
    gold_fractions = {gold.key: gold.value_fractions for gold in load_gold_labels(source.project, criterion)}
    trace_ids = source.read_candidate_ids(criterion)
    anchor_keys = shuffle_trace_keys(trace_ids, gold_fractions)[: source.project.rubric.probes.anchors]
    return {key: trace_ids[key] for key in anchor_keys}, gold_fractions


def _build_baseline_anchors(source: _AnchorVerdictSource, criterion: Criterion) -> tuple[AnchorTrace, ...]:
    anchor_ids, gold_fractions = _select_anchors(source, criterion)
    runs = [
        source.collect_verdicts(criterion, anchor_ids)
        for _ in range(CONTROL_RUN_COUNT if source.judge else 1)
    ]
    anchors = tuple(
        AnchorTrace(trace_id, tuple(run[trace_id] for run in runs), gold_fractions.get(key, {}))
        for key, trace_id in anchor_ids.items()
    )
    if all(anchor.modal_verdict is None for anchor in anchors):
        raise ReviewerError(
            f"The judge gave no verdict on any anchor of {criterion.name!r}, so no baseline was recorded.",
            t"{NextAction('judge')} shows the causes of judge errors.",
        )
    return anchors


def _read_baseline_record(project: Project, judge_name: str, criterion: Criterion) -> StabilityRecord | None:
    return read_latest_stability_record(project.db, "baseline", judge_name, criterion.name)


def _read_anchor_ids(project: Project, record: StabilityRecord) -> dict[int, str]:
    keys_by_id = read_trace_keys(project.db)
    return {
        keys_by_id[anchor.trace_id]: anchor.trace_id
        for anchor in record.decode_body(DriftBaseline).anchors
        if anchor.trace_id in keys_by_id
    }


def _check_criterion_drift(
    source: _AnchorVerdictSource, criterion: Criterion, record: StabilityRecord
) -> CriterionDrift:
    baseline, anchor_ids = record.decode_body(DriftBaseline), _read_anchor_ids(source.project, record)
    runs = [source.collect_verdicts(criterion, anchor_ids, since=record.at)]
    anchors: Sequence[AnchorTrace] = [anchor for anchor in baseline.anchors if anchor.trace_id in runs[0]]
    if not anchors:
        return CriterionDrift("inconclusive", "No anchor has a verdict newer than the baseline.")
    result = compare_with_baseline(criterion, anchors, runs, len(source.criteria))
    if source.judge and needs_confirmation_run(result):
        runs.append(source.collect_verdicts(criterion, anchor_ids))
        result = compare_with_baseline(criterion, anchors, runs, len(source.criteria))
    version = source.get_version(criterion)
    result = replace(result, changes=describe_judge_changes(record.model, baseline.settings, version))
    inputs_hash = hash_drift_inputs(source.project, version, baseline)
    add_stability_records(source.project.db, [make_stability_record("drift", version, result, inputs_hash)])
    return result


def _resolve_judge_versions(project: Project, versioned_name: str) -> dict[str, JudgeVersion]:
    """Return the versions, by criterion name, that `NAME` or `NAME@NUMBER` refers to."""
    stored_versions = JudgeVersionResolver(project.db).stored_versions
    judge_name = versioned_name.rpartition("@")[0]
    is_literal_name = versioned_name in project.rubric.judges or any(
        versioned_name == name for name, _ in stored_versions
    )
    if judge_name and not is_literal_name:
        numbered_versions = {
            (f"{judge_name}@{number}", criterion): version
            for criterion in get_judge_versions(project, judge_name)
            for number, version in enumerate(stored_versions.get((judge_name, criterion), ()), 1)
        }
        versions = {
            criterion: version
            for (name, criterion), version in numbered_versions.items()
            if name == versioned_name
        }
        if versions:
            return versions
        raise make_unknown_name_error(
            "version", versioned_name, dict.fromkeys(name for name, _ in numbered_versions)
        )
    versions = {
        criterion: current.version
        for criterion, current in get_judge_versions(project, versioned_name).items()
        if current.version
    }
    if versions:
        return versions
    raise ReviewerError(
        f"The current version of {versioned_name!r} has no verdicts.",
        t"Run {NextAction('judge', versioned_name)} first.",
    )


def _compare_stored_verdicts(
    project: Project,
    criterion: Criterion,
    old_version: JudgeVersion,
    new_version: JudgeVersion,
    criterion_count: int,
) -> CriterionDrift:
    old_values, new_values = (
        read_verdict_values_by_trace(project.db, version.id) for version in (old_version, new_version)
    )
    trace_ids = read_trace_ids(project.db, criterion.is_pairwise)
    gold_fractions = {gold.key: gold.value_fractions for gold in load_gold_labels(project, criterion)}
    keys = sorted(old_values.keys() & new_values.keys() & trace_ids.keys())
    if not keys:
        return CriterionDrift(
            "inconclusive", f"No trace has a stored verdict from both: run `{NextAction('judge')}`."
        )
    anchors = [AnchorTrace(trace_ids[key], (old_values[key],), gold_fractions.get(key, {})) for key in keys]
    result = compare_with_baseline(
        criterion, anchors, [{trace_ids[key]: new_values[key] for key in keys}], criterion_count
    )
    is_better = (
        any(test.name == "agreement" and test.alarm for test in result.tests) and result.better > result.worse
    )
    return replace(
        result,
        status="better" if is_better else result.status,
        changes=describe_judge_changes(old_version.model, json.loads(old_version.settings), new_version),
    )
