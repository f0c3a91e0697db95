"""All evidence about one judge, and the policies that `check`, `compare` and `export rubric` apply to it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from reviewer.core.evidence import Evidence, EvidenceStatus, combine_evidence_statuses
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.text import format_count
from reviewer.features.project.judge_versions import CurrentJudge, get_judge_versions
from reviewer.features.project.project import Project
from reviewer.features.report.models import CriterionReport, JudgeReport, TrustStatus
lazy from reviewer.features.report.builder import build_report
lazy from reviewer.features.stability.evidence import get_drift_evidence, get_probe_evidence

GateStatus = Literal["passed", "failed", "inconclusive"]

MIN_SYSTEM_LABEL_COUNT = 10
"""With fewer labelled traces of a system, a judge counts as calibrated on other systems only."""

_EVIDENCE_BY_TRUST_STATUS: dict[TrustStatus, EvidenceStatus] = {
    "trusted": "passed",
    "untrusted": "failed",
    "rubric_unclear": "failed",
    "inconclusive": "inconclusive",
}


class JudgeAuthority(Struct, frozen=True):
    """Whether a judge's verdicts alone may block or pass a release, for one criterion and one system."""

    kind: Literal["rules", "doubted_rules", "trusted", "advisory"]
    text: str
    assumed_calibrated: bool = False

    @property
    def is_rules(self) -> bool:
        return self.kind in ("rules", "doubted_rules")

    @property
    def can_block(self) -> bool:
        return self.kind != "advisory"

    @property
    def can_pass(self) -> bool:
        return self.kind == "rules" or self.assumed_calibrated

    @property
    def needs_labels(self) -> bool:
        """Whether a release passes only on labelled pairs."""
        return not (self.is_rules or self.assumed_calibrated)


class JudgeAssessment(Struct, frozen=True):
    """The trust, probe and drift evidence for the current version of one judge on one criterion."""

    current: CurrentJudge
    criterion_report: CriterionReport
    probes: Evidence
    drift: Evidence

    @property
    def judge_report(self) -> JudgeReport:
        return self.criterion_report.judges[self.current.judge]

    @property
    def is_trusted(self) -> bool:
        return self.judge_report.status == "trusted"


def assess_judge(
    project: Project,
    judge_name: str,
    criteria: Sequence[str] = (),
    progress: ProgressCallback = ignore_progress,
) -> dict[str, JudgeAssessment]:
    """Collect stored evidence by criterion name, for `criteria` or for all that the judge covers."""
    versions = get_judge_versions(project, judge_name, criteria)
    reports = build_report(project, criteria=list(versions), judges=[judge_name], progress=progress).criteria
    return {
        name: JudgeAssessment(
            current, reports[name], get_probe_evidence(project, current), get_drift_evidence(project, current)
        )
        for name, current in versions.items()
    }


def build_gate_evidence(assessment: JudgeAssessment) -> dict[str, Evidence]:
    """Apply the policy of `check`: trust, probes and drift must each pass."""
    return {
        "trust": _build_trust_evidence(assessment),
        "probes": assessment.probes,
        "drift": assessment.drift,
    }


def decide_gate_status(assessments: Iterable[JudgeAssessment]) -> GateStatus:
    """Return the status that `check` gives for `assessments`."""
    return combine_evidence_statuses(
        evidence.outcome
        for assessment in assessments
        for evidence in build_gate_evidence(assessment).values()
    )


def is_exportable(assessment: JudgeAssessment) -> bool:
    """Apply the policy of `export rubric` to the evidence of `check`.

    Trust must pass, and neither probes nor drift may have failed or be stale. They need not have been run,
    since an imported judge cannot be called, and a new judge has no history to drift from.
    """
    evidence = build_gate_evidence(assessment)
    return evidence["trust"].outcome == "passed" and not any(
        check.outcome in ("failed", "stale") for check in evidence.values()
    )


def iter_export_warnings(assessment: JudgeAssessment) -> Iterator[str]:
    """Yield a sentence for each check of the gate that the judge does not pass, and for a partial trust."""
    name, judge_report = assessment.current.criterion, assessment.judge_report
    for check_name, evidence in build_gate_evidence(assessment).items():
        if check_name == "trust" and not assessment.is_trusted:
            state = "stale" if judge_report.stale else judge_report.status.replace("_", " ")
            yield f"Not trusted on {name} ({state}). {judge_report.reasons[0].text}"
        elif evidence.outcome in ("failed", "stale"):
            yield f"Not trusted on {name} ({check_name} {evidence.outcome}). {evidence.summary}"
        elif evidence.outcome != "passed":
            yield f"Unchecked on {name} ({check_name}). {evidence.summary}"
    yield from (f"On {name}: {reason.text}" for reason in judge_report.reasons if reason.cause == "cascade")


