"""Agreement among raters who need not all have labelled each trace, and removal of tie-break labels.

The coefficients take `vote_counts`: a row per trace and a column per value.
"""

from dataclasses import dataclass
from math import log

import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.arrays import (
    MISSING_CODE,
    BoolArray,
    FloatArray,
    IntArray,
    RatingScale,
    SamplingDesign,
    compute_mid_ranks,
    count_votes,
    index_unique_rows,
)
from reviewer.stats.bootstrap import (
    BootstrapSums,
    FeatureFunction,
    bootstrap_feature_sums,
    build_vote_count_prior,
    compute_ratio,
)
from reviewer.stats.kappa import SINGLE_VALUE_REASON
lazy from reviewer.stats.distributions import compute_wilson_interval

NO_OVERLAP_REASON = "no trace has two labels"
_MIN_DISAGREEMENT_COUNT = 3
_MIN_THIRD_LABEL_RATE_DIFFERENCE = 0.4
_TIE_BREAKER_SIGNIFICANCE = 0.01
_MIN_RELATIVE_PAIR_FREQUENCY = 0.2  # of the most frequent pair, for a pair to count as part of a rotation
_SMOOTHING_WEIGHT = 1e-6  # breaks ties where no two of three raters ever labelled as a pair


@dataclass(frozen=True)
class GroupAgreement:
    """Observed pairwise agreement among raters, and two chance-corrected coefficients."""

    agreement: Estimate
    fleiss_kappa: Estimate
    ac1: Estimate


def compute_group_agreement(design: SamplingDesign, vote_counts: IntArray) -> GroupAgreement:
    """Compute observed agreement, Fleiss' kappa (1971) and AC1, in Gwet's form for missing labels (2014).

    Both coefficients are (observed - chance) / (1 - chance). A trace with one label contributes only to
    chance agreement. All three are undefined if no trace has two labels, and kappa also if all labels are
    equal.
    """
    label_counts = vote_counts.sum(1)
    if not (label_counts > 1).any():
        return GroupAgreement(*[make_undefined_estimate(NO_OVERLAP_REASON)] * 3)
    sums = _resample_votes(design, vote_counts, 1, _build_agreement_features)
    agreement, proportions = sums.rows[0] / sums.rows[1], sums.rows[2:] / sums.rows[2:].sum(0)
    fleiss_kappa, ac1 = (
        _estimate_coefficient(sums, compute_ratio(agreement - chance_agreement, 1 - chance_agreement))
        for chance_agreement in ((proportions**2).sum(0), compute_gwet_chance_agreement(proportions))
    )
    if design.is_simple and label_counts.max() == 2:
        return GroupAgreement(
            compute_wilson_interval(int((vote_counts == 2).sum()), int((label_counts == 2).sum())),
            fleiss_kappa,
            ac1,
        )
    return GroupAgreement(sums.build_posterior(agreement, NO_OVERLAP_REASON).estimate, fleiss_kappa, ac1)


def compute_gwet_chance_agreement(proportions: FloatArray) -> FloatArray:
    """Return AC1's chance agreement, Σ p(1 - p) / (q - 1), over the q rows of `proportions` (Gwet 2008)."""
    return np.asarray((proportions * (1 - proportions)).sum(0) / (len(proportions) - 1))


def compute_krippendorff_alpha(design: SamplingDesign, vote_counts: IntArray, scale: RatingScale) -> Estimate:
    """Compute nominal or ordinal alpha: 1 - observed / expected disagreement (Krippendorff 2011).

    Only pairable labels count, which are those on traces with two or more. Undefined if there are none, or if
    all are equal.
    """
    label_counts = vote_counts.sum(1)
    pairable_count = int(label_counts[label_counts > 1].sum())
    if not pairable_count:
        return make_undefined_estimate(NO_OVERLAP_REASON)
    resample = (
        _resample_ranked_disagreement
        if scale.is_ordinal and not scale.is_long
        else _resample_fixed_disagreement
    )
    sums, ratio = resample(design, vote_counts, scale)
    return _estimate_coefficient(sums, 1 - ratio * (pairable_count - 1) / pairable_count)


def _resample_ranked_disagreement(
    design: SamplingDesign, vote_counts: IntArray, scale: RatingScale
) -> tuple[BootstrapSums, FloatArray]:
    """Bootstrap observed / expected disagreement, with ordinal distances from each draw's own ranks."""
    lower_codes, upper_codes = np.triu_indices(scale.size, 1)

    def build_features(patterns: IntArray) -> FloatArray:
        label_counts = patterns.sum(1, keepdims=True)
        return np.hstack([patterns, patterns[:, lower_codes] * patterns[:, upper_codes] / (label_counts - 1)])

    sums = _resample_votes(design, vote_counts, 2, build_features)
    marginals, disagreements = sums.rows[: scale.size], sums.rows[scale.size :]
    ranks = compute_mid_ranks(marginals)
    distances = (ranks[lower_codes] - ranks[upper_codes]) ** 2
    expected = (marginals[lower_codes] * marginals[upper_codes] * distances).sum(0) / marginals.sum(0)
    return sums, compute_ratio((disagreements * distances).sum(0), expected)


