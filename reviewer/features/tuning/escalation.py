"""Turn a fit into a cascade, which escalates its least confident traces to raters."""

from collections.abc import Sequence
from math import ceil, log

import numpy as np
from msgspec.structs import replace

from reviewer.config.judge_settings import LinearCombination
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.features.gold.dataset import build_rating_scale
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.tuning.evaluation import list_trace_keys
from reviewer.features.tuning.panel_fitting import FittedCandidate, predict_verdicts, round_parameters
from reviewer.features.tuning.panel_verdicts import VerdictsByJudge, collect_votes
from reviewer.judges.aggregation import compute_confidence, compute_weighted_sum
from reviewer.stats.arrays import FloatArray, encode_names
from reviewer.stats.regression import find_escalation_range
from reviewer.stats.selective import CONFIDENCE_LEVEL, calibrate_min_confidence, compute_effective_sample_size


def calibrate_cascade(
    fit: LinearCombination,
    criterion: Criterion,
    held_out_labels: Sequence[GoldLabel],
    verdicts_by_judge: VerdictsByJudge,
    max_error: float,
) -> LinearCombination:
    """Return `fit` with the `min_confidence` above which its errors are at most `max_error` of all traces.

    `held_out_labels` must be a random sample that `fit` was neither fitted nor selected on. Raises
    ReviewerError if no trace could be decided alone.
    """
    verdicts = predict_verdicts(fit, criterion, verdicts_by_judge, list_trace_keys(held_out_labels))
    errors = np.array(
        [1 - label.value_fractions.get(verdicts[label.key].value or "", 0.0) for label in held_out_labels]
    )
    confidences = _compute_confidences(fit, criterion, held_out_labels, verdicts_by_judge)
    weights = np.array([label.weight for label in held_out_labels])
    groups = encode_names([label.group for label in held_out_labels])[0]
    min_confidence = calibrate_min_confidence(confidences, errors, weights, groups, max_error)
    if min_confidence is None:
        required_count = ceil(log(1 - CONFIDENCE_LEVEL) / log(1 - max_error))
        effective_count = int(compute_effective_sample_size(errors, weights, groups) + 1e-6)
        raise ReviewerError(
            f"A guarantee for --max-error {max_error:g} needs at least {required_count:,} independent"
            f" labelled traces in the test split. It has the equivalent of {effective_count:,}.",
            t"Raise --max-error, or label more traces: {NextAction('sample', 'N', '--raters', 'NAMES')}.",
        )
    if min_confidence >= confidences.max():
        raise ReviewerError(
            f"Even its most confident verdicts are wrong too often for --max-error {max_error:g}.",
            "Raise --max-error, label more traces, or add a judge.",
        )
    return replace(fit, min_confidence=min_confidence, max_error=max_error)


def limit_escalation(
    candidate: FittedCandidate,
    criterion: Criterion,
    dev_labels: Sequence[GoldLabel],
    verdicts_by_judge: VerdictsByJudge,
    max_fraction: float,
) -> LinearCombination:
    """Return the candidate's fit, set to escalate at most `max_fraction` of the traces if that can help.

    A blend escalates its least confident traces, and a weighted sum the range with the most error.
    """
    fit, weights = candidate.fit, np.array([label.weight for label in dev_labels])
    if fit.prior:
        confidences = _compute_confidences(fit, criterion, dev_labels, verdicts_by_judge)
        levels, level_codes = np.unique(confidences, return_inverse=True)
        escalated_levels = levels[np.bincount(level_codes, weights).cumsum() <= max_fraction * weights.sum()]
        return replace(fit, min_confidence=float(escalated_levels[-1])) if len(escalated_levels) else fit
    distances = build_rating_scale(criterion).distance
    errors = [
        sum(
            fraction * distances[criterion.values.index(gold_value), criterion.values.index(value)]
            for gold_value, fraction in label.value_fractions.items()
        )
        if (value := candidate.out_of_fold_values[label.key])
        else 0
        for label in dev_labels
    ]
    weighted_sums = [
        compute_weighted_sum(fit, criterion, collect_votes(fit.weights, verdicts_by_judge, label.key))
        for label in dev_labels
    ]
    bounds = find_escalation_range(
        np.nan_to_num(np.array(weighted_sums, np.float64), nan=0.5), np.array(errors), weights, max_fraction
    )
    return replace(fit, unsure=round_parameters(bounds))


def _compute_confidences(
    fit: LinearCombination,
    criterion: Criterion,
    gold_labels: Sequence[GoldLabel],
    verdicts_by_judge: VerdictsByJudge,
) -> FloatArray:
    return np.array(
        [
            compute_confidence(fit, criterion, collect_votes(fit.weights, verdicts_by_judge, label.key))
            for label in gold_labels
        ]
    )
