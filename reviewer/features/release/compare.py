"""Compare a candidate system with a baseline, task by task, on each criterion."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from reviewer.core.next_action import NO_ACTION, NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.trace import build_transcript
from reviewer.features.labelling.assignment import list_rater_progress
from reviewer.features.project.project import Project
from reviewer.features.release.attempts import (
    Attempt,
    AttemptScores,
    TaskPair,
    compute_agent_usage,
    pair_attempts,
    read_attempts_by_system,
    resolve_release_judge,
    score_attempts,
)
from reviewer.features.release.decision import decide_release_status
from reviewer.features.release.differences import SIGNIFICANCE_LEVEL, PairedTaskScores, compare_task_scores
from reviewer.features.release.labelled_pairs import compare_labelled_pairs
from reviewer.features.release.models import CriterionComparison, Regression, ReleaseStatus, SystemComparison
from reviewer.features.release.tasks import read_tasks
from reviewer.stats.pass_rate import estimate_mean_rate
from reviewer.store.traces import read_trace

DEFAULT_MARGIN = 0.1
_MAX_SUGGESTED_RATER_COUNT = 3


def compare_systems(
    project: Project,
    baseline: str,
    candidate: str,
    judge: str | None = None,
    *,
    criteria: Sequence[str] = (),
    tasks_path: Path | None = None,
    noisy: bool = False,
    margin: float | None = None,
    assume_calibrated: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> SystemComparison:
    """Compare the systems `baseline` and `candidate` on each criterion. The worst status is the overall one.

    The tasks are those in the file `tasks_path`, or all that either system has run if it is None. `margin` is
    the drop that labels must rule out, as a fraction of the scale, by default `DEFAULT_MARGIN`. With
    `assume_calibrated`, a trusted judge needs no labels on these systems.
    """
    attempts_by_system = read_attempts_by_system(project)
    task_hashes = {task.id: task.hash for task in read_tasks(tasks_path)} if tasks_path else None
    pairs, missing_tasks = pair_attempts(attempts_by_system, baseline, candidate, task_hashes)
    baseline_attempts = [attempt for pair in pairs for attempt in pair.baseline]
    candidate_attempts = [attempt for pair in pairs for attempt in pair.candidate]
    judge = resolve_release_judge(project, judge)
    criterion_scores = score_attempts(
        project,
        judge,
        criteria,
        baseline_attempts + candidate_attempts,
        attempts_by_system[candidate],
        progress,
        assume_calibrated=assume_calibrated,
    )
    # Bonferroni correction, so that more criteria do not raise the rate of false blocks.
    significance_level = SIGNIFICANCE_LEVEL / len(criterion_scores)
    results = {
        scores.criterion.name: _compare_on_criterion(
            project,
            scores,
            pairs,
            missing_tasks,
            noisy=noisy,
            margin=margin,
            significance_level=significance_level,
        )
        for scores in criterion_scores
    }
    comparison = SystemComparison(
        status=min((result.status for result in results.values()), key=get_args(ReleaseStatus).index),
        baseline=baseline,
        candidate=candidate,
        judge=judge,
        criteria=results,
        missing=missing_tasks,
        usage={
            baseline: compute_agent_usage(project, baseline_attempts),
            candidate: compute_agent_usage(project, candidate_attempts),
        },
    )
    return replace(comparison, command=str(_suggest_labelling_action(project, comparison)))


def _compare_on_criterion(
    project: Project,
    scores: AttemptScores,
    pairs: Sequence[TaskPair],
    missing_tasks_by_system: Mapping[str, Sequence[str]],
    *,
    noisy: bool,
    margin: float | None,
    significance_level: float,
) -> CriterionComparison:
    scores_by_task = {
        pair.task_id: PairedTaskScores(
            _list_scores(scores, pair.baseline), _list_scores(scores, pair.candidate), pair.is_critical
        )
        for pair in pairs
    }
    differences = compare_task_scores(
        scores_by_task, noisy=noisy or not scores.authority.is_rules, significance_level=significance_level
    )
    mean_scores = differences.mean_scores_by_task
    judged_differences = {task_id: after - before for task_id, (before, after) in mean_scores.items()}
    labelled = compare_labelled_pairs(project, scores, pairs, judged_differences, margin or DEFAULT_MARGIN)
    status, reasons = decide_release_status(
        differences, scores.authority, missing_tasks_by_system, labelled, margin
    )
    if status != "inconclusive" or not scores.authority.needs_labels or labelled.excludes_margin:
        labelled = replace(labelled, more_pairs=0)
    pairs_by_task = {pair.task_id: pair for pair in pairs}
    return CriterionComparison(
        status=status,
        reasons=reasons,
        judge=scores.authority,
        tasks=len(mean_scores),
        before=estimate_mean_rate([means[0] for means in mean_scores.values()]),
        after=estimate_mean_rate([means[1] for means in mean_scores.values()]),
        difference=differences.difference,
        labelled=labelled,
        test=differences.test_name,
        p_value=differences.p_value,
        noisy=differences.is_noisy,
        smallest_detectable_drop=differences.min_detectable_drop,
        regressed=differences.regressed_tasks,
        improved=differences.improved_tasks,
        unscored=differences.unscored_tasks,
        regressions=tuple(
            _build_regression(project, scores, pairs_by_task[task_id], mean_scores[task_id])
            for task_id in differences.regressed_tasks
        ),
    )


def _list_scores(scores: AttemptScores, attempts: Sequence[Attempt]) -> list[float | None]:
    """List the scores of `attempts`. Where labels decide, an escalated one does not count as missing."""
    return [
        score
        for attempt in attempts
        if (score := scores.get_score(attempt)) is not None
        or not (scores.authority.needs_labels and scores.is_escalated(attempt))
    ]


def _suggest_labelling_action(project: Project, comparison: SystemComparison) -> NextAction:
    """Return the action that supplies the labels which `comparison` lacks, or `NO_ACTION`."""
    undecided = [
        result.labelled
        for result in comparison.criteria.values()
        if result.status == "inconclusive"
        and result.judge.needs_labels
        and not result.labelled.excludes_margin
    ]
    has_gaps = comparison.missing or any(
        result.unscored or (result.tasks and result.smallest_detectable_drop is None)
        for result in comparison.criteria.values()
    )
    is_same_system = comparison.baseline == comparison.candidate
    if comparison.status != "inconclusive" or has_gaps or is_same_system or not undecided:
        return NO_ACTION
    raters = sorted(list_rater_progress(project), key=lambda progress: -progress.assigned)
    is_waiting = any(labelled.waiting for labelled in undecided)
    pending_rater = next((progress.rater for progress in raters if progress.remaining_count), None)
    if is_waiting and pending_rater:
        return NextAction("label", "--as", pending_rater)
    if not (pair_count := max(labelled.more_pairs for labelled in undecided)):
        return NextAction("assign", "NEW_RATER") if is_waiting else NO_ACTION
    names = ",".join(progress.rater for progress in raters[:_MAX_SUGGESTED_RATER_COUNT]) or "ana,ben"
    return NextAction(
        "sample", pair_count, "--compare", comparison.baseline, comparison.candidate, "--raters", names
    )


def _build_regression(
    project: Project, scores: AttemptScores, pair: TaskPair, mean_scores: tuple[float, float]
) -> Regression:
    worst_attempt = scores.sort_by_score(pair.candidate)[0]
    return Regression(
        task=pair.task_id,
        critical=pair.is_critical,
        before=mean_scores[0],
        after=mean_scores[1],
        trace=worst_attempt.trace_id,
        baseline_trace=scores.sort_by_score(pair.baseline)[-1].trace_id,
        reason=worst_attempt.crash_reason or scores.verdicts[worst_attempt.key].explanation,
        transcript=build_transcript(read_trace(project.db, worst_attempt.key), project.rubric.show).text,
    )
