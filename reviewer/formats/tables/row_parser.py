"""Parse one table row into a trace, labels and verdicts."""

import re
from functools import lru_cache
from typing import Any, get_args

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.label import LabelPurpose
from reviewer.core.parsing import list_date_readings, parse_datetime
from reviewer.core.text import normalize_text
from reviewer.core.trace import Message, Trace
from reviewer.formats import json_access
from reviewer.formats.containers.spreadsheets import SHEET_COLUMN
from reviewer.formats.messages.content_blocks import format_content
from reviewer.formats.messages.parser import (
    get_final_output,
    is_api_response,
    is_conversation_entry,
    parse_messages,
    parse_request_messages,
    parse_response_messages,
)
from reviewer.formats.native_format import unescape_csv_formula
from reviewer.formats.periods import MIN_YEAR
from reviewer.formats.records import ImportedScore, InputRow, ScoreSource
from reviewer.formats.score_values import is_blank, is_known_score_value, is_rating_list, parse_numeric_answer
from reviewer.formats.tables.column_mapping import (
    ColumnMapping,
    TableSchema,
)
from reviewer.formats.tables.column_names import (
    MTURK_ANSWER_PREFIX,
    PAIR_MODEL_COLUMNS,
    SCORE_ROLES,
    is_model_name,
)
from reviewer.formats.tables.score_columns import ScoreColumn

_BOOLEAN_BY_TEXT = {"true": True, "yes": True, "1": True, "x": True, "false": False, "no": False, "0": False}
_JUDGE_KIND_PATTERN = re.compile(r"llm|model|judge|auto|^(ai|code)$")

# A name such as "judge 2" is not matched, because it may be a human rater.
_JUDGE_NAME_PATTERN = re.compile(r"(llm|gpt|ai\b|ai_).*judge", re.IGNORECASE)
_JUDGE_SHEET_NAMES = ("judge", "judges", "verdicts", "ai")
_KEY_PART_SEPARATOR = "/"
_CORE_SCORE_ROLES = ("rater", "rater_kind", "judge", "criterion", "value")


def parse_row_id(row: InputRow, schema: TableSchema, has_text_cells: bool) -> str:
    """Return the trace id of `row`, or "" if it has none."""
    if schema.key_fields:
        parts = [_format_id(row.get(field), has_text_cells) for field in schema.key_fields]
        return _KEY_PART_SEPARATOR.join(parts) if any(parts) else ""
    return _format_id(row.get(schema.fields_by_role.get("id")), has_text_cells)  # type: ignore[arg-type]


def _format_id(value: object, has_text_cells: bool) -> str:
    if isinstance(value, dict | list):
        raise ReviewerError("The id must be text or a number.", "Name another field with --map id=FIELD.")
    text = json_access.format_cell(value).strip()
    return unescape_csv_formula(text) if has_text_cells else text


def parse_row_trace(row: InputRow, schema: TableSchema, has_text_cells: bool) -> Trace:
    """Return the trace in `row`. Raise `ReviewerError` if it is incomplete.

    If `has_text_cells` is true, every cell is a string, and lists and objects are encoded as JSON.
    """
    fields_by_role = schema.fields_by_role
    if schema.has_only_basic_fields and not has_text_cells:  # fast path for most large files
        trace_id, input_text, output = (
            row[fields_by_role["id"]],
            row[fields_by_role["input"]],
            row[fields_by_role["output"]],
        )
        if type(trace_id) is type(input_text) is type(output) is str and input_text:
            metadata = _build_row_metadata(row.get(fields_by_role.get("metadata", "")), row, schema)
            return Trace(trace_id, (Message("user", input_text),), output, metadata=metadata)
    cells_by_role = {role: row.get(field) for role, field in fields_by_role.items()}
    if has_text_cells:
        cells_by_role |= _decode_text_cells(cells_by_role)
    messages, stated_input = _parse_conversation(cells_by_role)
    output, output_a, output_b = (
        cells_by_role.get("output"),
        cells_by_role.get("output_a"),
        cells_by_role.get("output_b"),
    )
    if output_a or output_b or (not output and (output_a is not None or output_b is not None)):
        output, (output_a, output_b) = "", _parse_output_pair(cells_by_role)
    else:
        output_a = output_b = None
        if type(output) is not str:
            messages, output = _resolve_output(messages, cells_by_role)
    return Trace(
        parse_row_id(row, schema, has_text_cells),
        messages,
        output,
        output_a,
        output_b,
        stated_input,
        cells_by_role.get("reference"),
        cells_by_role.get("tools"),
        _build_row_metadata(cells_by_role.get("metadata"), row, schema),
    )


