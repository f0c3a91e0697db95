"""Pass rates on a binary scale: from labels, corrected for judge error, and over repeated task attempts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import comb
from statistics import fmean

lazy import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.distributions import compute_wilson_interval
lazy from reviewer.stats.arrays import (
    MISSING_CODE,
    BoolArray,
    FloatArray,
    GoldCodes,
    IntArray,
    RatingScale,
    SamplingDesign,
    compute_majority_labels,
    count_votes,
    encode_one_hot,
    make_uniform_design,
)
lazy from reviewer.stats.bootstrap import (
    BootstrapSums,
    Posterior,
    bootstrap_feature_sums,
    build_uniform_prior,
    compute_ratio,
)
lazy from reviewer.stats.confusion import build_weighted_confusion_matrix

PASS_CODE = 1
_OUTCOME_COUNT = 3  # fail, pass, and no value
_MAX_UNJUDGED_FRACTION = 0.02
_NO_LABELS_REASON = "no trace is labelled"
_PRIOR_SUM_OF_SQUARES = 0.5  # squared deviations of two pseudo-tasks, with pass rates 0 and 1


def estimate_labelled_pass_rate(design: SamplingDesign, gold: GoldCodes, mask: BoolArray) -> Estimate:
    """Estimate the weighted fraction of gold passes in `mask`. Undefined if `mask` selects no trace."""
    sums = bootstrap_feature_sums(
        design,
        [gold.codes],
        mask,
        lambda patterns: gold.distributions[patterns[:, 0]],
        replace(build_uniform_prior(2, mass=1), by_verdict=False),  # a pure stratum gets both values too
    )
    return sums.build_posterior(
        compute_ratio(sums.rows[PASS_CODE], sums.rows.sum(0)), _NO_LABELS_REASON
    ).estimate


def estimate_corrected_pass_rate(
    design: SamplingDesign,
    gold: GoldCodes,
    verdicts: IntArray,
    mask: BoolArray,
    population_verdicts: IntArray,
    population_groups: IntArray,
    population_weights: FloatArray | None = None,
) -> Estimate:
    """Estimate the population's pass rate by stratified prediction-powered inference.

    rate = Σ P(verdict) · P(gold passes | verdict), with the first factor from `population_verdicts` and the
    second from the labelled traces in `mask`. `design.groups` and `population_groups` must use the same
    codes. `population_weights` are needed where traces were imported with different probabilities.

    Falls back to `estimate_labelled_pass_rate` if the whole population is labelled, or if more than
    `_MAX_UNJUDGED_FRACTION` of it has no verdict, since the judged subset may not be random. Undefined if
    `mask` selects no trace.
    """
    if (
        not mask.any()
        or mask.sum() >= len(population_verdicts)
        or (population_verdicts == MISSING_CODE).mean() > _MAX_UNJUDGED_FRACTION
    ):
        return estimate_labelled_pass_rate(design, gold, mask)

    def build_features(patterns: IntArray) -> FloatArray:
        outcomes = encode_one_hot(patterns[:, 1], _OUTCOME_COUNT)
        return np.hstack([outcomes * gold.distributions[patterns[:, 0], PASS_CODE, None], outcomes])

    outcome_count = _OUTCOME_COUNT if (population_verdicts < 0).any() else 2
    prior = build_uniform_prior(2, outcome_count, mass=outcome_count)
    population_design = make_uniform_design(len(population_verdicts), population_groups)
    if population_weights is not None:
        population_design = replace(population_design, weights=population_weights)
    # A group with a high pass rate affects both factors, so both designs give it the same bootstrap weights.
    design, population_design = (
        replace(unkeyed_design, is_keyed_by_group=population_design.is_grouped)
        for unkeyed_design in (design, population_design)
    )
    sums = bootstrap_feature_sums(
        design, [gold.codes, _encode_outcomes(verdicts)], mask, build_features, prior
    )
    pass_weights, outcome_weights = np.split(sums.rows, 2)
    rates = compute_ratio(pass_weights, outcome_weights)
    rates = np.where(np.isnan(rates), pass_weights.sum(0) / outcome_weights.sum(0), rates)
    proportions = _resample_outcome_proportions(population_design, population_verdicts).rows
    return sums.build_posterior(np.clip((proportions * rates).sum(0), 0, 1), _NO_LABELS_REASON).estimate


def compute_raw_pass_rate(
    population_verdicts: IntArray, population_weights: FloatArray | None = None
) -> float | None:
    """Return the fraction of valid verdicts that are passes, or None if there is no valid verdict."""
    valid_mask = population_verdicts >= 0
    if not valid_mask.any():
        return None
    weights = None if population_weights is None else population_weights[valid_mask]
    return float(np.average(population_verdicts[valid_mask] == PASS_CODE, weights=weights))


def estimate_rogan_gladen_pass_rate(
    gold: Sequence[float],
    calibration_passes: Sequence[bool],
    batch_passes: Sequence[bool],
    weights: Sequence[float] | None = None,
    groups: Sequence[int] = (),
) -> Estimate:
    """Estimate a new batch's pass rate as (observed - FPR) / (TPR - FPR) (Rogan and Gladen 1978).

    Pass is the positive class. The judge's error rates in the batch are assumed to equal those on the
    labelled traces, for which `gold` has the pass fraction and `calibration_passes` the verdict, and `groups`
    the codes of dependent traces. Undefined if the batch is empty, or if the interval of TPR - FPR is not
    above 0.
    """
    if not len(batch_passes):
        return make_undefined_estimate("there are no verdicts")
    scale, verdicts = RatingScale(2), np.array(calibration_passes, np.int64)
    trace_weights = np.ones(len(gold)) if weights is None else np.array(weights, np.float64)
    design = SamplingDesign(trace_weights, verdicts * 0, np.array(groups or range(len(gold)), np.int64))
    confusion_matrix = build_weighted_confusion_matrix(design, build_binary_gold(gold), verdicts, scale)
    false_pass_rate, true_pass_rate = compute_ratio(
        confusion_matrix.cells[:, PASS_CODE], confusion_matrix.cells.sum(1)
    )
    youden_index = confusion_matrix.sums.build_posterior(
        true_pass_rate - false_pass_rate, _NO_LABELS_REASON
    ).estimate
    if youden_index.low is None or youden_index.low <= 0:
        return make_undefined_estimate("the labels do not show that the judge tells passes from failures")
    batch_proportions = _resample_outcome_proportions(
        make_uniform_design(len(batch_passes)), np.array(batch_passes, np.int64)
    )
    rate = compute_ratio(
        batch_proportions.rows[PASS_CODE] - false_pass_rate, true_pass_rate - false_pass_rate
    )
    return Posterior(np.clip(rate, 0, 1), len(gold), _NO_LABELS_REASON).estimate


def build_binary_gold(pass_fractions: Sequence[float]) -> GoldCodes:
    """Encode each trace's gold from its pass fraction: 0, 1, or 0.5 for a tie."""
    fractions = np.array(pass_fractions, np.float64)
    ratings = np.column_stack([np.floor(fractions), np.ceil(fractions)]).astype(np.int64)
    return compute_majority_labels(count_votes(ratings, 2), RatingScale(2))


