"""Compute a system's scorecard: success rates, pass@k, cost and latency."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.text import format_count
from reviewer.features.gold.labels import estimate_judge_pass_rate, load_gold_labels
from reviewer.features.project.project import Project
from reviewer.features.release.attempts import (
    Attempt,
    AttemptsByTask,
    AttemptScores,
    compute_agent_usage,
    flatten_attempts,
    get_latest_task_hashes,
    group_attempts_by_task,
    read_attempts_by_system,
    require_system,
    resolve_release_judge,
    score_attempts,
)
from reviewer.features.release.labelled_pairs import MAX_UNCOVERED_FRACTION, read_label_coverage
from reviewer.features.release.models import CriterionScore, Scorecard, SliceRate
from reviewer.formats.json_access import to_text
from reviewer.stats.pass_rate import compute_pass_all_k, compute_pass_at_k, estimate_task_mean

_MAX_K = 10

type SuccessCounts = dict[str, tuple[int, int]]  # (scored attempts, successes) by task id


def build_scorecard(
    project: Project,
    system: str | None = None,
    judge: str | None = None,
    *,
    slice_key: str = "slice",
    progress: ProgressCallback = ignore_progress,
) -> Scorecard:
    """Build the scorecard of `system`, by default the most recently added one.

    `slice_key` is the metadata key by which tasks are grouped into slices.
    """
    attempts_by_system = read_attempts_by_system(project)
    system = system or next(reversed(attempts_by_system), "")
    system_attempts = require_system(attempts_by_system, system)
    attempts_by_task = group_attempts_by_task(system_attempts, get_latest_task_hashes(system_attempts))
    attempts = flatten_attempts(attempts_by_task)
    judge = resolve_release_judge(project, judge)
    usage = compute_agent_usage(project, attempts)
    return Scorecard(
        system=system,
        previous=next(
            (previous for previous, current in pairwise(attempts_by_system) if current == system), None
        ),
        judge=judge,
        tasks=len(attempts_by_task),
        attempts=len(attempts),
        crashes=sum(bool(attempt.crash_reason) for attempt in attempts),
        usage=usage,
        by=slice_key,
        criteria={
            scores.criterion.name: _score_criterion(
                project, scores, attempts_by_task, usage.cost, slice_key.lower()
            )
            for scores in score_attempts(project, judge, (), attempts, system_attempts, progress)
        },
    )


def _score_criterion(
    project: Project,
    scores: AttemptScores,
    attempts_by_task: AttemptsByTask,
    mean_cost: float | None,
    slice_key: str,
) -> CriterionScore:
    attempts = flatten_attempts(attempts_by_task)
    success_counts = _count_successes(scores, attempts_by_task)
    counts = list(success_counts.values())
    total_scored = sum(attempt_count for attempt_count, _ in counts)
    total_successes = sum(success_count for _, success_count in counts)
    epoch_count = max(map(len, attempts_by_task.values()))
    k_values = sorted({*range(1, min(epoch_count, _MAX_K) + 1), epoch_count})
    corrected_rate, labelled_count = _estimate_corrected_success_rate(project, scores, attempts)
    return CriterionScore(
        judge=scores.authority,
        success_rate=estimate_task_mean(compute_pass_at_k, counts, 1),
        corrected_success_rate=corrected_rate,
        labelled=labelled_count,
        unscored=len(attempts) - total_scored,
        pass_at_k={k: estimate_task_mean(compute_pass_at_k, counts, k) for k in k_values},
        pass_all_k={k: estimate_task_mean(compute_pass_all_k, counts, k) for k in k_values},
        cost_per_success=mean_cost * total_scored / total_successes
        if mean_cost is not None and total_successes
        else None,
        slices=_compute_slice_rates(attempts_by_task, success_counts, slice_key),
    )


def _count_successes(attempt_scores: AttemptScores, attempts_by_task: AttemptsByTask) -> SuccessCounts:
    scores_by_task = {
        task_id: [attempt_scores.get_score(attempt) for attempt in attempts]
        for task_id, attempts in attempts_by_task.items()
    }
    counts_by_task = {
        task_id: (len(scores) - scores.count(None), scores.count(1))
        for task_id, scores in scores_by_task.items()
    }
    return {task_id: counts for task_id, counts in counts_by_task.items() if counts[0]}


def _estimate_corrected_success_rate(
    project: Project, scores: AttemptScores, attempts: Sequence[Attempt]
) -> tuple[Estimate | None, int]:
    """Return the success rate corrected for judge error, if available, and the labelled attempt count.

    A judge's error rates differ between systems, so only this system's labels are used. The rate is
    undefined unless they are blind, and a random sample of these attempts.
    """
    task_id_by_key = {attempt.key: attempt.task_id for attempt in attempts}
    criterion = scores.criterion
    gold_labels = [
        replace(label, group=task_id_by_key[label.key])
        for label in scores.gold_labels
        if label.key in task_id_by_key
    ]
    if not criterion.traits.is_pass_fail:
        return None, len(gold_labels)
    if not gold_labels:
        has_labels = any(label.key in task_id_by_key for label in load_gold_labels(project, criterion))
        reason = "the labels are not known to be random and blind"
        return make_undefined_estimate(reason) if has_labels else None, 0
    uncovered_count = len(task_id_by_key.keys() - read_label_coverage(project, criterion).covered_keys)
    if uncovered_count > MAX_UNCOVERED_FRACTION * len(attempts):
        reason = f"the labels do not represent {format_count(uncovered_count, 'attempt')}: draw a sample"
        return make_undefined_estimate(reason), len(gold_labels)
    verdict_values = {attempt.key: scores.get_value(attempt) for attempt in attempts}
    return estimate_judge_pass_rate(criterion, gold_labels, verdict_values, task_id_by_key), len(gold_labels)


def _compute_slice_rates(
    attempts_by_task: AttemptsByTask, success_counts: SuccessCounts, slice_key: str
) -> dict[str, SliceRate]:
    counts_by_slice: dict[str, list[tuple[int, int]]] = {}
    for task_id, task_counts in success_counts.items():
        counts_by_slice.setdefault(to_text(attempts_by_task[task_id][-1].metadata.get(slice_key)), []).append(
            task_counts
        )
    if not any(counts_by_slice):
        return {}
    return {
        name or "(none)": SliceRate(len(counts), estimate_task_mean(compute_pass_at_k, counts, 1))
        for name, counts in sorted(counts_by_slice.items())
    }
