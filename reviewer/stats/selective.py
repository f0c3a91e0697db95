"""Bound the error rate of a judge that decides only its most confident traces."""

from bisect import bisect_left

import numpy as np

from reviewer.core.estimate import Estimate
from reviewer.stats.arrays import FloatArray, IntArray, compute_dense_ranks
from reviewer.stats.distributions import compute_beta_quantile, compute_wilson_interval

CONFIDENCE_LEVEL = 0.95


def compute_effective_sample_size(indicators: FloatArray, weights: FloatArray, groups: IntArray) -> float:
    """Return the size of a simple random sample that estimates the mean of `indicators` as precisely.

    This is Kish's size for `weights`, reduced where the variance between `groups` is larger (Korn and
    Graubard 1998).
    """
    fractions = weights / weights.sum()
    kish_size, mean = 1 / (fractions**2).sum(), fractions @ indicators
    residuals = np.bincount(compute_dense_ranks(groups), fractions * (indicators - mean))
    variance = (residuals**2).sum()
    return float(min(kish_size, mean * (1 - mean) / variance) if variance > 1e-15 else kish_size)


def compute_rate_upper_bound(rate: float, sample_size: float) -> float:
    """Return Clopper and Pearson's one-sided bound, BetaQuantile(0.95; k + 1, n - k), where k = n · rate."""
    count = rate * sample_size
    return compute_beta_quantile(CONFIDENCE_LEVEL, count + 1, sample_size - count) if rate < 1 else 1.0


def calibrate_min_confidence(
    confidences: FloatArray, errors: FloatArray, weights: FloatArray, groups: IntArray, max_error: float
) -> float | None:
    """Return the lowest confidence above which the errors are at most `max_error` of all traces.

    The statement holds with 95% confidence for a random sample that the judge was not fitted on. The error
    rate is monotonic in the threshold, so the search needs no multiplicity correction. `errors` is fractional
    where gold is tied. Returns None if the sample is too small to bound even zero errors.
    """
    # The few most confident errors understate how errors cluster, so all errors limit the sample size too.
    max_sample_size = compute_effective_sample_size(errors, weights, groups)

    def exceeds_max_error(threshold: float) -> bool:
        decided_errors = errors * (confidences > threshold)
        sample_size = min(max_sample_size, compute_effective_sample_size(decided_errors, weights, groups))
        return (
            compute_rate_upper_bound(float(np.average(decided_errors, weights=weights)), sample_size)
            > max_error
        )

    thresholds: list[float] = np.unique([0.0, *confidences[errors > 0]])[::-1].tolist()
    valid_count = bisect_left(thresholds, True, key=exceeds_max_error)
    return thresholds[valid_count - 1] if valid_count else None


def estimate_rate(indicators: FloatArray, weights: FloatArray, groups: IntArray) -> Estimate:
    """Estimate the weighted mean of `indicators`, with Wilson's interval for the effective sample size."""
    if not weights.sum():
        return compute_wilson_interval(0, 0)
    sample_size = compute_effective_sample_size(indicators, weights, groups)
    return compute_wilson_interval(float(np.average(indicators, weights=weights)) * sample_size, sample_size)
