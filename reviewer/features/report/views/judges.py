"""Document blocks for judges: trust reasons, metrics, slices, costs, and probe and drift sections."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

from reviewer.core.estimate import AltTestResult
from reviewer.core.text import format_count
from reviewer.core.verdict import IMPORTED_FINGERPRINT, format_dollars
from reviewer.features.report.formatting import format_rate
from reviewer.features.report.views.raters import format_rate_estimate, render_estimate_metric
from reviewer.render.document import (
    Badge,
    Block,
    ConfusionMatrixBlock,
    FormattedEstimate,
    IntervalPlot,
    Line,
    Metric,
    MetricList,
    Paragraph,
    Section,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    format_number,
    parse_inline_code,
)
from reviewer.stats.alt_test import has_passed_alt_test
lazy from reviewer.features.project.judge_versions import CurrentJudge
lazy from reviewer.features.report.models import (
    BiasEstimate,
    CriterionReport,
    JudgeDetail,
    JudgeReport,
    JudgeSupplement,
    ProjectReport,
    SliceMetrics,
    TrustStatus,
)
lazy from reviewer.features.report.timeline import ProjectTimeline
lazy from reviewer.features.report.views.ranking import (
    build_kappa_axis,
    get_kappa_title,
    get_threshold_style,
    make_status_badge,
)
lazy from reviewer.features.report.views.timeline import render_timeline
lazy from reviewer.features.stability.models import CriterionProbeResults
lazy from reviewer.features.stability.views import render_criterion_probe_results
lazy from reviewer.stats.kappa import MIN_SHARED_TRACE_COUNT

_BIAS_DESCRIPTIONS = {
    "length": ("Length", "longer answers", "shorter answers"),
    "position": ("Position", "the first answer", "the second answer"),
    "family": ("Model family", "its own family", "other families"),
}
MAX_DISPLAYED_SLICE_COUNT = 12
_MAX_PRINTED_MATRIX_SIZE = 12
_UNWEIGHTED_MATRIX_NOTE = "These are plain counts. The metrics are weighted to match the pool."
_MAX_EXPANDED_PROBE_SECTION_COUNT = 2


def render_judge_heading(judge_name: str, result: JudgeReport) -> Line:
    heading = (judge_name, "  ", make_status_badge(result))
    return (*heading, " ", Badge("warning")) if result.flags and result.status != "trusted" else heading


def render_judge_overview(criterion: CriterionReport, result: JudgeReport) -> list[Block]:
    """Render the trust reasons and, if the judge has scored traces, its key metrics and confusion matrix.

    It suggests no command, since the report has one next step.
    """
    blocks: list[Block] = [render_trust_reasons(result, include_commands=False)]
    if result.scored:
        blocks.append(render_key_metrics(criterion, result))
        if len(criterion.values) <= _MAX_PRINTED_MATRIX_SIZE:
            blocks.append(render_confusion_matrix(criterion, result))
            if criterion.basis.weighted:
                blocks.append(Paragraph(_UNWEIGHTED_MATRIX_NOTE, "muted"))
    return blocks


def render_trust_reasons(result: JudgeReport, *, include_commands: bool = True) -> Paragraph:
    """Render the reasons for the trust status, then each distinct suggested command, then any warnings."""
    # The criterion's notes already report unsampled traces.
    reasons = [reason for reason in result.reasons if reason.cause != "unsampled"]
    parts = [*parse_inline_code(" ".join(reason.text for reason in reasons))]
    actions = dict.fromkeys(reason.action for reason in reasons if reason.action and include_commands)
    for index, action in enumerate(actions):
        parts += [" and " if index else " Run ", StyledText(str(action), "code")]
    warnings = "".join(f" Warning: {flag.text}" for flag in result.flags)
    return Paragraph((*parts, *parse_inline_code(("." if actions else "") + warnings)))


def render_confusion_matrix(criterion: CriterionReport, result: JudgeReport) -> ConfusionMatrixBlock:
    return ConfusionMatrixBlock("raters", "judge", criterion.values, result.confusion)


def render_key_metrics(criterion: CriterionReport, result: JudgeReport) -> MetricList:
    return MetricList(
        [
            *_render_gold_agreement_metrics(criterion, result),
            *_render_rater_comparison_metrics(criterion, result),
            *_render_pass_rate_metric(result),
        ]
    )


def _render_gold_agreement_metrics(criterion: CriterionReport, result: JudgeReport) -> Iterator[Metric]:
    yield render_estimate_metric(
        get_kappa_title(criterion), result.kappa, f"over {format_count(result.scored, 'scored trace')}"
    )
    if result.failed or result.missing:
        unscored_counts = [
            f"{count:,} {kind}"
            for count, kind in ((result.failed, "failed"), (result.missing, "missing"))
            if count
        ]
        yield render_estimate_metric(
            "Strict kappa", result.strict_kappa, f"{' and '.join(unscored_counts)} counted as wrong"
        )
    if result.kappa_without_outliers:
        names = ", ".join(criterion.humans.outlier_raters)
        yield render_estimate_metric(f"Without {names}", result.kappa_without_outliers, "the same kappa")
    if result.mean_error and result.mean_offset:
        yield render_estimate_metric("Mean error", result.mean_error, "in steps of the scale")
        yield render_estimate_metric("Mean offset", result.mean_offset, "of the range; + is too high", "+.1%")
    else:
        yield render_estimate_metric("Agreement", result.agreement, "same value as the raters", ".0%")
    yield from render_error_rates(result)


def render_error_rates(result: JudgeReport) -> Iterator[Metric]:
    """Yield recall and the false-positive rate of a binary criterion. Failure is the positive class."""
    if result.catch_rate and result.false_alarm_rate:
        yield render_estimate_metric(
            "Recall of failures", result.catch_rate, "of real failures are caught", ".0%"
        )
        yield render_estimate_metric(
            "False-positive rate", result.false_alarm_rate, "of real passes are flagged", ".0%"
        )


def _render_rater_comparison_metrics(criterion: CriterionReport, result: JudgeReport) -> Iterator[Metric]:
    rater_kappas = sorted(
        kappa.value
        for rater, kappa in result.raters.items()
        if kappa.value is not None and criterion.humans.raters[rater] >= MIN_SHARED_TRACE_COUNT
    )
    if len(rater_kappas) > 1 and not result.detail:
        yield Metric(
            "With each rater",
            " to ".join(dict.fromkeys(map(format_number, (rater_kappas[0], rater_kappas[-1])))),
            "the same kappa, one at a time",
        )
    if criterion.humans.overlap:
        yield render_estimate_metric("Fleiss' kappa with it", result.fleiss_kappa, "as one more rater")
        outliers = ", ".join(criterion.humans.outlier_raters)
        description = f"raised by {outliers}" if outliers else "0 is as good as a rater"
        yield render_estimate_metric("Gap to inter-rater kappa", result.ceiling_gap, description, "+.2f")
        yield _render_alt_test(result.alt_test, result.status)


def _render_alt_test(result: AltTestResult, status: TrustStatus) -> Metric:
    if result.winning_rate is None:
        return Metric("Alt-test", StyledText("undefined", "muted"), result.reason)
    outcome = StyledText("passed", "good") if has_passed_alt_test(result) else StyledText("failed", "bad")
    win_count = round(result.winning_rate * result.raters)
    is_overruled = bool(has_passed_alt_test(result)) != (status == "trusted")
    suffix = "; not decisive" if is_overruled else ""
    return Metric("Alt-test", outcome, f"can replace {win_count} of {result.raters} raters{suffix}")


def _render_pass_rate_metric(result: JudgeReport) -> Iterator[Metric]:
    if result.pass_rate and result.pass_rate.value is not None:
        description = (
            "from the labels"
            if result.raw_pass_rate is None
            else f"the judge says {format_rate(result.raw_pass_rate)}"
        )
        population = "sampled pool; " if result.unsampled else ""
        yield render_estimate_metric("True pass rate", result.pass_rate, population + description, ".0%")


def render_additional_metrics(
    criterion: CriterionReport, result: JudgeReport, detail: JudgeDetail
) -> MetricList:
    """Render the metrics that only the detailed report shows."""
    metrics = [render_estimate_metric("Gwet's AC1", result.ac1, "informational")]
    if result.kappa_floor is not None:
        description = (
            f"of kappa, at 99%, for the best of {result.judges_scored:,}"
            if result.judges_scored > 1
            else "of kappa, at 99%"
        )
        metrics.append(Metric("Lower bound", format_number(result.kappa_floor), description))
    metrics += [
        Metric(f"Lower bound, {value}", format_rate(lower_bound), "of its recall, one-sided 95%")
        for value, lower_bound in result.recall_floors.items()
    ]
    if criterion.humans.overlap:
        metrics.append(
            render_estimate_metric("Inter-rater kappa", result.ceiling, "weighted mean over pairs")
        )
    if (advantage := result.alt_test.advantage_probability) is not None:
        metrics.append(Metric("Advantage", f"{advantage:.0%}", "of traces, as good as a rater"))
    if detail.spearman and detail.leniency:
        metrics += [
            render_estimate_metric("Spearman", detail.spearman, "ranks traces as raters do"),
            render_estimate_metric("Exact matches", result.agreement, "same value as the raters", ".0%"),
            render_estimate_metric("Leniency", detail.leniency, "steps above the raters", "+.2f"),
        ]
    return MetricList(metrics + [_render_bias_metric(bias) for bias in detail.biases])


def _render_bias_metric(bias: BiasEstimate) -> Metric:
    label, favoured_if_positive, favoured_if_negative = _BIAS_DESCRIPTIONS[bias.kind]
    favoured = favoured_if_positive if (bias.effect.value or 0) > 0 else favoured_if_negative
    return render_estimate_metric(
        f"{label} bias", bias.effect, f"favours {favoured}" if bias.clear else "none seen", "+.2f"
    )


def render_class_metrics_table(detail: JudgeDetail) -> TableBlock:
    rows = [
        (value, format_rate_estimate(metrics.precision), format_rate_estimate(metrics.recall))
        for value, metrics in detail.by_value.items()
    ]
    caption = "Precision: raters agree when the judge says it. Recall: the judge agrees when raters say it."
    return TableBlock((TableColumn("Value"), TableColumn("Precision"), TableColumn("Recall")), rows, caption)


def render_per_rater_kappa_table(
    criterion: CriterionReport, result: JudgeReport, min_kappa: float
) -> TableBlock:
    axis = build_kappa_axis(result.raters.values(), min_kappa, result.ceiling.value)
    rows = [
        (rater, FormattedEstimate(kappa), IntervalPlot(kappa, get_threshold_style(kappa, min_kappa)))
        for rater, kappa in result.raters.items()
    ]
    return TableBlock(
        (TableColumn("Against"), TableColumn(get_kappa_title(criterion)), TableColumn("", axis=axis)), rows
    )


def render_slices_table(
    slices: Sequence[SliceMetrics], min_kappa: float, max_row_count: int | None = None
) -> TableBlock:
    """Render the first `max_row_count` of `slices`, or all of them if it is None."""
    visible_slices = slices[:max_row_count]
    has_pass_rates = any(metrics.pass_rate for metrics in visible_slices)
    has_unsampled = any(metrics.unsampled for metrics in visible_slices)
    visibility_by_column = {
        TableColumn("Slice"): True,
        TableColumn("Traces", is_numeric=True): True,
        TableColumn("Kappa"): True,
        TableColumn("True pass rate"): has_pass_rates,
        TableColumn("Judge's", is_numeric=True): has_pass_rates,
        TableColumn("Unsampled", is_numeric=True): has_unsampled,
    }
    columns = list(compress(visibility_by_column, visibility_by_column.values()))
    rows = [
        list(compress(_render_slice_row(metrics), visibility_by_column.values()))
        for metrics in visible_slices
    ]
    columns.insert(
        3, TableColumn("", axis=build_kappa_axis((metrics.kappa for metrics in visible_slices), min_kappa))
    )
    for row, metrics in zip(rows, visible_slices, strict=True):
        row.insert(3, IntervalPlot(metrics.kappa, get_threshold_style(metrics.kappa, min_kappa)))
    caption = "Worst first, with failed verdicts counted as wrong."
    if any(metrics.weak for metrics in visible_slices):
        caption += " ! is clearly below the threshold."
    if has_unsampled:
        caption += " Unsampled: traces that no label represents"
        caption += ", with the judge's uncorrected pass rate." if has_pass_rates else "."
    if len(visible_slices) < len(slices):
        caption += f" {len(visible_slices)} of {len(slices):,} are shown; --by KEY lists all of one key."
    return TableBlock(columns, rows, caption)


def _render_slice_row(metrics: SliceMetrics) -> tuple[TableCell, ...]:
    unsampled_text = ""
    if unsampled := metrics.unsampled:
        rate_text = "" if unsampled.raw_pass_rate is None else f"{format_rate(unsampled.raw_pass_rate)} of "
        unsampled_text = f"{rate_text}{unsampled.scored if rate_text else unsampled.traces:,}"
    return (
        (
            StyledText(f"{metrics.key} ", "muted"),
            metrics.value,
            StyledText(" !" if metrics.weak else "", "warn"),
        ),
        f"{metrics.traces:,}",
        FormattedEstimate(metrics.kappa) if metrics.traces else StyledText("no labels", "muted"),
        format_rate_estimate(metrics.pass_rate) if metrics.pass_rate and metrics.traces else "",
        "" if metrics.raw_pass_rate is None else format_rate(metrics.raw_pass_rate),
        unsampled_text,
    )


def format_judge_provenance(result: JudgeReport) -> Line:
    """Describe the judge's model, version and use of the test split. The result may be empty."""
    sentences = []
    if result.model:
        sentences.append(f"Model {result.model}.")
    if result.fingerprint not in ("", IMPORTED_FINGERPRINT):
        sentences.append(f"Version {result.fingerprint}.")
    if result.scored_on == "test":
        sentences.append("Scored on the test split only, since it was made after the dev split was viewed.")
    if result.looks_at_test:
        sentences.append(f"{format_count(result.looks_at_test, 'evaluation')} on the test split so far.")
    return " ".join(sentences)


