"""Cohen's kappa (1960), with quadratic weights on an ordinal scale (1968), and statistics built on it.

kappa = 1 - observed disagreement / disagreement expected from the two marginal distributions. It is undefined
if both columns have the same single value throughout.
"""

from collections.abc import Sequence
from itertools import batched, combinations

import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.arrays import (
    MISSING_CODE,
    BoolArray,
    FloatArray,
    GoldCodes,
    IntArray,
    RatingScale,
    SamplingDesign,
    count_votes,
    encode_one_hot,
    make_gold_codes,
)
from reviewer.stats.bootstrap import (
    Posterior,
    Prior,
    bootstrap_feature_sums,
    build_rating_prior,
    compute_ratio,
)

SINGLE_VALUE_REASON = (
    "every answer is the same (no failures seen, say), so agreement cannot be told from chance"
)
_MAX_PAIRWISE_RATERS = 8
_MAX_FEATURE_COUNT = 512
MIN_SHARED_TRACE_COUNT = 10
ASSUMED_KAPPA = 0.7
_SIMULATION_COUNT = 12


def compute_cohen_kappa(
    design: SamplingDesign,
    gold: GoldCodes,
    verdicts: IntArray,
    scale: RatingScale,
    mask: BoolArray | None = None,
) -> Posterior:
    """Bootstrap the kappa of `verdicts` against `gold`.

    By default it covers the traces with both gold and a verdict. If `mask` is given it covers those traces,
    and a failed or missing verdict counts as wrong.
    """
    worst_case_codes = find_worst_case_codes(gold, scale)
    sums = bootstrap_feature_sums(
        design,
        [gold.codes, verdicts],
        (gold.codes >= 0) & (verdicts >= 0) if mask is None else mask,
        lambda patterns: _build_strict_kappa_features(
            gold.distributions[patterns[:, 0]], patterns[:, 1], worst_case_codes, scale
        ),
        build_rating_prior(scale.size, 2),
    )
    return sums.build_posterior(compute_kappa_from_sums(sums.rows, scale), SINGLE_VALUE_REASON)


def compute_kappa_point_estimates(
    design: SamplingDesign, gold: GoldCodes, verdicts: IntArray, scale: RatingScale, partition_codes: IntArray
) -> FloatArray:
    """Return kappa, without an interval, for each code in `partition_codes`; NaN where it is undefined.

    A failed verdict counts as wrong, and a missing one is excluded.
    """
    features = _build_strict_kappa_features(
        gold.trace_distributions, verdicts, find_worst_case_codes(gold, scale), scale
    )
    weights = design.weights * (verdicts != MISSING_CODE)
    return compute_kappa_from_sums(
        np.array([np.bincount(partition_codes, column * weights) for column in features.T]), scale
    )


def compute_kappa_difference(
    design: SamplingDesign,
    gold: GoldCodes,
    before: IntArray,
    after: IntArray,
    scale: RatingScale,
    mask: BoolArray,
) -> Posterior:
    """Bootstrap the kappa of `after` minus the kappa of `before`, paired over the traces in `mask`.

    A failed or missing verdict counts as wrong. Undefined if either kappa is.
    """
    worst_case_codes = find_worst_case_codes(gold, scale)

    def build_features(patterns: IntArray) -> FloatArray:
        return np.hstack(
            [
                _build_strict_kappa_features(
                    gold.distributions[patterns[:, 0]], verdicts, worst_case_codes, scale
                )
                for verdicts in patterns.T[1:]
            ]
        )

    sums = bootstrap_feature_sums(
        design, [gold.codes, before, after], mask, build_features, build_rating_prior(scale.size, 3)
    )
    kappa_before, kappa_after = (
        compute_kappa_from_sums(feature_sums, scale) for feature_sums in np.split(sums.rows, 2)
    )
    return sums.build_posterior(kappa_after - kappa_before, SINGLE_VALUE_REASON)


def build_kappa_features(first: FloatArray, second: FloatArray, scale: RatingScale) -> FloatArray:
    """Return kappa's per-trace features: the two value distributions, then their weighted disagreement.

    `first` and `second` have a distribution per trace. A row of the result is zero if either is all zeros.
    """
    disagreement = (first @ scale.distance * second).sum(1)
    is_paired = first.sum(1, keepdims=True) * second.sum(1, keepdims=True)
    return np.column_stack([first * is_paired, second * is_paired, disagreement])


