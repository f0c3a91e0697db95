"""Significance tests: exact tests, Holm's correction, paired system comparisons and run-to-run effects.

Paired tests take `differences`: per task, the second system's score minus the first's. Effect estimators take
an array with a row per trace and a column per judge run, with the `new_run_count` new runs last.
"""

from collections.abc import Sequence
from itertools import combinations
from math import ceil, log2, sqrt
from typing import Literal
lazy from statistics import fmean, pstdev

import numpy as np
from msgspec import Struct

from reviewer.core.estimate import Estimate
from reviewer.stats.arrays import FloatArray, IntArray
lazy from reviewer.stats.distributions import compute_normal_quantile

_CONTRAST_RESOLUTION = 120  # rounding to 1/120 keeps halves, thirds, quarters and fifths exact
_MAX_DIRECT_CONVOLUTION_SIZE = 1 << 18
TARGET_POWER = 0.8
_PAIRED_DRAW_COUNT = 20_000
_DIFFERENCE_PRIOR = {-1.0: 0.5, 0.0: 1.0, 1.0: 0.5}  # gives identical runs an interval of nonzero width
_ROUNDING_DIGITS = 9


def compute_permutation_p_value(contrast: FloatArray, new_run_count: int, *, two_sided: bool) -> float:
    """Return the mid-p for the null hypothesis that each trace's runs are exchangeable.

    `contrast[t, i, j]`, from -1 to 1, compares run i of trace t with run j. The statistic is its sum over new
    runs i (the last `new_run_count`) and earlier runs j. Under the null hypothesis, any subset of that size
    could be the new runs, independently per trace, so the exact distribution of the sum is a convolution. If
    no trace's runs differ, p is 1.
    """
    totals = _compute_permutation_totals(
        np.rint(contrast * _CONTRAST_RESOLUTION).astype(np.int64), new_run_count
    )
    totals = totals - totals.min(axis=1, keepdims=True)
    totals = totals[totals.any(axis=1)]
    if not len(totals):
        return 1.0
    totals //= np.gcd.reduce(totals, axis=None)
    probabilities = _convolve_distributions([np.bincount(row) / len(row) for row in totals])
    observed_total = int(totals[:, -1].sum())
    upper_tail, lower_tail = (
        tail.sum() + probabilities[observed_total] / 2
        for tail in (probabilities[observed_total + 1 :], probabilities[:observed_total])
    )
    return float(np.clip(2 * min(upper_tail, lower_tail) if two_sided else upper_tail, 0, 1))


def _compute_permutation_totals(contrast: IntArray, new_run_count: int) -> IntArray:
    """Return each trace's statistic for each choice of new runs. The last choice is the observed one."""
    run_count = contrast.shape[1]
    new_run_masks = np.array(
        [np.isin(range(run_count), choice) for choice in combinations(range(run_count), new_run_count)]
    )
    new_to_earlier_masks = new_run_masks[:, :, None] & ~new_run_masks[:, None, :]
    return np.tensordot(contrast, new_to_earlier_masks.astype(np.int64), axes=([1, 2], [1, 2]))


def _convolve_distributions(distributions: list[FloatArray]) -> FloatArray:
    """Return the distribution of a sum of independent variables. Divide and conquer keeps it near linear."""
    if len(distributions) == 1:
        return distributions[0]
    middle = len(distributions) // 2
    left = _convolve_distributions(distributions[:middle])
    right = _convolve_distributions(distributions[middle:])
    if len(left) * len(right) <= _MAX_DIRECT_CONVOLUTION_SIZE:
        return np.convolve(left, right)
    size = len(left) + len(right) - 1
    padded_size = 1 << size.bit_length()
    return np.fft.irfft(np.fft.rfft(left, padded_size) * np.fft.rfft(right, padded_size), padded_size)[:size]


def compute_binomial_tail(success_count: int, trial_count: int, probability: float) -> float:
    """Return min(P(X ≤ `success_count`), P(X ≥ `success_count`)) for a binomial X."""
    probabilities = _convolve_distributions([np.array([1 - probability, probability])] * trial_count)
    return float(min(probabilities[: success_count + 1].sum(), probabilities[success_count:].sum()))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return adjusted p-values (Holm 1979), which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p_value), 1.0) for p_value in adjusted]


class PairedTest(Struct, frozen=True):
    """The mean per-task difference between two systems, and the test of whether it is zero."""

    difference: Estimate
    p_value: float  # two-sided
    method: Literal["exact McNemar", "paired bootstrap"]


def compute_mcnemar_p_value(regressed_count: int, improved_count: int) -> float:
    """Return McNemar's exact two-sided p-value: twice the binomial tail of the smaller count, at most 1.

    If both counts are 0, p is 1.
    """
    changed_count = regressed_count + improved_count
    combination_count = tail_count = 1
    for count in range(min(regressed_count, improved_count)):
        combination_count = combination_count * (changed_count - count) // (count + 1)
        tail_count += combination_count
    return min(1.0, 2 * tail_count / (1 << changed_count))