def _decode_text_cells(cells: InputRow) -> InputRow:
    """Return the decoded values of the `cells` that would not be strings in a JSON file."""
    decoded_cells: InputRow = {role: None for role in ("output", "reference") if cells.get(role) == ""}
    decoded_cells |= {
        role: json_access.parse_cell(cells[role]) or None for role in ("tools", "metadata") if role in cells
    }
    if _is_conversation(request := json_access.parse_cell(cells.get("input"))) and not cells.get("messages"):
        decoded_cells["input"] = request
    if is_api_response(response := json_access.as_dict(json_access.parse_cell(cells.get("output")))):
        decoded_cells["output"] = response
    return decoded_cells


def _parse_conversation(cells_by_role: InputRow) -> tuple[tuple[Message, ...], str]:
    """Return the messages, and the input text if it differs from the first user message."""
    input_value, messages_cell = cells_by_role.get("input"), cells_by_role.get("messages")
    messages = parse_messages(messages_cell)
    if messages_cell in (None, "") and _is_conversation(input_value):
        messages, input_value = parse_request_messages(input_value), None
    input_value = _format_content_cell(input_value)
    if instruction := cells_by_role.get("instruction"):
        input_value = "\n\n".join(filter(None, (_format_content_cell(instruction), input_value)))
    if input_value and not messages and messages_cell in (None, ""):
        messages = (Message("user", input_value),)
    if input_value == next((message.content for message in messages if message.role == "user"), None):
        input_value = ""
    if system_prompt := cells_by_role.get("system_prompt"):
        messages = (Message("system", _format_content_cell(system_prompt)), *messages)
    return messages, input_value


def _is_conversation(value: Any) -> bool:
    entries = (
        (json_access.get_first_value(value, "messages", "input") or [value])
        if isinstance(value, dict)
        else value
    )
    return isinstance(entries, list) and bool(entries) and all(map(is_conversation_entry, entries))


def _resolve_output(
    messages: tuple[Message, ...], cells_by_role: InputRow
) -> tuple[tuple[Message, ...], str]:
    """Return the messages and output text when the output cell has messages, structured data or no value."""
    output = cells_by_role.get("output")
    if _is_conversation(output) or is_api_response(json_access.as_dict(output)):
        response_messages = parse_response_messages(output)
        messages = (
            response_messages
            if response_messages[: len(messages)] == messages
            else messages + response_messages
        )
    elif output is not None:
        return messages, _format_content_cell(output)
    elif "output" not in cells_by_role and not (cells_by_role.get("messages") and messages):
        raise ReviewerError(
            "The row has no output and no messages.",
            "Add one of them, or name the field with --map output=FIELD.",
        )
    elif not messages:
        raise ReviewerError("The row has neither an input nor an output.", "Fill it in, or remove the row.")
    return messages, get_final_output(messages)


def _parse_output_pair(cells_by_role: InputRow) -> tuple[str, str]:
    if "output_a" not in cells_by_role or "output_b" not in cells_by_role:
        raise ReviewerError("The row has only one output of a pair.", "Give both output_a and output_b.")
    return _format_content_cell(cells_by_role["output_a"]), _format_content_cell(cells_by_role["output_b"])


def _format_content_cell(value: object) -> str:
    return format_content(value) if json_access.filter_dicts(value) else json_access.to_text(value)


def _build_row_metadata(metadata_cell: Any, row: InputRow, schema: TableSchema) -> dict[str, Any]:
    if isinstance(metadata_cell, dict):
        metadata = metadata_cell
    else:
        metadata = {} if metadata_cell in (None, "") else {"metadata": metadata_cell}
    if not schema.metadata_columns:
        return metadata
    column_metadata = {
        field: row[field] for field in schema.metadata_columns if row.get(field) not in (None, "", {})
    }
    task_metadata = (
        {"task": column_metadata["task_id"]} if "task_id" in column_metadata else {}
    )  # system comparisons use the `task` key
    return task_metadata | column_metadata | metadata


