"""The sentences that open the report. They avoid statistical terms, so that any reader can follow them."""

from collections import Counter
from collections.abc import Sequence

from reviewer.core.text import format_count
from reviewer.features.report.formatting import format_rate
from reviewer.features.report.models import CriterionReport, JudgeReport, Report, TrustReasonCode
from reviewer.features.report.views.ranking import make_status_badge, select_best_judge
from reviewer.render.document import Badge, Inline, Line, StyledText
from reviewer.stats.alt_test import has_passed_alt_test

_STATUS_PHRASES = {
    "trusted": "can be trusted on",
    "untrusted": "cannot be trusted on",
    "inconclusive": "is not proven on",
    "rubric_unclear": "cannot be measured on",
    "warning": "agrees with the raters on",
}
_REASON_PHRASES: dict[TrustReasonCode, str] = {
    "raters_disagree": "the raters disagree with each other",
    "never_run": "it has not been run yet",
    "stale": "it has changed since it last ran",
    "no_labels": "nobody has labelled a trace yet",
    "reworded": "the question changed after it was labelled",
    "missing_verdicts": "it has not seen every labelled trace",
    "failed_verdicts": "too many of its verdicts failed",
    "one_value": "nearly every trace has the same answer, which cannot test a judge",
    "few_labels": "too few independent traces are labelled",
    "uncovered": "some strata have no label yet",
    "skipped": "too many traces were skipped",
    "no_overlap": "too few traces have labels from two raters",
    "raters_below_bar": "the raters agree too little with each other",
    "near_bar": "it is too close to the threshold",
    "ties": "ties between the raters are not adjudicated yet",
    "unknown_selection": "it is not known how the labelled traces were chosen",
    "targeted": "the labelled traces were chosen by hand, so they do not represent the others",
    "unrepresentative": "the labelled traces do not represent those imported later",
    "unknown_group_key": "no trace has the metadata key that group_by names",
    "not_blind": "none of the labels was given blind",
    "alt_test": "it is not shown to be as good as a rater",
}
_RATER_CAUSES = ("raters_disagree", "raters_below_bar")
_NEAR_CHANCE_KAPPA = 0.2

type StatusLine = tuple[Badge, Line]


def render_judge_status_lines(report: Report) -> list[StatusLine]:
    """Return a status line per judge and criterion, with any warnings."""
    lines: list[StatusLine] = []
    for name, criterion in report.criteria.items():
        for judge, result in criterion.judges.items():
            badge = make_status_badge(result)
            explanation = (
                ", but do not rely on it yet"
                if badge.status == "warning"
                else f": {_explain_trust_status(report, criterion, result)}"
            )
            sentence = f" {_STATUS_PHRASES[badge.status]} {name}{_describe_scope(result)}{explanation}."
            lines.append((badge, (StyledText(judge, "strong"), sentence, *_render_warnings(result))))
        if not criterion.judges:
            lines.append(_build_rater_status_line(name, criterion, report.min_kappa))
    return lines


def render_short_status_lines(report: Report, criterion: CriterionReport) -> list[StatusLine]:
    """Return a status line per judge that omits the criterion's name and the status phrase."""
    lines: list[StatusLine] = []
    for judge, result in criterion.judges.items():
        explanation = _explain_trust_status(report, criterion, result)
        sentence = explanation.removeprefix("it") if explanation.startswith("it ") else f": {explanation}"
        parts: Line = (
            StyledText(judge, "strong"),
            f"{sentence}{_describe_scope(result)}.",
            *_render_warnings(result),
        )
        lines.append((make_status_badge(result), parts))
    return lines


def render_criterion_status_lines(report: Report) -> list[StatusLine]:
    """Return a status line per criterion, with the status of its best judge."""
    return [
        _build_criterion_status_line(report, name)
        if criterion.judges
        else _build_rater_status_line(name, criterion, report.min_kappa)
        for name, criterion in report.criteria.items()
    ]


def _describe_scope(result: JudgeReport) -> str:
    share = result.cascade.decided_share.value if result.cascade else None
    if share:
        return f", for the {format_rate(share)} of traces that it decides alone"
    if result.status == "trusted" and result.unsampled:
        return f", except for {format_count(result.unsampled.traces, 'unsampled trace')}"
    return ""


