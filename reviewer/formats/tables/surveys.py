"""Reshape the exports of survey tools, Google Forms and Mechanical Turk, into ordinary label tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.formats import json_access
from reviewer.formats.records import HEAD_ROW_COUNT, InputFile, InputRow, LocatedRowList
from reviewer.formats.score_values import is_blank, is_known_score_value, normalize_answer, strip_point_label
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import (
    MTURK_ANSWER_PREFIX,
    OUTPUT_ROLES,
    UnassignedColumns,
    find_column,
    find_column_by_role,
    normalize_column_name,
)
from reviewer.formats.tables.score_columns import find_column_criterion

_TASK_ANSWERS_COLUMN = "Answer.taskAnswers"
_TIMESTAMP_NAMES = ("timestamp", "zeitstempel", "horodateur", "marca temporal", "carimbo de data/hora")
_RESPONDENT_PATTERN = re.compile(
    r"(what_is_)?(your_)?(e_?mail(_address)?|username|(full_)?name|initials)|who_are_you"
)
_ITEM_ID_PATTERN = re.compile(r"(^|_)id(_|$)|^which_(trace|item|conversation|response|answer)")
_COMMENT_PATTERN = re.compile(r"comment|notes?(_|$)|explain|^why|reason|feedback")
_GRID_HEADER_PATTERN = re.compile(r"(.*?)\s*\[(.+)\]", re.DOTALL)
_ITEM_PREFIX_PATTERN = re.compile(r"(\S*\d\S*?)(?::|\.| [-–])\s+(.+)", re.DOTALL)
_MIN_TEXT_WORD_COUNT = 4


def reshape_survey(input_file: InputFile, mapping: ColumnMapping, criteria: Sequence[Criterion]) -> InputFile:
    """Return a Mechanical Turk batch or a form's responses as a label table, and any other file unchanged."""
    header = input_file.header
    if any(column.startswith(MTURK_ANSWER_PREFIX) for column in header):
        return _reshape_mturk_batch(input_file)
    is_form = (
        any(find_column(name, header) for name in _TIMESTAMP_NAMES)
        and not find_column_by_role(header, *OUTPUT_ROLES, "input", "value", "criterion")
        and mapping.fields_by_role.keys() <= {"id", "rater"}
        and not any(find_column(name, header) for name in (*mapping.raters, *mapping.judges))
    )
    return _reshape_form_responses(input_file, mapping, criteria) if is_form else input_file


def _replace_rows(input_file: InputFile, rows: LocatedRowList, notices: list[str]) -> InputFile:
    header = tuple(dict.fromkeys(column for _, row in rows for column in row))
    blank_row = dict.fromkeys(header, "")
    rows = [(location, blank_row | row) for location, row in rows]
    return replace(
        input_file,
        head_rows=[row for _, row in rows[:HEAD_ROW_COUNT]],
        rows=rows,
        header=header or input_file.header,
        notices=[*input_file.notices, *notices],
        cell_rows=None,
    )


def _reshape_mturk_batch(input_file: InputFile) -> InputFile:
    """Drop rejected assignments, and give each question one column."""
    rows, rejected_locations = [], []
    for location, row in input_file.rows:
        if row.get("AssignmentStatus") == "Rejected":
            rejected_locations.append(location)
            continue
        if answers := json_access.filter_dicts(json_access.parse_cell(row.get(_TASK_ANSWERS_COLUMN))):
            del row[_TASK_ANSWERS_COLUMN]
            for path, value in json_access.flatten_json(answers[0]).items():
                row[MTURK_ANSWER_PREFIX + path] = json_access.format_cell(value)
        rows.append((location, row))
    _merge_option_columns([row for _, row in rows])
    notices = [f"Not read: the rejected assignments in {', '.join(rejected_locations)}."]
    return _replace_rows(input_file, rows, notices if rejected_locations else [])


def _merge_option_columns(rows: list[InputRow]) -> None:
    """Replace radio buttons, such as `Answer.tone.good` and `Answer.tone.bad`, by one column."""
    columns_by_question: dict[str, list[str]] = {}
    for column in dict.fromkeys(column for row in rows for column in row):
        if column.startswith(MTURK_ANSWER_PREFIX) and column.count(".") > 1:
            columns_by_question.setdefault(column.rpartition(".")[0], []).append(column)
    for question, columns in columns_by_question.items():
        cells_by_row = [[row.get(column, "").casefold() for column in columns] for row in rows]
        if len(columns) > 1 and all(
            set(cells) <= {"true", "false", ""} and cells.count("true") <= 1 for cells in cells_by_row
        ):
            for row in rows:
                chosen = [column for column in columns if row.pop(column, "").casefold() == "true"]
                row[question] = chosen[0].rpartition(".")[2] if chosen else ""


