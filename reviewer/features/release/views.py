"""Render scorecards, system comparisons and signal reports as document blocks."""

from collections.abc import Callable, Iterator, Sequence

from reviewer.core.estimate import Estimate
from reviewer.core.text import format_count
from reviewer.core.verdict import format_dollars
from reviewer.render.document import (
    RATE_AXIS,
    Badge,
    Block,
    FormattedEstimate,
    IntervalPlot,
    Line,
    Metric,
    MetricList,
    Paragraph,
    PreformattedText,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    format_number,
    parse_inline_code,
)
lazy from reviewer.features.gate.assessment import JudgeAuthority
lazy from reviewer.features.release.models import (
    AgentUsage,
    CriterionComparison,
    CriterionScore,
    LabelledComparison,
    Regression,
    Scorecard,
    SystemComparison,
)
lazy from reviewer.features.release.signals import UNDATED_PERIOD, SignalReport

_EXCERPT_CHARACTERS_PER_END = 2000  # of a long transcript in a terminal
_MAX_REGRESSION_ROW_COUNT = 50
_HEADLINES_BY_STATUS = {
    "blocked": "{candidate} may not replace {baseline}.",
    "inconclusive": "It is undecided whether {candidate} may replace {baseline}.",
    "passed": "{candidate} may replace {baseline}.",
}
_NO_SIGNALS_MESSAGE = (
    "No trace has a negative signal. Signals are read from metadata such as"
    ' `"thumbs": "down"`, `"retry": true` or `"signals": ["rephrase", "abandon", "escalate"]`.'
)


def _format_duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


_USAGE_FIELD_FORMATS: dict[str, tuple[str, Callable[[float], str]]] = {
    "steps": ("Tool calls", "{:,.1f}".format),
    "input_tokens": ("Input tokens", "{:,.0f}".format),
    "output_tokens": ("Output tokens", "{:,.0f}".format),
    "cost": ("Cost", format_dollars),
    "latency_p50": ("Latency p50", _format_duration),
    "latency_p95": ("Latency p95", _format_duration),
}


def render_scorecard(scorecard: Scorecard) -> list[Block]:
    """Render a summary line, a section per criterion, and the usage table."""
    summary = (
        f"{format_count(scorecard.attempts, 'attempt')} at {format_count(scorecard.tasks, 'task')},"
        f" judged by {scorecard.judge}."
    )
    crash_note = (
        f" {format_count(scorecard.crashes, 'crash', 'crashes')}, counted as failing."
        if scorecard.crashes
        else ""
    )
    return [
        Paragraph((StyledText(f"{scorecard.system}: ", "strong"), summary + crash_note)),
        *(
            Section(name, list(_render_criterion_score(score, scorecard.by)))
            for name, score in scorecard.criteria.items()
        ),
        _render_agent_usage({scorecard.system: scorecard.usage}),
    ]


def _render_criterion_score(score: CriterionScore, slice_key: str) -> Iterator[Block]:
    metrics = [
        Metric(
            "Success rate",
            FormattedEstimate(score.success_rate, ".0%"),
            "by the judge; each task counts once",
        )
    ]
    if corrected_rate := score.corrected_success_rate:
        description = (
            corrected_rate.reason
            or f"for the judge's errors on {format_count(score.labelled, 'labelled trace')}"
        )
        metrics.append(Metric("Corrected", FormattedEstimate(corrected_rate, ".0%"), description))
    if score.cost_per_success is not None:
        metrics.append(
            Metric("Cost per success", format_dollars(score.cost_per_success), "failed attempts included")
        )
    yield MetricList(metrics)
    yield _render_judge_authority(score.judge)
    if score.unscored:
        unscored_attempts = format_count(score.unscored, "attempt")
        yield Paragraph(
            f"These metrics exclude {unscored_attempts} with a failed or missing verdict.", "warn"
        )
    if len(score.pass_at_k) > 1:
        yield TableBlock(
            [TableColumn("k", is_numeric=True), TableColumn("pass@k"), TableColumn("pass^k")],
            [
                (str(k), FormattedEstimate(pass_at_k, ".0%"), FormattedEstimate(score.pass_all_k[k], ".0%"))
                for k, pass_at_k in score.pass_at_k.items()
            ],
            "Of k attempts at a task, pass@k is the probability that any passes, and pass^k that all do.",
        )
    if score.slices:
        slice_prefix = () if slice_key == "slice" else (StyledText(f"{slice_key} ", "muted"),)
        yield TableBlock(
            [
                TableColumn("Slice"),
                TableColumn("Tasks", is_numeric=True),
                *_build_rate_columns("Success rate"),
            ],
            [
                ((*slice_prefix, name), f"{slice_rate.tasks:,}", *_render_rate_cells(slice_rate.success_rate))
                for name, slice_rate in score.slices.items()
            ],
        )


