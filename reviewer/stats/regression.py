"""Fit weights and thresholds that map judges' scores to gold values. Importing this loads scikit-learn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GroupKFold

from reviewer.stats.arrays import FloatArray, IntArray, RatingScale, encode_one_hot
from reviewer.stats.kappa import build_kappa_features, compute_kappa_from_sums

_FOLD_COUNT = 5
_RIDGE_ALPHA = 20.0  # in traces: the evidence needed to weight one judge above another
_MAX_THRESHOLD_CANDIDATES = 200
_MAX_PRUNING_DISTORTION = 0.001  # as a fraction of the variance of the unpruned predictions


@dataclass(frozen=True)
class TrainingData:
    """A row per trace. The columns of `gold_distributions` are ordered from lowest score to highest."""

    features: FloatArray  # a column per judge, from 0 to 1
    gold_distributions: FloatArray
    weights: FloatArray
    scale: RatingScale

    @property
    def targets(self) -> FloatArray:
        """Each trace's expected gold position on the scale, from 0 to 1."""
        positions: FloatArray = self.gold_distributions @ np.linspace(0, 1, self.scale.size)
        return positions

    def compute_kappa(self, scores: FloatArray, thresholds: FloatArray) -> float:
        """Return the kappa of `scores` binned at `thresholds` against gold, or 0 where it is undefined."""
        verdicts = encode_one_hot(np.searchsorted(thresholds, scores, "right"), self.scale.size)
        feature_sums = self.weights @ build_kappa_features(self.gold_distributions, verdicts, self.scale)
        return float(np.nan_to_num(compute_kappa_from_sums(feature_sums[:, None], self.scale)[0]))


def iter_group_folds(groups: list[str]) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the training and validation row indices of each fold. No group is in both."""
    yield from GroupKFold(min(_FOLD_COUNT, len(set(groups)))).split(groups, groups=groups)


def normalize_sampling_weights(weights: FloatArray) -> FloatArray:
    """Scale `weights` to sum to Kish's effective sample size, so that priors are measured in traces."""
    return np.asarray(weights * weights.sum() / (weights**2).sum())


def compute_softmax_weights(agreements: FloatArray, sample_size: float) -> FloatArray:
    """Return weights that sum to 1, and concentrate on the best judge as `sample_size` grows."""
    weights = np.exp(np.sqrt(sample_size) * (agreements - agreements.max()))
    return np.asarray(weights / weights.sum())


def fit_member_weights(data: TrainingData) -> FloatArray:
    """Return a weight per feature, summing to 1. A constant feature gets 0, unless no feature varies.

    On standardized features, the weights are the mean of a non-negative ridge regression and a softmax of
    the correlations with gold. Their errors differ, so with few labels the mean is better than either.
    """
    weights = normalize_sampling_weights(data.weights)
    columns = np.column_stack([data.features, data.targets])
    centred = columns - np.average(columns, 0, weights)
    deviations = np.sqrt(np.average(centred**2, 0, weights))
    varying_mask = deviations[:-1] > 1e-6
    if varying_mask.sum() < 2:
        return np.eye(1, len(varying_mask), int(varying_mask.argmax()))[0]
    standardized = centred / np.maximum(deviations, 1e-6)
    features, targets = standardized[:, :-1][:, varying_mask], standardized[:, -1]
    softmax_weights = compute_softmax_weights(weights * targets @ features / weights.sum(), weights.sum())
    coefficients = Ridge(alpha=_RIDGE_ALPHA, positive=True).fit(features, targets, weights).coef_
    member_weights = np.zeros(len(varying_mask))
    member_weights[varying_mask] = softmax_weights + coefficients / (coefficients.sum() or 1)
    member_weights /= np.maximum(deviations[:-1], 1e-6)
    return np.asarray(member_weights / member_weights.sum())


