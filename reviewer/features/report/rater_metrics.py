"""Inter-rater agreement: for the group, for each pair, and for each rater against the others."""

from itertools import combinations

import numpy as np
from msgspec.structs import replace

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.features.gold.dataset import RaterActivity, WeightedSample
from reviewer.features.report.models import (
    GroupAgreementSummary,
    InterRaterAgreement,
    RaterDisagreement,
    RaterPair,
    RaterReport,
)
from reviewer.features.report.options import ReportOptions
from reviewer.stats.arrays import (
    MISSING_CODE,
    BoolArray,
    GoldCodes,
    IntArray,
    RatingScale,
    compute_majority_labels,
    count_votes,
    encode_one_hot,
)
from reviewer.stats.confusion import (
    build_weighted_confusion_matrix,
    estimate_agreement,
    estimate_stratified_difference,
)
from reviewer.stats.inter_rater import compute_group_agreement, compute_krippendorff_alpha
from reviewer.stats.kappa import compute_cohen_kappa
from reviewer.stats.outlier_raters import find_outlier_rater

_MIN_TIMESTAMPS_FOR_AGREEMENT_CHANGE = 20
_MAX_PAIR_COUNT = 300  # all pairs of 25 raters
_MAX_OUTLIER_COUNT = 10


def compute_inter_rater_agreement(sample: WeightedSample, options: ReportOptions) -> InterRaterAgreement:
    """Compute group and pairwise agreement, and per-rater metrics if `options.include_detail` is set."""
    group_agreement = compute_group_agreement(sample.design, sample.vote_counts)
    alpha = compute_krippendorff_alpha(sample.design, sample.vote_counts, sample.scale)
    names, rated_mask = sample.dataset.raters, (sample.dataset.ratings >= 0)[sample.row_indices]
    peer_mask = sample.ratings >= 0
    label_counts = {
        name: count for name, count in zip(names, rated_mask.sum(0).tolist(), strict=True) if count
    }
    sharing_pairs = _list_sharing_pairs(peer_mask)
    outliers, without_outliers = _find_outlier_raters(sample, options.min_kappa)
    rater_agreement = InterRaterAgreement(
        raters=label_counts,
        overlap=int((sample.vote_counts.sum(1) > 1).sum()),
        fleiss_kappa=group_agreement.fleiss_kappa,
        krippendorff_alpha=alpha,
        agreement=group_agreement.agreement,
        ac1=group_agreement.ac1,
        pairs=tuple(
            _compare_rater_pair(sample, names[first], names[second])
            for first, second in sorted(sharing_pairs[:_MAX_PAIR_COUNT])
        ),
        omitted_pairs=max(len(sharing_pairs) - _MAX_PAIR_COUNT, 0),
        splits=_count_rater_disagreements(sample),
        unclear=alpha.high is not None and alpha.high < options.min_kappa,
        first_two_only=bool((rated_mask != peer_mask).any()),
        tie_breakers=tuple(names[index] for index in np.flatnonzero(rated_mask.any(0) & ~peer_mask.any(0))),
        outlier_raters=outliers,
        without_outliers=without_outliers,
        excluded_raters=sample.dataset.excluded_raters,
        detail={name: _build_rater_report(sample, name, label_counts[name]) for name in label_counts}
        if options.include_detail
        else None,
    )
    if rater_agreement.is_limited_by_outliers(options.min_kappa):
        return replace(rater_agreement, unclear=False)
    return rater_agreement


def _list_sharing_pairs(rated_mask: BoolArray) -> list[tuple[int, int]]:
    """List the pairs of rater columns that share a trace, those that share the most first."""
    is_rated = rated_mask.astype(np.float32)
    shared_counts = is_rated.T @ is_rated
    firsts, seconds = np.nonzero(np.triu(shared_counts > 0, 1))
    order = np.argsort(-shared_counts[firsts, seconds], kind="stable")
    return list(zip(firsts[order].tolist(), seconds[order].tolist(), strict=True))