def _resample_fixed_disagreement(
    design: SamplingDesign, vote_counts: IntArray, scale: RatingScale
) -> tuple[BootstrapSums, FloatArray]:
    """Bootstrap observed / expected disagreement, with nominal distances or those of the observed ranks."""
    distance = scale.distance
    if scale.is_ordinal:
        frequencies = (design.weights * (vote_counts.sum(1) > 1)) @ vote_counts
        ranks = compute_mid_ranks(frequencies / frequencies.sum())
        distance = (ranks - ranks[:, None]) ** 2

    def build_features(patterns: IntArray) -> FloatArray:
        return np.column_stack([patterns, (patterns @ distance * patterns).sum(1) / (patterns.sum(1) - 1)])

    sums = _resample_votes(design, vote_counts, 2, build_features)
    marginals = sums.rows[:-1]
    return sums, compute_ratio(sums.rows[-1], (distance @ marginals * marginals).sum(0) / marginals.sum(0))


def _estimate_coefficient(sums: BootstrapSums, values: FloatArray) -> Estimate:
    """Clip `values` at -1, which Gwet's form can go below if single-label traces set chance agreement."""
    return sums.build_posterior(np.maximum(values, -1), SINGLE_VALUE_REASON).estimate


def _build_agreement_features(vote_counts: IntArray) -> FloatArray:
    label_counts = vote_counts.sum(1)
    agreeing_pair_fraction = (vote_counts * (vote_counts - 1)).sum(1) / np.maximum(
        1, label_counts * (label_counts - 1)
    )
    return np.column_stack([agreeing_pair_fraction, label_counts > 1, vote_counts / label_counts[:, None]])


def _resample_votes(
    design: SamplingDesign, vote_counts: IntArray, min_label_count: int, feature_function: FeatureFunction
) -> BootstrapSums:
    label_counts = vote_counts.sum(1)
    prior = build_vote_count_prior(vote_counts.shape[1], round(float(label_counts[label_counts > 1].mean())))
    return bootstrap_feature_sums(
        design, list(vote_counts.T), label_counts >= min_label_count, feature_function, prior
    )


def drop_tiebreak_labels(ratings: IntArray, class_count: int, unknown_order_mask: BoolArray) -> IntArray:
    """Return `ratings` without the labels that appear to be tie-breaks.

    A third rater who is asked only when the first two disagree sides with one of them, which inflates
    agreement. `unknown_order_mask` selects the traces with no record of who labelled third. There, a rater
    whose labels lie mostly on the others' disagreements loses all of them. If the remaining labels still
    follow the tie-break pattern, the third rater rotates, and each trace that has three labels loses one.
    """
    tie_breaker_mask = _find_tie_breakers(ratings[unknown_order_mask], class_count)
    if tie_breaker_mask.any():
        ratings = np.where(unknown_order_mask[:, None] & tie_breaker_mask, MISSING_CODE, ratings)
    vote_counts = count_votes(ratings, class_count)
    label_counts = vote_counts.sum(1)
    disagreement_mask = vote_counts.max(1) < label_counts
    if not _is_tiebreak_pattern(
        label_counts[unknown_order_mask & (label_counts > 1)],
        disagreement_mask[unknown_order_mask & (label_counts > 1)],
    ):
        return ratings
    row_indices = np.flatnonzero(unknown_order_mask & (label_counts == 3))
    triples = ratings[row_indices]
    # Removing a tie-break label leaves a disagreement, between two raters who often label as a pair.
    same_value_counts = np.take_along_axis(vote_counts[row_indices], np.maximum(triples, 0), axis=1) * (
        triples >= 0
    )
    pair_counts = _count_remaining_pair_traces(triples >= 0, ratings[label_counts == 2] >= 0)
    # A rater who is never the third keeps every label, so that the usual pair keeps its agreements.
    same_value_counts *= pair_counts >= _MIN_RELATIVE_PAIR_FREQUENCY * pair_counts.max(1, keepdims=True)
    candidate_mask = same_value_counts == same_value_counts.max(1, keepdims=True)
    removal_weights = candidate_mask * (pair_counts + _SMOOTHING_WEIGHT)
    retained_ratings = ratings.copy()
    retained_ratings[row_indices, _allocate_columns(removal_weights, index_unique_rows(triples.T)[0])] = (
        MISSING_CODE
    )
    return retained_ratings


