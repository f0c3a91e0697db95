"""Choose the one next step that the report suggests."""

from reviewer.core.evidence import TrustFlag
from reviewer.core.next_action import NO_ACTION, NextAction
from reviewer.features.report.models import CriterionReport, JudgeSupplement, ProjectReport
from reviewer.features.report.remedies import (
    Remedy,
    suggest_clarifying_guidance,
    suggest_declaring_selection,
    suggest_excluding_outliers,
)
from reviewer.features.report.views.ranking import select_best_judge

_MAX_UNSAMPLED_FRACTION = 0.2  # of the population that the sample represents


def suggest_report_next_step(project_report: ProjectReport) -> Remedy:
    """Return the next step for the first criterion that has judges, but no unflagged trusted one.

    If there is none, use the first criterion that has a judge, or else the first. For a rating sheet, the
    step has no action.
    """
    criteria, in_project = project_report.report.criteria, bool(project_report.context)
    name = min(criteria, key=lambda name: (not criteria[name].judges, _has_reliable_judge(criteria[name])))
    criterion = criteria[name]
    if not criterion.judges:
        remedy = _suggest_step_without_judge(criterion, project_report.report.min_kappa, in_project)
    elif (result := criterion.judges[judge := select_best_judge(criterion)]).status != "trusted":
        reason = next((reason for reason in result.reasons if reason.advice), result.reasons[0])
        remedy = Remedy(reason.advice, reason.action)
    elif not in_project and not result.flags:
        remedy = Remedy(f"use {judge} on traces like these, and measure it again when it or they change")
    else:
        supplement = project_report.context.get(name, {}).get(judge, JudgeSupplement())
        remedy = _suggest_step_for_trusted_judge(judge, criterion, supplement)
    if len(criteria) > 1 and not _has_reliable_judge(criterion):
        remedy = remedy._replace(advice=f"on {name}, {remedy.advice}")
    return remedy if in_project else remedy._replace(action=NO_ACTION)


def _has_reliable_judge(criterion: CriterionReport) -> bool:
    return any(result.is_reliable for result in criterion.judges.values())


def _suggest_step_for_trusted_judge(
    judge_name: str, criterion: CriterionReport, supplement: JudgeSupplement
) -> Remedy:
    result, sample_summary = criterion.judges[judge_name], criterion.basis
    if supplement.is_numbered_version:
        return Remedy(
            f"compare {judge_name} with the current version",
            NextAction("diff", judge_name, judge_name.rpartition("@")[0]),
        )
    if result.flags:
        return _suggest_step_for_flag(judge_name, result.flags[0])
    for reason in result.reasons:
        if (
            reason.cause == "unsampled"
            and sample_summary.unsampled > _MAX_UNSAMPLED_FRACTION * sample_summary.pool
        ):
            return Remedy(reason.advice, reason.action)
    if supplement.probes != "passed":
        return Remedy(f"probe {judge_name} for bias", NextAction("perturb", judge_name))
    if supplement.drift != "passed":
        action = NextAction("drift", judge_name, "--accept")
        return Remedy(f"record a baseline, to notice if {judge_name} drifts", action)
    action = NextAction("export", "rubric", "--judge", judge_name, "-o", "calibrated")
    return Remedy(f"export {judge_name} for use", action)


def _suggest_step_for_flag(judge_name: str, flag: TrustFlag) -> Remedy:
    match flag.kind:
        case "probe":
            action = NextAction("perturb", judge_name, "--html", "probes.html")
            return Remedy(f"read the verdicts that flipped before you rely on {judge_name}", action)
        case "drift":
            return Remedy(
                f"see what changed before you rely on {judge_name}", NextAction("drift", judge_name)
            )
        case "slice":
            action = NextAction("tune", judge_name)
            return Remedy(f"improve {judge_name} where it is weak, or do not rely on it there", action)


def _suggest_step_without_judge(criterion: CriterionReport, min_kappa: float, in_project: bool) -> Remedy:
    if not criterion.basis.labelled:
        return Remedy("have some traces labelled", NextAction("status"))
    if criterion.humans.is_limited_by_outliers(min_kappa):
        return suggest_excluding_outliers(criterion.humans, in_project)
    if criterion.humans.is_below_threshold(min_kappa):
        return suggest_clarifying_guidance(criterion.humans)
    if not in_project:
        return Remedy("to measure a judge against these raters, name its column with --judge")
    if criterion.basis.selection == "unknown":
        return suggest_declaring_selection(in_project)
    return Remedy("add a judge to rubric.toml, and run it", NextAction("judge", "NAME"))
