"""The CI gate: a judge passes if it is trusted, passes the probes, and has not drifted."""

from collections.abc import Sequence

from msgspec import Struct

from reviewer.core.estimate import Estimate
from reviewer.core.evidence import Evidence, combine_evidence_statuses
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import CostEstimate
from reviewer.features.gate.assessment import GateStatus, JudgeAssessment, assess_judge, build_gate_evidence
from reviewer.features.project.judge_versions import get_rerun_error
from reviewer.features.project.project import Project
from reviewer.features.report.models import TrustReasonCode, TrustStatus
from reviewer.features.stability.drift import check_drift, estimate_drift_cost
lazy from reviewer.features.judging.run import estimate_judging_cost, judge_traces, resolve_runnable_judge
lazy from reviewer.features.stability.probe_run import estimate_probe_cost, run_probes
lazy from reviewer.judges.runner import JudgeRunner


class CriterionGateResult(Struct, frozen=True):
    """The gate status of one criterion, with the evidence for each check."""

    status: GateStatus
    trust_status: TrustStatus
    trust_cause: TrustReasonCode  # of the first reason for `trust_status`
    kappa: Estimate
    checks: dict[str, Evidence]  # trust, probes and drift; also gold if gold set files were edited


class GateResult(Struct, frozen=True):
    """The gate status of one judge. This is the JSON output of `check`."""

    judge: str
    status: GateStatus
    criteria: dict[str, CriterionGateResult]


def evaluate_gate(
    project: Project, judge_name: str, criteria: tuple[str, ...] = (), edited_files: Sequence[str] = ()
) -> GateResult:
    """Evaluate the gate on stored evidence, for `criteria` or for all that the judge covers.

    `edited_files` names the gold set files that changed since the export. If there are any, the gate cannot
    pass.
    """
    assessments = assess_judge(project, judge_name, criteria)
    results = {
        name: _evaluate_criterion_gate(assessment, edited_files) for name, assessment in assessments.items()
    }
    return GateResult(
        judge_name, combine_evidence_statuses(result.status for result in results.values()), results
    )


def refresh_evidence(project: Project, judge_name: str, runner: JudgeRunner) -> None:
    """Call the judge to update the gate's evidence: the drift check, pending verdicts and the probes."""
    resolve_runnable_judge(project, judge_name)
    if get_rerun_error(project, judge_name):  # `evaluate_gate` reports this error
        judge_traces(project, judge_name, runner)
        return
    # Check drift first: its uncached calls reveal a change of the responding model, whose verdicts
    # `judge_traces` must then collect.
    check_drift(project, judge_name, runner=runner)
    judge_traces(project, judge_name, runner)
    run_probes(project, judge_name, rerun=True, runner=runner)


def estimate_refresh_cost(project: Project, judge_name: str, runner: JudgeRunner) -> CostEstimate:
    """Estimate the cost of `refresh_evidence`."""
    if get_rerun_error(project, judge_name):
        return estimate_judging_cost(project, judge_name, runner)
    return (
        estimate_judging_cost(project, judge_name, runner)
        + estimate_drift_cost(project, judge_name, accept=False, runner=runner)
        + estimate_probe_cost(project, judge_name, rerun=True, runner=runner)
    )


def _evaluate_criterion_gate(assessment: JudgeAssessment, edited_files: Sequence[str]) -> CriterionGateResult:
    checks = build_gate_evidence(assessment)
    if edited_files:
        problem = f"Changed since the export: {', '.join(edited_files)}."
        remedy = f"Restore the gold set, or run `{NextAction('export', 'gold')}`."
        checks["gold"] = Evidence("stale", f"{problem} {remedy}")
    status = combine_evidence_statuses(evidence.outcome for evidence in checks.values())
    report = assessment.judge_report
    return CriterionGateResult(status, report.status, report.reasons[0].cause, report.kappa, checks)
