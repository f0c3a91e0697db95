"""Decide a release status from the judge's differences, the judge's authority and the labelled pairs."""

from collections.abc import Iterator, Mapping, Sequence

from reviewer.core.estimate import Estimate
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.gate.assessment import JudgeAuthority
from reviewer.features.release.differences import ScoreDifferences
from reviewer.features.release.models import LabelledComparison, ReleaseStatus
from reviewer.stats.labelled_difference import compute_min_pair_count

DECLARE_SELECTION_ACTION = NextAction("import", "--selection", "random")
_MAX_LISTED_TASK_COUNT = 5


def decide_release_status(
    differences: ScoreDifferences,
    authority: JudgeAuthority,
    missing_tasks_by_system: Mapping[str, Sequence[str]],
    labelled: LabelledComparison,
    judge_margin: float | None = None,
) -> tuple[ReleaseStatus, tuple[str, ...]]:
    """Return the release status and its reasons, the most important first.

    A judge that may pass a release without labels must also exclude a drop of `judge_margin`, if one is
    given. Cost and latency are ignored, so that a saving can never offset a regression.
    """
    judge_objections = list(_iter_judge_objections(differences))
    label_objections = list(_iter_label_objections(labelled))
    gaps = list(_iter_missing_evidence(differences, missing_tasks_by_system))
    notes = [] if label_objections else list(_iter_sensitivity_notes(differences))
    if blocking_reasons := [*(judge_objections if authority.can_block else ()), *label_objections]:
        return "blocked", (*blocking_reasons, *gaps, *notes)
    if authority.is_rules and not authority.can_pass:
        return "inconclusive", (authority.text, *gaps, *notes)
    if labelled.excludes_margin and not authority.is_rules:
        if differences.regressed_critical_tasks:
            return "inconclusive", (*judge_objections, authority.text, *gaps)
        pass_reason = (
            f"Labels on {format_count(labelled.pairs, 'pair')} rule out"
            f" a drop of {_format_points(labelled.margin)}."
        )
        return ("inconclusive", tuple(gaps)) if gaps else ("passed", (pass_reason, *judge_objections))
    if authority.needs_labels:
        min_count = compute_min_pair_count(labelled.margin)
        if not gaps and labelled.more_pairs and len(differences.mean_scores_by_task) < min_count:
            gaps.append(
                f"Unless the candidate is clearly better, it takes at least {min_count:,} tasks to rule out"
                f" a drop of {_format_points(labelled.margin)}. Add tasks, or raise --margin."
            )
        return "inconclusive", (*gaps, _describe_missing_labels(labelled), authority.text, *judge_objections)
    if (
        judge_margin is not None
        and differences.is_noisy
        and (differences.difference.low or 0) <= -judge_margin
    ):
        gaps.append(f"The verdicts do not rule out a drop of {_format_points(judge_margin)}. Add tasks.")
    if gaps:
        return "inconclusive", (*gaps, *notes)
    return "passed", ("No significant drop." if differences.is_noisy else "No task got worse.", *notes)


def _iter_judge_objections(differences: ScoreDifferences) -> Iterator[str]:
    if (task_ids := differences.regressed_tasks) and not differences.is_noisy:
        yield f"{format_count(len(task_ids), 'task')} regressed: {_format_task_list(task_ids)}."
        return
    if task_ids := differences.regressed_critical_tasks:
        yield f"{format_count(len(task_ids), 'critical task')} regressed: {_format_task_list(task_ids)}."
    if differences.has_significant_drop:
        yield f"The judge sees a significant drop ({differences.test_name}, p = {differences.p_value:.2g})."


