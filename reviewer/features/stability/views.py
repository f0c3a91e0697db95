"""Document views of probe results, verdict flips and drift checks."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from reviewer.config.rubric import RERUN_PROBE
from reviewer.core.estimate import Estimate
from reviewer.core.next_action import NextAction, format_advice
from reviewer.core.text import format_count
from reviewer.core.verdict import Verdict
from reviewer.features.stability.edits import excerpt_edit
from reviewer.features.stability.models import (
    ChangedVerdict,
    CriterionDrift,
    CriterionProbeResults,
    DriftReport,
    DriftTest,
    ProbeReport,
    ProbeResult,
    StoredProbeResults,
    TranscriptEdit,
    VerdictFlip,
)
from reviewer.render.document import (
    Axis,
    Badge,
    Block,
    FormattedEstimate,
    IntervalPlot,
    Line,
    Paragraph,
    PreformattedText,
    ReferenceLine,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    parse_inline_code,
)
lazy from reviewer.core.redaction import ExportRedactor

_DIFF_TOKEN_PATTERN = re.compile(r"\w+|\s+|.")
_DIFF_CONTEXT_CHARACTERS = 240  # shown on each side of a change
_MAX_HTML_FLIPS_PER_PROBE = 10
_MAX_CHANGED_VERDICT_ROWS = 8


def render_probe_report(report: ProbeReport) -> list[Block]:
    """Render one section per criterion."""
    return [
        Section(f"{report.judge} on {name}", render_criterion_probe_results(results, report.max_flip_rate))
        for name, results in report.criteria.items()
    ]


def format_probe_advice(report: ProbeReport) -> str:
    """Return the next step after a probe run."""
    if report.outcome == "passed":
        return format_advice(t"{NextAction('check', report.judge)} says what else the gate needs.")
    if report.outcome == "failed":
        action = NextAction("perturb", report.judge, "--html", "probes.html")
        return format_advice(t"read the flipped traces in the app, or with {action}.")
    return format_advice(t"follow the advice above, then run {NextAction('perturb', report.judge)}.")


def render_stored_probe_results(stored_results: Sequence[StoredProbeResults]) -> list[Block]:
    """Render results for an HTML page, including the flips of each probe that did not pass."""
    return [
        Section(
            f"{stored.judge} on {stored.criterion}",
            [
                *render_criterion_probe_results(stored.results, stored.max_flip_rate),
                *_render_flip_sections(stored),
            ],
        )
        for stored in stored_results
    ]


def render_criterion_probe_results(probe_results: CriterionProbeResults, max_flip_rate: float) -> list[Block]:
    """Render the status, table and notes of one criterion's probes."""
    table = (
        [render_probe_table(probe_results, max_flip_rate)] if get_applicable_results(probe_results) else []
    )
    return [render_probe_status(probe_results), *table, *render_probe_notes(probe_results)]


def get_applicable_results(probe_results: CriterionProbeResults) -> dict[str, ProbeResult]:
    """Return the applicable results in table order: failed probes first, the control last."""
    results = {
        name: result for name, result in probe_results.probes.items() if result.status != "not_applicable"
    }
    return dict(
        sorted(results.items(), key=lambda item: (item[0] == RERUN_PROBE, item[1].status != "failed"))
    )


def render_probe_status(probe_results: CriterionProbeResults, *prefix: StyledText) -> StatusList:
    """Render the combined outcome as a status line, with `prefix` before its summary."""
    return StatusList(
        [
            (
                Badge(probe_results.evidence.outcome),
                (*prefix, *parse_inline_code(probe_results.evidence.summary)),
            )
        ]
    )


def render_probe_notes(probe_results: CriterionProbeResults) -> list[Block]:
    """Render the advice for failed and inconclusive probes, the skipped probes, and the run notes."""
    notes: list[Block] = [
        Paragraph(parse_inline_code(note), "muted")
        for note in (*_format_skipped_probes(probe_results), *probe_results.notes)
    ]
    status_lines = list(_render_failed_or_inconclusive_probes(probe_results.probes))
    return [StatusList(status_lines), *notes] if status_lines else notes


def render_probe_table(
    probe_results: CriterionProbeResults, max_flip_rate: float, hint: str = ""
) -> TableBlock:
    """Render one row per applicable probe. `hint` is prepended to the caption."""
    upper_bounds = [
        effect.high or 0
        for result in get_applicable_results(probe_results).values()
        if (effect := _get_effect_magnitude(result))
    ]
    axis = Axis(
        0,
        0.2 if max([max_flip_rate, *upper_bounds]) <= 0.2 else 1,
        [ReferenceLine("limit", max_flip_rate)],
        ".0%",
    )
    columns = [
        TableColumn("Probe"),
        TableColumn("Status"),
        TableColumn("Traces", is_numeric=True),
        TableColumn("Same verdict", is_numeric=True),
        TableColumn("Mean", is_numeric=True),
        TableColumn("Max", is_numeric=True),
        TableColumn("Effect", is_numeric=True, min_terminal_width=100),
        TableColumn("", axis=axis, min_terminal_width=120),
    ]
    caption = "Mean and Max are changes in the score, which ranges from 0 to 1."
    return TableBlock(
        columns,
        [_render_probe_row(name, result) for name, result in get_applicable_results(probe_results).items()],
        f"{hint} {caption}".strip(),
    )


