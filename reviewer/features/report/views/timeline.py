"""Document blocks for the timeline, with a section each for judges, traffic and raters."""

from collections.abc import Iterator

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.report.timeline import (
    DriftCheckRecord,
    JudgeHistory,
    ProjectTimeline,
    RaterChange,
    TrafficSummary,
)
from reviewer.render.document import (
    RATE_AXIS,
    Badge,
    Block,
    FormattedEstimate,
    Paragraph,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    TimeSeriesChart,
    TimeSeriesPoint,
    parse_inline_code,
)


def render_timeline(timeline: ProjectTimeline) -> list[Block]:
    rate_charts = [_render_rate_chart(history) for history in timeline.judges if len(history.periods) > 1]
    judge_blocks = [block for history in timeline.judges for block in _render_judge_history(history)]
    no_baseline_notice = Paragraph(
        parse_inline_code(f"No baseline yet. `{NextAction('drift', 'NAME', '--accept')}` records one."),
        "muted",
    )
    return [
        Section(
            "Did the judge change?", judge_blocks or [no_baseline_notice], "the same anchors, judged again"
        ),
        Section(
            "Did the traffic change?",
            [*_render_traffic_summary(timeline.traffic), *rate_charts],
            "new traces, the same judge",
        ),
        Section(
            "Did a rater change?", _render_rater_changes(timeline.raters), "each rater against the others"
        ),
    ]


def _render_judge_history(history: JudgeHistory) -> Iterator[Block]:
    if not history.checks:
        return
    title = StyledText(f"{history.judge} on {history.criterion}: ", "strong")
    yield StatusList(
        [(Badge(history.evidence.outcome), (title, *parse_inline_code(history.evidence.summary)))]
    )
    columns = [
        TableColumn("When"),
        TableColumn("Status"),
        TableColumn("Flips", is_numeric=True),
        TableColumn("What changed"),
    ]
    yield TableBlock(columns, [_render_drift_check_row(check) for check in history.checks])
    points = [
        TimeSeriesPoint(
            check.timestamp[:10],
            check.result.agreement,
            "bad" if check.result.status == "drifted" else "accent",
        )
        for check in history.checks
        if check.result.agreement
    ]
    if len(points) > 1:
        yield TimeSeriesChart("Agreement with gold", points, RATE_AXIS)


def _render_drift_check_row(check: DriftCheckRecord) -> list[TableCell]:
    result = check.result
    flips = "" if result.status == "baseline" else f"{result.flips:,} of {result.anchors:,}"
    return [check.timestamp[:16].replace("T", " "), Badge(result.status), flips, " ".join(result.changes)]


def _render_traffic_summary(traffic: TrafficSummary) -> list[Block]:
    if not traffic.new_trace_count:
        return [Paragraph("No trace was imported after those that were sampled.", "muted")]
    subject = f"The {format_count(traffic.new_trace_count, 'trace')} imported since the sample"
    if not traffic.shifts:
        return [Paragraph(f"{subject}: no clear difference from its pool of {traffic.population_size:,}.")]
    columns = [
        TableColumn("Traces with"),
        TableColumn("Sampled pool", is_numeric=True),
        TableColumn("New", is_numeric=True),
    ]
    warning = (
        f"{subject} differ from its pool, so trust does not carry over."
        f" `{NextAction('sample')}` draws from them."
    )
    return [
        Paragraph(parse_inline_code(warning), "warn"),
        TableBlock(
            columns,
            [
                [shift.feature, f"{shift.population_fraction:.0%}", f"{shift.new_fraction:.0%}"]
                for shift in traffic.shifts
            ],
        ),
    ]


def _render_rate_chart(history: JudgeHistory) -> TimeSeriesChart:
    points = [TimeSeriesPoint(period.name, period.rate) for period in history.periods]
    return TimeSeriesChart(f"{history.judge} says {history.criterion} = {history.value}", points, RATE_AXIS)


def _render_rater_changes(changes: tuple[RaterChange, ...]) -> list[Block]:
    if not changes:
        return [
            Paragraph(
                "Too few labels have a distinct timestamp and a second rater on the same trace.", "muted"
            )
        ]
    columns = [
        TableColumn("Rater"),
        TableColumn("Criterion"),
        TableColumn("Change in agreement", is_numeric=True),
        TableColumn(""),
    ]
    rows: list[list[TableCell]] = [
        [
            rater_change.rater,
            rater_change.criterion,
            FormattedEstimate(rater_change.change, "+.0%"),
            StyledText("! changed", "warn") if rater_change.is_significant else "",
        ]
        for rater_change in changes
    ]
    return [TableBlock(columns, rows, "The later half of a rater's labels minus the earlier half.")]
