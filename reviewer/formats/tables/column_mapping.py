"""Infer the role of each table column from the user's options, known column names and sample rows."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.parsing import DateOrder
from reviewer.formats import json_access
from reviewer.formats.records import InputRow
from reviewer.formats.score_values import (
    is_known_score_value,
    normalize_answer,
)
from reviewer.formats.tables.column_names import (
    CONTEXT_COLUMN_NAMES,
    MTURK_ANSWER_PREFIX,
    OUTPUT_ROLES,
    TEXT_ROLES,
    TRACE_ROLES,
    UnassignedColumns,
    find_column_by_role,
    has_score_suffix,
    infer_score_source,
    is_label_event_column,
    is_prediction_column,
    is_score_column,
    normalize_column_name,
)
from reviewer.formats.tables.score_columns import (
    ScoreColumn,
    infer_default_criterion,
    take_explicit_score_columns,
    take_score_columns,
)

KEY_SEPARATOR = "+"  # between the fields of a composite key in `--map id=A+B`

# (role, column name). The name implies the role only if the column contains prose, not short values.
_PROSE_COLUMN_ROLES = (("input", "human"), ("system_prompt", "system"), ("system_prompt", "instructions"))
_PARENT_ID_COLUMN = "parent_id"  # added by `--records`
_MTURK_INPUT_PREFIX = "Input."
_SCORE_GROUP_NAMES = ("score", "scores", "labels", "ratings", "annotations", "feedback", "metrics")
_MAX_WORDS_PER_NAME = 4
_NUMBERED_TOKEN_PATTERN = re.compile(r"[^\W\d]\S{0,60}\d")


class ColumnMapping(Struct, frozen=True, omit_defaults=True):
    """The user's column options for a table. A dotted field name is a path into nested data."""

    fields_by_role: dict[str, str] = {}  # an empty field name disables the role
    raters: tuple[str, ...] = ()  # column names or, with one label per row, values of the rater column
    judges: tuple[str, ...] = ()
    criterion: str = ""  # the default for scores without a criterion
    default_author: str = ""  # the default for scores without a rater or judge
    value_map: dict[str, str] = {}  # a score's value in the file to its value on the scale
    missing_values: tuple[str, ...] = ()  # codes for no answer
    records_path: str = ""  # dotted path of the rows in a JSON wrapper, or the name of a sheet
    date_order: DateOrder | None = None  # for dates that are valid in both orders
    run: str = ""  # the imported file that an id refers to, if it names traces from several
    allow_repeats: bool = False  # a rater's later row for a trace is a revision, and not another trace

    @property
    def named_fields(self) -> tuple[str, ...]:
        return (*filter(None, self.fields_by_role.values()), *self.raters, *self.judges)

    def add_fields(self, **fields_by_role: str) -> ColumnMapping:
        return replace(self, fields_by_role=self.fields_by_role | fields_by_role)

    def map_value(self, value: str) -> str:
        """Return `value` after `value_map`, or "" if it is one of `missing_values`."""
        if not (self.value_map or self.missing_values):
            return value
        answer = normalize_answer(value)
        if answer in map(normalize_answer, self.missing_values):
            return ""
        return next((new for old, new in self.value_map.items() if normalize_answer(old) == answer), value)

    def to_arguments(self) -> list[str]:
        """Return the command-line options that give this mapping."""
        options = [
            ("--records", self.records_path),
            *(("--map", f"{role}={field}") for role, field in self.fields_by_role.items()),
            ("--raters", ",".join(self.raters)),
            ("--judge", ",".join(self.judges)),
            ("--criterion", self.criterion),
            ("--by", self.default_author),
            *(("--value", f"{old}={new}") for old, new in self.value_map.items()),
            *(("--missing", value) for value in self.missing_values),
            ("--date-order", self.date_order),
            ("--run", self.run),
        ]
        return [argument for name, value in options if value for argument in (name, value)]