def compute_kappa_from_sums(sums: FloatArray, scale: RatingScale) -> FloatArray:
    """Return kappa for each column of summed `build_kappa_features`; NaN where it is undefined."""
    first, second = sums[: scale.size], sums[scale.size : -1]
    return 1 - compute_ratio(sums[-1] * first.sum(0), (scale.distance @ first * second).sum(0))


def _build_strict_kappa_features(
    gold_distributions: FloatArray, verdicts: IntArray, worst_case_codes: IntArray, scale: RatingScale
) -> FloatArray:
    """Return kappa's features, with each failed or missing verdict replaced by its worst-case code."""
    features = build_kappa_features(gold_distributions, encode_one_hot(verdicts, scale.size), scale)
    if (unscored_mask := verdicts < 0).any():
        unscored_gold = gold_distributions[unscored_mask]
        disagreement = unscored_gold @ scale.distance[np.arange(scale.size), worst_case_codes]
        features[unscored_mask] = np.column_stack(
            [unscored_gold, unscored_gold @ encode_one_hot(worst_case_codes, scale.size), disagreement]
        )
    return features


def find_worst_case_codes(gold: GoldCodes, scale: RatingScale) -> IntArray:
    """Return, for each value, the most distant code; among equals, the most frequent in `gold`."""
    counts = gold.value_counts
    return np.asarray((scale.distance + counts / (2 * counts.sum() + 1)).argmax(1))


def compute_human_ceiling(
    design: SamplingDesign, ratings: IntArray, verdicts: IntArray, scale: RatingScale
) -> tuple[Estimate, Estimate]:
    """Return the mean rater-to-rater kappa, and the mean judge-to-rater kappa minus that.

    Both cover the same traces: those with a verdict and at least two labels. A pair is weighted by the traces
    that it shares, and a rater by the weights of their pairs. Undefined if there are no such traces, or if no
    pair has a defined kappa.
    """
    rated_mask = ratings >= 0
    comparable_mask = (verdicts >= 0) & (rated_mask.sum(1) > 1)
    if not comparable_mask.any():
        return (make_undefined_estimate("no scored trace has two labels"),) * 2
    resample = (
        _resample_rater_pairs
        if rated_mask[comparable_mask].any(0).sum() <= _MAX_PAIRWISE_RATERS
        else _resample_pooled_raters
    )
    inter_rater_kappa, judge_kappa = resample(design, ratings, verdicts, scale, comparable_mask)
    group_count = len(set(design.groups[comparable_mask].tolist()))
    return (
        Posterior(inter_rater_kappa, group_count, SINGLE_VALUE_REASON).estimate,
        Posterior(judge_kappa - inter_rater_kappa, group_count, SINGLE_VALUE_REASON).estimate,
    )