def render_system_comparison(
    comparison: SystemComparison, max_transcript_count: int | None = None
) -> list[Block]:
    """Render the release status, a section per criterion, and the usage table.

    `max_transcript_count` limits the regression transcripts per criterion. None shows all, untruncated.
    Under a limit, no regression is shown while labels are due, since it would unblind a reader who rates.
    """
    shows_regressions = max_transcript_count is None or not comparison.command
    headline = _HEADLINES_BY_STATUS[comparison.status].format(
        baseline=comparison.baseline, candidate=comparison.candidate
    )
    return [
        StatusList([(Badge(comparison.status), StyledText(headline, "strong"))]),
        *(
            Section(
                (f"{name}  ", Badge(result.status)),
                [
                    *_render_criterion_comparison(comparison, result),
                    *(
                        _render_regressions(result.regressions, max_transcript_count)
                        if shows_regressions
                        else _render_withheld_regressions(result.regressions)
                    ),
                ],
            )
            for name, result in comparison.criteria.items()
        ),
        _render_agent_usage(comparison.usage),
    ]


def _render_criterion_comparison(
    comparison: SystemComparison, result: CriterionComparison
) -> Iterator[Block]:
    primary_reason, *other_reasons = result.reasons
    yield Paragraph(
        parse_inline_code(primary_reason) if primary_reason == result.judge.text else primary_reason,
        Badge(result.status).style,
    )
    yield from (Paragraph(reason) for reason in other_reasons if reason != result.judge.text)
    if result.judge.text != primary_reason:
        yield _render_judge_authority(result.judge)
    yield TableBlock(
        [TableColumn("System"), *_build_rate_columns("Score by the judge")],
        [
            (comparison.baseline, *_render_rate_cells(result.before)),
            (comparison.candidate, *_render_rate_cells(result.after)),
        ],
    )
    test_summary = result.difference.reason or f"{result.test}, p = {result.p_value:.2g}"
    change_summary = f"{len(result.regressed):,} worse, {len(result.improved):,} better"
    yield MetricList(
        [
            *_render_labelled_differences(result.labelled),
            Metric("Difference by the judge", FormattedEstimate(result.difference, "+.0%"), test_summary),
            Metric("Tasks", f"{result.tasks:,}", change_summary),
        ]
    )


def _render_labelled_differences(labelled: LabelledComparison) -> Iterator[Metric]:
    if labelled.difference.value is not None:
        description = f"{format_count(labelled.pairs, 'random pair')}; must lie above {-labelled.margin:.1%}"
        yield Metric("Difference by labels", FormattedEstimate(labelled.difference, "+.1%"), description)
    if labelled.available_pairs > labelled.pairs and labelled.available_difference.value is not None:
        description = f"{format_count(labelled.available_pairs, 'pair')} of any origin; can only block"
        yield Metric(
            "Difference by all labels", FormattedEstimate(labelled.available_difference, "+.1%"), description
        )
    is_decided_by_pairs = labelled.excludes_margin or (labelled.difference.high or 0) < 0
    if labelled.unpaired_difference.value is not None and not is_decided_by_pairs:
        estimate = FormattedEstimate(labelled.unpaired_difference, "+.1%")
        yield Metric("Difference, corrected", estimate, "by each system's random labels; can only block")


def list_displayed_regressions(comparison: SystemComparison, max_transcript_count: int) -> list[Regression]:
    """Return the regressions whose transcripts `render_system_comparison` shows, on all criteria."""
    return [
        regression
        for result in comparison.criteria.values()
        for regression in _sort_regressions(result.regressions)[:max_transcript_count]
        if not comparison.command
    ]


def _sort_regressions(regressions: Sequence[Regression]) -> list[Regression]:
    return sorted(
        regressions, key=lambda regression: (not regression.critical, regression.after - regression.before)
    )


def _render_regressions(
    regressions: Sequence[Regression], max_transcript_count: int | None
) -> Iterator[Block]:
    sorted_regressions = _sort_regressions(regressions)
    listed_regressions = (
        sorted_regressions if max_transcript_count is None else sorted_regressions[:_MAX_REGRESSION_ROW_COUNT]
    )
    if listed_regressions:
        yield _render_regression_table(listed_regressions)
    yield from (
        _render_regression_transcript(regression, show_full_transcript=max_transcript_count is None)
        for regression in listed_regressions[:max_transcript_count]
    )
    if max_transcript_count is not None and len(regressions) > max_transcript_count:
        yield Paragraph(
            parse_inline_code(f"`compare --html FILE` has all {len(regressions):,} traces."), "muted"
        )