def run_paired_test(differences: Sequence[float]) -> PairedTest:
    """Test whether the mean of `differences`, which must not be empty, is zero.

    Uses McNemar's test if all nonzero differences have the same magnitude, and otherwise a Bayesian bootstrap
    over tasks. The test divides by the largest magnitude, or the prior would mask a small drop on every task.
    """
    mean = round(fmean(differences), _ROUNDING_DIGITS) + 0.0
    low, high = map(float, np.quantile(_bootstrap_means(differences), [0.025, 0.975]))
    difference = Estimate(mean, min(low, mean), max(high, mean))
    unit = max(map(abs, differences)) or 1
    scaled_differences = [change / unit for change in differences]
    if set(scaled_differences) <= {-1, 0, 1}:
        return PairedTest(
            difference,
            compute_mcnemar_p_value(scaled_differences.count(-1), scaled_differences.count(1)),
            "exact McNemar",
        )
    tail_probability = (np.count_nonzero(_bootstrap_means(scaled_differences) * mean <= 0) + 1) / (
        _PAIRED_DRAW_COUNT + 1
    )
    return PairedTest(difference, min(1.0, 2 * float(tail_probability)), "paired bootstrap")


def compute_min_detectable_drop(differences: Sequence[float], significance_level: float) -> float | None:
    """Return the smallest drop that a test at `significance_level` detects with `TARGET_POWER`.

    A drop d in which whole tasks regress adds d(1 - d) to the observed variance, so this solves n d² = z²
    (variance + d(1 - d)). The result is at least the smallest fraction of regressed tasks that is significant
    in McNemar's test. Returns None if even a regression on every task would not be.
    """
    task_count = len(differences)
    min_regressed_count = ceil(log2(2 / significance_level))
    if task_count < min_regressed_count:
        return None
    z = compute_normal_quantile(1 - significance_level / 2) + compute_normal_quantile(TARGET_POWER)
    scale = z**2 / task_count
    drop = (scale + sqrt(scale**2 + 4 * (1 + scale) * scale * pstdev(differences) ** 2)) / (2 * (1 + scale))
    return min(1.0, max(drop, min_regressed_count / task_count))


def _bootstrap_means(differences: Sequence[float]) -> np.ndarray:
    values, counts = np.unique(np.round(differences, _ROUNDING_DIGITS), return_counts=True)
    mass = np.concatenate([counts, list(_DIFFERENCE_PRIOR.values())])
    weights = np.random.default_rng(0).dirichlet(mass, _PAIRED_DRAW_COUNT)
    return np.asarray(weights @ np.concatenate([values, list(_DIFFERENCE_PRIOR)]))


class EffectEstimate(Struct, frozen=True):
    """A mean effect over traces, from -1 to 1, with the p-value for the null hypothesis of no effect."""

    value: float
    p_value: float
    trace_count: int
    sum_of_squares: float  # the sum of squared deviations from the mean

    def compute_interval(self, z: float) -> tuple[float, float]:
        """Return the interval at critical value `z`, clipped to [-1, 1].

        Adds z²/2 pseudo-traces at each of -1 and 1, so that with zero variance the bound is Wilson's.
        """
        half_width = z * (self.sum_of_squares + z * z) ** 0.5 / (self.trace_count + z * z)
        return max(self.value - half_width, -1.0), min(self.value + half_width, 1.0)


def estimate_excess_flips(outcomes: FloatArray, new_run_count: int, groups: Sequence[str]) -> EffectEstimate:
    """Estimate the flip rate between new and earlier runs minus the flip rate among earlier runs."""
    flip_mask = outcomes[:, :, None] != outcomes[:, None, :]
    return _estimate_effect(flip_mask.astype(float), new_run_count, groups, two_sided=False)


def estimate_net_shift(ranks: FloatArray, new_run_count: int, groups: Sequence[str]) -> EffectEstimate:
    """Estimate the fraction of traces whose rank rose minus the fraction whose rank fell. NaN is neither."""
    return _estimate_effect(np.sign(_compute_run_differences(ranks)), new_run_count, groups, two_sided=True)


def estimate_mean_score_change(
    scores: FloatArray, new_run_count: int, groups: Sequence[str]
) -> EffectEstimate:
    """Estimate the mean change in `scores`, which range from 0 to 1. NaN counts as no change."""
    return _estimate_effect(_compute_run_differences(scores), new_run_count, groups, two_sided=True)


def _compute_run_differences(values: FloatArray) -> FloatArray:
    return np.nan_to_num(values[:, :, None] - values[:, None, :])


def _estimate_effect(
    contrast: FloatArray, new_run_count: int, groups: Sequence[str], *, two_sided: bool
) -> EffectEstimate:
    earlier_count = contrast.shape[1] - new_run_count
    baseline_contrast = contrast[:, :earlier_count, :earlier_count].sum(axis=(1, 2)) / max(
        earlier_count * (earlier_count - 1), 1
    )
    trace_effects = contrast[:, earlier_count:, :earlier_count].mean(axis=(1, 2)) - baseline_contrast
    deviations = trace_effects - trace_effects.mean()
    # Traces that share a prompt may be correlated, which reduces the effective sample size.
    group_deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    sum_of_squares = max(float(np.square(deviations).sum()), float(np.square(group_deviations).sum()))
    p_value = compute_permutation_p_value(contrast, new_run_count, two_sided=two_sided)
    return EffectEstimate(float(trace_effects.mean()), p_value, len(trace_effects), sum_of_squares)
