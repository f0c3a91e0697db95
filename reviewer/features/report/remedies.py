"""The steps that can change a trust status, each as advice and an action."""

from typing import NamedTuple
lazy import json

from reviewer.core.next_action import NO_ACTION, NextAction
from reviewer.core.text import format_count
from reviewer.core.verdict import IMPORTED_FINGERPRINT
from reviewer.features.report.models import InterRaterAgreement
from reviewer.features.report.trust_inputs import TrustInputs
from reviewer.stats.alt_test import has_passed_alt_test

MIN_LABELLED_TRACE_COUNT = 50
_MAX_SUGGESTED_RATER_COUNT = 20


class Remedy(NamedTuple):
    """An imperative phrase, and the action that performs it, if there is one."""

    advice: str
    action: NextAction = NO_ACTION


def suggest_clarifying_guidance(rater_agreement: InterRaterAgreement) -> Remedy:
    names = " and ".join(rater_agreement.outlier_raters)
    advice = (
        f"see where the raters disagree{f', {names} above all' if names else ''}, then clarify their guidance"
    )
    return Remedy(advice, NextAction("adjudicate", "--as", "NAME"))


def suggest_clarifying_rubric(inputs: TrustInputs) -> Remedy:
    """Suggest resolving the raters' disagreement, and the alt-test standard if the judge would meet it."""
    remedy = suggest_clarifying_guidance(inputs.rater_agreement)
    if not inputs.options.in_project or not has_passed_alt_test(inputs.strict_alt_test):
        return remedy
    return remedy._replace(
        advice='if people differ on this task by nature, set standard = "alt_test" under [trust]'
        f" in rubric.toml; otherwise {remedy.advice}"
    )


def suggest_excluding_outliers(rater_agreement: InterRaterAgreement, in_project: bool) -> Remedy:
    names = " and ".join(rater_agreement.outlier_raters)
    if not in_project:
        return Remedy(f"go through the guidance with {names}, or leave {names} out of --raters")
    excluded_names = [*rater_agreement.excluded_raters, *rater_agreement.outlier_raters]
    return Remedy(
        f"go through the guidance with {names}, or set exclude_raters ="
        f" {json.dumps(excluded_names, ensure_ascii=False)} under [trust] in rubric.toml"
    )


def suggest_improving_judge(inputs: TrustInputs) -> Remedy:
    """Suggest tuning, unless the raters disagree too much for any judge to be trusted."""
    options, rater_agreement = inputs.options, inputs.rater_agreement
    if rater_agreement.is_limited_by_outliers(options.min_kappa):
        return suggest_excluding_outliers(rater_agreement, options.in_project)
    if rater_agreement.is_below_threshold(options.min_kappa) and not options.is_alt_test_decisive:
        return suggest_clarifying_rubric(inputs)
    name = inputs.judge.name
    has_offset = any(
        test.cause == "offset" and test.value < test.threshold for test in inputs.threshold_tests
    )
    advice = (
        f"correct the offset of {name}"
        if has_offset
        else f"improve {name} from its errors, or try another judge"
    )
    return Remedy(advice, NextAction("tune", inputs.judge.stored_name or name))


def suggest_retrying_failed_verdicts(inputs: TrustInputs) -> Remedy:
    return suggest_running_judge(inputs, " again where its verdicts failed", "--retry-failed")


def suggest_running_judge(inputs: TrustInputs, qualifier: str = "", *options: str) -> Remedy:
    name = inputs.judge.name
    stored_name = inputs.judge.stored_name
    if stored_name not in ("", name) and inputs.judge.fingerprint != IMPORTED_FINGERPRINT:
        action = NextAction(
            "versions",
            stored_name,
            "--restore",
            name.rpartition("@")[2],
            then=NextAction("judge", stored_name, *options),
        )
        return Remedy(f"restore {name}, and run it{qualifier}", action)
    action = (
        NextAction("judge", name, *options) if inputs.judge.is_runnable else NextAction("import", "VERDICTS")
    )
    return Remedy(f"run {name}{qualifier}", action)


def suggest_labelling_skipped_traces(inputs: TrustInputs) -> Remedy:
    dataset = inputs.sample.dataset
    if (dataset.unanswered_mask & dataset.skipped_mask).any():
        return Remedy("have the skipped traces labelled", NextAction("label", "--as", "NAME"))
    if count := inputs.sample_summary.remainder:
        return Remedy(
            f"label the remaining {format_count(count, 'trace')}", _make_sample_action(inputs, count)
        )
    return Remedy(
        "have another rater label, blind, the traces whose labels are not blind", NextAction("status")
    )


def suggest_declaring_selection(in_project: bool) -> Remedy:
    if not in_project:
        return Remedy("if the labelled rows were drawn at random, add --selection random")
    advice = "if the labelled traces were drawn at random, say so"
    return Remedy(advice, NextAction("import", "--selection", "random"))


def compute_label_deficit(inputs: TrustInputs) -> int:
    return MIN_LABELLED_TRACE_COUNT - inputs.labelled_count


def suggest_sample_action(inputs: TrustInputs, sample_size: int) -> NextAction:
    """Suggest how to get `sample_size` more labels: from pending draws, a new sample, or an import."""
    summary = inputs.sample_summary
    if summary.waiting >= sample_size or (summary.waiting and not inputs.labelled_count):
        return NextAction("status")
    sample_size -= summary.waiting
    available_count = len(inputs.sample.dataset.groups) - summary.labelled - summary.waiting - summary.skipped
    if available_count <= 0:
        return NextAction("import", "FILE", then=_make_sample_action(inputs, sample_size))
    return _make_sample_action(inputs, min(sample_size, available_count))


def _make_sample_action(inputs: TrustInputs, sample_size: int) -> NextAction:
    rater_agreement = inputs.rater_agreement
    raters = [name for name in rater_agreement.raters if name not in rater_agreement.outlier_raters]
    overlap_option = ("--overlap", "2+1") if len(raters) > 2 else ()
    split_option = ("--test-only",) if inputs.judge.is_test_only else ()
    return NextAction(
        "sample",
        sample_size,
        "--raters",
        ",".join(raters) if 0 < len(raters) <= _MAX_SUGGESTED_RATER_COUNT else "NAME,NAME",
        *overlap_option,
        *split_option,
    )