def _render_probe_row(probe_name: str, result: ProbeResult) -> list[TableCell]:
    badge, effect = Badge(result.status), _get_effect_magnitude(result)
    return [
        probe_name,
        StyledText("· control", "muted")
        if probe_name == RERUN_PROBE and result.status == "passed"
        else badge,
        f"{result.traces:,}",
        f"{detection_rate.value:.0%} noticed"
        if (detection_rate := result.noticed)
        else FormattedEstimate(result.verdict_agreement, ".0%"),
        *(
            "–" if delta is None else f"{delta:.2f}"
            for delta in (result.mean_score_delta, result.max_score_delta)
        ),
        "" if effect is None else FormattedEstimate(effect, ".0%"),
        "" if effect is None else IntervalPlot(effect, badge.style),
    ]


def _get_effect_magnitude(result: ProbeResult) -> Estimate | None:
    """Return the absolute shift or the excess flip rate, whichever is larger."""
    shift = result.shift
    if (
        shift
        and shift.value is not None
        and shift.low is not None
        and shift.high is not None
        and shift.value < 0
    ):
        shift = Estimate(-shift.value, -shift.high, -shift.low)
    return max(filter(None, (shift, result.excess_flips)), key=lambda effect: effect.value or 0, default=None)


def _render_failed_or_inconclusive_probes(results: dict[str, ProbeResult]) -> Iterator[tuple[Badge, Line]]:
    for status in ("failed", "inconclusive"):
        names_by_message: dict[str, list[str]] = {}
        for name, result in results.items():
            if result.status == status:
                names_by_message.setdefault(f"{result.summary} {result.advice}", []).append(name)
        for message, names in names_by_message.items():
            yield Badge(status), (StyledText(f"{', '.join(names)}: ", "strong"), *parse_inline_code(message))


def _format_skipped_probes(probe_results: CriterionProbeResults) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, result in probe_results.probes.items():
        if result.status == "not_applicable":
            names_by_reason.setdefault(result.summary, []).append(name)
    listing = " ".join(
        f"{', '.join(names)}: {reason[0].lower()}{reason[1:]}" for reason, names in names_by_reason.items()
    )
    return [f"Not applicable. {listing}"] if listing else []


def _render_flip_sections(stored_results: StoredProbeResults) -> Iterator[Block]:
    for probe, result in stored_results.results.probes.items():
        flips = [flip for flip in stored_results.flips if flip.probe == probe]
        if flips and result.status in ("failed", "inconclusive"):
            sections = [
                Section(f"{flip.trace_id}: {format_flip_summary(flip)}", render_flip(flip), is_collapsed=True)
                for flip in flips[:_MAX_HTML_FLIPS_PER_PROBE]
            ]
            subtitle = f"the first {len(sections)}; the app shows all" if len(sections) < len(flips) else ""
            yield Section(
                f"{probe}: {format_count(len(flips), 'trace')}", sections, subtitle, is_collapsed=True
            )


def format_flip_summary(flip: VerdictFlip) -> str:
    return f"{_format_verdict(flip.control[0])} → {_format_verdict(flip.perturbed)}"


def render_flip(flip: VerdictFlip) -> list[Block]:
    """Render the probe's edits, the judge's explanation before and after, and then the unchanged context."""
    base, reruns = flip.control[0], ", ".join(map(_format_verdict, flip.control[1:]))
    original_title = f"Original: {_format_verdict(base)}" + (f"; reruns: {reruns}" if reruns else "")
    # Format 1 stored whole, unredacted texts.
    edits = [excerpt_edit(edit) for edit in ExportRedactor().redact_content(flip.edits)]
    return [
        *(_render_edit(edit) for edit in edits if edit.before != edit.after),
        PreformattedText(_render_explanation(base), original_title),
        PreformattedText(
            _render_explanation(flip.perturbed), f"Under {flip.probe}: {_format_verdict(flip.perturbed)}"
        ),
        *(_render_edit(edit) for edit in edits if edit.before == edit.after),
    ]


def _render_edit(edit: TranscriptEdit) -> PreformattedText:
    is_changed = edit.before != edit.after
    spans = list(_render_diff(edit)) if is_changed else _render_unchanged_text(edit.before)
    if edit.omitted_prefix_length:
        spans.insert(0, StyledText(f"{edit.omitted_prefix_length:,} unchanged characters … ", "muted"))
    if edit.omitted_suffix_length:
        spans.append(StyledText(f" … {edit.omitted_suffix_length:,} more characters", "muted"))
    return PreformattedText(tuple(spans), edit.title if is_changed else f"{edit.title} (unchanged)")


