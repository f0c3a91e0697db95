"""Import traces, labels and verdicts from files. Each file is imported atomically."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.text import format_count, normalize_text
from reviewer.features.importing.models import (
    FileSummary,
    FileSummaryBuilder,
    ImportOptions,
    ImportResult,
)
from reviewer.formats.containers.sources import find_data_files, format_input_path
from reviewer.formats.containers.streams import STDIN_PATH
from reviewer.formats.detection import ParsedFile, open_parsed_file
from reviewer.formats.records import HEAD_ROW_COUNT, ImportedScore, ImportedTrace, ImportRecord, InvalidRow
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.remedies import MappingError, UnrecognizedFormatError
lazy from reviewer.features.importing.advice import add_tried_advice
lazy from reviewer.features.importing.reservoir import ReservoirSampler
lazy from reviewer.features.importing.saved_mappings import SavedMappings, describe_saved_mapping
lazy from reviewer.features.importing.scores import (
    SCORE_NAMES_PROPERTY,
    ScoreImporter,
    resolve_pending_scores,
    summarize_pending_scores,
)
lazy from reviewer.features.importing.traces import TraceImporter
lazy from reviewer.features.project.project import DATABASE_FILE, Project
lazy from reviewer.store.database import read_property, write_property
lazy from reviewer.store.import_batches import copy_database, open_import_batch
lazy from reviewer.store.schema import open_database
lazy from reviewer.store.selections import declare_unknown_selections
lazy from reviewer.store.traces import TraceWriter

type RecordHandler = Callable[[FileSummaryBuilder, Iterable[ImportRecord]], None]

_KILOBYTE = 1024
_MAX_WHOLE_TRIAL_BYTES = 5 * _KILOBYTE**2
_TRIAL_RECORD_COUNT = 2000
_MAX_FILES_WITH_BYTE_PROGRESS = 10


def import_files(
    project: Project,
    paths: Sequence[Path],
    options: ImportOptions | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ImportResult:
    """Import the files and directories in `paths`, where `-` is standard input.

    Data that is already stored is not added again, and pending scores that now match a criterion are resolved
    first. Raise `ReviewerError` for an invalid file; earlier files remain stored.
    """
    options = options or ImportOptions()
    options = replace(options, mapping=replace(options.mapping, allow_repeats=options.update))
    if not options.dry_run:
        return _run_import(project, paths, options, progress)
    # A dry run imports into a copy of the database, so it reports exactly what a real import would.
    with TemporaryDirectory() as temporary_directory:
        copy_database(project.db, Path(temporary_directory, DATABASE_FILE))
        with replace(project, db=open_database(Path(temporary_directory, DATABASE_FILE))) as project_copy:
            return _run_import(project_copy, paths, options, progress)


def _run_import(
    project: Project, paths: Sequence[Path], options: ImportOptions, progress: ProgressCallback
) -> ImportResult:
    for criterion in options.score_names.values():
        if normalize_text(criterion) not in map(normalize_text, project.rubric.criteria):
            raise make_unknown_name_error("criterion", criterion, project.rubric.criteria)
    # With files, the selection and the value map are about those files, and not about earlier pending scores.
    pending_options = replace(options, selection=None, mapping=ColumnMapping()) if paths else options
    pending_summary = resolve_pending_scores(project, pending_options)
    store_records = partial(_store_records, project, options)
    sampler = ReservoirSampler(options.sample, options.seed) if options.sample else None
    summaries = FileImporter(
        project, options, progress, sampler.add_records if sampler else store_records
    ).run(paths)
    for summary_builder, records in sampler.iter_sampled_files() if sampler else ():
        with annotate_file_errors(summary_builder):
            store_records(summary_builder, records)
    if options.score_names:
        saved_names = read_property(project.db, SCORE_NAMES_PROPERTY) or {}
        write_property(project.db, SCORE_NAMES_PROPERTY, saved_names | options.score_names)
    return ImportResult(
        [pending_summary, *summaries] if pending_summary else summaries,
        summarize_pending_scores(project),
        sampler.sample_info if sampler else None,
        options.dry_run,
        declare_unknown_selections(project.db, options.selection) if options.selection and not paths else 0,
    )


def _store_records(
    project: Project,
    options: ImportOptions,
    summary_builder: FileSummaryBuilder,
    records: Iterable[ImportRecord],
    is_trial: bool = False,
) -> None:
    """Store the `records` of one file in one import batch, and update its summary.

    With `is_trial`, the batch is discarded.
    """
    remaining_records = iter(records)
    head_records = list(islice(remaining_records, HEAD_ROW_COUNT))
    with (
        suppress(_TrialFinished),
        open_import_batch(
            project.db, summary_builder.summary.file, single_transaction=len(head_records) < HEAD_ROW_COUNT
        ) as batch_id,
        TraceWriter(project.db, batch_id) as writer,
    ):
        trace_importer = TraceImporter(writer, summary_builder)
        score_importer = ScoreImporter(project, options, batch_id, summary_builder)

        def store_buffered_traces() -> None:
            if scores := trace_importer.flush():
                writer.flush()
                score_importer.add(scores)

        for record in chain(head_records, remaining_records):
            if isinstance(record, ImportedTrace):
                if trace_importer.add(record):
                    store_buffered_traces()
            elif isinstance(record, ImportedScore):
                if summary_builder.is_table and trace_importer.buffered_traces:  # a later sheet's scores
                    store_buffered_traces()
                writer.flush()
                score_importer.add_unbound(record)
            elif isinstance(record, InvalidRow):
                summary_builder.reject_row(record)
            else:
                summary_builder.add_notice(record.text)
        store_buffered_traces()
        writer.flush()
        score_importer.finish()
        trace_importer.add_notices()
        if is_trial:
            raise _TrialFinished
    summary_builder.summary.first_trace = trace_importer.first_trace if options.dry_run else None


class _TrialFinished(Exception):
    """Raised to discard the batch of a trial import."""


def try_import(project: Project, path: Path, options: ImportOptions) -> FileSummary:
    """Import `path`, or the start of a large file, and undo it. Raise `ReviewerError` if the import fails."""
    summary_builder = FileSummaryBuilder(format_input_path(path), options.skip_bad)
    criteria = list(project.rubric.criteria.values())
    with open_parsed_file(path, options.mapping, criteria, summary_builder.reject_row) as parsed_file:
        _describe_file(summary_builder, parsed_file)
        record_limit = _TRIAL_RECORD_COUNT if is_tried_in_part(path) else None
        _store_records(
            project, options, summary_builder, islice(parsed_file.records, record_limit), is_trial=True
        )
    return summary_builder.summary


def is_tried_in_part(path: Path) -> bool:
    return path.stat().st_size > _MAX_WHOLE_TRIAL_BYTES


def _describe_file(summary_builder: FileSummaryBuilder, parsed_file: ParsedFile) -> None:
    summary_builder.summary.format = parsed_file.format
    summary_builder.summary.columns = parsed_file.column_roles
    summary_builder.is_table = summary_builder.has_final_names = parsed_file.is_table
    summary_builder.mapping = parsed_file.mapping


class FileImporter:
    """A reader that passes the records of each input file to `handle_records`.

    Files with traces are read before files that only have scores.
    """

    def __init__(
        self,
        project: Project,
        options: ImportOptions,
        progress: ProgressCallback,
        handle_records: RecordHandler,
    ) -> None:
        self.project = project
        self.criteria = list(project.rubric.criteria.values())
        self.saved_mappings = SavedMappings(project.db)
        self.options = options
        self.progress = progress
        self.handle_records = handle_records
        self.summaries: list[FileSummary] = []
        self.unread_files: dict[Path, bool] = {}  # True if named explicitly, not through a directory
        self.file_count = 0

    def run(self, paths: Sequence[Path]) -> list[FileSummary]:
        """Read `paths`, expanding directories, and return the file summaries.

        An unrecognized file in a directory is skipped, unless no file is recognized at all.
        """
        self.unread_files = {
            file: file == path
            for path in paths
            for file in _expand_input_path(path)
            if file not in self.options.excluded_paths
        }
        self.file_count = len(self.unread_files)
        for can_defer in (self.file_count > 1, False):
            # A pipe cannot be deferred and reopened, so it is read after the regular files.
            for file in sorted(self.unread_files, key=lambda file: not file.is_file()):
                if file in self.unread_files:
                    self._import_file(file, can_defer and file.is_file())
        if (
            self.summaries
            and not self.options.excluded_paths
            and not any(summary.format for summary in self.summaries)
        ):
            raise ReviewerError(self.summaries[0].notices[0]).prepend_location(self.summaries[0].file)
        return self.summaries

    def _import_file(self, path: Path, can_defer: bool) -> None:
        summary_builder = FileSummaryBuilder(format_input_path(path), self.options.skip_bad)
        with annotate_file_errors(summary_builder, () if self.options.dry_run else self.summaries):
            try:
                completed_paths = self._dispatch_records(path, summary_builder, can_defer)
            except UnrecognizedFormatError as error:
                if self.unread_files[path]:
                    raise self._add_advice(error, path, summary_builder.mapping) from None
                summary_builder.add_notice(f"Skipped. {error}")
                completed_paths = [path]
            except ReviewerError as error:
                raise self._add_advice(error, path, summary_builder.mapping) from None
        for file in completed_paths:
            del self.unread_files[file]
        self.summaries += [summary_builder.summary] if completed_paths else []

    def _add_advice(self, error: ReviewerError, path: Path, mapping: ColumnMapping) -> ReviewerError:
        if self.options.has_exact_ids or not path.is_file():  # a pipe cannot be read again
            return error
        options = replace(self.options, mapping=mapping)
        return add_tried_advice(
            error, path, options, partial(try_import, self.project, path), is_tried_in_part(path)
        )

    def _resolve_mapping(
        self, summary_builder: FileSummaryBuilder, shape: str, mapping: ColumnMapping
    ) -> ColumnMapping:
        summary_builder.mapping = (
            mapping if self.options.has_exact_ids else self.saved_mappings.apply(shape, mapping)
        )
        if summary_builder.mapping != mapping:
            summary_builder.add_notice(describe_saved_mapping(summary_builder.mapping))
        return summary_builder.mapping

    def _dispatch_records(
        self, path: Path, summary_builder: FileSummaryBuilder, can_defer: bool
    ) -> list[Path]:
        """Pass the records of `path` to `handle_records`, and return the paths that were read.

        Return `[]` if `can_defer` is true and the file starts with a score.
        """
        other_paths = (file for file in self.unread_files if file != path and file.is_file())
        mapping, summary = self.options.mapping, summary_builder.summary
        with open_parsed_file(
            path,
            mapping,
            self.criteria,
            summary_builder.reject_row,
            self._make_progress_callback(path),
            other_paths,
            resolve_mapping=partial(self._resolve_mapping, summary_builder),
        ) as parsed_file:
            records = iter(parsed_file.records)
            leading_records = _read_through_first_data_record(records)
            if can_defer and leading_records and isinstance(leading_records[-1], ImportedScore):
                return []
            if parsed_file.merged_paths:
                summary.file += f" and {format_count(len(parsed_file.merged_paths), 'more file')}"
            _describe_file(summary_builder, parsed_file)
            self.handle_records(summary_builder, chain(leading_records, records))
        self.saved_mappings.save(parsed_file.shape, parsed_file.mapping)
        return [path, *parsed_file.merged_paths]

    def _make_progress_callback(self, path: Path) -> Callable[[int], None]:
        if self.file_count > _MAX_FILES_WITH_BYTE_PROGRESS:
            return lambda _: self.progress(
                "Reading files", self.file_count - len(self.unread_files), self.file_count
            )
        total_kilobytes = path.stat().st_size // _KILOBYTE if path.is_file() else None
        activity = f"Reading {format_input_path(path)}, in KB"
        return lambda bytes_read: self.progress(activity, bytes_read // _KILOBYTE, total_kilobytes)


@contextmanager
def annotate_file_errors(
    summary_builder: FileSummaryBuilder, earlier_summaries: Sequence[FileSummary] = ()
) -> Iterator[None]:
    """Add the file name, its notices and what was stored to any `ReviewerError` raised in the block."""
    try:
        yield
    except ReviewerError as error:
        # The notices, such as a skipped sheet, often explain the error.
        remedy = "\n".join(
            [error.remedy, *summary_builder.summary.notices, "Nothing from this file was stored."]
        )
        if stored_file_count := sum(
            bool(summary.traces or summary.labels or summary.verdicts or summary.kept_scores)
            for summary in earlier_summaries
        ):
            remedy += f" The data from {format_count(stored_file_count, 'earlier file')} remains stored."
        problem = f"{summary_builder.summary.file}: {error.problem}"
        if isinstance(error, MappingError):
            raise error.replace_text(problem, remedy.strip()) from None
        raise ReviewerError(problem, remedy.strip()) from None


def _expand_input_path(path: Path) -> list[Path]:
    if path != STDIN_PATH and not path.exists():
        raise ReviewerError(f"{path} does not exist.", "Check the path.")
    if not path.is_dir():
        return [path]
    if files := find_data_files(path):
        return files
    raise ReviewerError(
        f"{path} contains no file to import.",
        "A directory is searched for JSON, CSV, TSV, XLSX, Parquet and .eval files.",
    )


def _read_through_first_data_record(records: Iterator[ImportRecord]) -> list[ImportRecord]:
    """Consume and return `records` up to and including the first trace or score."""
    leading_records = []
    for record in records:
        leading_records.append(record)
        if isinstance(record, ImportedTrace | ImportedScore):
            break
    return leading_records