def _find_outlier_raters(
    sample: WeightedSample, min_kappa: float
) -> tuple[tuple[str, ...], GroupAgreementSummary | None]:
    """Return the outlier raters, and the agreement of the others.

    A further outlier is sought only while the alpha of the remaining raters is below `min_kappa`.
    """
    names, ratings, summary = list(sample.dataset.raters), sample.ratings, None
    outliers: list[str] = []
    while (
        len(outliers) < _MAX_OUTLIER_COUNT
        and (column := find_outlier_rater(ratings, sample.scale)) is not None
    ):
        outliers.append(names.pop(column))
        ratings = np.delete(ratings, column, axis=1)
        vote_counts = count_votes(ratings, sample.scale.size)
        agreement = compute_group_agreement(sample.design, vote_counts)
        alpha = compute_krippendorff_alpha(sample.design, vote_counts, sample.scale)
        summary = GroupAgreementSummary(agreement.fleiss_kappa, alpha, agreement.agreement)
        if alpha.value is None or alpha.value >= min_kappa:
            break
    return tuple(outliers), summary


def _compare_rater_pair(sample: WeightedSample, first_rater: str, second_rater: str) -> RaterPair:
    first_labels = sample.labels_by_rater[first_rater]
    second_codes = sample.labels_by_rater[second_rater].codes
    scale = sample.scale
    return RaterPair(
        (first_rater, second_rater),
        int(((first_labels.codes >= 0) & (second_codes >= 0)).sum()),
        compute_cohen_kappa(sample.design, first_labels, second_codes, RatingScale(scale.size)).estimate,
        estimate_agreement(sample.design, first_labels.codes, second_codes),
        compute_cohen_kappa(sample.design, first_labels, second_codes, scale).estimate
        if scale.is_ordinal
        else None,
    )


def _count_rater_disagreements(sample: WeightedSample) -> tuple[RaterDisagreement, ...]:
    has_vote = (sample.vote_counts > 0).astype(np.float64)
    cooccurrences, values = has_vote.T @ has_vote, sample.dataset.criterion.values
    disagreements = [
        RaterDisagreement((values[first], values[second]), int(cooccurrences[first, second]))
        for first, second in combinations(range(len(values)), 2)
        if cooccurrences[first, second]
    ]
    return tuple(sorted(disagreements, key=lambda disagreement: -disagreement.traces))


def _build_rater_report(sample: WeightedSample, rater_name: str, label_count: int) -> RaterReport:
    design, scale, rater_codes = sample.design, sample.scale, sample.labels_by_rater[rater_name].codes
    peer_majority = compute_majority_labels(
        sample.vote_counts - encode_one_hot(rater_codes, scale.size).astype(np.int64), scale
    )
    activity = sample.dataset.activity_by_rater.get(rater_name)
    return RaterReport(
        labels=label_count,
        kappa=compute_cohen_kappa(design, peer_majority, rater_codes, scale).estimate,
        leniency=build_weighted_confusion_matrix(design, peer_majority, rater_codes, scale)
        .bootstrap_offset()
        .estimate
        if sample.dataset.criterion.is_ordered
        else None,
        self_agreement=_estimate_self_agreement(sample, rater_name, activity),
        seconds=float(np.median(activity.durations_seconds))
        if activity and activity.durations_seconds
        else None,
        change=_estimate_agreement_change(sample, rater_codes, peer_majority, activity),
    )


def _estimate_self_agreement(
    sample: WeightedSample, rater_name: str, activity: RaterActivity | None
) -> Estimate:
    if activity is None or not (activity.repeat_codes[sample.row_indices] >= 0).any():
        return make_undefined_estimate("no trace was repeated")
    original_codes = sample.dataset.ratings[sample.row_indices, sample.dataset.raters.index(rater_name)]
    return estimate_agreement(sample.design, original_codes, activity.repeat_codes[sample.row_indices])


def _estimate_agreement_change(
    sample: WeightedSample, rater_codes: IntArray, peer_majority: GoldCodes, activity: RaterActivity | None
) -> Estimate:
    """Estimate agreement with `peer_majority` on the rater's later labels minus that on the earlier ones."""
    compared_mask = (
        (rater_codes >= 0) & (peer_majority.codes >= 0) & (peer_majority.codes < sample.scale.size)
    )
    time_ranks = activity.time_ranks[sample.row_indices] if activity else rater_codes * 0
    if len(set(time_ranks[compared_mask].tolist())) < max(
        _MIN_TIMESTAMPS_FOR_AGREEMENT_CHANGE, compared_mask.sum() / 2
    ):
        return make_undefined_estimate("too few labels have a distinct timestamp and a second rater")
    is_later = np.where(compared_mask, time_ranks > time_ranks[compared_mask].mean(), MISSING_CODE)
    return estimate_stratified_difference(
        sample.design, rater_codes * 0, is_later, (rater_codes == peer_majority.codes) * 1, np.arange(2.0)
    )