def _reshape_form_responses(
    input_file: InputFile, mapping: ColumnMapping, criteria: Sequence[Criterion]
) -> InputFile:
    """Return one row per answer. A response covers one trace, or has a question for each trace."""
    responses = list(input_file.rows)
    columns = UnassignedColumns(input_file.header, [row for _, row in responses], set(), strip_point_label)
    columns.take(columns.find(*_TIMESTAMP_NAMES))
    rater_column = _take_form_column(columns, mapping, "rater", _RESPONDENT_PATTERN)
    id_column = _take_form_column(columns, mapping, "id", _ITEM_ID_PATTERN)
    if id_column:
        comment_column = next(
            (
                name
                for name in columns.names
                if _COMMENT_PATTERN.search(normalize_column_name(name)) and not columns.has_ratings(name)
            ),
            None,
        )
        columns.take(comment_column)
        questions = {
            name: {"criterion": find_column_criterion(name, criteria) or name}
            for name in columns.names
            if columns.has_ratings(name)
            or columns.has_categories(name)
            or find_column_criterion(name, criteria)
        }
    else:
        comment_column, questions = None, _parse_item_questions(_find_scale_columns(columns), criteria)
    if not questions or not (rater_column or any(" " in name for name in questions)):
        return replace(input_file, rows=responses, cell_rows=None)
    id_field, rater_field = (mapping.fields_by_role.get(role) or role for role in ("id", "rater"))
    rows = [
        (
            location,
            ({id_field: response[id_column]} if id_column else {})
            | fields
            | {"value": strip_point_label(response[column])}
            | ({rater_field: response[rater_column]} if rater_column else {})
            | ({"rater": f"respondent {number}"} if not (rater_column or id_column) else {})
            | ({"comment": response[comment_column]} if comment_column else {}),
        )
        for number, (location, response) in enumerate(responses, 1)
        for column, fields in questions.items()
        if response[column].strip()
    ]
    unread_columns = [
        name
        for name in input_file.header
        if name and name not in (*questions, rater_column, id_column, comment_column)
    ]
    return _replace_rows(input_file, rows, [f"Not read: {', '.join(unread_columns)}."])


def _take_form_column(
    columns: UnassignedColumns, mapping: ColumnMapping, role: str, pattern: re.Pattern[str]
) -> str | None:
    if name := mapping.fields_by_role.get(role):
        return columns.require(name)
    matching_columns = (
        name
        for name in columns.names
        if pattern.match(normalize_column_name(name))
        or (role == "id" and pattern.search(normalize_column_name(name)))
    )
    return columns.take(columns.find_by_role(role) or next(matching_columns, None))


def _find_scale_columns(columns: UnassignedColumns) -> list[str]:
    """Return the columns whose answers are ratings, or recur in other columns as a shared scale's do."""
    answers_by_column = {
        name: {normalize_answer(cell) for cell in columns.get_sample_cells(name) if not is_blank(cell)}
        for name in columns.names
    }
    column_counts = Counter(answer for answers in answers_by_column.values() for answer in answers)
    return [
        name
        for name, answers in answers_by_column.items()
        if answers
        and not _COMMENT_PATTERN.search(normalize_column_name(name.partition("[")[0])[:20])
        and (
            columns.has_ratings(name)
            or any(column_counts[answer] > 1 and not is_known_score_value(answer) for answer in answers)
        )
    ]


def _parse_item_questions(columns: list[str], criteria: Sequence[Criterion]) -> dict[str, InputRow]:
    """Return the trace and the criterion that each of `columns` asks about.

    A header is `question [item]`, `item [criterion]`, `item: question`, the item's text, or a question that
    is repeated for each item in order.
    """
    parts = dict(_iter_header_parts(columns))
    if len(parts) < 2:
        return {}
    first_parts, second_parts = (set(side) for side in zip(*parts.values(), strict=True))
    is_item_first = _is_item_side(first_parts, second_parts, criteria)
    questions = {}
    for column, pair in parts.items():
        item, question = pair if is_item_first else pair[::-1]
        is_text = len(item.split()) >= _MIN_TEXT_WORD_COUNT
        questions[column] = {"output" if is_text else "id": item}
        if len(second_parts if is_item_first else first_parts) > 1 or find_column_criterion(
            question, criteria
        ):
            questions[column]["criterion"] = find_column_criterion(question, criteria) or question
    return questions


def _iter_header_parts(columns: list[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each column with its two parts. Columns outside the dominant pattern are left out."""
    for pattern in (_GRID_HEADER_PATTERN, _ITEM_PREFIX_PATTERN):
        matches = {column: match for column in columns if (match := pattern.fullmatch(column))}
        if 2 * len(matches) > len(columns):
            yield from ((column, (match[1], match[2])) for column, match in matches.items())
            return
    repeated_questions = {column.rpartition("#")[0] for column in columns if re.search(r"#\d+$", column)}
    for column in columns:
        question, _, number = column.rpartition("#")
        if question in repeated_questions:
            yield column, (number, question)
        elif column in repeated_questions:
            yield column, ("1", column)
        elif not repeated_questions:
            yield column, (column, "")


def _is_item_side(parts: set[str], other_parts: set[str], criteria: Sequence[Criterion]) -> bool:
    """Return whether `parts` name the items, and `other_parts` the questions."""

    def rank_as_items(names: set[str]) -> tuple[bool, bool, int]:
        return (
            not any(find_column_criterion(name, criteria) for name in names),
            len(names) > 1 and all(any(map(str.isdigit, name)) for name in names),
            len(names),
        )

    return rank_as_items(parts) >= rank_as_items(other_parts)
