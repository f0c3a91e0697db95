"""The difference in gold between two systems, from labels on a random subset of tasks and a judge on all.

Every difference is the candidate's score minus the baseline's on one task, with scores from 0 to 1.
"""

from dataclasses import dataclass, replace
from math import ceil, log, log1p, sqrt

import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.arrays import FloatArray
from reviewer.stats.distributions import (
    Z_95,
    compute_beta_quantile,
    compute_normal_quantile,
    compute_t_quantile,
)
from reviewer.stats.significance import TARGET_POWER

MIN_PAIR_COUNT = 3
_MAX_JUDGE_COEFFICIENT = 2.0
_EXACT_BOUND_CONFIDENCE = 0.95
_PLANNING_PAIR_COUNT = 20  # the weight of `_PLANNING_VARIANCE`, in pairs
_PLANNING_VARIANCE = 0.12  # of a binary difference that the judge does not explain, before any label
_PLANNING_STEP = 10


@dataclass(frozen=True)
class PairedDifferences:
    """Parallel arrays by task. `gold` is NaN and `weights` is 0 for a task without labels."""

    gold: FloatArray
    judged: FloatArray
    weights: FloatArray  # inverse inclusion probabilities, in any unit
    scale_size: int

    @property
    def labelled_mask(self) -> np.ndarray:
        return ~np.isnan(self.gold) & (self.weights > 0)

    @property
    def pair_count(self) -> int:
        return int(self.labelled_mask.sum())


@dataclass(frozen=True)
class JudgeResiduals:
    """Gold minus the judge's score on one system's labelled answers, with their sampling weights."""

    values: FloatArray
    weights: FloatArray


@dataclass(frozen=True)
class _DifferenceFit:
    value: float
    effective_count: float
    residual_mean: float
    residual_sum_of_squares: float
    judge_variance: float  # of the term that the unlabelled tasks contribute


def estimate_gold_difference(differences: PairedDifferences) -> Estimate:
    """Estimate the mean gold difference by power-tuned prediction-powered inference (Angelopoulos 2023).

    With y the gold and f the judged difference, on n of N tasks: r = y - λf, and the estimate is mean(r) +
    λ mean(f on the other tasks). It is unbiased whatever the judge's errors. The interval is Student's, with
    n - 2 degrees of freedom. That misses a rare, large drop when few pairs show it, so the lower bound is
    never above the exact binomial one. Undefined with fewer than `MIN_PAIR_COUNT` labelled tasks.
    """
    fit = _fit_difference(differences)
    if fit is None:
        return make_undefined_estimate("too few tasks have both answers labelled")
    count = fit.effective_count
    prior_sum_of_squares = 1 / (differences.scale_size - 1)
    variance = (fit.residual_sum_of_squares + prior_sum_of_squares) / ((count - 2) * count)
    half_width = compute_t_quantile(0.975, count - 2) * sqrt(variance + fit.judge_variance)
    exact_distance = _compute_exact_bound_distance(-fit.residual_mean, count)
    value = float(np.clip(fit.value, -1, 1))
    return Estimate(value, max(value - max(half_width, exact_distance), -1.0), min(value + half_width, 1.0))


def estimate_worst_case_difference(differences: PairedDifferences, worst_case: PairedDifferences) -> Estimate:
    """Estimate from `differences`, with a lower bound that also holds for `worst_case`.

    `worst_case` adds the tasks that were drawn and not labelled, at the lowest difference that they allow.
    """
    estimate = estimate_gold_difference(differences)
    if estimate.low is None or worst_case.pair_count == differences.pair_count:
        return estimate
    worst_low = estimate_gold_difference(worst_case).low
    low = -1.0 if worst_low is None else min(estimate.low, worst_low)
    return Estimate(estimate.value, low, estimate.high)


def estimate_unpaired_difference(
    judged: FloatArray, baseline: JudgeResiduals, candidate: JudgeResiduals, scale_size: int
) -> Estimate:
    """Estimate the mean gold difference as the mean of `judged`, corrected by each system's mean residual.

    The two systems' labels may lie on different tasks. Undefined if either has under `MIN_PAIR_COUNT`.
    """
    if min(len(baseline.values), len(candidate.values), len(judged)) < MIN_PAIR_COUNT:
        return make_undefined_estimate("too few answers of one system are labelled")
    value, variance = float(judged.mean()), float(judged.var(ddof=1)) / len(judged)
    degrees = float("inf")
    for sign, residuals in ((-1, baseline), (1, candidate)):
        weights = residuals.weights / residuals.weights.sum()
        mean, count = float(weights @ residuals.values), 1 / float(weights @ weights)
        value += sign * mean
        variance += float(np.square(weights * (residuals.values - mean)).sum())
        variance += 1 / ((scale_size - 1) * count**2)
        degrees = min(degrees, max(count - 1, 1))
    half_width = compute_t_quantile(0.975, degrees) * sqrt(variance)
    return Estimate(*np.clip([value, value - half_width, value + half_width], -1, 1).tolist())