def _render_warnings(result: JudgeReport) -> list[StyledText]:
    warnings = [flag.text for flag in result.flags if flag.kind != "slice"]
    for worst_slice in result.weak_slices[:1]:
        suffix = f" (and {len(result.weak_slices) - 1} more)" if len(result.weak_slices) > 1 else ""
        warnings.append(f"weak where {worst_slice.key} is {worst_slice.value}{suffix}.")
    return [StyledText(f" Warning: {warning}", "warn") for warning in warnings]


def _build_criterion_status_line(report: Report, criterion_name: str) -> StatusLine:
    criterion = report.criteria[criterion_name]
    best_judge = select_best_judge(criterion)
    result = criterion.judges[best_judge]
    badge, cause = make_status_badge(result), result.reasons[0].cause
    prefix = ("On ", StyledText(criterion_name, "strong"), ", ")
    if cause in (*_RATER_CAUSES, "outlier_rater", "unknown_selection", "targeted", "not_blind", "no_labels"):
        return badge, (*prefix, f"{_explain_trust_status(report, criterion, result, best_judge)}.")
    status_counts = Counter(make_status_badge(other).status for other in criterion.judges.values())
    undecided_text = (
        f", with {status_counts['inconclusive']} undecided" if status_counts["inconclusive"] else ""
    )
    trusted_text = f"{status_counts['trusted'] or 'none'} of {format_count(len(criterion.judges), 'judge')}"
    name = StyledText(best_judge, "strong")
    details: tuple[Inline, ...] = ()
    if badge.status == "trusted":
        details = (" The best is ", name, f"{_describe_scope(result)}.")
    elif badge.status == "warning":
        details = (
            " ",
            name,
            " agrees with the raters, but do not rely on it yet.",
            *_render_warnings(result),
        )
    elif _is_as_good_as_disagreeing_raters(report, criterion, result):
        details = (f" The raters fall short too, and the alt-test finds {best_judge} as good as they are.",)
    elif report.standard == "kappa" and criterion.humans.is_below_threshold(report.min_kappa):
        details = (" The raters' own agreement falls short too.",)
    return badge, (*prefix, f"{trusted_text} can be trusted{undecided_text}.", *details)


def _is_as_good_as_disagreeing_raters(
    report: Report, criterion: CriterionReport, result: JudgeReport
) -> bool:
    return (
        report.standard == "kappa"
        and criterion.humans.is_below_threshold(report.min_kappa)
        and not criterion.humans.is_limited_by_outliers(report.min_kappa)
        and bool(has_passed_alt_test(result.alt_test))
    )


def _explain_trust_status(
    report: Report, criterion: CriterionReport, result: JudgeReport, subject: str = "it"
) -> str:
    reason = result.reasons[0]
    if result.status == "trusted":
        return (
            "it is as good as a rater"
            if report.standard == "alt_test"
            else _describe_agreement(criterion, result)
        )
    if reason.cause in (*_RATER_CAUSES, "below_bar") and _is_as_good_as_disagreeing_raters(
        report, criterion, result
    ):
        return (
            f"{_REASON_PHRASES['raters_below_bar']}, though the alt-test finds {subject} as good as they are"
        )
    if reason.cause == "raters_disagree":
        return f"{_REASON_PHRASES[reason.cause]}, so fix the rubric first"
    if reason.cause == "outlier_rater":
        return f"the labels of {' and '.join(criterion.humans.outlier_raters)} are far from the other raters'"
    if reason.cause == "unknown_selection" and result.agreement.value is not None:
        return f"{_describe_agreement(criterion, result, subject)}, but it is not known how they were chosen"
    if result.more_labels and reason.advice.startswith(("label about", "import and label about")):
        return f"it needs about {format_count(result.more_labels, 'more labelled trace')}"
    if reason.cause in ("below_bar", "offset", "low_recall"):
        return _describe_main_weakness(criterion, result)
    return _REASON_PHRASES.get(reason.cause, "the evidence is not enough")