class TableSchema(Struct, frozen=True):
    """The inferred role of each column of a table."""

    fields_by_role: dict[str, str]
    score_columns: tuple[ScoreColumn, ...]
    metadata_columns: tuple[str, ...]
    default_criterion: str  # used if neither the column nor the row names a criterion

    has_traces: bool
    has_trace_id: bool  # as opposed to the id of a question or a task, which many traces share
    has_only_basic_fields: bool  # the only trace fields are id, input, output and metadata
    notices: tuple[str, ...]
    key_fields: tuple[str, ...] = ()  # the parts of a composite id
    is_native: bool = False  # the header starts like that of an exported labels file

    @property
    def has_output(self) -> bool:
        return any(role in self.fields_by_role for role in OUTPUT_ROLES)

    @property
    def is_joined_by_input(self) -> bool:
        """Whether the rows are scores that identify their trace only by its input text."""
        return not self.has_traces and self.fields_by_role.keys() & {"id", "input"} == {"input"}

    @property
    def distinguishing_columns(self) -> list[str]:
        """The columns without a role that could tell two traces with the same id and text apart."""
        return [
            column
            for column in self.metadata_columns
            if column not in (self.fields_by_role.get("id"), *self.key_fields)
            and not is_label_event_column(column)
        ]

    def describe_columns(self) -> dict[str, str]:
        """Return a description of each column's role, by column name."""
        score_roles = {
            column.field: ("labels" if column.kind == "human" else "verdicts")
            + self._format_criterion_suffix(column)
            for column in self.score_columns
        }
        field_roles = {field: role for role, field in self.fields_by_role.items()}
        metadata_roles = {
            field: "metadata" if self.has_traces else "not read"
            for field in self.metadata_columns
            if field not in field_roles and (self.has_traces or field not in self.key_fields)
        }
        return field_roles | score_roles | metadata_roles

    def _format_criterion_suffix(self, column: ScoreColumn) -> str:
        is_redundant = column.score_name == column.field or (
            not column.score_name and "criterion" in self.fields_by_role
        )
        return "" if is_redundant else f" of {column.score_name or self.default_criterion}"


def infer_table_schema(
    columns: Sequence[str],
    sample_rows: list[InputRow],
    mapping: ColumnMapping,
    criteria: Sequence[Criterion],
    rater_sheet_columns: Sequence[str] = (),
) -> TableSchema:
    """Assign a role to each of `columns`. Fields named in `mapping` take precedence over inference.

    Raise `ReviewerError` if `mapping` names an unknown field.
    """
    disabled_roles = {role for role, name in mapping.fields_by_role.items() if not name}
    unassigned = UnassignedColumns(columns, sample_rows, disabled_roles, mapping.map_value)
    key_fields = _take_key_fields(unassigned, mapping.fields_by_role.get("id", ""))
    fields_by_role = {
        role: KEY_SEPARATOR.join(key_fields) if role == "id" and key_fields else unassigned.require(name)
        for role, name in mapping.fields_by_role.items()
        if name
    }
    explicit_columns = take_explicit_score_columns(unassigned, mapping.raters, "human", fields_by_role)
    explicit_columns += take_explicit_score_columns(unassigned, mapping.judges, "judge", fields_by_role)
    fields_by_role = _assign_trace_roles(unassigned, fields_by_role)
    # A part of the key keeps its other role: the key may be `prompt+model`.
    for role, name in UnassignedColumns(key_fields, [], disabled_roles).assign_roles(TEXT_ROLES, {}).items():
        fields_by_role.setdefault(role, name)
    if mapping.default_author and not (explicit_columns or fields_by_role.keys() & OUTPUT_ROLES):
        rater_sheet_columns = columns  # the whole file is one rater's
    fields_by_role, score_columns = take_score_columns(
        unassigned, fields_by_role, explicit_columns, criteria, mapping.criterion, rater_sheet_columns
    )
    if infer_score_source(mapping.default_author) == "judge" and "rater" not in fields_by_role:
        score_columns = [
            column if column.author else replace(column, kind="judge") for column in score_columns
        ]
    has_traces = any(role in fields_by_role for role in OUTPUT_ROLES) or (
        any(role in fields_by_role for role in TEXT_ROLES)
        and not (score_columns and _is_input_only_repeated(unassigned, mapping, "id" in fields_by_role))
    )
    has_trace_id = not key_fields and normalize_column_name(fields_by_role.get("id", "")) in (
        "id",
        "trace_id",
    )
    id_fields = key_fields or (() if has_trace_id or "id" not in fields_by_role else (fields_by_role["id"],))
    text_fields = [fields_by_role.get(role) for role in TEXT_ROLES] if key_fields else []
    if ("output" in fields_by_role) != ("output_a" in fields_by_role):
        criteria = [
            criterion for criterion in criteria if criterion.is_applicable("output_a" in fields_by_role)
        ]
    return TableSchema(
        fields_by_role,
        tuple(score_columns),
        (*(field for field in id_fields if field not in text_fields), *unassigned.names),
        mapping.criterion or infer_default_criterion(unassigned, score_columns, criteria),
        has_traces=has_traces,
        has_trace_id=has_trace_id,
        has_only_basic_fields=not key_fields
        and fields_by_role.keys() & TRACE_ROLES.keys() - {"metadata"} == {"id", "input", "output"},
        notices=tuple(_iter_column_notices(unassigned, has_traces)),
        key_fields=key_fields,
        is_native=tuple(columns[:4]) == ("trace_id", "rater", "criterion", "value"),
    )


