"""Summarize the labelled sample behind a criterion's metrics, as counts and as notes."""

from collections.abc import Iterator, Sequence

import numpy as np

from reviewer.core.text import format_count
from reviewer.features.gold.dataset import CriterionDataset, JudgeVerdictArray, WeightedSample
from reviewer.features.gold.selection import IMPORT_ORDER
from reviewer.features.report.models import (
    InterRaterAgreement,
    ManualSelectionSummary,
    SampleSummary,
    StratumSummary,
)
from reviewer.stats.arrays import BoolArray, compute_confusion_matrix


def summarize_sample(sample: WeightedSample, judges: Sequence[JudgeVerdictArray]) -> SampleSummary:
    """Count the labelled, pending, skipped and unrepresented traces of `sample`'s dataset."""
    dataset, weights = sample.dataset, sample.design.weights
    *drawn_rounds, imported_round = dataset.sampling_rounds
    selection, skipped_mask = dataset.selection, dataset.unanswered_mask
    drawn_mask = np.any([sampling_round.drawn for sampling_round in drawn_rounds], axis=0)
    return SampleSummary(
        labelled=len(sample.row_indices),
        groups=sample.design.group_count,
        pool=int(sample.inclusion.covered.sum()) or len(dataset.groups),
        ties=sample.gold.tie_count,
        adjudicated=int((dataset.adjudications[sample.row_indices] >= 0).sum()),
        imported=int(imported_round.drawn[sample.row_indices].sum()),
        waiting=int((drawn_mask & ~dataset.labelled_mask & ~skipped_mask & ~dataset.unblinded_mask).sum()),
        skipped=int(skipped_mask.sum()),
        skipped_share=_compute_skipped_fraction(dataset, skipped_mask) if skipped_mask.any() else 0.0,
        uncovered=sample.uncovered_trace_count,
        unsampled=int((~sample.inclusion.covered).sum()) - sample.uncovered_trace_count
        if len(sample.row_indices)
        else 0,
        selection="unknown" if selection.is_unknown else "known",
        unknown_selection=int(selection.unknown_mask.sum()),
        remainder=int((selection.remainder_mask & skipped_mask).sum()),
        weighted_by=selection.weighted_by,
        grouped_by=dataset.grouped_by,
        not_blind=dataset.unblinded_label_count,
        not_blind_only=int(dataset.unblinded_mask.sum()),
        predate_guidance=dataset.outdated_guidance_label_count,
        predate_question=dataset.outdated_question_label_count,
        import_probabilities=() if dataset.import_probabilities == (1,) else dataset.import_probabilities,
        weighted=bool(len(weights) and np.ptp(weights) > 1e-6),
        strata=_summarize_strata(sample),
        hand_picked=_summarize_manual_selection(dataset, judges),
    )


def _compute_skipped_fraction(dataset: CriterionDataset, skipped_mask: BoolArray) -> float:
    """Return the larger of the unweighted and the population-weighted fraction of skipped traces."""
    presented_mask = dataset.labelled_mask | skipped_mask
    weights = dataset.compute_inclusion(presented_mask).weights
    return round(
        float(max(skipped_mask.sum() / presented_mask.sum(), weights[skipped_mask].sum() / weights.sum())), 9
    )


def _summarize_strata(sample: WeightedSample) -> tuple[StratumSummary, ...]:
    if not (names := sample.inclusion.stratum_names):
        return ()
    sizes = np.bincount(sample.inclusion.strata, minlength=len(names)).tolist()
    labelled_counts = np.bincount(sample.design.strata, minlength=len(names)).tolist()
    rows = sorted(zip(names, sizes, labelled_counts, strict=True))
    return tuple(StratumSummary(*row) for row in rows if row[1])