def _describe_agreement(criterion: CriterionReport, result: JudgeReport, subject: str = "it") -> str:
    """Describe agreement in plain words. On a graded scale, exact matches would understate it."""
    raters = list(criterion.humans.raters)
    rater_text = f"{raters[0]}, the only rater," if len(raters) == 1 else "the raters"
    is_selection_unknown = criterion.basis.selection == "unknown"
    traces = f"these {result.scored:,} traces" if is_selection_unknown else "traces"
    if result.mean_error and result.mean_error.value is not None:
        scope = f"on {traces}" if is_selection_unknown else "on average"
        return f"{subject} is {result.mean_error.value:.2f} steps from {rater_text} {scope}"
    return f"{subject} agrees with {rater_text} on {format_rate(result.agreement.value or 0)} of {traces}"


def _describe_main_weakness(criterion: CriterionReport, result: JudgeReport) -> str:
    """Describe the judge's main weakness. Raw agreement alone would overrate a judge that always passes."""
    agreement = result.agreement.value
    if agreement is None or result.failed > result.scored * (1 - agreement):
        return f"it gave no usable verdict on {result.failed:,} of {result.failed + result.scored:,} traces"
    recall, false_positive_rate = (
        rate.value if rate else None for rate in (result.catch_rate, result.false_alarm_rate)
    )
    if recall is not None and false_positive_rate is not None:
        if 1 - recall >= false_positive_rate:
            failures = "the failures among them" if result.cascade else "real failures"
            return f"it misses {format_rate(1 - recall)} of {failures}"
        return f"it fails {format_rate(false_positive_rate)} of good answers"
    offset = result.mean_offset.value if result.mean_offset else None
    if offset and any(reason.cause == "offset" for reason in result.reasons):
        step_count = abs(offset) * (len(criterion.values) - 1)
        return f"it scores {step_count:.2f} steps too {'high' if offset > 0 else 'low'} on average"
    if agreement >= 0.5 and (result.kappa.value or 0) < _NEAR_CHANCE_KAPPA:
        return "it does little better than guessing"
    if criterion.traits.is_graded:
        return _describe_agreement(criterion, result) + _describe_error_direction(result.confusion)
    return f"it differs from the raters on {format_rate(1 - agreement)} of traces"


def _describe_error_direction(confusion_matrix: Sequence[Sequence[float]]) -> str:
    too_low_count = sum(sum(row[:gold_code]) for gold_code, row in enumerate(confusion_matrix))
    too_high_count = sum(sum(row[gold_code + 1 :]) for gold_code, row in enumerate(confusion_matrix))
    if too_low_count > 3 * too_high_count:
        return ", mostly too low"
    return ", mostly too high" if too_high_count > 3 * too_low_count else ""


def _build_rater_status_line(criterion_name: str, criterion: CriterionReport, min_kappa: float) -> StatusLine:
    """Build the status line of a criterion that has no judge."""
    rater_agreement, subject = criterion.humans, StyledText(criterion_name, "strong")
    if rater_agreement.agreement.value is None:
        reason = (
            "no trace has labels from two raters"
            if criterion.basis.labelled
            else "no blind label of a sampled trace exists yet"
            if criterion.basis.hand_picked or criterion.basis.not_blind
            else _REASON_PHRASES["no_labels"]
        )
        return Badge("no_judge"), ("There is nothing to compare on ", subject, f": {reason}.")
    alpha = rater_agreement.krippendorff_alpha
    if rater_agreement.is_limited_by_outliers(min_kappa):
        status, explanation = (
            "inconclusive",
            f"enough only without {' and '.join(rater_agreement.outlier_raters)}",
        )
    elif rater_agreement.unclear:
        status, explanation = "rubric_unclear", "too little beyond chance, so fix the rubric first"
    elif alpha.low is None:
        status, explanation = "inconclusive", "with one answer throughout, that tests nothing"
    elif alpha.low >= min_kappa:
        status, explanation = "raters_agree", "enough to measure a judge against"
    else:
        status, explanation = "inconclusive", "it takes more labels to tell whether that is enough"
    agreement_text = (
        f"the raters' agreement is {alpha.value:.2f}, where 1 is perfect"
        if criterion.traits.is_graded and alpha.value is not None
        else f"raters agree {format_rate(rater_agreement.agreement.value)} of the time"
    )
    return Badge(status), ("On ", subject, f", {agreement_text}: {explanation}.")
