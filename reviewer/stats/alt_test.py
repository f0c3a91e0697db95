"""The alternative annotator test (Calderon, Reichart and Dror 2025): could the judge replace a rater?"""

from math import sqrt

lazy import numpy as np

lazy from reviewer.core.estimate import AltTestResult
lazy from reviewer.stats.arrays import BoolArray, FloatArray, IntArray, RatingScale, count_votes
lazy from reviewer.stats.distributions import compute_t_cdf

_MIN_TRACES_PER_RATER = 30
_FALSE_DISCOVERY_RATE = 0.05


def run_alt_test(
    weights: FloatArray,
    ratings: IntArray,
    verdicts: IntArray,
    scale: RatingScale,
    epsilon: float,
    *,
    comparison_count: int = 1,
    forfeit_mask: BoolArray | None = None,
) -> AltTestResult:
    """Hold out each rater in turn, and compare that rater and the judge against the remaining raters.

    The judge wins against a rater if a one-sided t-test, corrected for multiple comparisons, shows that the
    rater's advantage is below `epsilon`. Undefined if no rater has `_MIN_TRACES_PER_RATER` scored traces with
    a second label. The false discovery rate is divided by `comparison_count`. On the traces in
    `forfeit_mask` the judge loses to every rater, in proportion to that rater's share of the comparisons.
    """
    forfeit_mask = np.zeros(len(verdicts), bool) if forfeit_mask is None else forfeit_mask
    shared_mask = (verdicts >= 0) & ((ratings >= 0).sum(1) > 1) & ~forfeit_mask
    comparable_mask = (ratings >= 0) & shared_mask[:, None]
    total_distances = count_votes(ratings, scale.size) @ scale.distance
    p_values, advantages = [], []
    for rater_index in np.flatnonzero(comparable_mask.sum(0) >= _MIN_TRACES_PER_RATER):
        row_indices = np.flatnonzero(comparable_mask[:, rater_index])
        rater_codes, judge_codes = ratings[row_indices, rater_index], verdicts[row_indices]
        # The summed distance to the other raters ranks the two as the paper's accuracy or RMSE does.
        loss_difference = (
            total_distances[row_indices, judge_codes]
            - scale.distance[rater_codes, judge_codes]
            - total_distances[row_indices, rater_codes]
        )
        rater_share = weights[row_indices].sum() / weights[~forfeit_mask].sum()
        outcomes = np.concatenate([np.sign(loss_difference), np.ones(forfeit_mask.sum())])
        outcome_weights = np.concatenate([weights[row_indices], rater_share * weights[forfeit_mask]])
        p_values.append(comparison_count * _compute_one_sided_p_value(outcomes, outcome_weights, epsilon))
        advantages.append(np.average(loss_difference <= 0, weights=weights[row_indices]))
    if not p_values:
        reason = f"no rater has {_MIN_TRACES_PER_RATER} scored traces that someone else labelled too"
        return AltTestResult(None, None, epsilon, reason=reason)
    return AltTestResult(
        _compute_rejected_fraction(p_values), round(float(np.mean(advantages)), 12), epsilon, len(p_values)
    )


def has_passed_alt_test(result: AltTestResult) -> bool | None:
    """Return whether the judge can replace at least half of the raters, or None if the test is undefined."""
    return None if result.winning_rate is None else result.winning_rate >= 0.5


def _compute_one_sided_p_value(values: FloatArray, weights: FloatArray, threshold: float) -> float:
    """Return the p-value of a one-sided t-test that the weighted mean of `values` is below `threshold`.

    Uses Kish's effective sample size, (Σw)² / Σw². With zero variance the result is 0 or 1.
    """
    effective_size = float(weights.sum() ** 2 / (weights**2).sum())
    mean = float(np.average(values, weights=weights))
    variance = float(np.average((values - mean) ** 2, weights=weights))
    if variance < 1e-12:
        return float(mean >= threshold)
    return compute_t_cdf((mean - threshold) / sqrt(variance / (effective_size - 1)), effective_size - 1)


def _compute_rejected_fraction(p_values: list[float]) -> float:
    """Return the fraction of hypotheses that the Benjamini-Yekutieli procedure (2001) rejects."""
    ranks = np.arange(1, len(p_values) + 1)
    critical_values = _FALSE_DISCOVERY_RATE * ranks / len(ranks) / (1 / ranks).sum()
    return int(ranks[np.sort(p_values) <= critical_values].max(initial=0)) / len(ranks)
