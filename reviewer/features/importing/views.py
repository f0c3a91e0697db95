"""Render the result of an import as lines of plain text."""

import json
import re
from collections.abc import Iterator

from reviewer.core.criterion import Criterion
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.trace import Trace, build_transcript
from reviewer.features.importing.models import FileSummary, ImportResult, PendingScore

_MAX_FILES_WITHOUT_TOTAL = 3
_MAX_CRITERION_COUNT = 3
_MAX_NOTICE_COUNT = 12
_MAX_PART_COUNT = 12
_MAX_EXCERPT_LENGTH = 200
_TOML_BARE_KEY_PATTERN = re.compile(r"[A-Za-z0-9_-]+")


def render_import_result(result: ImportResult) -> Iterator[str]:
    """Yield the lines that describe `result`: file summaries, totals and pending scores."""
    if result.declared_selections:
        yield f"Recorded the selection of {format_count(result.declared_selections, 'labelled item')}."
    elif not result.files:
        yield "Nothing was imported: no file was given, and no pending score matches a criterion."
    for summary in result.files:
        yield from _render_file_summary(summary, result.dry_run)
    if len(result.files) > _MAX_FILES_WITHOUT_TOTAL:
        totals = _format_nonzero_counts(
            (result.trace_count, "trace", ""),
            (result.label_count, "label", ""),
            (result.verdict_count, "verdict", ""),
        )
        yield f"Total from {len(result.files):,} files: {totals or 'nothing new'}."
    if sample := result.pool:
        yield f"Sampled from {sample.size:,} traces, each with probability {sample.probability:.4g}."
    if result.waiting:
        if not result.files:
            yield from _render_pending_scores(result.waiting, len(result.waiting))
        elif any(summary.kept_scores or summary.known_scores for summary in result.files):
            yield from _render_pending_scores(result.waiting, _MAX_CRITERION_COUNT)
    if result.command:
        yield f"To do the same without questions: `{result.command}`"
    if result.dry_run:
        yield "\nThis was a dry run: nothing was stored."


def _render_file_summary(summary: FileSummary, is_dry_run: bool) -> Iterator[str]:
    yield f"{summary.file}{f' ({summary.format})' if summary.format else ''}: {_format_file_counts(summary)}"
    renamed_columns = {
        column: role
        for column, role in summary.columns.items()
        if role != "not read"
        and column not in (role, f"trace_{role}")
        and (column != "value" or " of " in role)
    }
    if columns := summary.columns if is_dry_run else renamed_columns:
        yield "  Columns: " + ", ".join(f"{column} as {role}" for column, role in columns.items())
    yield from (f"  {notice}" for notice in summary.notices[:_MAX_NOTICE_COUNT])
    if len(summary.notices) > _MAX_NOTICE_COUNT:
        yield f"  --json lists {len(summary.notices) - _MAX_NOTICE_COUNT} more notes."
    if summary.left_out:
        yield f"  Skipped {format_count(summary.left_out, 'row')}:"
        yield from (f"    {problem}" for problem in summary.problems)
    if summary.left_out > len(summary.problems):
        yield f"    and {summary.left_out - len(summary.problems):,} more."
    if summary.first_trace:
        yield from _render_trace_preview(summary.first_trace)


def format_new_counts(summary: FileSummary) -> str:
    failed_suffix = f" ({summary.failed_verdicts:,} failed)" if summary.failed_verdicts else ""
    return _format_nonzero_counts(
        (summary.traces, "trace", ""), (summary.labels, "label", ""), (summary.skips, "skip", ""),
        (summary.verdicts, "verdict", failed_suffix), (summary.kept_scores, "score", " pending"),
    ) or "nothing new"  # fmt: skip


def _format_file_counts(summary: FileSummary) -> str:
    stored_counts = _format_nonzero_counts(
        (summary.known_traces, "trace", ""), (summary.known_scores, "answer", "")
    )
    duplicate_counts = _format_nonzero_counts(
        (summary.repeated_traces, "row", " repeating an earlier row's trace"),
        (summary.missing_scores, "value", " marked as missing"),
    )
    clauses = (
        format_new_counts(summary),
        stored_counts and f"{stored_counts} already stored",
        duplicate_counts,
    )
    return "; ".join(filter(None, clauses)) + "."


def _format_nonzero_counts(*counts: tuple[int, str, str]) -> str:
    """Join the `(count, noun, suffix)` entries whose count is not zero."""
    return ", ".join(format_count(count, noun) + suffix for count, noun, suffix in counts if count)


def _render_trace_preview(trace: Trace) -> Iterator[str]:
    yield f"  First trace: {trace.id}"
    parts = build_transcript(trace).parts
    for index, part in enumerate(parts):
        if index < _MAX_PART_COUNT or part.is_answer:
            text = " ".join(part.display_text[: 2 * _MAX_EXCERPT_LENGTH].split())
            ellipsis = "…" if len(text) > _MAX_EXCERPT_LENGTH else ""
            yield f"    {part.title}: {text[:_MAX_EXCERPT_LENGTH]}{ellipsis}"
        elif index == _MAX_PART_COUNT:
            yield f"    … {format_count(len(parts), 'part')} in total"


def _render_pending_scores(pending_scores: list[PendingScore], max_criterion_count: int) -> Iterator[str]:
    yield (
        "\nThese scores match no criterion, and are pending: "
        + ", ".join(f"{score.name} ({score.count:,})" for score in pending_scores)
        + "."
    )
    yield f"To use one, map it with `{NextAction('import', '--score', 'NAME=CRITERION')}`,"
    yield f"or add it to rubric.toml, with your own question, and run `{NextAction('import')}`."
    criteria = [score.criterion for score in pending_scores if score.criterion]
    yield from map(format_criterion_toml, criteria[:max_criterion_count])
    if criteria[max_criterion_count:]:
        yield f"\n# `{NextAction('import')}` with no file prints {len(criteria) - max_criterion_count} more."


def format_criterion_toml(criterion: Criterion) -> str:
    key = (
        criterion.name
        if _TOML_BARE_KEY_PATTERN.fullmatch(criterion.name)
        else _format_toml_value(criterion.name)
    )
    return (
        f'\n[criteria.{key}]\nkind = "{criterion.kind}"\n'
        f"question = {_format_toml_value(criterion.question)}\n"
        f"values = {_format_toml_value(criterion.values)}"
    )


def _format_toml_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
