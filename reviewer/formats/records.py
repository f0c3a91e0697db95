"""Format-independent input and output types of the file readers."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from reviewer.core.errors import ReviewerError
from reviewer.core.label import LabelPurpose, LabelSelection
from reviewer.core.trace import Trace

type InputRow = dict[str, Any]
type LocatedRowList = list[tuple[str, InputRow]]
type InvalidRowHandler = Callable[[InvalidRow], None]
type ImportRecord = ImportedTrace | ImportedScore | ImportNotice | InvalidRow

ScoreSource = Literal["human", "judge"]
HEAD_ROW_COUNT = 20
MALFORMED_DATA_ERRORS = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
"""Exceptions raised when decoded data does not have the structure that a reader expects."""


class ImportedScore(Struct, frozen=True, omit_defaults=True, gc=False):
    """A rater's or judge's answer as read from a file, before conversion to a label or verdict."""

    trace: str  # a trace's id, or one of its aliases, in this file or an earlier one
    name: str
    value: Any  # text, a number or a boolean; None with `error` or `skipped`
    kind: ScoreSource
    by: str = ""  # the rater or the judge, if the file names one
    score: float | None = None  # a judge's numeric score from 0 to 1, in addition to `value`
    explanation: str = ""  # a judge's explanation or a rater's comment
    error: str = ""
    skipped: bool = False
    probe: str = ""
    purpose: LabelPurpose = "rating"
    unsure: bool = False
    tags: tuple[str, ...] = ()
    step: int | None = None
    seconds: float | None = None
    blind: bool = True
    selection: LabelSelection | None = None  # set where the file itself shows how the trace was chosen
    at: str = ""
    wording: str = ""  # hash of the criterion text that the rater saw
    input_text: str = ""  # identifies the trace if `trace` is empty; cleared once the trace is found
    place: str = ""  # location in the file for error messages, such as "line 3"


class ImportedTrace(Struct, frozen=True, gc=False):
    """A trace with its accompanying scores, whose `trace` and `place` fields may be empty.

    A trace without an id gets one derived from its content. So does a trace whose id collides with that of a
    different trace, unless `id_is_unique` is set: then the collision is an error.
    """

    trace: Trace
    location: str = ""
    scores: tuple[ImportedScore, ...] = ()
    aliases: tuple[str, ...] = ()  # other ids that scores may refer to, such as span ids
    id_is_unique: bool = False
    id_is_stable: bool = False  # the id may repeat in a file, but means the same trace across files
    # The fields are a table row's: it duplicates an earlier row only if its metadata is equal too, and it
    # joins a stored trace by content if the ids do not match.
    is_table_row: bool = False
    is_partial_row: bool = False  # a table has a row for each rater or criterion of the trace


class ImportNotice(Struct, frozen=True):
    """A message for the import summary. Duplicate notices are shown once."""

    text: str


class InvalidRow(Struct, frozen=True):
    """A row that cannot be parsed. It aborts the import unless `--skip-bad` is set."""

    location: str
    error: ReviewerError

    @property
    def located_error(self) -> ReviewerError:
        return self.error.prepend_location(self.location) if self.location else self.error


class InputFile(Struct, frozen=True):
    """An open file, decoded into rows. `rows` can be iterated once and includes `head_rows`."""

    path: Path | None  # None for standard input
    head_rows: list[InputRow]  # the first rows, for format detection
    rows: Iterable[tuple[str, InputRow]]  # (location, row)
    header: tuple[str, ...] = ()  # only for text cells. A duplicate name becomes `name#2`, `name#3`
    notices: list[str] = []
    fields_by_role: dict[str, str] = {}  # from `--map`
    default_author: str = ""  # from `--by`
    # The same rows as `rows`, as (row number, cells), if they are one worksheet. Iterate only one of the two.
    cell_rows: Iterable[tuple[int, list[str]]] | None = None
    sheet_name: str = ""  # of `cell_rows`
    rater_sheet_columns: tuple[str, ...] = ()  # the columns of sheets that are each named after a rater


class InputFormat(Struct, frozen=True):
    """A third-party file format and its reader."""

    name: str
    read: Callable[[InputFile], Iterable[ImportRecord]]
    is_multi_file: bool = False  # one trace may be spread over several files
    has_custom_field_names: bool = False  # field names are user-defined, so `--map` applies


def map_rows(
    rows: Iterable[tuple[str, Any]], parse_row: Callable[[Any, str], Iterable[ImportRecord]]
) -> Iterator[ImportRecord]:
    """Yield the records of `parse_row(row, location)` for each row, or an `InvalidRow` if it fails."""
    for location, row in rows:
        try:
            records = list(parse_row(row, location))
        except ReviewerError as error:
            records = [InvalidRow(location, error)]
        except MALFORMED_DATA_ERRORS as error:
            records = [InvalidRow(location, make_malformed_row_error(error))]
        yield from records


def make_malformed_row_error(error: Exception) -> ReviewerError:
    """Return the user-facing error for one of `MALFORMED_DATA_ERRORS`."""
    detail = f"missing key {error}" if isinstance(error, KeyError) else str(error)
    return ReviewerError(
        f"The data does not match its format: {detail}.", "Correct it, or export the file again."
    )
