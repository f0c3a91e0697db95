"""Render the workbench's summary, trace list and verdicts."""

from collections import Counter

from reviewer.core.verdict import Verdict
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.report.views.raters import render_verdict
from reviewer.features.tuning.workbench import TraceStatus, Workbench
from reviewer.render.document import Block, Inline, Line, Paragraph, StyledText, format_number

_STATUS_MARKERS: dict[TraceStatus, StyledText] = {
    "broken": StyledText("✗ broken ", "bad"),
    "wrong": StyledText("✗ wrong  ", "warn"),
    "pending": StyledText("· pending", "muted"),
    "fixed": StyledText("✓ fixed  ", "good"),
    "right": StyledText("✓ right  ", "muted"),
}


def render_workbench_summary(workbench: Workbench) -> Line:
    """Render the dev kappa of both versions, and the trace count of each status."""
    counts = Counter(map(workbench.get_status, workbench.gold_labels))
    kappas = [
        "–" if (kappa := workbench.compute_kappa(version)) is None else format_number(kappa)
        for version in (workbench.previous, workbench.current)
        if version.verdicts or version is workbench.current
    ]
    parts: list[Inline] = ["Dev kappa ", StyledText(" → ".join(kappas), "strong")]
    if workbench.current.verdicts:
        parts += [f" · {counts['wrong'] + counts['broken']:,} of {len(workbench.current.verdicts):,} wrong"]
    if workbench.current.verdicts and workbench.previous.verdicts:
        parts += [" · ", StyledText(f"{counts['fixed']:,} fixed", "good")]
        parts += [" · ", StyledText(f"{counts['broken']:,} broken", "bad" if counts["broken"] else "")]
    if counts["pending"]:
        parts += [" · ", StyledText(f"{counts['pending']:,} pending", "warn")]
    return tuple(parts)


def format_workbench_heading(workbench: Workbench) -> str:
    current = workbench.current.reference or f"{workbench.judge} (not run yet)"
    versions = " → ".join(filter(None, (workbench.previous.reference, current)))
    return f"Workbench · {workbench.criterion.name} · {versions}"


def render_trace_row(workbench: Workbench, label: GoldLabel) -> Line:
    values = [
        _format_value(version.verdicts.get(label.key))
        for version in (workbench.previous, workbench.current)
        if version.verdicts or version is workbench.current
    ]
    return (
        _STATUS_MARKERS[workbench.get_status(label)],
        StyledText("  gold ", "muted"),
        " or ".join(label.value_fractions),
        StyledText("  judge ", "muted"),
        " → ".join(values),
        StyledText(f"  {label.id}", "muted"),
    )


def _format_value(verdict: Verdict | None) -> str:
    return "…" if verdict is None else verdict.value or "failed"


def render_version_verdicts(workbench: Workbench, trace_key: int) -> list[Block]:
    """Render the current version's verdict on one trace, then the previous version's."""
    current, previous = (
        version.verdicts.get(trace_key) for version in (workbench.current, workbench.previous)
    )
    blocks = render_verdict(current) if current else []
    if previous:
        blocks += [Paragraph(f"Before, {workbench.previous.reference}:", "muted"), *render_verdict(previous)]
    return blocks or [Paragraph("No verdict yet.", "muted")]