def _encode_outcomes(verdicts: IntArray) -> IntArray:
    return np.where(verdicts < 0, _OUTCOME_COUNT - 1, verdicts)


def _resample_outcome_proportions(design: SamplingDesign, population_verdicts: IntArray) -> BootstrapSums:
    return bootstrap_feature_sums(
        design,
        [_encode_outcomes(population_verdicts)],
        np.ones(len(population_verdicts), bool),
        lambda patterns: encode_one_hot(patterns[:, 0], _OUTCOME_COUNT),
        build_uniform_prior(2, mass=1),
        stream=0 if design.is_keyed_by_group else 1,  # else independent of the draws for the labels
    )


def compute_pass_at_k(attempt_count: int, pass_count: int, k: int) -> float:
    """Return pass@k, the probability that any of k attempts passes: 1 - C(n - c, k) / C(n, k).

    n is `attempt_count` and c is `pass_count` (Chen et al. 2021). Requires k ≤ n.
    """
    return 1 - compute_pass_all_k(attempt_count, attempt_count - pass_count, k)


def compute_pass_all_k(attempt_count: int, pass_count: int, k: int) -> float:
    """Return pass^k, the probability that all of k attempts pass: C(c, k) / C(n, k). Requires k ≤ n."""
    return comb(pass_count, k) / comb(attempt_count, k)


def estimate_task_mean(
    estimator: Callable[[int, int, int], float], task_counts: Sequence[tuple[int, int]], k: int
) -> Estimate:
    """Estimate the mean of `estimator` over `task_counts`, which has (attempt count, pass count) per task.

    Undefined if there is no task, or if a task has fewer than `k` attempts.
    """
    if any(attempt_count < k for attempt_count, _ in task_counts):
        return make_undefined_estimate(f"a task has fewer than {k} scored attempts")
    return estimate_mean_rate(
        [estimator(attempt_count, pass_count, k) for attempt_count, pass_count in task_counts]
    )


def estimate_mean_rate(rates: Sequence[float]) -> Estimate:
    """Estimate the mean of per-task `rates`, with Wilson's interval at the effective task count.

    Epochs of one task are not independent, so they count only as far as they reduce the variance between
    tasks: the effective count is n · mean(1 - mean) / variance, smoothed by `_PRIOR_SUM_OF_SQUARES`. If every
    rate is 0 or 1, it is n. Undefined if `rates` is empty.
    """
    if not rates:
        return make_undefined_estimate("no task has a scored attempt")
    mean = fmean(rates)
    sum_of_squares = sum((rate - mean) ** 2 for rate in rates) + _PRIOR_SUM_OF_SQUARES
    max_sum_of_squares = len(rates) * mean * (1 - mean) + _PRIOR_SUM_OF_SQUARES
    effective_count = len(rates) * max_sum_of_squares / sum_of_squares
    interval = compute_wilson_interval(mean * effective_count, effective_count)
    return Estimate(mean, interval.low, interval.high)
