"""Explain why the evidence neither proves nor refutes a judge, and find the cheapest step that could."""

from collections.abc import Iterator
from math import ceil
lazy import json

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.report.models import TrustReason
from reviewer.features.report.remedies import (
    MIN_LABELLED_TRACE_COUNT,
    Remedy,
    compute_label_deficit,
    suggest_improving_judge,
    suggest_labelling_skipped_traces,
    suggest_retrying_failed_verdicts,
    suggest_sample_action,
)
from reviewer.features.report.trust_inputs import ThresholdTest, TrustInputs
from reviewer.features.report.trust_reasons import (
    describe_kappa_lower_bound,
    describe_secondary_test,
    make_reason,
)

_MIN_GROUP_COUNT = 20  # with 10, a judge that errs on 20% of groups has a perfect score 11% of the time
_MIN_MINORITY_LABEL_COUNT = 5
_MAX_ESTIMATED_LABEL_COUNT = 5000
_MAX_SUGGESTED_LABEL_COUNT = 500  # above it, improving the judge is cheaper than labelling
_SAMPLE_SIZE_SAFETY_FACTOR = 1.2


def has_enough_labels(inputs: TrustInputs) -> bool:
    return compute_label_deficit(inputs) <= 0 and inputs.sample.design.group_count >= _MIN_GROUP_COUNT


def iter_evidence_gaps(inputs: TrustInputs, additional_label_count: int | None) -> Iterator[TrustReason]:
    """Yield the reasons why the evidence is insufficient, the one with the cheapest remedy first."""
    label_remedy = _suggest_labelling(inputs, additional_label_count)
    estimate_text = (
        f" About {format_count(additional_label_count, 'more labelled trace')} would decide it."
        if additional_label_count
        else ""
    )
    if imbalance := describe_class_imbalance(inputs):
        remedy = label_remedy._replace(advice="label more traces, with failures among them")
        yield make_reason("one_value", imbalance + estimate_text, remedy)
    elif compute_label_deficit(inputs) > 0:
        qualifier = " in the test split" if inputs.judge.is_test_only else ""
        text = (
            f"Trust needs {MIN_LABELLED_TRACE_COUNT} labelled traces{qualifier},"
            f" and there are {inputs.labelled_count}."
        )
        if (additional_label_count or 0) > _MAX_SUGGESTED_LABEL_COUNT:
            label_remedy = _suggest_labelling(inputs, _round_label_count(inputs, 0))
            estimate_text = ""
        yield make_reason("few_labels", text + estimate_text, label_remedy)
    elif (group_count := inputs.sample.design.group_count) < _MIN_GROUP_COUNT:
        keys = " and ".join(inputs.sample_summary.grouped_by)
        groups = (
            f"{format_count(group_count, 'independent group')}, by {keys}"
            if keys
            else format_count(group_count, "prompt")
        )
        text = f"The labelled traces come from {groups}, and trust needs {_MIN_GROUP_COUNT}."
        yield make_reason("few_labels", text, _suggest_more_groups(inputs, label_remedy))
    elif inputs.options.is_alt_test_decisive:
        yield _explain_undecided_alt_test(inputs, label_remedy)
    else:
        yield from _iter_removable_penalties(inputs)
        yield _explain_undecided_test(inputs, additional_label_count, label_remedy)


def _suggest_more_groups(inputs: TrustInputs, label_remedy: Remedy) -> Remedy:
    """Suggest labelling other groups or, if the pool has too few, importing some or ungrouping its traces."""
    keys, trust = inputs.sample_summary.grouped_by, inputs.options.trust
    subject = f"traces of other {f'values of {" and ".join(keys)}' if keys else 'prompts'}"
    if inputs.sample.dataset.groups.max() + 1 >= _MIN_GROUP_COUNT:
        return label_remedy._replace(advice=f"label {subject}")
    remedy = Remedy(f"import and label {subject}", NextAction("import", "FILE"))
    if automatic_keys := [key for key in keys if key != trust.group_by]:
        value = json.dumps([*trust.ungrouped_keys, *automatic_keys], ensure_ascii=False)
        return remedy._replace(
            advice=f"if traces that share {' or '.join(automatic_keys)} are independent, set"
            f" ungrouped_keys = {value} under [trust] in rubric.toml; otherwise {remedy.advice}"
        )
    return remedy


def _explain_undecided_alt_test(inputs: TrustInputs, label_remedy: Remedy) -> TrustReason:
    if inputs.alt_test.winning_rate is None:
        text = f"The alt-test is the standard in force, and is undefined: {inputs.alt_test.reason}."
        return make_reason(
            "no_overlap", text, label_remedy._replace(advice="have several raters label the same traces")
        )
    text = (
        "It passes the alt-test too narrowly to allow for skipped traces, failed verdicts"
        " and the other judges scored on these labels."
    )
    return make_reason("near_bar", text, label_remedy)


