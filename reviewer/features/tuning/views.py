"""Render tuning results, rubric diffs and version history as document blocks."""

from collections.abc import Iterator, Sequence

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.verdict import format_dollars
from reviewer.features.report.cascades import describe_cascade_errors
from reviewer.features.tuning.models import (
    CriterionTuning,
    ErrorCluster,
    HoldoutComparison,
    RaterDisagreementAnalysis,
    RestoreResult,
    TunedVersion,
    TuningResult,
)
from reviewer.render.document import (
    Axis,
    Badge,
    Block,
    FormattedEstimate,
    Inline,
    IntervalPlot,
    Line,
    Metric,
    MetricList,
    Paragraph,
    PreformattedText,
    ReferenceLine,
    Section,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    TextStyle,
    format_number,
    parse_inline_code,
)

_DIFF_STYLES: dict[str, TextStyle] = {"+": "good", "-": "bad", "@": "muted"}


def render_tuning_result(result: TuningResult) -> list[Block]:
    """Render the whole result with the summary last, where it stays visible in a terminal."""
    return [*render_search_details(result), *render_rubric_changes(result), *render_tuning_summary(result)]


def suggest_tuning_next_step(result: TuningResult) -> str:
    """Return the text that follows "Next:" after a tuning run."""
    if result.diff and not result.accepted:
        return f"`{NextAction('tune', result.judge, '--accept')}`, or do nothing to reject it."
    if any(tuning.is_acceptable for tuning in result.criteria.values()):
        return f"`{NextAction('report')}` says whether {result.target} can be trusted."
    return f"label more traces with `{NextAction('sample')}`, or try another judge."


def render_tuning_summary(result: TuningResult) -> list[Block]:
    """Render each criterion's kappa on the test split, followed by any warnings."""
    return [_render_summary_table(result), *_render_warnings(result)]


def render_search_details(result: TuningResult) -> list[Block]:
    """Render a section per criterion with its candidates and error clusters."""
    return [
        Section(name, list(_render_criterion_details(tuning))) for name, tuning in result.criteria.items()
    ]


def _render_summary_table(result: TuningResult) -> TableBlock:
    absolute_bounds = (
        abs(bound or 0)
        for tuning in result.criteria.values()
        for bound in (tuning.difference.low, tuning.difference.high)
    )
    axis_limit = max(0.1, round(max(absolute_bounds) + 0.05, 1))
    columns = (
        TableColumn("Criterion"),
        TableColumn("Test split"),
        TableColumn("Before", is_numeric=True),
        TableColumn("After", is_numeric=True),
        TableColumn("Difference"),
        TableColumn(
            "",
            axis=Axis(-axis_limit, axis_limit, [ReferenceLine("no change", 0)], "+.1f", 2),
            min_terminal_width=100,
        ),
    )
    rows = [
        (
            name,
            Badge(tuning.outcome),
            FormattedEstimate(tuning.before).value,
            FormattedEstimate(tuning.after).value,
            *render_unified_difference_cells(tuning),
        )
        for name, tuning in result.criteria.items()
    ]
    caption = "Kappa on the held-out test split. Failed verdicts count as wrong."
    return TableBlock(columns, rows, caption)


def render_unified_difference_cells(result: CriterionTuning) -> tuple[TableCell, TableCell]:
    if not result.candidate:
        return StyledText("no candidate", "muted"), ""
    plot = IntervalPlot(result.difference, Badge(result.outcome).style)
    return FormattedEstimate(result.difference, "+.2f"), plot


def _render_warnings(result: TuningResult) -> Iterator[Block]:
    if result.note:
        yield Paragraph(parse_inline_code(result.note), "warn")
    for name, reason in result.left_out.items():
        yield Paragraph(parse_inline_code(f"{name} was skipped. {reason}"), "warn")
    for name, tuning in result.criteria.items():
        if tuning.cascade:
            share = FormattedEstimate(tuning.cascade.decided_share, ".0%")
            yield Paragraph(
                (
                    f"{name}: it decides ",
                    share,
                    f" of traces alone. {describe_cascade_errors(tuning.cascade)}",
                )
            )
        yield from (Paragraph(parse_inline_code(f"{name}: {note}"), "warn") for note in tuning.notes)
        if tuning.probes.worse:
            yield Paragraph(f"{name}: a probe got worse. {tuning.probes.summary}", "bad")
    if low_agreement_criteria := [name for name, tuning in result.criteria.items() if tuning.raters]:
        names = ", ".join(low_agreement_criteria)
        yield Paragraph(f"Inter-rater agreement is too low to trust any judge on {names}.", "warn")


def _render_criterion_details(result: CriterionTuning) -> Iterator[Block]:
    if result.candidate:
        yield MetricList(list(_render_candidate_metrics(result)))
    elif not result.notes:
        yield Paragraph("No candidate beat the judge on the dev split, so none was evaluated on test.")
    if len(result.tried) > 1:
        rows = [
            (
                candidate.description,
                format_number(candidate.dev_kappa),
                StyledText("chosen" if candidate.chosen else "", "accent"),
            )
            for candidate in result.tried
        ]
        title = f"Tried on {format_count(result.dev_traces, 'dev trace')}"
        yield TableBlock((TableColumn(title), TableColumn("Kappa", is_numeric=True), TableColumn("")), rows)
    if result.themes:
        yield _render_error_clusters("Judge disagreements", result.themes)
    if result.raters:
        yield from _render_rater_disagreement(result.raters)


