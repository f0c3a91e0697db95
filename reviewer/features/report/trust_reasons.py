"""The reasons for a trust status that do not depend on the amount of evidence, each with its remedy."""

from collections.abc import Iterator

import numpy as np

from reviewer.core.estimate import Estimate
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.gold.selection import covers_pool
from reviewer.features.report.formatting import format_beside_threshold, format_rate
from reviewer.features.report.models import InterRaterAgreement, TrustReason, TrustReasonCode
from reviewer.features.report.remedies import (
    MIN_LABELLED_TRACE_COUNT,
    Remedy,
    compute_label_deficit,
    suggest_clarifying_rubric,
    suggest_declaring_selection,
    suggest_excluding_outliers,
    suggest_improving_judge,
    suggest_labelling_skipped_traces,
    suggest_retrying_failed_verdicts,
    suggest_running_judge,
    suggest_sample_action,
)
from reviewer.features.report.trust_inputs import ThresholdTest, TrustInputs
from reviewer.render.document import FormattedEstimate, format_number
from reviewer.stats.alt_test import has_passed_alt_test
from reviewer.stats.arrays import compute_confusion_matrix

_MAX_SKIPPED_FRACTION = 0.05
_MAX_UNCOVERED_FRACTION = 0.005
_OVERLAP_SAMPLE_SIZE = 30  # suggested when inter-rater agreement is unknown
_AS_GOOD_AS_RATERS_CLAUSE = "though the alt-test finds the judge as good as a rater"


def make_reason(cause: TrustReasonCode, text: str, remedy: Remedy) -> TrustReason:
    return TrustReason(cause, text, remedy.action, remedy.advice)


def check_label_provenance(inputs: TrustInputs) -> TrustReason | None:
    """Return the reason why the labels cannot support a decision, or None if they can."""
    summary = inputs.sample_summary
    if summary.selection == "unknown":
        text = (
            f"It is not known how the {format_count(summary.labelled, 'labelled trace')} were chosen,"
            " so the figures describe those traces alone."
        )
        return make_reason("unknown_selection", text, suggest_declaring_selection(inputs.options.in_project))
    if summary.labelled or not (summary.not_blind_only or summary.hand_picked):
        return None
    remedy = Remedy(
        "have a random sample labelled blind", suggest_sample_action(inputs, MIN_LABELLED_TRACE_COUNT)
    )
    if summary.not_blind_only:
        text = "Its labels were given by raters who had seen a verdict or another label, so none counts."
        return make_reason("not_blind", text, remedy)
    dataset = inputs.sample.dataset
    if covers_pool(dataset.selection.targeted_mask, np.ones(len(dataset.groups), bool)):
        action = NextAction("import", "FILE", then=remedy.action)
        remedy = Remedy(f"add the traces that these were chosen from, and {remedy.advice}", action)
    return make_reason("targeted", "The labelled traces were chosen by hand, so none counts.", remedy)


def check_outlier_raters(inputs: TrustInputs) -> TrustReason | None:
    """Return a reason if outlier raters keep alpha below the threshold, unless the judge fails regardless."""
    rater_agreement, min_kappa = inputs.rater_agreement, inputs.options.min_kappa
    if not rater_agreement.without_outliers or not rater_agreement.is_limited_by_outliers(min_kappa):
        return None
    kappa = inputs.kappa_without_outliers
    if kappa and all(
        estimate.high is not None and estimate.high < min_kappa for estimate in (kappa, inputs.judged_kappa)
    ):
        return None
    names = " and ".join(rater_agreement.outlier_raters)
    judge_text = (
        f", and the judge's kappa is {FormattedEstimate(kappa).text}"
        if kappa and kappa.value is not None
        else ""
    )
    text = (
        f"The labels of {names} are far from the other raters'. Without them, alpha is"
        f" {FormattedEstimate(rater_agreement.without_outliers.krippendorff_alpha).value}"
        f" instead of {_format_alpha(rater_agreement, min_kappa)}{judge_text}."
    )
    return make_reason(
        "outlier_rater", text, suggest_excluding_outliers(rater_agreement, inputs.options.in_project)
    )


