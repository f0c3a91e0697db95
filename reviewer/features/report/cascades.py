"""The report on a cascade, which is scored on the traces that it decides without raters."""

from math import ceil

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.features.gold.dataset import JudgeVerdictArray, WeightedSample
from reviewer.features.report.models import CascadeMetrics, JudgeReport, TrustReason
from reviewer.stats.arrays import BoolArray, FloatArray, IntArray, encode_one_hot
from reviewer.stats.selective import compute_effective_sample_size, compute_rate_upper_bound, estimate_rate


def build_cascade_report(
    full_report: JudgeReport, decided_report: JudgeReport, sample: WeightedSample, judge: JudgeVerdictArray
) -> JudgeReport:
    """Return `decided_report` with the cascade's metrics, and the population rates of `full_report`.

    `full_report` is on all of `sample`, and `decided_report` on the traces that were not escalated. The
    strict kappa stays that of all traces, so that escalating the hard ones does not raise a judge's rank.
    """
    if judge.escalated_mask is None or not len(sample.row_indices) or sample.dataset.is_selection_unknown:
        return full_report
    metrics = compute_cascade_metrics(
        sample.dataset.criterion,
        sample.gold.trace_distributions,
        judge.verdicts[sample.row_indices],
        judge.escalated_mask[sample.row_indices],
        sample.design.weights,
        sample.design.groups,
    )
    if not (share := metrics.decided_share.value):
        return replace(full_report, cascade=metrics)
    first_reason, *other_reasons = decided_report.reasons
    scope = f"On the {share:.0%} of traces that it decides alone, "
    return replace(
        decided_report,
        reasons=(
            replace(first_reason, text=scope + first_reason.text[0].lower() + first_reason.text[1:]),
            TrustReason("cascade", describe_cascade_errors(metrics)),
            *other_reasons,
        ),
        cascade=metrics,
        strict_kappa=full_report.strict_kappa,
        pass_rate=full_report.pass_rate,
        raw_pass_rate=full_report.raw_pass_rate,
    )


def compute_cascade_metrics(
    criterion: Criterion,
    gold: FloatArray,
    verdict_codes: IntArray,
    escalated_mask: BoolArray,
    weights: FloatArray,
    groups: IntArray,
) -> CascadeMetrics:
    """Compute the metrics from a row per labelled trace. A missing verdict counts as decided, and wrong."""
    verdicts, decided = encode_one_hot(verdict_codes, len(criterion.values)), 1.0 - escalated_mask
    errors = decided * (1 - (gold * verdicts).sum(1))
    error_rate = estimate_rate(errors, weights, groups)
    return CascadeMetrics(
        decided_share=estimate_rate(decided, weights, groups),
        error_rate=error_rate,
        guaranteed_error_rate=compute_rate_upper_bound(
            error_rate.value or 0, compute_effective_sample_size(errors, weights, groups)
        ),
        unseen_failure_share=estimate_rate(decided * (1 - verdicts[:, 0]), weights * gold[:, 0], groups)
        if criterion.traits.is_pass_fail
        else None,
    )


def describe_cascade_errors(metrics: CascadeMetrics) -> str:
    bound = ceil(round(metrics.guaranteed_error_rate * 1000, 4)) / 1000
    text = f"With 95% confidence, it decides at most {bound:.1%} of all traces alone and wrongly."
    if (unseen := metrics.unseen_failure_share) is None or unseen.value is None:
        return text
    return f"{text} {unseen.value:.0%} [{unseen.low:.0%}, {unseen.high:.0%}] of true failures pass unseen."