def _iter_label_objections(labelled: LabelledComparison) -> Iterator[str]:
    if task_ids := labelled.regressed_critical:
        critical_tasks = format_count(len(task_ids), "critical task")
        yield f"Labels show that {critical_tasks} regressed: {_format_task_list(task_ids)}."
    if _is_below_zero(labelled.difference):
        yield _describe_labelled_drop(format_count(labelled.pairs, "pair"), labelled.difference)
    elif labelled.excludes_margin:
        return
    elif _is_below_zero(labelled.available_difference):
        pairs = format_count(labelled.available_pairs, "pair")
        yield _describe_labelled_drop(pairs, labelled.available_difference)
    elif _is_below_zero(labelled.unpaired_difference):
        yield _describe_labelled_drop("each system's answers", labelled.unpaired_difference)


def _is_below_zero(estimate: Estimate) -> bool:
    return estimate.high is not None and estimate.high < 0


def _describe_labelled_drop(labelled_items: str, difference: Estimate) -> str:
    drop = _format_points(round(-(difference.value or 0), 2))
    return f"Labels on {labelled_items} show a drop of {drop}."


def _describe_missing_labels(labelled: LabelledComparison) -> str:
    drop = f"a drop of {_format_points(labelled.margin)}"
    if labelled.waiting:
        return (
            f"An answer has no blind label in {format_count(labelled.waiting, 'drawn pair')},"
            " which counts against the candidate."
        )
    if labelled.uncovered:
        return f"The labelled pairs do not represent {format_count(labelled.uncovered, 'newer task')}."
    if not labelled.more_pairs:
        return f"Every task is labelled, and {drop} is not ruled out. Add tasks, or raise --margin."
    if labelled.pairs:
        return (
            f"Labels on {format_count(labelled.pairs, 'pair')} do not rule out {drop}:"
            f" label {labelled.more_pairs:,} more."
        )
    request = (
        f"A judge can miss a new system's failures. To rule out {drop},"
        f" label {format_count(labelled.more_pairs, 'random pair')} of answers."
    )
    if not labelled.available_pairs:
        return request
    ignored_pairs = format_count(labelled.available_pairs, "labelled pair")
    if labelled.unknown_selection:
        return f"{request} To count the {ignored_pairs}, if chosen at random: `{DECLARE_SELECTION_ACTION}`."
    return f"{request} The {ignored_pairs} may not be random and blind."


def _iter_missing_evidence(
    differences: ScoreDifferences, missing_tasks_by_system: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    for system, task_ids in missing_tasks_by_system.items():
        yield (
            f"{system} is missing {format_count(len(task_ids), 'task')}, or ran a different version:"
            f" {_format_task_list(task_ids)}."
        )
    if differences.unscored_tasks:
        yield (
            f"A verdict failed or is missing on {format_count(len(differences.unscored_tasks), 'task')}:"
            f" {_format_task_list(differences.unscored_tasks)}. Run the judge with --all --retry-failed."
        )
    task_count = len(differences.mean_scores_by_task)
    if differences.is_noisy and task_count and differences.min_detectable_drop is None:
        yield f"Under noise, {format_count(task_count, 'task')} cannot detect a drop of any size. Add tasks."


def _iter_sensitivity_notes(differences: ScoreDifferences) -> Iterator[str]:
    if differences.min_detectable_drop is not None and not differences.has_significant_drop:
        tasks = format_count(len(differences.mean_scores_by_task), "task")
        yield (
            "Under noise, the smallest drop that the judge could detect on"
            f" {tasks} is about {100 * differences.min_detectable_drop:.1f} points."
        )
    if not (differences.is_noisy or differences.has_multiple_epochs):
        yield "With one epoch the agent is assumed deterministic. If it is not, add epochs or pass --noisy."


def _format_points(fraction: float) -> str:
    points = f"{100 * fraction:.3g}"
    return f"{points} point{'' if points == '1' else 's'}"


def _format_task_list(task_ids: Sequence[str]) -> str:
    omitted_count = len(task_ids) - _MAX_LISTED_TASK_COUNT
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(task_ids[:_MAX_LISTED_TASK_COUNT]) + suffix