def explain_rater_disagreement(inputs: TrustInputs) -> TrustReason:
    rater_agreement = inputs.rater_agreement
    alpha = _format_alpha(rater_agreement, inputs.options.min_kappa)
    text = (
        f"The raters disagree too much to measure a judge by kappa (alpha {alpha}),"
        f" {_AS_GOOD_AS_RATERS_CLAUSE}."
        if has_passed_alt_test(inputs.alt_test)
        else f"The raters disagree too much to measure any judge (alpha {alpha}): fix the rubric first."
    )
    for disagreement in rater_agreement.splits[:1]:
        text += (
            f" They disagree most on `{'` or `'.join(disagreement.values)}`"
            f" ({format_count(disagreement.traces, 'trace')})."
        )
    return make_reason("raters_disagree", text, suggest_clarifying_rubric(inputs))


def explain_trust(inputs: TrustInputs) -> TrustReason:
    if inputs.options.is_alt_test_decisive:
        return TrustReason(
            "clears_bar", "It passes the alt-test, which is the standard in force: it is as good as a rater."
        )
    return TrustReason(
        "clears_bar",
        f"{describe_kappa_lower_bound(inputs)}, which meets the threshold of {inputs.options.min_kappa:g}.",
    )


def describe_kappa_lower_bound(inputs: TrustInputs) -> str:
    """Describe the bound and each way in which it differs from the lower end of the 95% interval."""
    adjustments = []
    if inputs.comparison_count > 1:
        adjustments.append(f"the {inputs.comparison_count:,} judges and versions scored on these labels")
    if inputs.skipped_count:
        adjustments.append(format_count(inputs.skipped_count, "skipped trace"))
    lower_bound = format_beside_threshold(inputs.kappa_lower_bound or 0, inputs.options.min_kappa)
    subject = f"Allowing for {' and '.join(adjustments)}, the" if adjustments else "The"
    return f"{subject} 99% lower bound of its kappa is {lower_bound}"


def explain_failed_alt_test(inputs: TrustInputs) -> TrustReason:
    text = "It fails the alt-test, which is the standard in force: it is not shown to be as good as a rater."
    return make_reason(
        "alt_test", text + _describe_most_common_error(inputs), suggest_improving_judge(inputs)
    )


def check_chance_agreement(inputs: TrustInputs) -> Iterator[TrustReason]:
    """Yield a reason if kappa is below half of the raters' alpha.

    The alt-test does not correct for chance, so a judge that always gives the usual value can pass it.
    """
    kappa, alpha = inputs.scored_kappa, inputs.rater_agreement.krippendorff_alpha
    if kappa.value is not None and alpha.value is not None and kappa.value < alpha.value / 2:
        text = (
            f"Its kappa, {FormattedEstimate(kappa).text}, is under half of the raters' alpha of"
            f" {FormattedEstimate(alpha).value}, so it owes its agreement mostly to chance."
        )
        yield make_reason("below_bar", text, suggest_improving_judge(inputs))


def explain_refuted_test(inputs: TrustInputs, test: ThresholdTest) -> TrustReason:
    """Explain a test whose whole interval fails its threshold."""
    remedy = suggest_improving_judge(inputs)
    if test.cause != "below_bar":
        return make_reason(test.cause, f"{describe_secondary_test(inputs, test)}.", remedy)
    text = (
        f"Its {'strict ' if inputs.failed_verdict_count else ''}kappa,"
        f" {_format_interval(inputs.judged_kappa, test)}, is below the threshold of {test.threshold:g}"
    )
    if inputs.rater_agreement.is_below_threshold(test.threshold):
        alpha = _format_alpha(inputs.rater_agreement, test.threshold)
        text += f", and so is the raters' own agreement (alpha {alpha})"
        text += f", {_AS_GOOD_AS_RATERS_CLAUSE}" if has_passed_alt_test(inputs.alt_test) else ""
    if inputs.failed_verdict_count > inputs.labelled_count / 2 or inputs.is_limited_by_failed_verdicts:
        remedy = suggest_retrying_failed_verdicts(inputs)
    return make_reason(test.cause, f"{text}.{_describe_most_common_error(inputs)}", remedy)