def parse_row_scores(
    row: InputRow,
    schema: TableSchema,
    mapping: ColumnMapping,
    trace_id: str,
    location: str,
    has_text_cells: bool,
) -> list[ImportedScore]:
    """Return the labels and verdicts in `row`. Raise `ReviewerError` if a cell is missing or invalid."""

    def read_cell(field: str) -> str:
        return unescape_csv_formula(row[field]) if has_text_cells else json_access.format_cell(row.get(field))

    cells_by_role = {
        role: read_cell(field) for role, field in schema.fields_by_role.items() if role in SCORE_ROLES
    }
    scores = []
    for column in schema.score_columns:
        value = read_cell(column.field)
        if column.author:
            kind, author = column.kind, column.author
            attributes: dict[str, Any] = (
                {"explanation": read_cell(column.explanation_field)} if column.explanation_field else {}
            )
            if kind == "human" and "blind" in cells_by_role:
                attributes["blind"] = _parse_score_attribute("blind", cells_by_role["blind"])
            if column.error_field:
                attributes["error"] = _parse_score_attribute("error", read_cell(column.error_field))
        else:
            if not value.strip() and not any(map(cells_by_role.get, ("rater", "judge", "explanation"))):
                continue  # a trace that nobody has labelled yet
            kind, author = _resolve_author(column, cells_by_role, row, mapping, schema.is_native)
            attributes = {
                role: _parse_score_attribute(role, text)
                for role, text in cells_by_role.items()
                if text and role not in _CORE_SCORE_ROLES
            }
        score_name = column.score_name or _get_criterion_name(cells_by_role, schema)
        if "output_a" in schema.fields_by_role and value:
            value = _resolve_pair_side(value, row, schema)
        # With one verdict per row, a blank value is a failed verdict. Otherwise it is missing data.
        is_verdict_row = (
            kind == "judge" and "judge" in cells_by_role and not column.author and not column.score_name
        )
        container = json_access.parse_cell(row[column.field]) if value.startswith(("{", "[")) else None
        if is_rating_list(container) and not cells_by_role.get("rater"):  # a value from each unnamed rater
            scores += [
                ImportedScore(trace_id, score_name, item, kind, f"{author or kind} {number}", place=location)
                for number, item in enumerate(json_access.as_list(container), 1)
                if not is_blank(item)
            ]
        elif values_by_criterion := json_access.as_dict(container):
            scores += [
                ImportedScore(trace_id, criterion_name, criterion_value, kind, author, place=location)
                for criterion_name, criterion_value in values_by_criterion.items()
                if not is_blank(criterion_value) and criterion_value != []
            ]
        elif value.strip() or is_verdict_row or _has_content_without_value(column, kind, attributes):
            scores.append(
                ImportedScore(trace_id, score_name, value, kind, author, place=location, **attributes)
            )
    return scores


def _resolve_pair_side(value: str, row: InputRow, schema: TableSchema) -> str:
    """Return `a` or `b` if `value` names an output column of the pair or the model behind it, else `value`.

    If the columns are numbered from 0, so are values such as `model_1`.
    """
    first_field, second_field = (schema.fields_by_role.get(role, "") for role in ("output_a", "output_b"))
    if first_field.endswith("0") and (match := re.fullmatch(r"[^\W\d]+[ _]?([01])", value)):
        return "ab"[int(match[1])]
    sides = [
        side
        for side, field in (("a", first_field), ("b", second_field))
        if value == field or any(row.get(name) == value for name in PAIR_MODEL_COLUMNS[side])
    ]
    return sides[0] if len(sides) == 1 and not is_known_score_value(value) and len(value) > 1 else value


def _has_content_without_value(column: ScoreColumn, kind: ScoreSource, attributes: dict[str, Any]) -> bool:
    """Return whether a blank cell stands for a judge error, a skip, or a comment with no answer."""
    if kind == "judge":
        return bool(attributes.get("error"))
    has_note = attributes.get("explanation", "").strip() or attributes.get("tags") or "step" in attributes
    return bool(attributes.get("skipped") or (has_note and not column.score_name))


