"""The metrics of one judge on one criterion."""

import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.core.evidence import TrustFlag
from reviewer.features.gold.dataset import WeightedSample
from reviewer.features.report.models import ClassMetrics, JudgeDetail, JudgeReport, SliceMetrics
from reviewer.features.report.pass_rates import (
    compute_population_raw_pass_rate,
    estimate_population_pass_rate,
    summarize_unsampled_traffic,
)
from reviewer.features.report.slices import SliceAnalyzer
from reviewer.features.report.trust import decide_trust_status
from reviewer.features.report.trust_inputs import TrustInputs
from reviewer.stats.arrays import MISSING_CODE, IntArray, compute_confusion_matrix, count_votes
from reviewer.stats.inter_rater import compute_group_agreement
from reviewer.stats.kappa import compute_cohen_kappa, compute_human_ceiling
lazy from reviewer.features.report.biases import estimate_biases

_MAX_SUMMARY_RATER_COUNT = 100  # without `include_detail`, kappa against only the most active raters


def build_judge_report(inputs: TrustInputs, slice_analyzer: SliceAnalyzer) -> JudgeReport:
    """Decide the judge's trust status, and compute all of its metrics."""
    judge, sample, options = inputs.judge, inputs.sample, inputs.options
    design, gold, scale, criterion = sample.design, sample.gold, sample.scale, sample.dataset.criterion
    verdict_codes, confusion_matrix = inputs.verdict_codes, inputs.confusion_matrix
    decision = decide_trust_status(inputs)
    inter_rater_kappa, inter_rater_gap = compute_human_ceiling(design, sample.ratings, verdict_codes, scale)
    is_pass_fail = criterion.traits.is_pass_fail
    # Where kappa is not expected to meet `min_kappa`, only slices below the overall kappa are informative.
    slice_threshold = (
        min(inputs.judged_kappa.value or 0, options.min_kappa)
        if decision.status == "untrusted" or options.is_alt_test_decisive
        else options.min_kappa
    )
    is_measurable = decision.status != "rubric_unclear" and decision.reasons[0].cause not in (
        "outlier_rater",
        "unknown_selection",
    )
    weak_slices = slice_analyzer.find_weak_slices(judge.verdicts, slice_threshold) if is_measurable else ()
    return JudgeReport(
        status=decision.status,
        reasons=decision.reasons,
        flags=(*judge.flags, *map(_make_weak_slice_flag, weak_slices)),
        more_labels=decision.additional_label_count,
        scored=int((verdict_codes >= 0).sum()),
        failed=inputs.failed_verdict_count,
        missing=inputs.missing_verdict_count,
        kappa=inputs.scored_kappa,
        strict_kappa=inputs.strict_kappa,
        kappa_floor=inputs.kappa_lower_bound,
        judges_scored=inputs.comparison_count,
        recall_floors={
            criterion.values[test.value_code]: test.lower_bound
            for test in inputs.threshold_tests
            if test.cause == "low_recall"
        },
        mean_offset=inputs.offset.estimate if inputs.offset else None,
        mean_error=confusion_matrix.estimate_mean_absolute_error() if scale.is_ordinal else None,
        kappa_without_outliers=inputs.kappa_without_outliers,
        agreement=confusion_matrix.estimate_agreement(),
        ac1=confusion_matrix.estimate_ac1(),
        catch_rate=confusion_matrix.estimate_recall(0) if is_pass_fail else None,
        false_alarm_rate=confusion_matrix.estimate_conditional_rate(1, 0) if is_pass_fail else None,
        raters=_compute_kappa_by_rater(inputs),
        fleiss_kappa=_compute_fleiss_kappa_with_judge(sample, verdict_codes),
        ceiling=inter_rater_kappa,
        ceiling_gap=inter_rater_gap,
        confusion=tuple(
            tuple(map(_round_trace_count, row))
            for row in compute_confusion_matrix(gold, verdict_codes, scale).tolist()
        ),
        alt_test=inputs.alt_test,
        pass_rate=estimate_population_pass_rate(sample, judge.verdicts) if is_pass_fail else None,
        raw_pass_rate=compute_population_raw_pass_rate(sample, judge.verdicts) if is_pass_fail else None,
        pool_verdicts=int((judge.verdicts[sample.inclusion.covered] != MISSING_CODE).sum()),
        unsampled=summarize_unsampled_traffic(sample, judge.verdicts),
        weak_slices=weak_slices,
        scored_on="test" if judge.is_test_only else "all",
        looks_at_test=judge.test_evaluation_count,
        fingerprint=judge.fingerprint,
        model=judge.model,
        stale=judge.is_stale,
        never_run=not judge.is_stale and bool(np.all(judge.verdicts == MISSING_CODE)),
        detail=_build_judge_detail(
            inputs, slice_analyzer.evaluate_all_slices(judge.verdicts, slice_threshold)
        )
        if options.include_detail
        else None,
    )


def _make_weak_slice_flag(weak_slice: SliceMetrics) -> TrustFlag:
    return TrustFlag(
        "slice",
        f"It is weak where {weak_slice.key} is {weak_slice.value}: kappa {weak_slice.kappa.value:.2f}.",
    )


def _round_trace_count(trace_count: float) -> float:
    return round(trace_count) if abs(trace_count - round(trace_count)) < 1e-6 else round(trace_count, 6)


def _compute_fleiss_kappa_with_judge(sample: WeightedSample, verdict_codes: IntArray) -> Estimate:
    """Return Fleiss' kappa with the judge as an additional rater.

    Only scored traces count, so that agreement among the raters alone cannot determine the value.
    """
    if not (verdict_codes >= 0).any():
        return make_undefined_estimate("it has no scored trace")
    vote_counts = sample.vote_counts + count_votes(verdict_codes[:, None], sample.scale.size)
    return compute_group_agreement(sample.design, vote_counts * (verdict_codes >= 0)[:, None]).fleiss_kappa


def _compute_kappa_by_rater(inputs: TrustInputs) -> dict[str, Estimate]:
    sample, rater_agreement = inputs.sample, inputs.rater_agreement
    names = sorted(
        (name for name in sample.labels_by_rater if name not in rater_agreement.tie_breakers),
        key=lambda name: -rater_agreement.raters[name],
    )
    return {
        name: compute_cohen_kappa(
            sample.design, sample.labels_by_rater[name], inputs.verdict_codes, sample.scale
        ).estimate
        for name in sorted(names if inputs.options.include_detail else names[:_MAX_SUMMARY_RATER_COUNT])
    }


def _build_judge_detail(inputs: TrustInputs, slices: tuple[SliceMetrics, ...]) -> JudgeDetail:
    confusion_matrix = inputs.confusion_matrix
    is_ordinal = inputs.sample.scale.is_ordinal
    return JudgeDetail(
        by_value={
            value: ClassMetrics(
                confusion_matrix.estimate_precision(code),
                confusion_matrix.estimate_recall(code),
            )
            for code, value in enumerate(inputs.sample.dataset.criterion.values)
        },
        spearman=confusion_matrix.estimate_spearman() if is_ordinal else None,
        mean_error=confusion_matrix.estimate_mean_absolute_error() if is_ordinal else None,
        leniency=confusion_matrix.bootstrap_offset().estimate if is_ordinal else None,
        slices=slices,
        biases=estimate_biases(inputs.sample, inputs.judge),
    )