def _render_withheld_regressions(regressions: Sequence[Regression]) -> Iterator[Block]:
    if regressions:
        note = "To keep labelling blind, regressed tasks are hidden. `compare --html FILE` has them."
        yield Paragraph(parse_inline_code(note), "muted")


def _render_regression_table(regressions: Sequence[Regression]) -> TableBlock:
    columns = [
        TableColumn("Regressed task"),
        TableColumn("Before", is_numeric=True),
        TableColumn("After", is_numeric=True),
        TableColumn("Reason"),
    ]
    return TableBlock(
        columns,
        [
            (
                (regression.task, StyledText(" critical" if regression.critical else "", "bad")),
                f"{regression.before:.0%}",
                f"{regression.after:.0%}",
                regression.reason,
            )
            for regression in regressions
        ],
    )


def _render_regression_transcript(regression: Regression, show_full_transcript: bool) -> Block:
    text = regression.transcript if show_full_transcript else _truncate_middle(regression.transcript)
    return Section(regression.task, [PreformattedText(text)], f"trace {regression.trace}", is_collapsed=True)


def _truncate_middle(text: str) -> Line:
    omitted_count = len(text) - 2 * _EXCERPT_CHARACTERS_PER_END
    if omitted_count < _EXCERPT_CHARACTERS_PER_END:
        return text
    placeholder = StyledText(
        f"\n… {omitted_count:,} characters, which compare --html FILE shows …\n", "muted"
    )
    return text[:_EXCERPT_CHARACTERS_PER_END], placeholder, text[-_EXCERPT_CHARACTERS_PER_END:]


def _render_judge_authority(authority: JudgeAuthority) -> Block:
    return Paragraph(
        parse_inline_code(authority.text),
        "muted" if authority.kind in ("rules", "trusted") and not authority.assumed_calibrated else "warn",
    )


def _build_rate_columns(title: str) -> tuple[TableColumn, TableColumn]:
    return TableColumn(title), TableColumn("", axis=RATE_AXIS)


def _render_rate_cells(rate: Estimate) -> tuple[TableCell, TableCell]:
    return FormattedEstimate(rate, ".0%"), IntervalPlot(rate)


def _render_agent_usage(usage_by_system: dict[str, AgentUsage]) -> Block:
    is_comparison = len(usage_by_system) > 1
    rows = []
    for field, (title, format_value) in _USAGE_FIELD_FORMATS.items():
        values = [getattr(usage, field) for usage in usage_by_system.values()]
        if field == "cost" or any(value is not None for value in values):
            cells = ["unknown" if value is None else format_value(value) for value in values]
            rows.append([title, *cells, *([_format_relative_change(*values)] if is_comparison else [])])
    titles = [*usage_by_system, "Change"] if is_comparison else [*usage_by_system]
    columns = [TableColumn("Per attempt"), *(TableColumn(title, is_numeric=True) for title in titles)]
    return Section("Cost and latency", [TableBlock(columns, rows)])


def _format_relative_change(before: float | None, after: float | None) -> str:
    return format_number(after / before - 1, "+.0%") if before and after is not None else ""


def render_signal_report(report: SignalReport) -> list[Block]:
    """Render the overall rate of negative signals, and a table of rates by period."""
    overall = report.overall
    if not overall.unhappy:
        return [Paragraph(parse_inline_code(_NO_SIGNALS_MESSAGE))]
    conversations = format_count(overall.conversations, "conversation")
    headline = f"{overall.unhappy:,} of {conversations} had a negative signal: "
    signal_breakdown = ", ".join(
        f"{name.replace('_', ' ')} {count:,}" for name, count in overall.signals.items() if count
    )
    columns = [
        TableColumn({"week": "Week of"}.get(report.by, report.by.capitalize())),
        TableColumn("Conversations", is_numeric=True),
        TableColumn("Negative"),
        TableColumn("", axis=RATE_AXIS),
    ]
    rows = [
        (
            period,
            f"{counts.conversations:,}",
            FormattedEstimate(counts.share, ".0%"),
            IntervalPlot(counts.share),
        )
        for period, counts in report.periods.items()
    ]
    caption = (
        "Undated conversations have no `time`, such as 2026-03-31, in their metadata."
        if UNDATED_PERIOD in report.periods
        else ""
    )
    return [
        Paragraph((headline, FormattedEstimate(overall.share, ".0%"))),
        Paragraph(f"By signal: {signal_breakdown}.", "muted"),
        TableBlock(columns, rows, caption),
    ]