def compute_residuals(data: TrainingData) -> FloatArray:
    """Return each gold position minus its linear prediction from the weighted sum of the features."""
    scores = (data.features @ fit_member_weights(data))[:, None]
    return np.asarray(
        data.targets - LinearRegression().fit(scores, data.targets, data.weights).predict(scores)
    )


def prune_members(
    data: TrainingData, importances: FloatArray, predict: Callable[[list[int]], FloatArray]
) -> list[int]:
    """Return the indices of the members to keep. `predict` refits on some, and returns a row per trace.

    Duplicates are dropped. Then, from the least important up, a member is dropped if the others reproduce the
    full panel's predictions. Unlike a search for the best kappa, this does not overfit the labels.
    """
    weights = data.weights
    kept_indices: list[int] = sorted(np.unique(data.features, return_index=True, axis=1)[1].tolist())
    full_predictions = predict(kept_indices)
    variance = (weights @ (full_predictions - np.average(full_predictions, 0, weights)) ** 2).sum()
    for dropped_index in sorted(kept_indices, key=importances.tolist().__getitem__)[:-1]:
        indices = [index for index in kept_indices if index != dropped_index]
        if (weights @ (predict(indices) - full_predictions) ** 2).sum() <= _MAX_PRUNING_DISTORTION * variance:
            kept_indices = indices
    return kept_indices


def fit_thresholds(data: TrainingData, scores: FloatArray) -> FloatArray:
    """Return the thresholds on `scores`: with two values, the one that maximizes kappa, else by quantiles."""
    if data.scale.size > 2:
        return _fit_quantile_thresholds(data, scores)
    candidates = _compute_midpoints(scores)[:, None]
    kappas = np.array([data.compute_kappa(scores, thresholds) for thresholds in candidates])
    best_indices = np.flatnonzero(kappas >= kappas.max() - 1e-9)
    return np.asarray(candidates[best_indices[len(best_indices) // 2]])


def _fit_quantile_thresholds(data: TrainingData, scores: FloatArray) -> FloatArray:
    """Match the value frequencies of gold. With few labels this generalizes better than a search."""
    edges = _compute_bin_edges(scores)
    weight_below = (scores < edges[:, None]) @ data.weights
    target_weights = (data.weights @ data.gold_distributions).cumsum()[:-1]
    return np.asarray(edges[np.abs(weight_below - target_weights[:, None]).argmin(1)])


def _compute_bin_edges(scores: FloatArray) -> FloatArray:
    return np.array([scores.min() - 0.001, *_compute_midpoints(scores), scores.max() + 0.001])


def _compute_midpoints(scores: FloatArray) -> FloatArray:
    """Return at most `_MAX_THRESHOLD_CANDIDATES` midpoints between consecutive distinct scores."""
    distinct_scores = np.unique(scores.round(6))
    midpoints = (
        (distinct_scores[1:] + distinct_scores[:-1]) / 2 if len(distinct_scores) > 1 else np.array([0.5])
    )
    return midpoints[:: -(-len(midpoints) // _MAX_THRESHOLD_CANDIDATES)]


def find_escalation_range(
    scores: FloatArray, errors: FloatArray, weights: FloatArray, max_fraction: float
) -> tuple[float, ...]:
    """Return the narrowest score range with the most error that holds at most `max_fraction` of the traces.

    The result is (low, high), or empty if no such range contains an error.
    """
    edges = _compute_bin_edges(scores)
    below_mask = scores < edges[:, None]
    cumulative_fraction = below_mask @ weights / weights.sum()
    cumulative_error = below_mask @ (weights * errors)
    range_fractions = cumulative_fraction - cumulative_fraction[:, None]
    range_errors = cumulative_error - cumulative_error[:, None]
    objective = np.where(
        (range_fractions > 0) & (range_fractions <= max_fraction) & (range_errors > 0),
        range_errors - 1e-6 * range_fractions,
        0,
    )
    low, high = np.unravel_index(objective.argmax(), objective.shape)
    return (float(edges[low]), float(edges[high])) if objective.any() else ()