def _resample_rater_pairs(
    design: SamplingDesign, ratings: IntArray, verdicts: IntArray, scale: RatingScale, mask: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Bootstrap the weighted mean kappa of the rater pairs, and that of each rater with the judge.

    Pairs that share fewer than `MIN_SHARED_TRACE_COUNT` traces are excluded as too noisy, unless no pair
    shares more.
    """
    ratings = ratings[:, (ratings[mask] >= 0).any(0)]
    is_rated = (ratings[mask] >= 0).astype(np.float64)
    shared_counts = np.triu(is_rated.T @ is_rated, 1)
    min_shared_count = min(MIN_SHARED_TRACE_COUNT, shared_counts.max())
    pairs = [
        pair for pair in combinations(range(len(shared_counts)), 2) if shared_counts[pair] >= min_shared_count
    ]
    pair_weights = np.array([shared_counts[pair] for pair in pairs])
    rater_weights = np.bincount(np.ravel(pairs), np.repeat(pair_weights, 2))
    judge_pairs = [(rater, -1) for rater in np.flatnonzero(rater_weights).tolist()]
    prior = _build_ceiling_prior(scale, len(shared_counts))

    def resample_batch(column_pairs: Sequence[tuple[int, int]]) -> FloatArray:
        def build_features(patterns: IntArray) -> FloatArray:
            distributions = [encode_one_hot(column, scale.size) for column in patterns.T]
            return np.hstack(
                [
                    build_kappa_features(distributions[first], distributions[second], scale)
                    for first, second in column_pairs
                ]
            )

        sums = bootstrap_feature_sums(design, [*ratings.T, verdicts], mask, build_features, prior)
        return np.array(
            [compute_kappa_from_sums(rows, scale) for rows in np.split(sums.rows, len(column_pairs))]
        )

    # The batches share their draws, and bound memory on long scales.
    batch_size = max(_MAX_FEATURE_COUNT // (2 * scale.size + 1), 1)
    kappas = np.vstack(list(map(resample_batch, batched(pairs + judge_pairs, batch_size, strict=False))))
    return (
        _compute_mean_defined_kappa(kappas[: len(pairs)], pair_weights),
        _compute_mean_defined_kappa(kappas[len(pairs) :], rater_weights[rater_weights > 0]),
    )


def _resample_pooled_raters(
    design: SamplingDesign, ratings: IntArray, verdicts: IntArray, scale: RatingScale, mask: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Pool all label pairs into one table, since in a large team each rater pair shares few traces."""
    vote_counts = count_votes(ratings, scale.size)

    def build_features(patterns: IntArray) -> FloatArray:
        label_counts = patterns[:, :-1].sum(1, keepdims=True)
        proportions = patterns[:, :-1] / label_counts
        rater_features = build_kappa_features(proportions, proportions, scale)
        rater_features[:, -1:] *= label_counts / (label_counts - 1)  # a label is not paired with itself
        return np.hstack(
            [
                rater_features,
                build_kappa_features(proportions, encode_one_hot(patterns[:, -1], scale.size), scale),
            ]
        )

    prior = _build_ceiling_prior(scale, 2)
    prior_patterns = np.column_stack([count_votes(prior.patterns[:, :-1], scale.size), prior.patterns[:, -1]])
    sums = bootstrap_feature_sums(
        design, [*vote_counts.T, verdicts], mask, build_features, Prior(prior_patterns, prior.mass)
    )
    rater_sums, judge_sums = np.split(sums.rows, 2)
    return compute_kappa_from_sums(rater_sums, scale), compute_kappa_from_sums(judge_sums, scale)


def _build_ceiling_prior(scale: RatingScale, rater_count: int) -> Prior:
    """Return a prior in which half the mass has unanimous raters.

    The gap to inter-rater kappa comes from traces where the judge differs from all raters.
    """
    general_prior = build_rating_prior(scale.size, rater_count + 1)
    unanimous_prior = build_rating_prior(scale.size, 2)
    patterns = np.vstack([general_prior.patterns, unanimous_prior.patterns[:, [0] * rater_count + [1]]])
    return Prior(patterns, np.concatenate([general_prior.mass, unanimous_prior.mass]) / 2)


def _compute_mean_defined_kappa(kappas: FloatArray, weights: FloatArray) -> FloatArray:
    defined_mask = np.isfinite(kappas[:, 0])
    if not defined_mask.any():
        return np.asarray(kappas[0])
    return np.asarray(np.average(kappas[defined_mask], axis=0, weights=weights[defined_mask]))


def estimate_kappa_margin(
    design: SamplingDesign, verdicts: IntArray, value_proportions: FloatArray, scale: RatingScale
) -> float:
    """Predict the half-width of kappa's 95% interval before labelling, as a mean over simulated labels.

    The simulated gold equals the verdict with probability `ASSUMED_KAPPA`. Otherwise it is drawn from
    `value_proportions`, the distribution of values in the population.
    """
    rng, margins = np.random.default_rng(0), []
    for _ in range(_SIMULATION_COUNT):
        random_verdicts, random_labels = rng.choice(scale.size, (2, len(verdicts)), p=value_proportions)
        simulated_verdicts = np.where(verdicts >= 0, verdicts, random_verdicts)
        gold = np.where(
            rng.random(len(simulated_verdicts)) < ASSUMED_KAPPA, simulated_verdicts, random_labels
        )
        posterior = compute_cohen_kappa(design, make_gold_codes(gold, scale), simulated_verdicts, scale)
        low, high = posterior.compute_bounds(0.025)
        margins.append((high - low) / 2)
    return round(float(np.mean(margins)), 3)
