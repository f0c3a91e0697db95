"""Fit a blend: a weighted mean of the gold distributions that several judges' verdicts imply.

Importing this loads scikit-learn.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LinearRegression

from reviewer.stats.arrays import FloatArray, IntArray, RatingScale, compute_dense_ranks, encode_one_hot
from reviewer.stats.kappa import build_kappa_features, compute_kappa_from_sums
from reviewer.stats.regression import compute_softmax_weights, normalize_sampling_weights

_PSEUDOCOUNT = 5.0  # in traces, added to each row of a judge's confusion matrix
_DIAGONAL_FRACTION = 0.7  # of the pseudocount, assigned to the verdict itself; the rest follows the prior
_RIDGE_ALPHA = 10.0


@dataclass(frozen=True)
class Blend:
    """The probability of each value is `prior` plus the weighted sum of (distribution - `prior`)."""

    prior: FloatArray
    distributions: FloatArray  # by judge, verdict and gold value; the last verdict is a failure
    weights: FloatArray
    prior_discount: float  # the multiple of `prior` to subtract, so that the selected value maximizes kappa
    probabilities: FloatArray  # of each training trace, from distributions that exclude its group


def fit_blend(
    verdicts: IntArray,
    gold_distributions: FloatArray,
    sampling_weights: FloatArray,
    groups: IntArray,
    swapped_codes: IntArray | None = None,
) -> Blend:
    """Fit a blend to `verdicts`, which has a column per judge and a negative code for a failure.

    For pairs, `swapped_codes` maps each code to its value with A and B swapped. The fit is then symmetric,
    so that it cannot learn a position bias.
    """
    value_count, weights = gold_distributions.shape[1], normalize_sampling_weights(sampling_weights)
    swap = np.arange(value_count) if swapped_codes is None else swapped_codes
    rows = np.where(verdicts < 0, value_count, verdicts)
    weighted_gold = gold_distributions * weights[:, None]
    prior = ((weighted_gold + weighted_gold[:, swap]).sum(0) / 2 + 1) / (weights.sum() + value_count)
    pseudocounts = _PSEUDOCOUNT * np.vstack(
        [_DIAGONAL_FRACTION * np.eye(value_count) + (1 - _DIAGONAL_FRACTION) * prior, prior]
    )
    group_codes, judge_indices = compute_dense_ranks(groups)[:, None], np.arange(verdicts.shape[1])
    group_counts = np.zeros((group_codes.max() + 1, len(judge_indices), *pseudocounts.shape))
    np.add.at(group_counts, (group_codes, judge_indices, rows), weighted_gold[:, None])
    if swapped_codes is not None:
        group_counts = group_counts + group_counts[:, :, [*swap, value_count]][..., swap]
    counts = group_counts.sum(0) + pseudocounts
    held_out_counts = counts[judge_indices, rows] - group_counts[group_codes, judge_indices, rows]
    deviations = _normalize_rows(held_out_counts) - prior

    kappas = _compute_judge_kappas(verdicts, gold_distributions, weights)
    base_weights = compute_softmax_weights(kappas, weights.sum())
    fitted_weights = _fit_weights_near(base_weights, deviations, gold_distributions - prior, weights)
    judge_weights = (base_weights + fitted_weights) / 2
    return Blend(
        prior,
        _normalize_rows(counts),
        judge_weights,
        1 - float(np.clip(kappas.max(), 0, 1)),
        prior + judge_weights @ deviations,
    )


def _normalize_rows(counts: FloatArray) -> FloatArray:
    return np.asarray(counts / counts.sum(-1, keepdims=True))


def _compute_judge_kappas(verdicts: IntArray, gold: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each judge's kappa, or 0 where it is undefined. A failure is a value that gold never has."""
    scale = RatingScale(gold.shape[1] + 1)
    padded_gold = np.pad(gold, ((0, 0), (0, 1)))
    sums = [
        weights @ build_kappa_features(padded_gold, encode_one_hot(codes, scale.size), scale)
        for codes in np.where(verdicts < 0, scale.size - 1, verdicts).T
    ]
    return np.nan_to_num(compute_kappa_from_sums(np.column_stack(sums), scale))


def _fit_weights_near(
    base_weights: FloatArray, deviations: FloatArray, targets: FloatArray, sampling_weights: FloatArray
) -> FloatArray:
    """Fit non-negative ridge regression that shrinks toward `base_weights`, as one added row per judge."""
    judge_count = len(base_weights)
    regression = LinearRegression(fit_intercept=False, positive=True).fit(
        np.vstack([deviations.transpose(0, 2, 1).reshape(-1, judge_count), np.eye(judge_count)]),
        np.concatenate([targets.ravel(), base_weights]),
        np.concatenate([sampling_weights.repeat(targets.shape[1]), np.full(judge_count, _RIDGE_ALPHA)]),
    )
    return np.asarray(regression.coef_)