def describe_secondary_test(inputs: TrustInputs, test: ThresholdTest) -> str:
    """Describe the estimate and the threshold of an offset or a recall."""
    if test.cause == "offset" and inputs.offset:
        step_count = inputs.sample.scale.size - 1
        direction = "above" if inputs.offset.values[0] > 0 else "below"
        return (
            f"On average its verdicts are {format_number(-test.value * step_count)} steps {direction}"
            f" the raters', and trust needs them within {-test.threshold * step_count:.3g}"
        )
    value = inputs.sample.dataset.criterion.values[test.value_code]
    return (
        f"It says `{value}` on {format_rate(test.value)} of the traces where the raters do,"
        f" and trust needs {test.threshold:.0%}"
    )


def _format_interval(kappa: Estimate, test: ThresholdTest) -> str:
    is_rounded_to_threshold = round(test.upper_bound, 2) >= test.threshold
    return FormattedEstimate(kappa, ".3f" if is_rounded_to_threshold else ".2f").text


def _format_alpha(rater_agreement: InterRaterAgreement, min_kappa: float) -> str:
    return format_beside_threshold(rater_agreement.krippendorff_alpha.value or 0, min_kappa)


def _describe_most_common_error(inputs: TrustInputs) -> str:
    sample, values = inputs.sample, inputs.sample.dataset.criterion.values
    error_counts = compute_confusion_matrix(sample.gold, inputs.verdict_codes, sample.scale) * (
        sample.scale.distance > 0
    )
    gold_code, verdict_code = divmod(int(error_counts.argmax()), len(values))
    if error_counts.max() <= inputs.failed_verdict_count or sample.scale.is_long:
        return ""
    return f" Its most common error is `{values[verdict_code]}` where the raters say `{values[gold_code]}`."


def check_scorable_traces(inputs: TrustInputs) -> TrustReason | None:
    """Return the reason why the judge cannot be scored at all, or None if it can."""
    if inputs.judge.is_stale:
        text = "It has changed since its verdicts were stored."
        return make_reason("stale", text, suggest_running_judge(inputs, " as it is now"))
    if not inputs.labelled_count:
        qualifier = " in the test split" if inputs.sample_summary.labelled else ""
        action = suggest_sample_action(inputs, compute_label_deficit(inputs))
        return TrustReason(
            "no_labels", f"No trace{qualifier} is labelled yet.", action, "have some traces labelled"
        )
    if inputs.missing_verdict_count == inputs.labelled_count:
        return make_reason(
            "never_run", "It has not judged any labelled trace.", suggest_running_judge(inputs)
        )
    return None


def check_verdict_coverage(inputs: TrustInputs) -> Iterator[TrustReason]:
    if count := inputs.missing_verdict_count:
        text = (
            f"It has no verdict on {format_count(count, 'labelled trace')}: run it, or they count as wrong."
        )
        remedy = suggest_running_judge(inputs, " on the labelled traces that it has not seen")
        yield make_reason("missing_verdicts", text, remedy)
    if count := inputs.failed_verdict_count:
        yield TrustReason("failed_verdicts", f"{format_count(count, 'failed verdict')} counted as wrong.")


def check_single_rater(inputs: TrustInputs) -> Iterator[TrustReason]:
    if len(inputs.rater_agreement.raters) == 1:
        yield TrustReason(
            "one_rater",
            f"This is agreement with one person alone: {next(iter(inputs.rater_agreement.raters))}.",
        )