def _is_input_only_repeated(unassigned: UnassignedColumns, mapping: ColumnMapping, has_id: bool) -> bool:
    """Return whether a table with an input and no output repeats the input beside scores of stored traces.

    Otherwise one of its columns may be an output with an unknown name.
    """
    if "output" in unassigned.disabled_roles:
        return True
    if not has_id:
        return all(unassigned.has_ratings(name) or is_label_event_column(name) for name in unassigned.names)
    return ("id" in mapping.fields_by_role and "input" not in mapping.fields_by_role) or not any(
        is_prose(cell) or (is_prediction_column(column) and not is_known_score_value(cell))
        for column in unassigned.names
        for cell in unassigned.get_sample_cells(column)
    )


def _take_key_fields(unassigned: UnassignedColumns, id_name: str) -> tuple[str, ...]:
    """Assign and return the fields of a composite key such as `task+model`, or `()` for a simple id."""
    if KEY_SEPARATOR not in id_name or id_name in unassigned.all_names:
        return ()
    return tuple(unassigned.require(name.strip()) for name in id_name.split(KEY_SEPARATOR))


def _assign_trace_roles(unassigned: UnassignedColumns, fields_by_role: dict[str, str]) -> dict[str, str]:
    if (
        "output" not in fields_by_role
        and normalize_column_name(unassigned.find_by_role("output") or "") == "answer"
    ):
        # Such a column is the output instead of `answer`, unless it contains verdicts or counts.
        prediction = unassigned.find("prediction", "generation")
        if prediction and not unassigned.has_ratings(prediction):
            fields_by_role = fields_by_role | {"output": unassigned.require(prediction)}
    fields_by_role = unassigned.assign_roles(TRACE_ROLES, fields_by_role)
    if "id" not in fields_by_role and unassigned.find_by_role("rater") and unassigned.find(_PARENT_ID_COLUMN):
        fields_by_role["id"] = unassigned.require(_PARENT_ID_COLUMN)  # labels nested in their trace
    if (
        "id" not in fields_by_role
        and "output" in fields_by_role
        and (key_column := _find_key_column(unassigned))
    ):
        fields_by_role["id"] = unassigned.require(key_column)
    if any(column.startswith(MTURK_ANSWER_PREFIX) for column in unassigned.names):
        fields_by_role |= _assign_mturk_roles(unassigned, fields_by_role)
    for role, name in _PROSE_COLUMN_ROLES:
        if (
            role not in fields_by_role
            and (column := unassigned.find(name))
            and any(map(is_prose, unassigned.get_sample_cells(column)))
        ):
            fields_by_role[role] = unassigned.require(column)
    return fields_by_role


