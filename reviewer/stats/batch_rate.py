"""The pass rate of a new batch, on which a judge's error rates may differ from those that were measured."""

from collections.abc import Sequence

import numpy as np

from reviewer.core.estimate import Estimate
from reviewer.stats.arrays import FloatArray, IntArray, make_uniform_design
from reviewer.stats.distributions import compute_t_quantile
from reviewer.stats.pass_rate import build_binary_gold, estimate_corrected_pass_rate

# The variance of an error rate between systems, as a fraction of its binomial maximum, before any is seen.
_PRIOR_CORRELATION = 0.1
_PRIOR_GROUP_COUNT = 4
_RATE_GRID_SIZE = 1001


def estimate_labelled_batch_rate(batch_passes: Sequence[bool], gold_by_index: dict[int, bool]) -> Estimate:
    """Estimate a batch's pass rate from the gold of a random subset, by prediction-powered inference."""
    verdicts, indices = np.array(batch_passes, np.int64), np.array(list(gold_by_index), np.int64)
    return estimate_corrected_pass_rate(
        make_uniform_design(len(indices), indices),
        build_binary_gold(list(gold_by_index.values())),
        verdicts[indices],
        np.ones(len(indices), bool),
        verdicts,
        np.arange(len(verdicts)),
    )


def widen_for_new_system(
    rate: Estimate,
    gold: Sequence[float],
    calibration_passes: Sequence[bool],
    weights: Sequence[float],
    groupings: Sequence[Sequence[int]],
) -> Estimate:
    """Widen the Rogan-Gladen estimate `rate` by the variation of the judge's error rates between groups.

    Each of `groupings` has a group code per labelled trace, such as its system or its period, and the largest
    variation applies. At a true rate p, a shift of both error rates moves the estimate by
    (p sd(TPR) + (1 - p) sd(FPR)) / (TPR - FPR). The result has every p within a 95% prediction interval.
    """
    if rate.value is None or rate.low is None or rate.high is None:
        return rate
    gold_array, passes = np.array(gold), np.array(calibration_passes, np.float64)
    class_weights = [np.array(weights) * fractions for fractions in (1 - gold_array, gold_array)]
    false_pass_rate, true_pass_rate = (np.average(passes, weights=row) for row in class_weights)
    group_codes = [np.array(codes, np.int64) for codes in groupings] or [np.zeros(len(gold), np.int64)]
    false_pass_shift, true_pass_shift = (
        max(_predict_rate_shift(passes, row, codes) for codes in group_codes) for row in class_weights
    )
    rates = np.linspace(0, 1, _RATE_GRID_SIZE)
    shifts = (rates * true_pass_shift + (1 - rates) * false_pass_shift) / (true_pass_rate - false_pass_rate)
    sampling_errors = np.where(rates < rate.value, rate.value - rate.low, rate.high - rate.value)
    plausible_rates = rates[np.abs(rates - rate.value) <= np.hypot(sampling_errors, shifts)]
    return Estimate(
        rate.value,
        float(plausible_rates.min(initial=rate.low)),
        float(plausible_rates.max(initial=rate.high)),
    )


def _predict_rate_shift(passes: FloatArray, weights: FloatArray, codes: IntArray) -> float:
    """Return the 95% prediction half-width of a new group's weighted mean of `passes`.

    The variance between groups is the moment estimate of DerSimonian and Laird (1986), pooled with a prior
    that is worth `_PRIOR_GROUP_COUNT` groups, so that few groups never imply that there is no variation.
    """
    totals = np.bincount(codes, weights)
    is_present = totals > 0
    group_rates = np.bincount(codes, weights * passes)[is_present] / totals[is_present]
    sizes = totals[is_present] ** 2 / np.bincount(codes, weights**2)[is_present]
    mean_rate = np.average(group_rates, weights=sizes)
    smoothed_rate = (mean_rate * sizes.sum() + 0.5) / (sizes.sum() + 1)
    binomial_variance, degrees = smoothed_rate * (1 - smoothed_rate), len(sizes) - 1
    excess = max(sizes @ (group_rates - mean_rate) ** 2 - degrees * binomial_variance, 0.0)
    observed_variance = excess / (sizes.sum() - sizes @ sizes / sizes.sum()) if degrees else 0.0
    prior_variance = _PRIOR_CORRELATION * binomial_variance
    # A group of a few traces says little about the variance, so it counts as a fraction of a group.
    information = degrees * np.mean((sizes / (sizes + 1 / _PRIOR_CORRELATION)) ** 2)
    variance = (information * observed_variance + _PRIOR_GROUP_COUNT * prior_variance) / (
        information + _PRIOR_GROUP_COUNT
    )
    return compute_t_quantile(0.975, degrees + _PRIOR_GROUP_COUNT) * float(np.sqrt(variance))