def _iter_removable_penalties(inputs: TrustInputs) -> Iterator[TrustReason]:
    """Yield a reason if skips, failed verdicts or ties alone keep a bound below its threshold."""
    tests, sample = inputs.threshold_tests, inputs.sample
    if any(test.value < test.threshold for test in tests if test.cause != "below_bar"):
        return
    if inputs.skipped_count and inputs.is_kappa_proven_on(sample.full_mask):
        text = f"{format_count(inputs.skipped_count, 'trace')} with no blind label counted as wrong."
        yield make_reason("skipped", text, suggest_labelling_skipped_traces(inputs))
    elif all(test.is_met for test in tests if test.cause == "below_bar"):
        return
    elif inputs.is_limited_by_failed_verdicts:
        text = f"{format_count(inputs.failed_verdict_count, 'failed verdict')} counted as wrong."
        yield make_reason("failed_verdicts", text, suggest_retrying_failed_verdicts(inputs))
    elif sample.gold.tie_count and inputs.is_kappa_proven_on(sample.gold.codes < sample.scale.size):
        ties = format_count(sample.gold.tie_count, "tie")
        text = f"With {ties} between the raters, some of its verdicts count as partly wrong."
        yield TrustReason("ties", text, NextAction("adjudicate", "--as", "NAME"), f"adjudicate {ties}")


def _explain_undecided_test(
    inputs: TrustInputs, additional_label_count: int | None, label_remedy: Remedy
) -> TrustReason:
    unmet_tests = [test for test in inputs.threshold_tests if not test.is_met]
    test = next((test for test in unmet_tests if test.value < test.threshold), None) or next(
        iter(unmet_tests), None
    )
    if test is None or test.cause == "below_bar":
        text = (
            f"{describe_kappa_lower_bound(inputs)}, short of the threshold of {inputs.options.min_kappa:g}."
        )
    else:
        text = f"{describe_secondary_test(inputs, test)} with confidence."
    cause = "near_bar" if test is None or test.cause == "below_bar" else test.cause
    if test and test.value < test.threshold:
        text += " More labels would probably confirm that it falls short."
    elif additional_label_count is None:
        text += (
            ""
            if inputs.missing_verdict_count
            else " It is so close that more labels are unlikely to decide it."
        )
    elif additional_label_count > _MAX_SUGGESTED_LABEL_COUNT:
        text += (
            f" Deciding it would take about {additional_label_count:,} more labelled traces,"
            " and a better judge far fewer."
        )
    else:
        text += f" About {format_count(additional_label_count, 'more labelled trace')} would decide it."
        return make_reason(cause, text, label_remedy)
    return make_reason(cause, text, suggest_improving_judge(inputs))


def _suggest_labelling(inputs: TrustInputs, label_count: int | None) -> Remedy:
    action = suggest_sample_action(inputs, label_count or MIN_LABELLED_TRACE_COUNT)
    verb = "import and label" if action.name == "import" and inputs.options.in_project else "label"
    return Remedy(
        f"{verb} about {label_count:,} more traces" if label_count else f"{verb} more traces", action
    )


def describe_class_imbalance(inputs: TrustInputs) -> str:
    """Describe a shortage of minority gold values, or return an empty string if there is none."""
    counts, criterion = inputs.sample.gold.value_counts, inputs.sample.dataset.criterion
    minority_count = counts.sum() - counts.max()
    if minority_count >= _MIN_MINORITY_LABEL_COUNT or counts.max() < 5 * minority_count:
        return ""
    majority_value = criterion.values[counts.argmax()]
    minority_name = (
        "failures"
        if criterion.traits.is_pass_fail and counts.argmax()
        else f"answers other than {majority_value}"
    )
    return (
        f"Too few {minority_name} to decide."
        if minority_count
        else f"No {minority_name} seen by the raters: too few {minority_name} to decide."
    )


def estimate_additional_label_count(inputs: TrustInputs) -> int | None:
    """Estimate how many more labelled traces would decide the status, rounded up to a multiple of 10.

    Assumes that each estimate stays constant while its interval shrinks as 1 / √n. Trust needs every test to
    be met, and distrust only one to be refuted. Returns None if there is no useful estimate.
    """
    tests = [] if inputs.options.is_alt_test_decisive else inputs.threshold_tests
    failing_counts = [
        _estimate_test_label_count(inputs, test) for test in tests if test.value < test.threshold
    ]
    needed_count = (
        min(failing_counts)
        if failing_counts
        else max((_estimate_test_label_count(inputs, test) for test in tests), default=0)
    )
    return _round_label_count(inputs, needed_count if needed_count <= _MAX_ESTIMATED_LABEL_COUNT else 0)


def _estimate_test_label_count(inputs: TrustInputs, test: ThresholdTest) -> float:
    if test.is_met:
        return 0
    # Missing verdicts lower the bound only until the judge has run, so the upper margin stands in for it.
    is_upper_margin = test.value < test.threshold or inputs.missing_verdict_count
    margin = test.upper_bound - test.value if is_upper_margin else test.value - test.lower_bound
    ratio = margin / max(abs(test.value - test.threshold), 1e-6)
    return inputs.labelled_count * (_SAMPLE_SIZE_SAFETY_FACTOR * ratio**2 - 1)


def _round_label_count(inputs: TrustInputs, needed_count: float) -> int | None:
    return ceil(max(needed_count, compute_label_deficit(inputs), 0) / 10) * 10 or None