def plan_pair_count(differences: PairedDifferences, margin: float) -> int:
    """Return the total number of labelled tasks that gives `TARGET_POWER` to exclude a drop of `margin`.

    It assumes that the true difference is the estimate, shrunk toward 0 while the pairs are few. The result
    exceeds the current count, and may exceed the number of tasks.
    """
    pair_count = differences.pair_count
    fit = _fit_difference(differences) or _DifferenceFit(0, 0, 0, 0, 0)
    total_count = fit.effective_count + _PLANNING_PAIR_COUNT
    prior_sum_of_squares = _PLANNING_PAIR_COUNT * _PLANNING_VARIANCE / (differences.scale_size - 1)
    variance = (fit.residual_sum_of_squares + prior_sum_of_squares) / total_count
    distance = max(margin + min(fit.value, 0) * fit.effective_count / total_count, margin / 2)
    z = Z_95 + compute_normal_quantile(TARGET_POWER)
    available_variance = max((distance / z) ** 2 - fit.judge_variance, (distance / z) ** 2 / 2)
    required_count = max(
        variance / available_variance, 1.5 * compute_min_pair_count(margin), 1.25 * pair_count
    )
    return pair_count + _PLANNING_STEP * ceil((required_count - pair_count) / _PLANNING_STEP)


def compute_min_pair_count(margin: float) -> int:
    """Return the fewest pairs that can exclude a drop of `margin`, if none of them shows a difference."""
    return max(ceil(log(1 - _EXACT_BOUND_CONFIDENCE) / log1p(-margin)), MIN_PAIR_COUNT)


def make_unweighted(differences: PairedDifferences, gold: FloatArray) -> PairedDifferences:
    """Return `differences` with `gold` in place of its own, treated as a simple random sample."""
    return replace(differences, gold=gold, weights=np.ones(len(gold)))


def _fit_difference(differences: PairedDifferences) -> _DifferenceFit | None:
    mask, all_judged = differences.labelled_mask, differences.judged
    count, task_count = differences.pair_count, len(mask)
    if count < MIN_PAIR_COUNT:
        return None
    gold, judged = differences.gold[mask], all_judged[mask]
    weights = differences.weights[mask] / differences.weights[mask].sum()
    effective_count = round(1 / float(weights @ weights), 6)
    if effective_count < MIN_PAIR_COUNT:
        return None
    coefficient = unlabelled_mean = judge_variance = 0.0
    if (unlabelled_count := task_count - count) and np.ptp(all_judged):
        covariance = np.cov(gold, judged, aweights=weights)[0, 1]
        coefficient = covariance * unlabelled_count / (task_count * all_judged.var(ddof=1))
        coefficient = float(np.clip(coefficient, 0, _MAX_JUDGE_COEFFICIENT))
        # With equal weights, this is the plain mean over the unlabelled tasks.
        unlabelled_mean = (all_judged.sum() - count * (weights @ judged)) / unlabelled_count
        unlabelled_variance = (all_judged[~mask] if unlabelled_count > 1 else all_judged).var(ddof=1)
        judge_variance = coefficient**2 * unlabelled_variance / unlabelled_count
    residuals = gold - coefficient * judged
    residual_mean = float(weights @ residuals)
    return _DifferenceFit(
        round(residual_mean + coefficient * float(unlabelled_mean), 9) + 0.0,
        effective_count,
        residual_mean,
        float(np.square(effective_count * weights * (residuals - residual_mean)).sum()),
        float(judge_variance),
    )


def _compute_exact_bound_distance(drop_fraction: float, count: float) -> float:
    """Return how far Clopper and Pearson's one-sided bound lies above the fraction of tasks that dropped."""
    fraction = min(max(drop_fraction, 0.0), 0.5)
    drop_count = fraction * count
    return compute_beta_quantile(_EXACT_BOUND_CONFIDENCE, drop_count + 1, count - drop_count) - fraction
