"""Find the data in an export's target that the project lacks, and that the export would therefore destroy."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.redaction import ExportRedactor, mask_replacements, matches_redacted
from reviewer.core.text import format_count, normalize_text
from reviewer.features.importing.scores import iter_pending_scores
from reviewer.features.project.project import Project
from reviewer.features.project.redaction import create_redactor
from reviewer.formats.json_access import as_list, format_cell, parse_cell
from reviewer.formats.native_format import (
    get_delimiter,
    is_native_header,
    serialize_trace_row,
    unescape_csv_formula,
)
from reviewer.formats.records import MALFORMED_DATA_ERRORS
from reviewer.store.gold_sets import read_label_event_values, read_verdict_event_values
from reviewer.store.import_batches import count_pending_scores_by_name
from reviewer.store.traces import find_trace_keys, read_traces
lazy from reviewer.features.importing.importer import import_files
lazy from reviewer.features.importing.models import ImportOptions
lazy from reviewer.formats.containers.sources import read_input_file
lazy from reviewer.formats.containers.streams import open_stream

type ScoreKey = tuple[str, str, str, str]  # trace id, author, criterion, value

SKIP_VALUE = "\0skip"
_UNREAD_COLUMN_NOUN = "unimported column"
_ROWS_PER_PAGE = 200
_MAX_CELL_LENGTH = 2**31 - 1
_normalize_name = lru_cache(maxsize=1024)(normalize_text)


class ScoreRow(NamedTuple):
    """A label or verdict with its annotations. A blank value in `key` means that there is no answer."""

    key: ScoreKey
    comment: str = ""
    tags: tuple[str, ...] = ()

    def iter_annotations(self) -> Iterator[tuple[str, str]]:
        """Yield (noun, text) of the comment and of each tag."""
        if self.comment:
            yield "comment", self.comment
        yield from (("tag", tag) for tag in self.tags)


class ProjectContents:
    """Everything that a project has ever stored, as the reference that files are compared with.

    Superseded labels and verdicts count, so a project can always replace its own earlier export.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._mask_value = lru_cache(maxsize=1024)(self._mask_text)

    def count_missing_records(self, path: Path) -> Counter[str]:
        """Count the records in `path` that the project lacks, by noun. An unreadable file raises."""
        if not path.is_file() or not path.stat().st_size:
            return Counter()
        try:
            missing_counts = +self._compare_native_file(path)
        except (*MALFORMED_DATA_ERRORS, csv.Error):
            return self._simulate_import(path)
        if missing_counts and missing_counts.keys() <= {"label", "verdict"}:
            # An import maps synonyms, aliases and score names, so the stored spelling may differ.
            try:
                return self._simulate_import(path) and missing_counts
            except ReviewerError:
                return missing_counts
        return missing_counts

    def count_missing_scores(self, noun: str, scores: Iterable[ScoreRow]) -> Counter[str]:
        """Count the `scores`, and the comments and tags on them, that the project lacks."""
        missing_counts: Counter[str] = Counter()
        known_keys = self._verdict_keys if noun == "verdict" else self._label_keys
        for score in scores:
            if (value := score.key[-1]) and self._normalize_key(score.key) not in known_keys:
                missing_counts["skip" if value == SKIP_VALUE else noun] += 1
            else:
                missing_counts.update(
                    annotation[0]
                    for annotation in self._iter_annotation_keys(score)
                    if annotation not in self._annotation_keys
                )
        return missing_counts

    def _compare_native_file(self, path: Path) -> Counter[str]:
        """Compare a file in an export's format. Raise one of `MALFORMED_DATA_ERRORS` for any other."""
        with path.open(encoding="utf-8-sig", newline="") as file:
            first_character = file.read(1)
            file.seek(0)
            if first_character in "{[":
                return self._count_missing_traces(_iter_json_rows(file))
            csv.field_size_limit(max(previous_limit := csv.field_size_limit(), _MAX_CELL_LENGTH))
            try:
                reader = csv.DictReader(file, delimiter=get_delimiter(path))
                if not is_native_header(reader.fieldnames or ()):
                    raise ValueError(f"{path} does not have the columns of an export")
                noun = "verdict" if "judge" in (reader.fieldnames or ()) else "label"
                return self.count_missing_scores(noun, map(_parse_score_row, reader))
            finally:
                csv.field_size_limit(previous_limit)

    def _count_missing_traces(self, rows: Iterable[dict[str, Any]]) -> Counter[str]:
        missing_count = 0
        for page in batched(rows, _ROWS_PER_PAGE, strict=False):
            if not all("messages" in row and isinstance(row["metadata"], dict) for row in page):
                raise ValueError("the rows do not have the keys of an export")
            keys = find_trace_keys(self._project.db, (row["id"] for row in page)).values()
            stored_rows = {
                trace.id: serialize_trace_row(trace) for _, trace in read_traces(self._project.db, keys)
            }
            missing_count += sum(not _contains_trace(stored_rows.get(row["id"]), row) for row in page)
        return Counter(trace=missing_count)

    def _simulate_import(self, path: Path) -> Counter[str]:
        options = ImportOptions(dry_run=True, has_exact_ids=True)
        summary = import_files(self._project, [path], options).files[-1]
        missing_counts = Counter(
            trace=summary.traces, label=summary.labels, verdict=summary.verdicts, skip=summary.skips,
            score=summary.kept_scores,
        )  # fmt: skip
        missing_counts[_UNREAD_COLUMN_NOUN] = list(summary.columns.values()).count("not read")
        if summary.known_scores and not +missing_counts:
            missing_counts["comment"] = self._count_missing_comments(path, summary.columns)
        return +missing_counts

    def _count_missing_comments(self, path: Path, roles_by_column: dict[str, str]) -> int:
        """Count the raters' comments in the table at `path` that are not stored, though their labels are."""
        columns = [column for column, role in roles_by_column.items() if role == "explanation"]
        if not columns or any(role.startswith("verdicts") for role in roles_by_column.values()):
            return 0
        stored_texts = {"", *(text for _, _, text in self._annotation_keys)}
        with open_stream(path) as stream:
            return sum(
                self._mask_text(unescape_csv_formula(format_cell(row.get(column)))) not in stored_texts
                for _, row in read_input_file(stream, path, roles_by_column.__contains__).rows
                for column in columns
            )

    def _normalize_key(self, key: ScoreKey) -> ScoreKey:
        trace_id, author, criterion, value = key
        return (
            trace_id,
            _normalize_name(author.removesuffix(" (imported)")),
            _normalize_name(criterion),
            _normalize_name(self._mask_value(value)),  # a pending score may be free text
        )

    def _mask_text(self, text: str) -> str:
        return mask_replacements(self._redactor.redact_text(text)).strip()

    def _iter_annotation_keys(self, score: ScoreRow) -> Iterator[tuple[str, str, str]]:
        """Yield (noun, trace id, text) of each annotation, without the parts that redaction replaces."""
        for noun, text in score.iter_annotations():
            yield noun, score.key[0], self._mask_text(text)

    @cached_property
    def _redactor(self) -> ExportRedactor:
        return create_redactor(self._project)

    @cached_property
    def _label_events(self) -> list[ScoreRow]:
        rows = read_label_event_values(self._project.db)
        events = [
            ScoreRow(
                (trace_id, rater, criterion, SKIP_VALUE if skipped else value or ""),
                comment,
                _parse_tags(tags),
            )
            for trace_id, rater, criterion, value, skipped, comment, tags in rows
        ]
        return events + list(self._iter_pending_scores("human"))

    @cached_property
    def _label_keys(self) -> set[ScoreKey]:
        return {self._normalize_key(event.key) for event in self._label_events}

    @cached_property
    def _annotation_keys(self) -> set[tuple[str, str, str]]:
        return {key for event in self._label_events for key in self._iter_annotation_keys(event)}

    @cached_property
    def _verdict_keys(self) -> set[ScoreKey]:
        pending_keys = (score.key for score in self._iter_pending_scores("judge"))
        return {
            self._normalize_key(key) for key in (*read_verdict_event_values(self._project.db), *pending_keys)
        }

    def _iter_pending_scores(self, score_source: str) -> Iterator[ScoreRow]:
        for name in count_pending_scores_by_name(self._project.db):
            for score in iter_pending_scores(self._project.db, name):
                if score.kind == score_source:
                    value = SKIP_VALUE if score.skipped else format_cell(score.value)
                    yield ScoreRow((score.trace, score.by, score.name, value), score.explanation, score.tags)