def _find_tie_breakers(ratings: IntArray, class_count: int) -> BoolArray:
    """Return, for each rater, whether their labels lie mostly on traces on which the others disagree.

    On a hard task that holds for every rater, so the others must also disagree significantly less on the
    traces that the rater did not label. Raters who qualify only on one another's labels are a rotation.
    """
    rater_count = ratings.shape[1]
    if rater_count < 3:
        return np.zeros(rater_count, bool)
    vote_counts = count_votes(ratings, class_count)
    label_counts = vote_counts.sum(1)
    pair_counts, agreeing_counts = label_counts * (label_counts - 1), (vote_counts * (vote_counts - 1)).sum(1)
    trace_rates = (pair_counts - agreeing_counts) / np.maximum(pair_counts, 1)
    rows, raters = np.nonzero(ratings >= 0)
    other_pair_counts = (label_counts[rows] - 1) * (label_counts[rows] - 2)
    other_agreeing_counts = agreeing_counts[rows] - 2 * (vote_counts[rows, ratings[rows, raters]] - 1)
    other_rates = (other_pair_counts - other_agreeing_counts) / np.maximum(other_pair_counts, 1)

    def sum_by_rater(values: FloatArray | BoolArray) -> FloatArray:
        return np.asarray(np.bincount(raters, values, rater_count), np.float64)

    rater_label_counts = np.bincount(raters, minlength=rater_count)
    inside_counts = sum_by_rater(other_pair_counts > 0)
    outside_counts = (pair_counts > 0).sum() - sum_by_rater(pair_counts[rows] > 0)
    inside_rates = (sum_by_rater(other_rates) + 0.5) / (inside_counts + 1)
    outside_rates = (trace_rates.sum() - sum_by_rater(trace_rates[rows]) + 0.5) / (outside_counts + 1)
    # Hoeffding's bound on the probability of this difference between two samples of one population.
    effective_counts = inside_counts * outside_counts / np.maximum(inside_counts + outside_counts, 1)
    log_p_values = -2 * effective_counts * np.maximum(inside_rates - outside_rates, 0) ** 2
    candidate_mask = (sum_by_rater(other_rates > 0) > rater_label_counts / 2) & (
        log_p_values < log(_TIE_BREAKER_SIGNIFICANCE / rater_count)
    )
    tie_breaker_mask = np.zeros(rater_count, bool)
    for rater in np.flatnonzero(candidate_mask):
        inside_mask = ratings[:, rater] >= 0
        regular_mask = (ratings[~inside_mask] >= 0).any(0) & ~candidate_mask
        tie_breaker_mask[rater] = ((ratings[inside_mask][:, regular_mask] >= 0).sum(1) > 1).mean() > 0.5
    return tie_breaker_mask


def _count_remaining_pair_traces(triples: BoolArray, pairs: BoolArray) -> FloatArray:
    """Count, for each rater of a triple, the traces that only the other two labelled."""
    pair_counts = pairs.T.astype(float) @ pairs
    np.fill_diagonal(pair_counts, 0)
    counts_with_rater = triples @ pair_counts * triples
    return np.asarray(counts_with_rater.sum(1, keepdims=True) / 2 - counts_with_rater)


def _allocate_columns(weights: FloatArray, pattern_codes: IntArray) -> IntArray:
    """Choose a column for each row, dividing the rows of each pattern in proportion to `weights`.

    If raters take turns as the third, always dropping the same rater would leave the other two with no
    disagreement.
    """
    order = np.argsort(pattern_codes, kind="stable")
    ranks_in_pattern = np.empty(len(pattern_codes))
    ranks_in_pattern[order] = (
        np.arange(len(pattern_codes)) - np.searchsorted(pattern_codes[order], pattern_codes[order]) + 0.5
    )
    weight_thresholds = ranks_in_pattern / np.bincount(pattern_codes)[pattern_codes] * weights.sum(1)
    return np.asarray((weights.cumsum(1) >= weight_thresholds[:, None]).argmax(1))


def _is_tiebreak_pattern(label_counts: IntArray, disagreement_mask: BoolArray) -> bool:
    """Return whether most disagreements have a third label, and clearly fewer of the other traces do."""
    if disagreement_mask.sum() < _MIN_DISAGREEMENT_COUNT or disagreement_mask.all():
        return False
    rate_on_disagreement = (label_counts[disagreement_mask] == 3).mean()
    rate_on_agreement = (label_counts[~disagreement_mask] > 2).mean()
    return bool(
        rate_on_disagreement >= 0.5 > rate_on_agreement
        and rate_on_disagreement - rate_on_agreement >= _MIN_THIRD_LABEL_RATE_DIFFERENCE
    )