def _summarize_manual_selection(
    dataset: CriterionDataset, judges: Sequence[JudgeVerdictArray]
) -> ManualSelectionSummary | None:
    row_indices = np.flatnonzero(dataset.selection.targeted_mask & (dataset.working_gold.codes >= 0))
    if not len(row_indices):
        return None
    gold = dataset.working_gold.take(row_indices)
    match_counts = {
        judge.name: float(
            np.trace(compute_confusion_matrix(gold, judge.verdicts[row_indices], dataset.scale))
        )
        for judge in judges
    }
    return ManualSelectionSummary(len(row_indices), match_counts)


def iter_sample_notes(sample_summary: SampleSummary, in_project: bool) -> Iterator[str]:
    """Yield a sentence for each property of the sample that limits the answer."""
    if count := sample_summary.unknown_selection:
        traces = format_count(count, "trace" if in_project else "row")
        yield (
            f"Selection unknown: the metrics describe only these {traces}."
            if sample_summary.selection == "unknown"
            else f"Selection unknown, and excluded from estimates: the imported labels of {traces}."
        )
    if count := sample_summary.ties:
        yield f"{format_count(count, 'tie')} to adjudicate: the tied values count equally."
    if count := sample_summary.waiting:
        yield f"Still to label: {format_count(count, 'trace')} of the sample."
    if count := sample_summary.skipped - sample_summary.remainder:
        yield f"Skipped by everyone who saw them: {format_count(count, 'trace')}."
    if count := sample_summary.remainder:
        yield f"Without a blind label, and counted as skipped: {format_count(count, 'trace')} of the pool."
    if count := sample_summary.uncovered:
        yield f"The metrics exclude {format_count(count, 'trace')} in strata with no label yet."
    if count := sample_summary.unsampled * in_project:
        yield f"Unsampled: the metrics do not apply to {format_count(count, 'trace')} imported later."
    if selection := sample_summary.hand_picked:
        traces = format_count(selection.traces, "trace")
        yield f"Hand-picked or targeted, and excluded from estimates: {traces}."
    if count := sample_summary.not_blind:
        yield f"Not blind, and excluded from estimates: {format_count(count, 'label')}."
    if count := sample_summary.predate_guidance:
        yield f"The guidance has changed since {format_count(count, 'label')}, which still count."
    if count := sample_summary.predate_question:
        yield f"The question has changed since {format_count(count, 'label')}."


def iter_method_notes(sample_summary: SampleSummary, rater_agreement: InterRaterAgreement) -> Iterator[str]:
    """Yield a sentence for each adjustment that the metrics already include."""
    if sample_summary.selection == "known" and (count := sample_summary.imported):
        is_census = sample_summary.labelled + sample_summary.skipped >= sample_summary.pool
        role = "cover the pool" if is_census else "are a random sample"
        yield f"The labels of {format_count(count, 'trace')} are imported, and {role}."
    if len(probabilities := sample_summary.import_probabilities) == 1:
        yield (
            f"The pool is a random sample of larger files: each trace had probability {probabilities[0]:.4g}."
        )
    elif probabilities:
        yield (
            f"Import drew the pool at different rates, from {probabilities[0]:.4g}"
            f" to {probabilities[-1]:.4g}, so the metrics are weighted to match the files."
        )
    if IMPORT_ORDER in sample_summary.weighted_by:
        yield "Earlier and later traces were labelled at different rates, so the metrics are weighted."
    if judges := [name for name in sample_summary.weighted_by if name != IMPORT_ORDER]:
        yield (
            f"The labelled traces differ from the pool in the verdicts of {', '.join(judges)},"
            " so the metrics are weighted by verdict."
        )
    elif sample_summary.weighted and sample_summary.strata and not sample_summary.weighted_by:
        yield "Some strata were oversampled, so the metrics are weighted to match the pool."
    if (count := sample_summary.groups) < sample_summary.labelled:
        keys = sample_summary.grouped_by
        yield (
            f"The labelled traces form {format_count(count, 'group')} by prompt and {', '.join(keys)},"
            " which the intervals allow for."
            if keys
            else f"The labelled traces share {format_count(count, 'prompt')}, which the intervals allow for."
        )
    if rater_agreement.first_two_only:
        yield "A third rater was asked on disagreements, so inter-rater agreement uses the first two labels."