def render_family_warnings(project_report: ProjectReport) -> list[Block]:
    """Render a warning for each model family that both a judge and an evaluated model belong to."""
    judges_by_family: dict[str, dict[str, None]] = defaultdict(dict)
    for supplements in project_report.context.values():
        for judge, supplement in supplements.items():
            for family in supplement.shared_families:
                judges_by_family[family][judge] = None
    return [
        Paragraph(
            f"The judge and the evaluated model are of the same model family, {family}: {', '.join(judges)}."
            " Judges tend to favour their own family's answers, so compare with one from another.",
            "warn",
        )
        for family, judges in judges_by_family.items()
    ]


def render_judge_costs(project_report: ProjectReport, criterion_name: str) -> list[Block]:
    """Render a table of agreement and cost, or nothing if no judge is a cascade or has a nonzero cost."""
    supplements = project_report.context.get(criterion_name, {})
    if not any(
        supplement.cost or supplement.share_escalated is not None for supplement in supplements.values()
    ):
        return []
    has_cascade = any(supplement.share_escalated is not None for supplement in supplements.values())
    titles = ["Escalated", "Cost", "Per 1,000"] if has_cascade else ["Cost", "Per 1,000"]
    numeric_columns = (TableColumn(title, is_numeric=True) for title in titles)
    criterion = project_report.report.criteria[criterion_name]
    rows = [
        _render_cost_row(judge, result, supplements[judge], has_cascade)
        for judge, result in criterion.judges.items()
    ]
    agreement_title = get_kappa_title(criterion) if criterion.traits.is_graded else "Agreement"
    return [TableBlock((TableColumn("Judge"), TableColumn(agreement_title), *numeric_columns), rows)]