def _find_key_column(unassigned: UnassignedColumns) -> str | None:
    """Return the column `key` if it has distinct numbered tokens, and so neither criteria nor answers."""
    column = None if "id" in unassigned.disabled_roles else unassigned.find("key")
    cells = unassigned.get_sample_cells(column) if column else []
    is_unique = len(set(cells)) == len(unassigned.sample_rows) > 1
    return column if is_unique and all(_NUMBERED_TOKEN_PATTERN.fullmatch(cell) for cell in cells) else None


def is_prose(cell: str) -> bool:
    return len(cell.split()) > (1 if cell.rstrip().endswith((".", "?", "!")) else _MAX_WORDS_PER_NAME)


def _assign_mturk_roles(unassigned: UnassignedColumns, fields_by_role: dict[str, str]) -> dict[str, str]:
    """Assign `id` to the id column, and `output` to the longest text, among Mechanical Turk's inputs."""
    input_columns = [column for column in unassigned.names if column.startswith(_MTURK_INPUT_PREFIX)]
    id_columns = [column for column in input_columns if normalize_column_name(column).endswith("_id")]
    text_columns = sorted(
        (
            column
            for column in input_columns
            if column not in id_columns and not unassigned.has_ratings(column)
        ),
        key=lambda column: -sum(map(len, unassigned.get_sample_cells(column))),
    )
    candidates_by_role = {
        "id": id_columns or list(filter(None, [unassigned.find("HITId")])),
        "output": [] if "output_a" in fields_by_role else text_columns,
    }
    return {
        role: unassigned.require(candidates[0])
        for role, candidates in candidates_by_role.items()
        if candidates and role not in fields_by_role
    }


def _iter_column_notices(unassigned: UnassignedColumns, has_traces: bool) -> Iterator[str]:
    record_columns = [name for name in unassigned.names if _has_label_records(unassigned, name)]
    for name in record_columns:
        yield f"Not read as labels: the records in {name}. To read them, import again with --records {name}."
    rating_fields = [
        column
        for name in unassigned.names
        if name not in record_columns
        for column in _find_rating_fields(unassigned, name)
    ]
    unread_columns = [
        f"column {number} (no header)" if not name.partition("#")[0] else name
        for number, name in enumerate(unassigned.all_names, 1)
        if (
            not name.partition("#")[0]
            or (not has_traces and name in unassigned.names and name not in rating_fields)
        )
        and unassigned.get_sample_cells(name)
    ]
    if unread_columns:
        yield f"Not read: {', '.join(unread_columns)}."
    if rating_fields:
        yield (
            f"Not read as labels or verdicts: {', '.join(rating_fields)}. If each is a person's or a judge's,"
            " import again with --raters COLUMN,COLUMN or --judge COLUMN. If it is a criterion's, add it to"
            " rubric.toml, or add --criterion COLUMN."
        )
    if has_traces and (context_column := unassigned.find(*CONTEXT_COLUMN_NAMES)):
        yield f'Raters and judges see {context_column} only if rubric.toml has show = ["{context_column}"].'


def _has_label_records(unassigned: UnassignedColumns, column: str) -> bool:
    """Return whether the cells of `column` are lists of objects that each name a rater."""
    records = (
        record for row in unassigned.sample_rows for record in json_access.filter_dicts(row.get(column))
    )
    return any(find_column_by_role(list(record), "rater") for record in records)


def _find_rating_fields(unassigned: UnassignedColumns, column: str) -> list[str]:
    """Return `column` if it appears to contain ratings, or its nested fields if it is named like `scores`."""
    is_group = normalize_column_name(column) in _SCORE_GROUP_NAMES or is_score_column(column)
    if not is_group or unassigned.has_ratings(column):
        has_scores = unassigned.has_ratings(column) or (
            has_score_suffix(column) and unassigned.has_categories(column)
        )
        return [column] if has_scores and normalize_column_name(column) != "id" else []
    nested_paths = (
        path for row in unassigned.sample_rows for path in json_access.flatten_json(row.get(column), column)
    )
    return list(dict.fromkeys(nested_paths)) if unassigned.get_sample_cells(column) else []