def _get_criterion_name(cells_by_role: dict[str, str], schema: TableSchema) -> str:
    name = cells_by_role.get("criterion", schema.default_criterion).strip()
    if not name:
        raise ReviewerError("The row has no criterion.", f"Fill in {schema.fields_by_role['criterion']!r}.")
    return name


def _resolve_author(
    column: ScoreColumn, cells_by_role: dict[str, str], row: InputRow, mapping: ColumnMapping, is_native: bool
) -> tuple[ScoreSource, str]:
    """Return the score source and author name for a cell of a shared `column`.

    A model's name denotes a judge, except in the native labels file, where a model may be a stand-in rater.
    """
    if rater := cells_by_role.get("rater", "").strip():
        rater_kind = cells_by_role.get("rater_kind", "")
        is_judge = _is_judge_name(rater, mapping.raters, mapping.judges, not (is_native or rater_kind)) or (
            rater_kind and _JUDGE_KIND_PATTERN.search(normalize_text(rater_kind))
        )
        return "judge" if is_judge else "human", rater
    if judge := cells_by_role.get("judge", "").strip():
        return "judge", judge
    if "rater" in cells_by_role or "judge" in cells_by_role:
        raise ReviewerError(
            f"The row has no {'rater' if 'rater' in cells_by_role else 'judge'}.", "Fill in the name."
        )
    if column.field.startswith(MTURK_ANSWER_PREFIX):  # each row is from a different worker
        return column.kind, ""
    sheet_name = json_access.format_cell(row.get(SHEET_COLUMN))
    is_judge_sheet = (
        _is_judge_name(sheet_name, mapping.raters, mapping.judges, True)
        or sheet_name.casefold() in _JUDGE_SHEET_NAMES
    )
    kind: ScoreSource = "judge" if is_judge_sheet else column.kind
    return kind, mapping.default_author or sheet_name or column.kind


@lru_cache(maxsize=4096)
def _is_judge_name(
    name: str, raters: tuple[str, ...], judges: tuple[str, ...], includes_models: bool
) -> bool:
    if normalize_text(name) in map(normalize_text, judges):
        return True
    is_named_like_judge = _JUDGE_NAME_PATTERN.match(name) or (includes_models and is_model_name(name))
    return bool(is_named_like_judge) and normalize_text(name) not in map(normalize_text, raters)


def _parse_score_attribute(role: str, text: str) -> Any:
    """Parse `text` as the `ImportedScore` field that `role` names."""
    match role:
        case "score" | "seconds" | "step":
            number = parse_numeric_answer(text)
            if number is None and not is_blank(text):
                raise ReviewerError(f"The {role} {text!r} is not a number.", "Correct it, or leave it blank.")
            return int(min(number, 1e9)) if role == "step" and number is not None else number
        case "unsure" | "blind" | "skipped":
            return _parse_choice(role, text, _BOOLEAN_BY_TEXT) if text.strip() else role == "blind"
        case "purpose":
            return _parse_choice(
                role, text.strip() or "rating", {purpose: purpose for purpose in get_args(LabelPurpose)}
            )
        case "tags":
            tags = json_access.as_list(json_access.parse_cell(text)) or map(
                str.strip, re.split("[;,]", text.strip("[]"))
            )
            return tuple(filter(None, map(json_access.format_cell, tags)))
        case "explanation":
            return text
        case "error":
            return "" if is_blank(text) or _BOOLEAN_BY_TEXT.get(normalize_text(text)) is False else text
        case "probe":
            return "" if is_blank(text) else normalize_text(text)
        case "at":
            timestamp = parse_datetime(text, allow_serial=True)
            if timestamp and timestamp.year < MIN_YEAR:
                timestamp = None
            if timestamp is None and not is_blank(text):
                cause = "is ambiguous" if list_date_readings(text) else "is not a date"
                raise ReviewerError(
                    f"The time {text!r} {cause}.", "Write it as YYYY-MM-DD, or add --map at= to ignore it."
                )
            return timestamp.isoformat() if timestamp else ""
        case _:
            return text.strip()


def _parse_choice(role: str, text: str, choices: dict[str, Any]) -> Any:
    key = normalize_text(text).removesuffix(".0")
    if key not in choices:
        raise make_unknown_name_error(f"value of {role}", text, choices)
    return choices[key]
