"""The judge's per-task score differences between two systems, and the paired test on them."""

from collections.abc import Mapping, Sequence
from math import fsum

from msgspec import Struct

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.significance import compute_min_detectable_drop, run_paired_test

SIGNIFICANCE_LEVEL = 0.05


class PairedTaskScores(Struct, frozen=True, gc=False):
    """Both systems' scores on one task, from 0 to 1 per attempt. None is a failed or missing verdict."""

    baseline_scores: Sequence[float | None]
    candidate_scores: Sequence[float | None]
    is_critical: bool = False

    @property
    def valid_scores(self) -> tuple[list[float], list[float]]:
        return (
            [score for score in self.baseline_scores if score is not None],
            [score for score in self.candidate_scores if score is not None],
        )

    @property
    def is_scored(self) -> bool:
        return None not in self.baseline_scores and None not in self.candidate_scores

    @property
    def has_variance(self) -> bool:
        return any(len(set(scores)) > 1 for scores in self.valid_scores)


class ScoreDifferences(Struct, frozen=True, kw_only=True):
    """The per-task score differences between two systems, and the paired test on them."""

    mean_scores_by_task: dict[str, tuple[float, float]]  # (baseline, candidate), where both have a score
    difference: Estimate
    test_name: str = ""
    p_value: float | None = None
    has_significant_drop: bool = False
    is_noisy: bool
    has_multiple_epochs: bool
    min_detectable_drop: float | None = None
    regressed_tasks: tuple[str, ...] = ()
    improved_tasks: tuple[str, ...] = ()
    regressed_critical_tasks: tuple[str, ...] = ()  # a subset of `regressed_tasks`
    unscored_tasks: tuple[str, ...] = ()


def compare_task_scores(
    scores_by_task: Mapping[str, PairedTaskScores],
    *,
    noisy: bool,
    significance_level: float = SIGNIFICANCE_LEVEL,
) -> ScoreDifferences:
    """Compute the difference in mean score on each task, and run a paired test on the differences.

    `noisy` declares that scores are known to vary between runs. Epochs with different scores imply it.
    """
    valid_scores_by_task = {task_id: pair.valid_scores for task_id, pair in scores_by_task.items()}
    mean_scores = {
        task_id: (fsum(baseline) / len(baseline), fsum(candidate) / len(candidate))
        for task_id, (baseline, candidate) in valid_scores_by_task.items()
        if baseline and candidate
    }
    difference_by_task = {
        task_id: round(candidate - baseline, 9) for task_id, (baseline, candidate) in mean_scores.items()
    }
    differences = list(difference_by_task.values())
    paired_test = run_paired_test(differences) if differences else None
    noisy = noisy or any(pair.has_variance for pair in scores_by_task.values())
    regressed_tasks = tuple(task_id for task_id, difference in difference_by_task.items() if difference < 0)
    return ScoreDifferences(
        mean_scores_by_task=mean_scores,
        difference=paired_test.difference
        if paired_test
        else make_undefined_estimate("no task is scored on both sides"),
        test_name=paired_test.method if paired_test else "",
        p_value=paired_test.p_value if paired_test else None,
        has_significant_drop=paired_test is not None
        and paired_test.p_value < significance_level
        and sum(differences) < 0,
        is_noisy=noisy,
        has_multiple_epochs=any(
            len(pair.baseline_scores) + len(pair.candidate_scores) > 2 for pair in scores_by_task.values()
        ),
        min_detectable_drop=compute_min_detectable_drop(differences, significance_level) if noisy else None,
        regressed_tasks=regressed_tasks,
        improved_tasks=tuple(task_id for task_id, difference in difference_by_task.items() if difference > 0),
        regressed_critical_tasks=tuple(
            task_id for task_id in regressed_tasks if scores_by_task[task_id].is_critical
        ),
        unscored_tasks=tuple(task_id for task_id, pair in scores_by_task.items() if not pair.is_scored),
    )
