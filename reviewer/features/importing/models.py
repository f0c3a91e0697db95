"""Options, results and per-file summaries of an import."""

from pathlib import Path

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.label import LabelSelection
from reviewer.core.trace import Trace
from reviewer.formats.records import InvalidRow
from reviewer.formats.score_values import DEFAULT_THRESHOLD
from reviewer.formats.tables.column_mapping import ColumnMapping

_MAX_LISTED_MESSAGE_COUNT = 1000


class ImportOptions(Struct, frozen=True):
    """Options of `import_files`."""

    mapping: ColumnMapping = ColumnMapping()
    score_names: dict[str, str] = {}  # score name to criterion name; saved for later imports
    threshold: float = DEFAULT_THRESHOLD
    skip_bad: bool = False
    selection: LabelSelection | None = None  # how the labelled traces were chosen, unless the file shows it
    update: bool = False  # replace a stored value with a different imported one
    has_exact_ids: bool = False  # ids come from `export`, so `ID` never means `ID~HASH`
    excluded_paths: tuple[Path, ...] = ()  # files of a directory that were imported separately
    dry_run: bool = False
    sample: int | None = None
    seed: int = 0
    versions: dict[tuple[str, str], tuple[str, str]] = {}  # (judge, criterion): (fingerprint, model)


class FileSummary(Struct):
    """The result of importing one file. Counts are of new records unless noted otherwise."""

    file: str
    format: str = ""
    columns: dict[str, str] = {}
    traces: int = 0
    labels: int = 0
    verdicts: int = 0
    failed_verdicts: int = 0  # included in `verdicts`
    skips: int = 0
    kept_scores: int = 0  # pending scores, which match no criterion yet
    known_traces: int = 0  # already stored
    known_scores: int = 0  # already stored
    repeated_traces: int = 0  # rows that duplicate the trace of an earlier row
    left_out: int = 0  # skipped rows
    problems: list[str] = []  # error messages of the first skipped rows
    notices: list[str] = []
    first_trace: Trace | None = None  # on a dry run
    missing_scores: int = 0  # values that `--missing` names

    @property
    def read_count(self) -> int:
        """The number of traces and scores that were read, including those already stored."""
        new_count = self.traces + self.labels + self.verdicts + self.skips + self.kept_scores
        return new_count + self.known_traces + self.known_scores


class PendingScore(Struct, frozen=True):
    """The stored scores of one name that match no criterion yet."""

    name: str
    count: int
    criterion: Criterion | None  # a suggested criterion whose scale fits the values


class ImportSampleInfo(Struct, frozen=True):
    """The population size and inclusion probability of a sampled import."""

    size: int
    probability: float


class ImportResult(Struct, frozen=True):
    """The result of `import_files`. `waiting` lists the project's pending scores."""

    files: list[FileSummary]
    waiting: list[PendingScore]
    pool: ImportSampleInfo | None = None
    dry_run: bool = False
    declared_selections: int = 0  # (trace, criterion) pairs whose selection an import without files recorded
    command: str = ""  # the equivalent command, if the mapping was chosen at a terminal

    @property
    def trace_count(self) -> int:
        return sum(file.traces for file in self.files)

    @property
    def label_count(self) -> int:
        return sum(file.labels for file in self.files)

    @property
    def verdict_count(self) -> int:
        return sum(file.verdicts for file in self.files)


class RowError(ReviewerError):
    """An error in one row, which `--skip-bad` would skip."""

    def __init__(self, problem: str, remedy: str, cause: ReviewerError | None = None) -> None:
        super().__init__(problem, remedy)
        self.cause = cause


class FileSummaryBuilder:
    """An accumulator for the `FileSummary` of the file being read."""

    def __init__(self, file_name: str, skip_bad: bool) -> None:
        self.summary = FileSummary(file_name)
        self.skip_bad = skip_bad
        self.is_table = False
        self.has_final_names = False  # no score is still to be matched to a criterion by its values
        self.mapping = ColumnMapping()  # the one applied to this file

    def reject_row(self, invalid_row: InvalidRow) -> None:
        """Raise `RowError` for `invalid_row`, or record it as skipped if `skip_bad` is set."""
        if not self.skip_bad:
            raise RowError(invalid_row.located_error.problem, invalid_row.error.remedy, invalid_row.error)
        self.skip_row(invalid_row)

    def skip_row(self, invalid_row: InvalidRow) -> None:
        self.summary.left_out += 1
        if len(self.summary.problems) < _MAX_LISTED_MESSAGE_COUNT:
            self.summary.problems.append(invalid_row.located_error.problem)

    def add_notice(self, text: str) -> None:
        if text not in self.summary.notices and len(self.summary.notices) < _MAX_LISTED_MESSAGE_COUNT:
            self.summary.notices.append(text)