def decide_release_authority(
    assessment: JudgeAssessment,
    system: str,
    system_label_count: int,
    *,
    is_rules: bool,
    assume_calibrated: bool = False,
) -> JudgeAuthority:
    """Apply the policy of `compare` and `scorecard` to the traces of `system`.

    A rules judge states what a task requires, so it needs no labels, but evidence against it counts. Any
    other judge may block if it is trusted, has no flag, and is measured on `MIN_SYSTEM_LABEL_COUNT` labelled
    traces of `system`. With `assume_calibrated` it needs no such labels, and may also pass.
    """
    if is_rules:
        return _decide_rules_authority(assessment, system_label_count)
    return _decide_model_authority(assessment, system, system_label_count, assume_calibrated)


def _build_trust_evidence(assessment: JudgeAssessment) -> Evidence:
    current, judge_report = assessment.current, assessment.judge_report
    if current.is_missing_from_rubric:
        return Evidence(
            "stale",
            f"rubric.toml has no [judges.{current.judge}], so the measured version cannot be verified.",
        )
    if slice_warnings := [flag.text for flag in judge_report.flags if flag.kind == "slice"]:
        return Evidence("failed", " ".join(slice_warnings))
    reason = judge_report.reasons[0]
    unsampled_notes = [other.text for other in judge_report.reasons[1:] if other.cause == "unsampled"]
    summary = " ".join((reason.text, *unsampled_notes))
    if reason.action:
        instruction = f"{reason.advice[:1].upper()}{reason.advice[1:]}:" if reason.advice else "Run"
        summary += f" {instruction} `{reason.action}`."
    if judge_report.stale:
        return Evidence("stale", summary)
    return Evidence(
        "missing" if judge_report.never_run else _EVIDENCE_BY_TRUST_STATUS[judge_report.status], summary
    )


def _decide_rules_authority(assessment: JudgeAssessment, system_label_count: int) -> JudgeAuthority:
    name, judge_report = assessment.current.judge, assessment.judge_report
    warnings = [flag.text for flag in judge_report.flags]
    if judge_report.status == "untrusted":
        warnings.insert(0, "It is untrusted: it disagrees with the labels.")
    if warnings:
        return JudgeAuthority(
            "doubted_rules",
            f"The rules judge {name} can block a release, but not pass one. {warnings[0]}",
        )
    trusted_state = (
        "trusted" if system_label_count >= MIN_SYSTEM_LABEL_COUNT else "trusted on other systems' outputs"
    )
    state = trusted_state if assessment.is_trusted else "not proven against labels"
    return JudgeAuthority("rules", f"{name} is a rules judge, and is {state}.")


def _decide_model_authority(
    assessment: JudgeAssessment, system: str, system_label_count: int, assume_calibrated: bool
) -> JudgeAuthority:
    name, judge_report = assessment.current.judge, assessment.judge_report
    if not assessment.is_trusted:
        state = "" if judge_report.status == "untrusted" else f" ({judge_report.status.replace('_', ' ')})"
        reason = f"it is not trusted{state}. {judge_report.reasons[0].text}"
    elif judge_report.flags:
        reason = f"it is trusted, but flagged. {judge_report.flags[0].text}"
    elif judge_report.cascade:
        reason = "it is trusted only on the traces that it decides without raters."
    elif assume_calibrated:
        text = (
            f"{name} is trusted, and is assumed to be as accurate on {system} (--assume-calibrated)."
            " A drop that it cannot see would pass."
        )
        return JudgeAuthority("trusted", text, assumed_calibrated=True)
    elif system_label_count < MIN_SYSTEM_LABEL_COUNT:
        labelled_traces = format_count(system_label_count, "labelled trace")
        reason = f"it was calibrated on another system's outputs, with {labelled_traces} from {system}."
    else:
        return JudgeAuthority(
            "trusted",
            f"{name} is trusted, on labels that include {system_label_count:,} of {system}'s traces.",
        )
    return JudgeAuthority("advisory", f"The judge {name} is advisory: {reason}")