def _render_cost_row(
    judge_name: str, result: JudgeReport, supplement: JudgeSupplement, show_escalation: bool
) -> tuple[TableCell, ...]:
    escalated_text = "–" if supplement.share_escalated is None else f"{supplement.share_escalated:.0%}"
    return (
        judge_name,
        FormattedEstimate(result.kappa) if result.mean_error else format_rate_estimate(result.agreement),
        *([escalated_text] if show_escalation else []),
        format_dollars(supplement.cost),
        format_dollars(supplement.cost_per_verdict and 1000 * supplement.cost_per_verdict),
    )


def render_stability_sections(
    probe_results: Sequence[tuple[CurrentJudge, CriterionProbeResults]],
    max_flip_rate: float,
    timeline: ProjectTimeline,
) -> list[Block]:
    """Render the probe and timeline sections that end the HTML report.

    They contain no trace content, so the page can be shared with anyone.
    """
    is_collapsed = len(probe_results) > _MAX_EXPANDED_PROBE_SECTION_COUNT
    probe_sections = [
        Section(
            (
                f"{current_judge.judge} on {current_judge.criterion}  ",
                *([Badge(criterion_results.evidence.outcome)] if is_collapsed else []),
            ),
            render_criterion_probe_results(criterion_results, max_flip_rate),
            is_collapsed=is_collapsed,
        )
        for current_judge, criterion_results in probe_results
    ]
    probes_section = Section(
        "Probes", probe_sections, "Does a verdict change when only the wording of a trace does?"
    )
    timeline_section = Section("Over time", render_timeline(timeline))
    return [probes_section, timeline_section] if probe_sections else [timeline_section]
