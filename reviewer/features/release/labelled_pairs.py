"""Find the tasks on which both systems' answers are labelled, and estimate the difference in gold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.estimate import Estimate
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.gold.labels import GoldLabel, load_gold_labels
from reviewer.features.project.project import Project
from reviewer.features.release.attempts import Attempt, AttemptScores, TaskPair
from reviewer.features.release.models import LabelledComparison
from reviewer.stats.arrays import MISSING_CODE, FloatArray
from reviewer.stats.labelled_difference import (
    JudgeResiduals,
    PairedDifferences,
    estimate_gold_difference,
    estimate_unpaired_difference,
    estimate_worst_case_difference,
    make_unweighted,
    plan_pair_count,
)
from reviewer.stats.stratification import SamplingRound, compute_inclusion_weights
from reviewer.store.samples import StoredSample, read_samples

MAX_UNCOVERED_FRACTION = 0.05
_EQUAL_WEIGHT_TOLERANCE = 0.05


class PairDraw(Struct, frozen=True):
    """One `sample --compare`, as trace keys: the attempts that it could draw, and those that it drew."""

    frame_keys: frozenset[int]
    drawn_keys: frozenset[int]


def list_pair_draws(samples: Iterable[StoredSample[int]], systems: Sequence[str]) -> list[PairDraw]:
    """Return the draws that were made to compare `systems`, in either order, oldest first."""
    return [
        PairDraw(
            frozenset(key for keys in sample.strata.values() for key in keys),
            frozenset(key for key, _, _ in sample.drawn),
        )
        for sample in samples
        if set(sample.design.get("compare") or ()) == set(systems)
    ]


class LabelCoverage(Struct, frozen=True):
    """The traces that a criterion's random labels represent, and those selected but not labelled blind."""

    covered_keys: frozenset[int] = frozenset()
    unanswered_keys: frozenset[int] = frozenset()
    is_selection_unknown: bool = False


class _GoldScores:
    """The gold scores of attempts on one criterion, from 0 to 1. A crash always scores 0."""

    def __init__(self, criterion: Criterion, labels: Iterable[GoldLabel]) -> None:
        self.criterion = criterion
        self.labels = {label.key: label for label in labels}

    def get_score(self, attempt: Attempt) -> float:
        """Return the score of `attempt`, or NaN if it has no label. Tied values are averaged."""
        if attempt.crash_reason:
            return 0.0
        if not (label := self.labels.get(attempt.key)):
            return np.nan
        fractions = label.value_fractions.items()
        return sum((self.criterion.score(value) or 0) * fraction for value, fraction in fractions)

    def compute_lowest_difference(self, pair: TaskPair) -> float:
        """Return the difference on `pair` if its unlabelled attempts are all in the baseline's favour."""
        before, after = (
            fmean(np.nan_to_num([*map(self.get_score, attempts)], nan=missing_score))
            for attempts, missing_score in ((pair.baseline, 1.0), (pair.candidate, 0.0))
        )
        return after - before

    def compute_side(self, attempts: Sequence[Attempt]) -> tuple[float, float]:
        """Return the mean score of the labelled `attempts` and its weight, or (NaN, 0) if there are none."""
        labelled = [attempt for attempt in attempts if attempt.key in self.labels]
        if not labelled:
            return np.nan, 0.0
        weights = [self.labels[attempt.key].weight or 1.0 for attempt in labelled]
        return fmean(map(self.get_score, labelled), weights), sum(weights) / len(attempts)

    def compute_differences(self, pairs: Sequence[TaskPair]) -> tuple[FloatArray, FloatArray]:
        """Return each task's difference in gold, NaN unless both sides are labelled, and its weight."""
        differences, weights = np.full(len(pairs), np.nan), np.zeros(len(pairs))
        for index, pair in enumerate(pairs):
            if not any(attempt.key in self.labels for attempt in pair.baseline):
                continue
            (before, before_weight), (after, after_weight) = map(self.compute_side, pair.sides)
            if not after_weight and all(attempt.crash_reason for attempt in pair.candidate):
                after, after_weight = 0.0, before_weight  # people rarely label a crash
            differences[index], weights[index] = after - before, before_weight * after_weight
        return differences, weights

    def compute_residuals(self, attempts: Iterable[Attempt], judge_scores: AttemptScores) -> JudgeResiduals:
        rows = [
            (self.get_score(attempt) - judged_score, self.labels[attempt.key].weight)
            for attempt in attempts
            if attempt.key in self.labels and (judged_score := judge_scores.get_score(attempt)) is not None
        ]
        return JudgeResiduals(*np.array(rows).reshape(-1, 2).T)


def compare_labelled_pairs(
    project: Project,
    judge_scores: AttemptScores,
    pairs: Sequence[TaskPair],
    judged_differences: Mapping[str, float],
    margin: float,
) -> LabelledComparison:
    """Estimate the candidate's gold minus the baseline's on one criterion, and plan further labels.

    `judged_differences` has the judge's difference by task id. Only blind labels from a random selection
    enter the estimate that can pass a release.
    """
    criterion = judge_scores.criterion
    labels = load_gold_labels(project, criterion)
    random_scores = _GoldScores(criterion, judge_scores.gold_labels)
    coverage = read_label_coverage(project, criterion) if labels else LabelCoverage()
    draws = list_pair_draws(read_samples(project.db), [attempts[0].system for attempts in pairs[0].sides])
    judged = np.array([judged_differences.get(pair.task_id, 0.0) for pair in pairs])
    differences, worst_case, covered_count = _collect_random_pairs(
        random_scores, pairs, judged, draws, coverage
    )
    untargeted_scores = _GoldScores(criterion, (label for label in labels if not label.is_targeted))
    available = make_unweighted(differences, untargeted_scores.compute_differences(pairs)[0])
    uncovered_count = len(pairs) - covered_count if differences.pair_count else 0
    planned_count = min(plan_pair_count(differences, margin), len(pairs))
    return LabelledComparison(
        margin=margin,
        pairs=differences.pair_count,
        difference=estimate_worst_case_difference(differences, worst_case),
        waiting=worst_case.pair_count - differences.pair_count,
        uncovered=uncovered_count if uncovered_count > MAX_UNCOVERED_FRACTION * len(pairs) else 0,
        more_pairs=max(planned_count - worst_case.pair_count, 0),
        available_pairs=available.pair_count,
        available_difference=estimate_gold_difference(available),
        unknown_selection=coverage.is_selection_unknown,
        unpaired_difference=_compare_unpaired_labels(random_scores, judge_scores, pairs, judged)
        if judge_scores.authority.assumed_calibrated
        else Estimate(None),
        regressed_critical=_list_regressed_critical_tasks(_GoldScores(criterion, labels), pairs),
    )


