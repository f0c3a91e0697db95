"""The report on one criterion: its sample, its raters, and its judges in rank order."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reviewer.core.estimate import Estimate
from reviewer.features.gold.dataset import CriterionDataset, JudgeVerdictArray, WeightedSample
from reviewer.features.report.judge_metrics import build_judge_report
from reviewer.features.report.models import CriterionReport, InterRaterAgreement, JudgeReport, SampleSummary
from reviewer.features.report.options import ReportOptions
from reviewer.features.report.pass_rates import estimate_gold_pass_rate
from reviewer.features.report.rater_metrics import compute_inter_rater_agreement
from reviewer.features.report.sample_summary import iter_method_notes, iter_sample_notes, summarize_sample
from reviewer.features.report.slices import SliceAnalyzer
from reviewer.features.report.trust_inputs import TrustInputs
from reviewer.stats.arrays import MISSING_CODE
from reviewer.stats.kappa import compute_kappa_difference
lazy from reviewer.features.report.cascades import build_cascade_report


def build_criterion_report(
    dataset: CriterionDataset, judges: Sequence[JudgeVerdictArray], options: ReportOptions
) -> CriterionReport:
    """Compute the inter-rater agreement of `dataset`, and a report for each of `judges`, best first."""
    sample = WeightedSample(dataset)
    criterion = dataset.criterion
    sample_summary = summarize_sample(sample, judges)
    rater_agreement = compute_inter_rater_agreement(sample, options)
    reports_by_judge = dict(_iter_judge_reports(sample, judges, sample_summary, rater_agreement, options))
    ranking = sorted(judges, key=lambda judge: (*_get_ranking_key(reports_by_judge[judge.name]), judge.name))
    for judge in ranking[1:]:
        reports_by_judge[judge.name] = replace(
            reports_by_judge[judge.name], behind_best=_estimate_gap_to_best_judge(sample, ranking[0], judge)
        )
    method_notes = tuple(iter_method_notes(sample_summary, rater_agreement))
    return CriterionReport(
        kind=criterion.kind,
        question=criterion.question,
        values=criterion.values,
        basis=sample_summary,
        notes=(*iter_sample_notes(sample_summary, options.in_project), *method_notes),
        method_notes=method_notes,
        humans=rater_agreement,
        pass_rate=estimate_gold_pass_rate(sample) if criterion.traits.is_pass_fail else None,
        judges={judge.name: reports_by_judge[judge.name] for judge in ranking},
    )


def _iter_judge_reports(
    sample: WeightedSample,
    judges: Sequence[JudgeVerdictArray],
    sample_summary: SampleSummary,
    rater_agreement: InterRaterAgreement,
    options: ReportOptions,
) -> Iterator[tuple[str, JudgeReport]]:
    shared_analyzer = SliceAnalyzer(sample, options.slice_keys)
    for judge in judges:
        analyzer = (
            shared_analyzer
            if judge.eligible_mask is None
            else SliceAnalyzer(WeightedSample(sample.dataset, judge.eligible_mask), options.slice_keys)
        )
        inputs = TrustInputs(judge, analyzer.sample, sample_summary, rater_agreement, options)
        report = build_judge_report(inputs, analyzer)
        if judge.escalated_mask is not None:
            decided_mask = ~judge.escalated_mask
            decided_sample = WeightedSample(sample.dataset, judge.eligible_mask, decided_mask)
            decided_report = build_judge_report(
                TrustInputs(judge, decided_sample, sample_summary, rater_agreement, options, decided_mask),
                SliceAnalyzer(decided_sample, options.slice_keys),
            )
            report = build_cascade_report(report, decided_report, analyzer.sample, judge)
        yield judge.name, report


def _get_ranking_key(report: JudgeReport) -> tuple[bool, bool, bool, float]:
    """Rank reliable judges first and those that failed a probe or drifted last, then by strict kappa.

    With strict kappa, failed verdicts on hard traces cannot raise a rank.
    """
    is_unstable = any(flag.kind != "slice" for flag in report.flags)
    return report.kappa.value is None, not report.is_reliable, is_unstable, -(report.strict_kappa.value or 0)


def _estimate_gap_to_best_judge(
    sample: WeightedSample, best_judge: JudgeVerdictArray, other_judge: JudgeVerdictArray
) -> Estimate:
    """Estimate the paired kappa difference, on the traces that both judged and are eligible for."""
    shared_mask = sample.full_mask
    for judge in (best_judge, other_judge):
        shared_mask = shared_mask & (judge.verdicts[sample.row_indices] != MISSING_CODE)
        if judge.eligible_mask is not None:
            shared_mask = shared_mask & judge.eligible_mask[sample.row_indices]
    best_codes = best_judge.verdicts[sample.row_indices]
    other_codes = other_judge.verdicts[sample.row_indices]
    return compute_kappa_difference(
        sample.design, sample.gold, best_codes, other_codes, sample.scale, shared_mask
    ).estimate
