"""Turn the error of an import into commands that have been tried on the file."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.importing.models import FileSummary, ImportOptions, RowError
from reviewer.features.importing.views import format_new_counts
from reviewer.formats.score_values import DEFAULT_THRESHOLD
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.remedies import MappingError, find_remedies, format_remedies

type ImportTrial = Callable[[ImportOptions], FileSummary]
"""Import the file with other options and undo it. Raise `ReviewerError` if the import fails."""


def build_import_action(paths: Sequence[object], options: ImportOptions) -> NextAction:
    """Return the command that imports `paths` with `options`."""
    arguments: list[object] = [*paths, *options.mapping.to_arguments()]
    for name, criterion in options.score_names.items():
        arguments += ["--score", f"{name}={criterion}"]
    valued_options = {
        "--threshold": options.threshold if options.threshold != DEFAULT_THRESHOLD else None,
        "--selection": options.selection,
        "--sample": options.sample,
        "--seed": options.seed or None,
    }
    arguments += [
        part for name, value in valued_options.items() if value is not None for part in (name, value)
    ]
    flags = {"--skip-bad": options.skip_bad, "--update": options.update, "--dry-run": options.dry_run}
    return NextAction("import", *arguments, *(name for name, is_set in flags.items() if is_set))


def add_tried_advice(
    error: ReviewerError, path: Path, options: ImportOptions, run_trial: ImportTrial, is_partial: bool
) -> ReviewerError:
    """Return `error` with the commands that import `path`, each with what it stores.

    `error` is returned unchanged if no option helps. `is_partial` says that a trial reads only the start.
    """
    cause = error.cause if isinstance(error, RowError) else error
    if isinstance(cause, MappingError):
        cause.mapping = options.mapping
        remedies = find_remedies(cause, partial(_try_candidate, run_trial, options, is_partial))
        advice = format_remedies(
            remedies, lambda mapping: build_import_action([path], replace(options, mapping=mapping))
        )
        if not remedies and cause.samples and cause.candidates:
            advice = _describe_next_problem(cause.candidates[0].mapping, options, run_trial)
        cause = cause.replace_text(error.problem, f"{error.remedy}\n{advice}".strip(), remedies)
        cause.path = path
        if remedies or not isinstance(error, RowError):
            return cause
    if not isinstance(error, RowError):
        return error
    advice = (
        "--skip-bad stores the other rows."
        if is_partial
        else _advise_on_rows(
            path, options, run_trial, isinstance(cause, MappingError) and bool(cause.unmapped_values)
        )
    )
    remedy = f"{error.remedy}\n{advice}".strip()
    return (
        cause.replace_text(error.problem, remedy)
        if isinstance(cause, MappingError)
        else ReviewerError(error.problem, remedy)
    )


def try_mapping(
    run_trial: ImportTrial, options: ImportOptions, mapping: ColumnMapping, is_partial: bool = False
) -> tuple[str, dict[str, str]]:
    """Return what `mapping` reads and the column roles. Raise `ReviewerError` if it reads little."""
    summary = run_trial(replace(options, mapping=mapping))
    if summary.read_count <= max(summary.left_out, summary.missing_scores, 2 * summary.failed_verdicts):
        raise ReviewerError("This mapping leaves most of the file unread.")
    return format_new_counts(summary) + (" from its start" if is_partial else ""), summary.columns


def _try_candidate(
    run_trial: ImportTrial, options: ImportOptions, is_partial: bool, mapping: ColumnMapping
) -> tuple[str, dict[str, str]]:
    """Call `try_mapping`, and raise the cause of a `RowError`, so that its candidates are tried too."""
    try:
        return try_mapping(run_trial, options, mapping, is_partial)
    except RowError as error:
        raise error.cause or error from None


def _describe_next_problem(mapping: ColumnMapping, options: ImportOptions, run_trial: ImportTrial) -> str:
    """Return the error at which a guessed `mapping` stops, if it gets as far as the rows."""
    try:
        run_trial(replace(options, mapping=mapping))
    except RowError as error:
        return f"The likeliest mapping is {shlex.join(mapping.to_arguments())}, but it stops at {error}"
    except ReviewerError:
        pass
    return ""


def _advise_on_rows(
    path: object, options: ImportOptions, run_trial: ImportTrial, are_scores_rejected: bool
) -> str:
    """Return what `--skip-bad` would store, as a command only if that is most of the file."""
    options = replace(options, skip_bad=True)
    try:
        summary = run_trial(options)
    except ReviewerError:
        return ""
    if not summary.read_count:
        return ""
    outcome = f"{format_new_counts(summary)}, and skips {format_count(summary.left_out, 'row')}"
    score_count = summary.read_count - summary.traces - summary.known_traces
    if (score_count if are_scores_rejected else summary.read_count) <= summary.left_out:
        return f"With --skip-bad it stores only {outcome}."
    return f"`{build_import_action([path], options)}` stores {outcome}."