def _compare_unpaired_labels(
    scores: _GoldScores, judge_scores: AttemptScores, pairs: Sequence[TaskPair], judged: FloatArray
) -> Estimate:
    """Estimate the difference from each system's labels, whether or not they lie on the same tasks."""
    baseline, candidate = (
        scores.compute_residuals((attempt for pair in pairs for attempt in pair.sides[index]), judge_scores)
        for index in range(2)
    )
    return estimate_unpaired_difference(judged, baseline, candidate, len(scores.criterion.values))


def _collect_random_pairs(
    scores: _GoldScores,
    pairs: Sequence[TaskPair],
    judged: FloatArray,
    draws: Sequence[PairDraw],
    coverage: LabelCoverage,
) -> tuple[PairedDifferences, PairedDifferences, int]:
    """Return the random pairs, their worst case, and the number of tasks that they represent.

    Pairs come from `draws`, and from other random labels that fall on both answers to a task. The two are
    pooled only if the latter have equal weights, since their joint probability is otherwise unknown.
    """
    gold, weights = scores.compute_differences(pairs)
    differences = PairedDifferences(gold, judged, weights, len(scores.criterion.values))
    base_round = _build_task_round(pairs, coverage.covered_keys, differences.labelled_mask)
    worst_gold, selected_keys = gold.copy(), scores.labels.keys() | coverage.unanswered_keys
    for index in np.flatnonzero(np.isnan(gold)).tolist() if coverage.unanswered_keys else ():
        if all((selected_pair := pairs[index].select_attempts(selected_keys)).sides):
            worst_gold[index] = scores.compute_lowest_difference(selected_pair)
    if not draws:
        typical_weight = np.median(weights[weights > 0]) if weights.any() else 1.0
        worst_case = replace(
            differences, gold=worst_gold, weights=np.where(weights > 0, weights, typical_weight)
        )
        return differences, worst_case, int((base_round.strata >= 0).sum())
    rounds = []
    for draw in draws:
        drawn_mask = np.array([pair.has_both_sides_in(draw.drawn_keys) for pair in pairs])
        rounds.append(_build_task_round(pairs, draw.frame_keys, drawn_mask))
        for index in np.flatnonzero(drawn_mask).tolist():
            drawn_pair = pairs[index].select_attempts(draw.drawn_keys)
            before, after = (scores.get_score(attempts[0]) for attempts in drawn_pair.sides)
            gold[index] = after - before
            worst_gold[index] = scores.compute_lowest_difference(drawn_pair)
    undrawn_mask = ~np.any([sampling_round.drawn for sampling_round in rounds], axis=0)
    base_weights = weights[base_round.drawn & undrawn_mask]
    if base_weights.size and np.ptp(base_weights) <= _EQUAL_WEIGHT_TOLERANCE * base_weights.max():
        rounds.insert(0, replace(base_round, drawn=undrawn_mask & ~np.isnan(worst_gold)))
    inclusion, worst_inclusion = (
        compute_inclusion_weights(rounds, ~np.isnan(values)) for values in (gold, worst_gold)
    )
    return (
        replace(differences, gold=gold, weights=inclusion.weights),
        replace(differences, gold=worst_gold, weights=worst_inclusion.weights),
        int(worst_inclusion.covered.sum()),
    )


def _build_task_round(
    pairs: Sequence[TaskPair], frame_keys: frozenset[int], drawn_mask: np.ndarray
) -> SamplingRound:
    frame_mask = [bool(frame_keys) and pair.has_both_sides_in(frame_keys) for pair in pairs]
    return SamplingRound(np.where(drawn_mask | frame_mask, 0, MISSING_CODE), drawn_mask)


def read_label_coverage(project: Project, criterion: Criterion) -> LabelCoverage:
    loader = DatasetLoader(project)
    dataset, keys = loader.load_dataset(criterion), loader.get_trace_index(criterion).keys
    if dataset.is_selection_unknown:
        return LabelCoverage(is_selection_unknown=True)
    covered_mask = dataset.compute_inclusion(dataset.labelled_mask).covered
    unanswered_mask = dataset.unanswered_mask | dataset.unblinded_mask & dataset.sampled_mask
    return LabelCoverage(frozenset(keys[covered_mask].tolist()), frozenset(keys[unanswered_mask].tolist()))


def _list_regressed_critical_tasks(scores: _GoldScores, pairs: Sequence[TaskPair]) -> tuple[str, ...]:
    """List the critical tasks whose gold is lower for the candidate, whatever its unlabelled attempts are."""
    return tuple(
        pair.task_id
        for pair in pairs
        if pair.is_critical
        and round(scores.compute_lowest_difference(TaskPair(pair.task_id, pair.candidate, pair.baseline)), 9)
        > 0
    )