def _render_candidate_metrics(result: CriterionTuning) -> Iterator[Metric]:
    test_usage = (
        f"{format_count(result.test_traces, 'trace')};"
        f" {format_count(result.looks_at_test, 'evaluation')} on the test split so far"
    )
    yield Metric("Kappa after", FormattedEstimate(result.after), test_usage)
    yield Metric(
        "Cost per trace", format_dollars(result.cost_after), f"before: {format_dollars(result.cost_before)}"
    )
    if result.hand_over:
        yield Metric(
            "Escalated to raters",
            f"{result.hand_over.share:.0%}",
            f"kappa on the rest: {FormattedEstimate(result.hand_over.kappa).text}",
        )
    status = (
        "not measured" if result.probes.worse is None else "worse" if result.probes.worse else "none worse"
    )
    yield Metric("Probes", status, result.probes.summary.removeprefix("Not measured: "))


def _render_error_clusters(title: str, clusters: Sequence[ErrorCluster]) -> TableBlock:
    rows = [
        (
            cluster.name,
            f"{len(cluster.traces):,}",
            cluster.confusion,
            next(iter(cluster.quotes), cluster.traces[0]),
        )
        for cluster in clusters
    ]
    if any(cluster.name != cluster.confusion for cluster in clusters):
        return TableBlock(
            (
                TableColumn(title),
                TableColumn("Traces", is_numeric=True),
                TableColumn("Mostly"),
                TableColumn("For example"),
            ),
            rows,
        )
    return TableBlock(
        (TableColumn(title), TableColumn("Traces", is_numeric=True), TableColumn("For example")),
        [(*row[:2], row[3]) for row in rows],
    )


def _render_rater_disagreement(analysis: RaterDisagreementAnalysis) -> Iterator[Block]:
    alpha = FormattedEstimate(analysis.alpha)
    yield Paragraph(("Inter-rater alpha is ", alpha, ", below min_kappa."), "warn")
    if analysis.themes:
        yield _render_error_clusters("Rater disagreements on dev", analysis.themes)
        yield PreformattedText(analysis.guidance, "Proposed for the raters' guidance (not applied)")


def render_rubric_changes(result: TuningResult) -> Iterator[Block]:
    """Render the diff of rubric.toml, and name the criteria that accepting skips."""
    if result.diff:
        yield render_unified_diff(
            result.diff, "Written to rubric.toml" if result.accepted else "Accepting would change rubric.toml"
        )
    elif any(tuning.is_acceptable for tuning in result.criteria.values()):
        yield Paragraph(f"rubric.toml already has this as {result.target}.")
    if regressed_criteria := [
        name for name, tuning in result.criteria.items() if tuning.candidate and not tuning.is_acceptable
    ]:
        names = ", ".join(regressed_criteria)
        yield Paragraph(f"The candidate did worse on {names}, so it will not be applied there.")


def render_unified_diff(diff: str, title: str) -> PreformattedText:
    """Render `diff`. If it covers one file, `title` replaces the file header."""
    lines = diff.split("\n")
    lines = lines if any(line.startswith("+++ ") for line in lines[2:]) else lines[2:]
    line_endings = ["\n"] * (len(lines) - 1) + [""]
    return PreformattedText(
        tuple(
            StyledText(line + line_ending, _DIFF_STYLES.get(line[:1], ""))
            for line, line_ending in zip(lines, line_endings, strict=False)
        ),
        title,
    )


def render_tuned_version(version: TunedVersion) -> Line:
    """Render a tuning history entry, with its test split comparison on each criterion."""
    heading = (
        StyledText(f"Entry {version.number}  {version.judge}", "strong"),
        StyledText(f"  {version.at[:10]}", "muted"),
    )
    origin = "as written by hand" if version.table else "not tuned"
    evidence_parts = [
        part
        for name, comparison in version.evidence.items()
        for part in ("\n   ", *_render_holdout_comparison(name, comparison))
    ]
    return (
        *heading,
        StyledText("  in use" if version.in_use else "", "accent"),
        *(evidence_parts or [StyledText(f"\n   {origin}", "muted")]),
    )


def render_restore_result(result: RestoreResult) -> Block:
    """Render the diff that restoring a version made to rubric.toml."""
    return (
        render_unified_diff(result.diff, "Written to rubric.toml")
        if result.diff
        else Paragraph("That entry is already in use.")
    )


def _render_holdout_comparison(criterion_name: str, comparison: HoldoutComparison) -> tuple[Inline, ...]:
    baseline_kappa = FormattedEstimate(comparison.before).value
    candidate_kappa = FormattedEstimate(comparison.after).value
    return (
        f"{criterion_name}: ",
        Badge(comparison.outcome),
        f" {baseline_kappa} to {candidate_kappa}, ",
        FormattedEstimate(comparison.difference, "+.2f"),
    )
