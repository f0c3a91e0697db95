"""Read a file of ratings into memory, for a report without a project. It reads whatever `import` reads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, count, takewhile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.text import format_count, normalize_text
from reviewer.formats.containers.sources import format_input_path, raise_invalid_row
from reviewer.formats.detection import open_parsed_file
from reviewer.formats.records import ScoreSource
from reviewer.formats.score_values import (
    DEFAULT_THRESHOLD,
    apply_threshold,
    is_blank,
    match_scale_value,
    parse_numeric_answer,
)
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import MTURK_ANSWER_PREFIX, find_column, normalize_name
from reviewer.formats.tables.rating_series import (
    FAILED_VERDICT,
    NOT_BLIND_NOTICE,
    RatingCollector,
    RatingColumn,
    RatingSeries,
)
from reviewer.formats.tables.remedies import (
    Candidate,
    MappingError,
    is_mostly_off_scale,
    make_off_scale_judge_error,
)
from reviewer.formats.tables.score_columns import DEFAULT_CRITERION_NAME
from reviewer.formats.tables.sheet_scale import (
    build_explicit_scale,
    infer_sheet_scale,
    is_numeric_scale,
    make_stray_value_error,
    match_sheet_value,
)

_MAX_LISTED_NAME_COUNT = 20


class RatingSheet(Struct, frozen=True):
    """Parsed columns of equal length. A cell is a scale value, None if blank, or `FAILED_VERDICT`."""

    criterion: Criterion
    description: str  # how the values were interpreted, and what was not read
    labels: dict[str, list[str | None]]
    verdicts: dict[str, list[str | None]]
    groups: list[str] | None  # each item's group key, if several items share an input
    column_roles: dict[str, str] = {}

    @property
    def has_overlap(self) -> bool:
        """Whether any item has two answers to compare."""
        rows = zip(*self.labels.values(), *self.verdicts.values(), strict=True)
        return any(len(row) - row.count(None) > 1 for row in rows)

    def format_counts(self) -> str:
        """Return the numbers of items, raters and judges, as text."""
        counts = (
            (len(next(iter(self.labels.values()))), "item"),
            (len(self.labels), "rater"),
            (len(self.verdicts), "judge"),
        )
        return ", ".join(format_count(number, noun) for number, noun in counts if number)


def read_rating_sheet(
    path: Path,
    raters: Sequence[str] = (),
    judges: Sequence[str] = (),
    values: Sequence[str] = (),
    mapping: ColumnMapping | None = None,
) -> RatingSheet:
    """Read the labels of `raters` and the verdicts of `judges` from `path`. By default, read everyone's.

    `values` is the scale, worst first; if it is empty, the scale is inferred. `mapping.criterion` selects the
    scores if the file has several criteria. Raise `ReviewerError` if the file is invalid or ambiguous.
    """
    mapping = replace(mapping or ColumnMapping(), raters=tuple(raters), judges=tuple(judges))
    try:
        return _read_sheet(path, mapping, values)
    except ReviewerError as error:
        raise error.prepend_location(format_input_path(path)) from None


def _read_sheet(path: Path, mapping: ColumnMapping, values: Sequence[str]) -> RatingSheet:
    names = [*mapping.raters, *mapping.judges]
    if len(set(map(normalize_text, names))) < len(names):
        raise ReviewerError(
            f"Rater and judge names must be unique, got {', '.join(names)}.",
            "Name each rater and judge once.",
        )
    collector = RatingCollector()
    with open_parsed_file(path, mapping, (), raise_invalid_row, scores_only=True) as parsed_file:
        if parsed_file.tables:
            collector.add_tables(parsed_file.tables)
        else:
            collector.add_records(parsed_file.records)
    if NOT_BLIND_NOTICE in collector.notices and not any(
        series.kind == "human" and any(series.cells) for series in collector.series
    ):
        raise ReviewerError(
            "Every label is marked as not blind or corrects a verdict, so none can measure agreement.",
            "Have a random sample labelled blind.",
        )
    if not collector.series:
        raise ReviewerError("The file has no labels or verdicts.", "Check that it was saved in full.")
    rater_columns, judge_columns = _select_columns(collector, mapping, list(parsed_file.column_roles))
    if not rater_columns or len(rater_columns) + len(judge_columns) < 2:
        source = f"{rater_columns[0].name} only" if rater_columns else "no known rater"
        raise MappingError(
            f"The file has labels from {source}.",
            "Give at least two raters with --raters A,B, or one rater and --judge.",
            [
                candidate
                for reader in parsed_file.tables
                for candidate in reader.make_unrecognized_error().candidates
            ],
        )
    scale = (
        build_explicit_scale(values) if values else infer_sheet_scale(rater_columns, judge_columns, mapping)
    )
    labels = {column.name: _parse_label_column(column, scale, mapping) for column in rater_columns}
    verdicts = {column.name: _parse_verdict_column(column, scale) for column in judge_columns}
    notices = [_describe_scale(scale, bool(values)), *_describe_threshold(scale, judge_columns)]
    if not mapping.raters:
        notices.append(
            f"Raters: {_list_names(labels)}." + (f" Judges: {_list_names(verdicts)}." if verdicts else "")
        )
        notices += [
            notice
            for reader in parsed_file.tables
            for notice in reader.schema.notices
            if notice.startswith("Not read as")
        ]
    sheet = RatingSheet(
        scale,
        " ".join(dict.fromkeys([*notices, *collector.notices])),
        labels,
        verdicts,
        collector.groups,
        parsed_file.column_roles,
    )
    return _drop_unrated_items(sheet)


def _list_names(names: Iterable[str]) -> str:
    all_names = list(names)
    return ", ".join(all_names[:_MAX_LISTED_NAME_COUNT]) + (
        ", …" if all_names[_MAX_LISTED_NAME_COUNT:] else ""
    )


def _select_columns(
    collector: RatingCollector, mapping: ColumnMapping, fields: list[str]
) -> tuple[list[RatingColumn], list[RatingColumn]]:
    """Return the rater columns and the judge columns of the one criterion that `mapping` selects."""
    series_by_author: dict[str, list[RatingSeries]] = {}
    for series in collector.series:
        series_by_author.setdefault(normalize_name(series.author), []).append(series)

    def find_series(name: str) -> list[RatingSeries]:
        if normalize_name(name) in series_by_author:
            return series_by_author[normalize_name(name)]
        authors = {series.author: key for key, [series, *_] in series_by_author.items()}
        author = find_column(name, list(authors)) or find_column(name.rpartition(".")[0], list(authors))
        if author is None:
            raise make_unknown_name_error(
                "rater or judge", name, dict.fromkeys([*map(str.strip, authors), *fields])
            )
        return series_by_author[authors[author]]

    def list_authors(kind: ScoreSource) -> list[str]:
        return [
            series.author.strip()
            for series, *_ in series_by_author.values()
            if series.kind == kind and not any(series is find_series(name)[0] for name in mapping.judges)
        ]

    def expand_name(name: str) -> list[str]:
        """Return the numbered raters of the list column `name`, or else `name` itself."""
        numbered_names = takewhile(
            lambda other: normalize_name(other) in series_by_author,
            (f"{name} {number}" for number in count(1)),
        )
        return list(numbered_names) or [name]

    rater_names = [other for name in mapping.raters for other in expand_name(name)]
    raters = {name: find_series(name) for name in rater_names or list_authors("human")}
    judges = {
        name: find_series(name)
        for name in mapping.judges or ([] if mapping.raters else list_authors("judge"))
    }
    criterion = _choose_criterion([series for group in raters.values() for series in group], mapping)

    def build_columns(
        series_by_name: dict[str, list[RatingSeries]], are_required: bool
    ) -> list[RatingColumn]:
        selections = {
            name: _filter_by_criterion(group, criterion, is_judge=series_by_name is judges and are_required)
            for name, group in series_by_name.items()
        }
        return [
            RatingColumn(name, selection, len(collector.groups), mapping.map_value)
            for name, selection in selections.items()
            if selection or are_required
        ]

    return build_columns(raters, bool(mapping.raters)), build_columns(judges, bool(mapping.judges))


def _choose_criterion(rater_series: list[RatingSeries], mapping: ColumnMapping) -> str:
    """Return the criterion that `mapping` names, which is required if the raters have several."""
    names = list(
        {normalize_text(series.criterion): series.criterion for series in reversed(rater_series)}.values()
    )
    names.sort(key=[series.criterion for series in rater_series].index)
    if mapping.criterion:
        name = find_column(mapping.criterion, names) or find_column(
            MTURK_ANSWER_PREFIX + mapping.criterion, names
        )
        if name is None:
            raise make_unknown_name_error("criterion", mapping.criterion, names)
        return name
    if len(names) > 1:
        raise MappingError(
            f"The file has several criteria: {_list_names(names)}.",
            "Choose one with --criterion.",
            [Candidate(replace(mapping, criterion=name), f"the criterion is {name}") for name in names],
        )
    return next(iter(names), DEFAULT_CRITERION_NAME)


def _filter_by_criterion(group: list[RatingSeries], criterion: str, is_judge: bool) -> list[RatingSeries]:
    """Return the series on `criterion`. A judge that the user named may have one without a criterion."""
    selection = [series for series in group if normalize_text(series.criterion) == normalize_text(criterion)]
    return selection or (
        group
        if is_judge and len(group) == 1 and group[0].criterion in (DEFAULT_CRITERION_NAME, group[0].author)
        else []
    )


def _drop_unrated_items(sheet: RatingSheet) -> RatingSheet:
    """Remove the items that have no label and no verdict, and the groups if each item is its own."""
    columns, groups = [*sheet.labels.values(), *sheet.verdicts.values()], sheet.groups or []
    if all(None in column for column in columns):
        is_rated = list(map(any, zip(*columns, strict=True)))
        groups = list(compress(groups, is_rated))
        sheet = replace(
            sheet,
            labels={name: list(compress(cells, is_rated)) for name, cells in sheet.labels.items()},
            verdicts={name: list(compress(cells, is_rated)) for name, cells in sheet.verdicts.items()},
        )
    if len(set(groups)) in (1, len(groups)):
        return replace(sheet, groups=None)
    groups = [group.strip() or f"\0{index}" for index, group in enumerate(groups)]
    return replace(sheet, groups=groups if len(set(groups)) < len(groups) else None)


def _parse_label_column(column: RatingColumn, scale: Criterion, mapping: ColumnMapping) -> list[str | None]:
    values_by_cell = {cell: match_sheet_value(scale, cell) for cell in column.distinct_cells}
    if off_scale_cells := {
        cell for cell, value in values_by_cell.items() if value is None and not is_blank(cell)
    }:
        raise make_stray_value_error(
            [column], off_scale_cells, f"is not on the scale {', '.join(scale.values)}", mapping
        )
    return list(map(values_by_cell.__getitem__, column.cells))


def _parse_verdict_column(column: RatingColumn, scale: Criterion) -> list[str | None]:
    values_by_cell = {cell: _parse_verdict_cell(cell, scale) for cell in column.distinct_cells}
    verdicts = list(map(values_by_cell.__getitem__, column.cells))
    if off_scale_cells := [cell for cell, value in values_by_cell.items() if value == FAILED_VERDICT != cell]:
        cell_counts = Counter(column.cells)
        off_scale_counts = Counter({cell: cell_counts[cell] for cell in sorted(off_scale_cells)})
        value_count = len(verdicts) - verdicts.count(None) - cell_counts[FAILED_VERDICT]
        if is_mostly_off_scale(off_scale_counts, value_count):
            raise make_off_scale_judge_error(column.name, scale, off_scale_counts, value_count)
    return verdicts


def _parse_verdict_cell(cell: str, scale: Criterion) -> str | None:
    value = apply_threshold(scale, cell, DEFAULT_THRESHOLD) or match_sheet_value(scale, cell)
    return value or (None if is_blank(cell) else FAILED_VERDICT)


def _describe_scale(scale: Criterion, is_explicit: bool) -> str:
    values = scale.values
    if not scale.traits.is_ordered:
        return f"Values are read as nominal: {', '.join(values)}. If they have an order, give --values."
    if scale.traits.is_graded and is_numeric_scale(values) and not is_explicit:
        return f"Whole numbers are read as ordinal, from {values[0]} to {values[-1]}."
    return f"Values are read as {scale.kind}: {' < '.join(values)}."


def _describe_threshold(scale: Criterion, judge_columns: list[RatingColumn]) -> list[str]:
    scores = (parse_numeric_answer(cell) for column in judge_columns for cell in column.distinct_cells)
    if not scale.traits.is_pass_fail or not any(score and 0 < score < 1 for score in scores):
        return []
    return [
        f"A judge's score at or above the threshold {DEFAULT_THRESHOLD}"
        f" counts as {match_scale_value(scale, True)}."
    ]
