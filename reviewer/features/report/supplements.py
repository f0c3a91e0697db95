"""Judge information shown beside the report: cost, shared model families, and probe and drift status."""

from collections.abc import Sequence

from msgspec.structs import replace

from reviewer.features.report.models import JudgeSupplement, Report
from reviewer.judges.spec import detect_model_family
lazy from reviewer.features.project.judge_versions import (
    CurrentJudge,
    compute_judge_cost,
    get_judge_model_families,
    list_current_judges,
)
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.project.version_history import resolve_judge_reference
lazy from reviewer.features.stability.evidence import get_drift_evidence, get_probe_evidence
lazy from reviewer.store.traces import read_evaluated_models


def build_judge_supplements(project: Project, report: Report) -> dict[str, dict[str, JudgeSupplement]]:
    """Return, by criterion and judge, the cost and the model families shared with the evaluated models.

    Trusted judges also get their probe and drift status.
    """
    families_by_judge = {
        current_judge: get_judge_model_families(project, current_judge)
        for current_judge in list_reported_judges(project, report)
    }
    evaluated_families = (
        set(map(detect_model_family, read_evaluated_models(project.db)))
        if any(families_by_judge.values())
        else set()
    )
    supplements: dict[str, dict[str, JudgeSupplement]] = {
        name: dict.fromkeys(criterion.judges, JudgeSupplement(is_numbered_version=True))
        for name, criterion in report.criteria.items()
    }
    for current_judge, judge_families in families_by_judge.items():
        supplement = _add_judge_cost(
            project, current_judge, JudgeSupplement(tuple(sorted(judge_families & evaluated_families)))
        )
        if report.criteria[current_judge.criterion].judges[current_judge.judge].status == "trusted":
            probes = get_probe_evidence(project, current_judge)
            drift = get_drift_evidence(project, current_judge)
            supplement = replace(supplement, probes=probes.outcome, drift=drift.outcome)
        supplements[current_judge.criterion][current_judge.judge] = supplement
    return supplements


def list_requested_judges(project: Project, references: Sequence[str]) -> list[CurrentJudge]:
    """Resolve judge names and numbered versions, or list every current judge if `references` is empty.

    Raises ReviewerError for an unknown judge or version.
    """
    current_judges = list_current_judges(project)
    other_references = dict.fromkeys(references).keys() - {judge.judge for judge in current_judges}
    return [
        *(judge for judge in current_judges if not references or judge.judge in references),
        *(
            judge
            for reference in sorted(other_references)
            for judge in resolve_judge_reference(project, reference).values()
        ),
    ]


def list_reported_judges(project: Project, report: Report) -> list[CurrentJudge]:
    """List the current judges in `report`. Numbered versions are not among them."""
    return [
        current_judge
        for current_judge in list_current_judges(project)
        if current_judge.criterion in report.criteria
        and current_judge.judge in report.criteria[current_judge.criterion].judges
    ]


def _add_judge_cost(
    project: Project, current_judge: CurrentJudge, supplement: JudgeSupplement
) -> JudgeSupplement:
    if not current_judge.runnable:
        return supplement
    judge_cost = compute_judge_cost(project, current_judge)
    return replace(
        supplement,
        share_escalated=judge_cost.escalated_fraction,
        cost=judge_cost.cost,
        cost_per_verdict=judge_cost.cost_per_verdict,
    )