def _contains_trace(stored_row: dict[str, Any] | None, row: dict[str, Any]) -> bool:
    if stored_row is None or stored_row == row:
        return stored_row is not None
    return _contains_value(_serialize_content(stored_row), _serialize_content(row)) and _contains_value(
        stored_row["metadata"], row["metadata"]
    )


def _contains_value(stored: Any, value: Any) -> bool:
    """Return whether `stored` holds all of the JSON `value`. Either of them may be redacted."""
    if stored == value:
        return True
    if isinstance(stored, dict) and isinstance(value, dict):
        return all(
            _contains_value(stored[name], nested)
            if name in stored
            else any(_contains_value(list(field), [name, nested]) for field in stored.items())
            for name, nested in value.items()
        )
    if isinstance(stored, list) and isinstance(value, list):
        remaining_elements = iter(stored)  # redaction omits some elements, and keeps the order
        return all(any(_contains_value(other, element) for other in remaining_elements) for element in value)
    return matches_redacted(str(value), str(stored)) or matches_redacted(str(stored), str(value))


def _iter_json_rows(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows of JSON Lines, or of an array with one row per line."""
    for line in lines:
        if row_text := line.strip().strip("[],"):
            yield msgspec.json.decode(row_text, type=dict)


def _serialize_content(row: dict[str, Any]) -> str:
    return msgspec.json.encode(row | {"metadata": None}, order="sorted").decode()


def _parse_score_row(row: dict[str, str]) -> ScoreRow:
    cells = {column: unescape_csv_formula(cell) for column, cell in row.items()}
    value = SKIP_VALUE if cells.get("skipped", "").lower() == "true" else cells["value"]
    author = cells["judge"] if "judge" in cells else cells["rater"]
    key = cells["trace_id"], author, cells["criterion"], value
    return ScoreRow(key, cells.get("comment", ""), _parse_tags(cells.get("tags", "")))


def _parse_tags(text: str) -> tuple[str, ...]:
    """Parse a JSON array of tags, or tags that are separated by semicolons."""
    if text == "[]":
        return ()
    tags = as_list(parse_cell(text)) or text.split(";")
    return tuple(filter(None, (format_cell(tag).strip() for tag in tags)))


def describe_missing_records(missing_counts: Counter[str]) -> str:
    return ", ".join(format_count(count, noun) for noun, count in missing_counts.items())


def require_no_data_loss(project: Project, path: Path) -> None:
    """Raise `ReviewerError` if `path` holds data that `project` lacks, or that cannot be compared."""
    remedy = t"Run {NextAction('import', path)} first, choose another name, or delete the file."
    try:
        missing_counts = ProjectContents(project).count_missing_records(path)
    except ReviewerError:
        raise ReviewerError(
            f"{path} holds data that does not match this project. It was not replaced.", remedy
        ) from None
    if missing_counts.keys() <= {_UNREAD_COLUMN_NOUN, "comment", "tag"}:  # an import would not add these
        remedy = t"Choose another name, or delete the file."
    if missing_counts:
        raise ReviewerError(
            f"{path} holds {describe_missing_records(missing_counts)} that this project lacks."
            " It was not replaced.",
            remedy,
        )