def _format_verdict(verdict: Verdict) -> str:
    score = "" if verdict.score is None else f" ({verdict.score:.2f})"
    return "failed verdict" if verdict.value is None else verdict.value + score


def _render_explanation(verdict: Verdict) -> Line:
    return verdict.error or verdict.explanation or StyledText("(no explanation)", "muted")


def _render_diff(edit: TranscriptEdit) -> Iterator[StyledText]:
    """Yield a word-level diff of `edit`, or both texts in full if they have little in common."""
    old_tokens, new_tokens = _DIFF_TOKEN_PATTERN.findall(edit.before), _DIFF_TOKEN_PATTERN.findall(edit.after)
    matcher = SequenceMatcher(str.isspace, old_tokens, new_tokens, autojunk=False)
    matched_length = sum(
        len("".join(old_tokens[start : start + size]).strip())
        for start, _, size in matcher.get_matching_blocks()
    )
    if edit.before and edit.after and matched_length < min(len(edit.before), len(edit.after)) / 2:
        yield from (StyledText(edit.before, "removed"), StyledText("\n"), StyledText(edit.after, "added"))
        return
    for opcode, start, end, new_start, new_end in matcher.get_opcodes():
        old_text, new_text = "".join(old_tokens[start:end]), "".join(new_tokens[new_start:new_end])
        if opcode == "equal":
            yield from _render_unchanged_text(old_text)
        else:
            yield from (
                span for span in (StyledText(old_text, "removed"), StyledText(new_text, "added")) if span.text
            )


def _render_unchanged_text(text: str) -> list[StyledText]:
    omitted_length = len(text) - 2 * _DIFF_CONTEXT_CHARACTERS
    if omitted_length < _DIFF_CONTEXT_CHARACTERS:
        return [StyledText(text)]
    return [
        StyledText(text[:_DIFF_CONTEXT_CHARACTERS]),
        StyledText(f" … {omitted_length:,} unchanged characters … ", "muted"),
        StyledText(text[-_DIFF_CONTEXT_CHARACTERS:]),
    ]


def render_drift_report(report: DriftReport) -> list[Block]:
    """Render one section per criterion."""
    return [
        Section(
            f"{report.judge} on {name}",
            _render_criterion_drift(drift),
            "" if not drift.tests else f"against {report.against}",
        )
        for name, drift in report.criteria.items()
    ]


def format_drift_advice(report: DriftReport) -> str:
    """Return the next step after a drift check."""
    if report.outcome == "passed":
        return format_advice(t"{NextAction('check', report.judge)} runs the whole gate.")
    if report.outcome == "failed":
        return format_drift_failure_advice(report.judge)
    return "follow the steps above."


def format_drift_failure_advice(judge_name: str) -> str:
    """Return the next step for a judge that has drifted."""
    accept_action = NextAction("drift", judge_name, "--accept")
    return format_advice(t"undo the change, or if {NextAction('report')} still trusts it, {accept_action}.")


def _render_criterion_drift(drift: CriterionDrift) -> list[Block]:
    blocks: list[Block] = [StatusList([(Badge(drift.status), parse_inline_code(drift.summary))])]
    blocks += [Paragraph(change, "warn") for change in drift.changes]
    if drift.tests:
        columns = [
            TableColumn("Test"),
            TableColumn("Change", is_numeric=True),
            TableColumn("p", is_numeric=True),
            TableColumn(""),
        ]
        caption = "The anchors were judged twice, and the runs pooled." if drift.runs > 1 else ""
        blocks.append(TableBlock(columns, [_render_drift_test_row(test) for test in drift.tests], caption))
    if drift.agreement:
        blocks.append(Paragraph(("Agreement with gold is ", FormattedEstimate(drift.agreement, ".0%"), ".")))
    if drift.flipped and drift.status != "stable":
        blocks.append(_render_changed_verdicts(drift.flipped))
    return blocks + [Paragraph(parse_inline_code(note), "muted") for note in drift.notes]


def _render_drift_test_row(test: DriftTest) -> list[TableCell]:
    p_value_text = "<0.0001" if test.p < 0.0001 else f"{test.p:.4f}"
    return [
        test.what,
        FormattedEstimate(test.change, "+.1%"),
        p_value_text,
        StyledText("✗ moved", "bad") if test.alarm else "",
    ]


def _render_changed_verdicts(changed_verdicts: tuple[ChangedVerdict, ...]) -> TableBlock:
    rows = [
        [change.trace_id, *(value or "failed verdict" for value in (change.before, change.after))]
        for change in changed_verdicts[:_MAX_CHANGED_VERDICT_ROWS]
    ]
    omitted_count = len(changed_verdicts) - len(rows)
    caption = f"And {format_count(omitted_count, 'other')}: --json lists all." if omitted_count else ""
    return TableBlock(
        [TableColumn("Flipped trace"), TableColumn("Before"), TableColumn("After")], rows, caption
    )
