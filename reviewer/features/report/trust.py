"""Decide a judge's trust status. `trust_reasons` and `evidence_gaps` explain it."""

from dataclasses import dataclass

from msgspec.structs import replace

from reviewer.core.next_action import NO_ACTION
from reviewer.features.report import evidence_gaps, trust_reasons
from reviewer.features.report.models import TrustReason, TrustStatus
from reviewer.features.report.trust_inputs import TrustInputs
from reviewer.stats.alt_test import has_passed_alt_test


@dataclass(frozen=True)
class TrustDecision:
    """A trust status with its reasons, most important first, and the estimated labels needed to decide."""

    status: TrustStatus
    reasons: tuple[TrustReason, ...]
    additional_label_count: int | None = None


def decide_trust_status(inputs: TrustInputs) -> TrustDecision:
    """Apply the trust rules to `inputs`. Outside a project, the reasons have no actions."""
    status, reasons, additional_label_count = _apply_trust_rules(inputs)
    if not inputs.options.in_project:
        reasons = [replace(reason, action=NO_ACTION) for reason in reasons]
    return TrustDecision(status, tuple(reasons), additional_label_count)


def _apply_trust_rules(inputs: TrustInputs) -> tuple[TrustStatus, list[TrustReason], int | None]:
    """Return the status, reasons and additional label count from the first rule that applies."""
    caveats = [*trust_reasons.check_verdict_coverage(inputs), *trust_reasons.check_single_rater(inputs)]
    question_reasons = list(trust_reasons.check_question_change(inputs))
    if provenance_reason := trust_reasons.check_label_provenance(inputs):
        return "inconclusive", [provenance_reason, *question_reasons, *caveats], None
    if outlier_reason := trust_reasons.check_outlier_raters(inputs):
        return "inconclusive", [outlier_reason, *question_reasons, *caveats], None
    if inputs.rater_agreement.unclear and not inputs.options.is_alt_test_decisive:
        return (
            "rubric_unclear",
            [trust_reasons.explain_rater_disagreement(inputs), *question_reasons, *caveats],
            None,
        )
    if refutations := _list_refutations(inputs):
        return "untrusted", [*refutations, *question_reasons, *caveats], None
    if unscorable_reason := trust_reasons.check_scorable_traces(inputs):
        return "inconclusive", [unscorable_reason, *question_reasons], None
    blocking_reasons = [
        *question_reasons,
        *trust_reasons.check_group_key(inputs),
        *trust_reasons.check_sample_coverage(inputs),
        *trust_reasons.check_rater_agreement(inputs),
    ]
    if _is_standard_met(inputs):
        if inputs.extended_inputs and not _is_standard_met(inputs.extended_inputs):
            blocking_reasons.append(trust_reasons.explain_unrepresentative_census(inputs.extended_inputs))
        if blocking_reasons:
            return "inconclusive", blocking_reasons + caveats, None
        reasons = [trust_reasons.explain_trust(inputs), *trust_reasons.check_unsampled_traces(inputs)]
        return "trusted", reasons + caveats, None
    additional_label_count = evidence_gaps.estimate_additional_label_count(inputs)
    reasons = [
        *(reason for reason in caveats if reason.cause == "missing_verdicts"),
        *blocking_reasons,
        *evidence_gaps.iter_evidence_gaps(inputs, additional_label_count),
        *caveats,
    ]
    first_reason_by_cause: dict[str, TrustReason] = {}
    for reason in reasons:
        first_reason_by_cause.setdefault(reason.cause, reason)
    return "inconclusive", list(first_reason_by_cause.values()), additional_label_count


def _list_refutations(inputs: TrustInputs) -> list[TrustReason]:
    """Return a reason for each requirement that the evidence shows to be unmet."""
    refuted_tests = [test for test in inputs.threshold_tests if test.is_refuted]
    if not inputs.options.is_alt_test_decisive:
        return [trust_reasons.explain_refuted_test(inputs, test) for test in refuted_tests]
    reasons = [
        trust_reasons.explain_refuted_test(inputs, test)
        for test in refuted_tests
        if test.cause != "below_bar"
    ]
    if not evidence_gaps.has_enough_labels(inputs):
        return reasons
    if has_passed_alt_test(inputs.alt_test) is False:
        reasons.insert(0, trust_reasons.explain_failed_alt_test(inputs))
    return reasons or list(trust_reasons.check_chance_agreement(inputs))


def _is_standard_met(inputs: TrustInputs) -> bool:
    if not evidence_gaps.has_enough_labels(inputs) or inputs.kappa_lower_bound is None:
        return False
    if inputs.options.is_alt_test_decisive:
        # The alt-test alone passes a judge that never finds a failure, if failures are rare.
        return bool(
            has_passed_alt_test(inputs.strict_alt_test)
        ) and not evidence_gaps.describe_class_imbalance(inputs)
    return inputs.kappa_lower_bound >= inputs.options.min_kappa and all(
        test.is_met for test in inputs.threshold_tests
    )
