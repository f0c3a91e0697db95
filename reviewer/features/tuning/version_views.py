"""Render the comparison of two judges, and a judge's numbered versions, as document blocks."""

from collections.abc import Iterator, Sequence

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.verdict import format_dollars
from reviewer.features.tuning.version_diff import CriterionDiff, JudgeDiff
from reviewer.features.tuning.version_restore import VersionRestoration, VersionSummary
from reviewer.features.tuning.views import render_unified_diff
from reviewer.render.document import (
    Badge,
    Block,
    FormattedEstimate,
    Line,
    Metric,
    MetricList,
    Paragraph,
    Section,
    StyledText,
    TableBlock,
    TableColumn,
)

_MAX_LISTED_TRACE_COUNT = 10


def render_judge_diff(diff: JudgeDiff) -> list[Block]:
    """Render the prompt's diff, then the metrics, which stay visible at the bottom of a terminal."""
    prompt_blocks = (
        [render_unified_diff(diff.prompt_diff, f"From {diff.before} to {diff.after}")]
        if diff.prompt_diff
        else []
    )
    return [*prompt_blocks, *render_criterion_diffs(diff)]


def render_criterion_diffs(diff: JudgeDiff) -> list[Block]:
    return [
        Section(
            (name, "  ", Badge(result.outcome)) if result.scored else name,
            list(_render_criterion_diff(diff, result)),
        )
        for name, result in diff.criteria.items()
    ]


def _render_criterion_diff(diff: JudgeDiff, result: CriterionDiff) -> Iterator[Block]:
    scope = "test trace" if result.scored_on == "test" else "labelled trace"
    if result.scored:
        yield MetricList(
            [
                Metric("Kappa before", FormattedEstimate(result.before), diff.before),
                Metric("Kappa after", FormattedEstimate(result.after), diff.after),
                Metric("Difference", FormattedEstimate(result.difference, "+.2f"), "paired by trace"),
                Metric(
                    "Traces",
                    f"{result.fixed:,} fixed, {result.broken:,} broken",
                    f"of {format_count(result.scored, scope)}",
                ),
                Metric(
                    "Cost per trace",
                    format_dollars(result.cost_after),
                    f"before: {format_dollars(result.cost_before)}",
                ),
            ]
        )
    else:
        yield Paragraph(f"No {scope} has a verdict from both judges.", "warn")
    if result.scored and result.missing:
        yield Paragraph(f"Left out for lack of a verdict: {format_count(result.missing, scope)}.", "warn")
    for title, trace_ids in (("Fixed", result.dev_fixed), ("Broken", result.dev_broken)):
        if trace_ids:
            hidden_count = len(trace_ids) - _MAX_LISTED_TRACE_COUNT
            yield Paragraph(
                (
                    StyledText(f"{title} on dev: ", "strong"),
                    ", ".join(trace_ids[:_MAX_LISTED_TRACE_COUNT]),
                    StyledText(f" and {hidden_count:,} more" if hidden_count > 0 else "", "muted"),
                )
            )
    if result.scored_on == "test":
        evaluations = format_count(result.looks_at_test, "evaluation")
        yield Paragraph(
            f"The dev split was read earlier, so only test is scored: {evaluations} so far.", "muted"
        )


def suggest_diff_next_step(diff: JudgeDiff) -> str:
    """Return the text that follows "Next:" after a comparison."""
    if any(result.missing for result in diff.criteria.values()):
        return f"`{NextAction('judge', 'NAME')}` adds the verdicts that a current version lacks."
    if not any(result.scored for result in diff.criteria.values()):
        return f"label traces with `{NextAction('sample', 'N', '--raters', 'NAMES')}`."
    return f"`{NextAction('report', '--judge', diff.after)}` says whether it can be trusted."


def render_version_table(versions: Sequence[VersionSummary]) -> Block:
    if not versions:
        return Paragraph("It has no version yet: one is numbered at its first verdict.")
    columns = (
        TableColumn("Version"),
        TableColumn("First stored"),
        TableColumn("Model"),
        TableColumn("Verdicts", is_numeric=True),
        TableColumn(""),
    )
    rows = [
        (
            version.reference,
            _format_timestamp(version.at),
            version.model or "–",
            f"{sum(version.verdicts.values()):,}",
            _render_version_state(version),
        )
        for version in versions
    ]
    return TableBlock(columns, rows)


def render_version_option(version: VersionSummary) -> Line:
    details = (
        f"  {_format_timestamp(version.at)}  {format_count(sum(version.verdicts.values()), 'verdict')}  "
    )
    return version.reference, StyledText(details, "muted"), _render_version_state(version)


def _format_timestamp(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def _render_version_state(version: VersionSummary) -> StyledText:
    if version.in_use:
        return StyledText("in use", "accent")
    return StyledText("" if version.restorable else "verdicts only", "muted")


def render_version_restoration(result: VersionRestoration) -> Iterator[Block]:
    if result.diff:
        yield render_unified_diff(result.diff, f"Restored {result.reference}")
    elif result.in_use:
        yield Paragraph(f"{result.reference} is already in use.")
    if result.replaced:
        yield Paragraph(f"What it replaced is kept as {result.replaced}.")
    if result.backups:
        yield Paragraph(f"Text that is in no version was copied to {', '.join(result.backups)}.")
    if not result.in_use:
        yield Paragraph(
            f"A criterion, a member, a file or the responding model has changed since {result.reference},"
            " so not all of its verdicts apply.",
            "warn",
        )