def check_unsampled_traces(inputs: TrustInputs) -> Iterator[TrustReason]:
    if count := inputs.sample_summary.unsampled:
        yield TrustReason(
            "unsampled",
            f"This does not hold for {format_count(count, 'trace')} imported after the sample.",
            suggest_sample_action(inputs, MIN_LABELLED_TRACE_COUNT),
            f"label some of the {count:,} traces imported since",
        )


def explain_unrepresentative_census(extended_inputs: TrustInputs) -> TrustReason:
    count = extended_inputs.sample_summary.unsampled
    return TrustReason(
        "unrepresentative",
        f"The labelled traces have other verdicts than the {format_count(count, 'trace')} imported later,"
        " as if they were chosen by verdict. Weighted to all traces, it is not proven: its kappa is"
        f" {FormattedEstimate(extended_inputs.strict_kappa).text}.",
        suggest_sample_action(extended_inputs, MIN_LABELLED_TRACE_COUNT),
        f"label some of the {count:,} traces imported since",
    )


def check_question_change(inputs: TrustInputs) -> Iterator[TrustReason]:
    if count := inputs.sample_summary.predate_question:
        yield TrustReason(
            "reworded",
            f"The question changed after {format_count(count, 'label')}: say whether it means the same.",
            NextAction("reword", inputs.sample.dataset.criterion.name, "--same-meaning"),
            "say whether the new question means the same",
        )


def check_group_key(inputs: TrustInputs) -> Iterator[TrustReason]:
    key = inputs.options.trust.group_by
    if key and not any(key in metadata for metadata in inputs.sample.dataset.metadata):
        text = f"No trace has the metadata key `{key}` that group_by names, so the groups are unknown."
        yield make_reason("unknown_group_key", text, Remedy("correct group_by under [trust] in rubric.toml"))


def check_sample_coverage(inputs: TrustInputs) -> Iterator[TrustReason]:
    if (skipped_fraction := inputs.sample_summary.skipped_share) > _MAX_SKIPPED_FRACTION:
        text = f"Everyone skipped {skipped_fraction:.0%} of the sample, often its hardest part."
        yield make_reason("skipped", text, suggest_labelling_skipped_traces(inputs))
    uncovered_count = inputs.sample.uncovered_trace_count
    if uncovered_count > _MAX_UNCOVERED_FRACTION * inputs.sample_summary.pool:
        yield TrustReason(
            "uncovered",
            f"Strata with no label yet hold {format_count(uncovered_count, 'trace')} of the pool.",
            suggest_sample_action(inputs, MIN_LABELLED_TRACE_COUNT),
            "label the strata that have no label yet",
        )


def check_rater_agreement(inputs: TrustInputs) -> Iterator[TrustReason]:
    rater_agreement, options = inputs.rater_agreement, inputs.options
    if len(rater_agreement.raters) < 2:
        return
    overlap_remedy = Remedy(
        "have two raters label the same traces", suggest_sample_action(inputs, _OVERLAP_SAMPLE_SIZE)
    )
    if not rater_agreement.overlap:
        text = "No trace has two labels, so the raters' agreement is unknown."
        yield make_reason("no_overlap", text, overlap_remedy)
    elif rater_agreement.krippendorff_alpha.value is None and inputs.strict_kappa.value is not None:
        text = "The traces that raters share all have one value, so their agreement is unknown."
        yield make_reason("no_overlap", text, overlap_remedy)
    elif rater_agreement.is_below_threshold(options.min_kappa) and not options.is_alt_test_decisive:
        clause = f", {_AS_GOOD_AS_RATERS_CLAUSE}" if has_passed_alt_test(inputs.alt_test) else ""
        text = (
            f"Inter-rater agreement (alpha {_format_alpha(rater_agreement, options.min_kappa)})"
            f" is below the threshold of {options.min_kappa:g}{clause}."
        )
        yield make_reason("raters_below_bar", text, suggest_clarifying_rubric(inputs))
