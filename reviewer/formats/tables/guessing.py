"""Guess mappings for a table whose columns have no known names. A guess is only ever offered as advice."""

import re
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from reviewer.formats import json_access
from reviewer.formats.containers.record_paths import list_record_paths
from reviewer.formats.messages.parser import is_conversation_entry
from reviewer.formats.records import InputRow, ScoreSource
from reviewer.formats.tables.column_mapping import ColumnMapping, TableSchema, is_prose
from reviewer.formats.tables.column_names import (
    CONTEXT_COLUMN_NAMES,
    OUTPUT_ROLES,
    UnassignedColumns,
    find_column_by_role,
    is_bookkeeping_column,
    is_machine_name,
    is_score_column,
    normalize_column_name,
)
from reviewer.formats.tables.remedies import Candidate, UnrecognizedFormatError

_MAX_LISTED_FIELD_COUNT = 40
_MAX_PATH_DEPTH = 5
_MAX_RECORD_PATH_COUNT = 3
_SAMPLE_VALUE_COUNT = 3
_MIN_COVERAGE = 0.8  # the fraction of sample rows that must have a field
_MIN_MEAN_WORD_COUNT = 1.5

_OUTPUT_WORD_PATTERN = re.compile(
    r"(^|_)(output|response|resp|answer|ans|completion|generat\w*|summary|predict\w*|pred|reply|said|result"
    r"|translation|hyp\w*|mt|decoded|candidate|assistant|bot|story|claim)(_|$)"
)
_INPUT_WORD_PATTERN = re.compile(
    r"(^|_)(input|prompt|question|q|query|instruction|request|source|src|user|customer|document|article"
    r"|context|problem|task|post|turns)(_|$)"
)
# Text that describes a row, or would unblind it, is never a trace's input or output.
_EXCLUDED_WORD_PATTERN = re.compile(
    r"(^|_)(title|name|id|ids|url|uri|path|file|date|time\w*|type|category|model|version|reason\w*|explanation"
    r"|comments?|notes?|rationale|feedback|critique|judg\w*|gold|ref\w*|expected|correct|true|label"
    r"|gt|truth|golden|ideal|sha|hash)(_|$)"
)
_CRITERION_WORD_PATTERN = re.compile(
    r"^(is|has)_|(\w{4}ed|ness|\w{3}ity|acy|ncy|ful|[ae]nce|ive|correct|safe|tone|_ok)$"
)
_CRITERION_FIELD_PATTERN = re.compile(r"(^|_)(key|name|check|rubric|attribute|property|axis)$")
_HUMAN_WORD_PATTERN = re.compile("human|label|annotat|manual|gold|expert")
_ID_WORD_PATTERN = re.compile(r"(^|_)(id|key|idx|index|number|no|ticket|case)$")
_AUTHOR_WORD_PATTERN = re.compile(
    r"(^|_)(who|by|person|author|user|annotator|rater|worker|reviewer|name)(_|$)"
)


def make_unrecognized_format_error(
    sample_rows: list[InputRow],
    header: tuple[str, ...],
    schema: TableSchema,
    mapping: ColumnMapping,
    file_source: ScoreSource | None,
) -> UnrecognizedFormatError:
    """Return the error for a table without traces or scores, with the mappings that may read it."""
    leaf_rows = [dict(iter_leaf_fields(row, _MAX_PATH_DEPTH)) for row in sample_rows]
    fields = [name for name in dict.fromkeys((*header, *(name for row in leaf_rows for name in row))) if name]
    listing = ", ".join(fields[:_MAX_LISTED_FIELD_COUNT]) + (
        ", …" if fields[_MAX_LISTED_FIELD_COUNT:] else ""
    )
    record_paths = [] if mapping.records_path or header else _list_record_paths(sample_rows)
    record_candidates = [Candidate(replace(mapping, records_path=path)) for path in record_paths]
    column_candidates = list(
        _iter_column_candidates(UnassignedColumns(fields, leaf_rows, set()), schema, mapping, file_source)
    )
    if len(sample_rows) == 1 and record_candidates:
        column_candidates = []  # these would read the first record only
        records = json_access.filter_dicts(
            json_access.get_nested(sample_rows[0], *record_paths[0].split("."))
        )
        if records:
            leaf_rows = [
                dict(iter_leaf_fields(record, _MAX_PATH_DEPTH)) for record in records[:_SAMPLE_VALUE_COUNT]
            ]
            fields = list(leaf_rows[0])
    # Nested records that name raters are labels, which a path to the first of them would only partly read.
    if any(find_column_by_role([name.rpartition(".")[2]], "rater") for name in fields if ".0." in name):
        column_candidates = [] if schema.has_output else column_candidates
    return UnrecognizedFormatError(
        f"No traces, labels or verdicts were recognised. The fields are: {listing or 'none'}.",
        "For traces, add --map input=FIELD --map output=FIELD, or --map messages=FIELD."
        " For labels, add --map id=FIELD with --raters FIELD,FIELD or --judge FIELD."
        + (" For rows inside a wrapper, add --records PATH." if record_paths else ""),
        [*column_candidates, *record_candidates],
        samples={
            name: [json_access.to_text(row.get(name)) for row in leaf_rows[:_SAMPLE_VALUE_COUNT]]
            for name in fields[:_MAX_LISTED_FIELD_COUNT]
        },
    )


def guess_input_field(sample_rows: list[InputRow], schema: TableSchema) -> str | None:
    """Return a metadata column of prose that is named like an input, and not like its context, or None."""
    columns = UnassignedColumns(schema.metadata_columns, sample_rows, set())
    names = (
        name
        for name in _filter_by_words(columns.names, _INPUT_WORD_PATTERN)
        if normalize_column_name(name) not in CONTEXT_COLUMN_NAMES
        and not _EXCLUDED_WORD_PATTERN.search(normalize_column_name(name))
        and all(isinstance(row.get(name), str) for row in sample_rows)
        and any(map(is_prose, columns.get_sample_cells(name)))
    )
    return next(names, None)


def iter_leaf_fields(node: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each leaf. A conversation is a leaf; other lists show item 0."""
    for key, child in node.items() if isinstance(node, dict) else [("0", node[0])]:
        is_branch = isinstance(child, dict) or (
            json_access.filter_dicts(child) and not _is_conversation(child)
        )
        if depth > 1 and child and is_branch:
            yield from ((f"{key}.{path}", value) for path, value in iter_leaf_fields(child, depth - 1))
        else:
            yield key, child


def _is_conversation(value: object) -> bool:
    entries = json_access.as_list(json_access.parse_cell(value))
    return bool(entries) and all(map(is_conversation_entry, entries))


def _list_record_paths(sample_rows: list[InputRow]) -> list[str]:
    """Return the paths at which the first row has records, largest first, and the records nested in those."""
    row = sample_rows[0] if sample_rows else {}
    paths = []
    for path, count in list_record_paths(row).items():
        records = json_access.get_nested(row, *path.split("."))
        if _is_conversation(records):
            continue
        first_record = next(iter(json_access.filter_dicts(records)), {})
        nested_paths = [
            f"{path}.*.{name}"
            for name in list_record_paths(first_record)
            if not _is_conversation(first_record.get(name))
        ]
        paths += [path, *nested_paths[:1]] if count > 1 else [*nested_paths[:1], path]
    return paths[:_MAX_RECORD_PATH_COUNT]


def _iter_column_candidates(
    columns: UnassignedColumns, schema: TableSchema, mapping: ColumnMapping, file_source: ScoreSource | None
) -> Iterator[Candidate]:
    assigned_fields = {*schema.fields_by_role.values(), *(column.field for column in schema.score_columns)}
    names = [
        name
        for name in columns.names
        if name not in assigned_fields and not any(name.startswith(f"{field}.") for field in assigned_fields)
    ]
    common_names = [
        name
        for name in names
        if len(columns.get_sample_cells(name)) >= _MIN_COVERAGE * len(columns.sample_rows) > 0
    ]
    if schema.score_columns and (criterion_field := _guess_criterion_field(columns, common_names, schema)):
        mapping = mapping.add_fields(criterion=criterion_field)
        common_names.remove(criterion_field)
    fields = _guess_text_fields(columns, common_names, schema)
    has_input = "input" in schema.fields_by_role
    is_maybe_score_table = (
        has_input
        and schema.score_columns
        and schema.has_traces
        and not (schema.has_output or _filter_by_words(list(fields.values()), _OUTPUT_WORD_PATTERN))
    )
    if is_maybe_score_table:
        yield Candidate(mapping.add_fields(output=""), "the rows are scores of stored traces")
    if "id" not in schema.fields_by_role and (
        id_field := _guess_id_field(columns, common_names, bool(fields) or has_input)
    ):
        fields["id"] = id_field
    rating_names = [
        name
        for name in names
        if name not in fields.values() and columns.has_ratings(name) and not is_bookkeeping_column(name)
    ]
    rating_names = rating_names or _find_numbered_columns(columns, names)
    has_text = bool(fields.keys() - {"id"})
    if has_text or (fields and schema.score_columns):
        is_output_unsure = is_maybe_score_table and "output" in fields
        yield Candidate(
            replace(mapping, fields_by_role=fields | mapping.fields_by_role),
            f"{fields['output']} is the output" if is_output_unsure else "",
        )
    if group := _find_criterion_group(rating_names):
        mapping = replace(mapping, fields_by_role=fields | mapping.fields_by_role)
        candidates = [
            Candidate(replace(mapping, judges=(*mapping.judges, group)), f"a judge gave {group}"),
            Candidate(mapping.add_fields(value=group), f"a person gave {group}"),
        ]
        is_human_likelier = _HUMAN_WORD_PATTERN.search(group.casefold()) or (
            file_source == "human" and not is_machine_name(group)
        )
        yield from candidates[::-1] if is_human_likelier else candidates
    elif rating_names:
        kinds = {column.field: column.kind for column in schema.score_columns if column.author}
        kinds |= {name: "judge" if is_machine_name(name) else "human" for name in rating_names}
        raters, judges = (tuple(name for name in kinds if kinds[name] == kind) for kind in ("human", "judge"))
        mapping = replace(
            mapping, fields_by_role=fields | mapping.fields_by_role, judges=mapping.judges or judges
        )
        if author_field := _guess_author_field(columns, common_names):
            yield Candidate(mapping.add_fields(rater=author_field))
        elif mapping.raters or not raters:
            yield Candidate(mapping)
        else:
            yield from _list_rater_or_criterion_candidates(raters, mapping, file_source)


def _find_criterion_group(rating_names: list[str]) -> str | None:
    """Return the object that has a rating per criterion, such as `scores` for `scores.relevance`, or None."""
    groups = {
        name.rpartition(".")[0]
        for name in rating_names
        if "." in name and _CRITERION_WORD_PATTERN.search(_normalize_leaf_name(name))
    }
    return groups.pop() if len(groups) == 1 else None


def _guess_criterion_field(columns: UnassignedColumns, names: list[str], schema: TableSchema) -> str | None:
    """Return a field such as `key` whose values are all named like criteria, or None."""
    fields = (
        name
        for name in _filter_by_words(names, _CRITERION_FIELD_PATTERN)
        if all(
            " " not in cell and _CRITERION_WORD_PATTERN.search(normalize_column_name(cell))
            for cell in columns.get_sample_cells(name)
        )
    )
    return None if "criterion" in schema.fields_by_role else next(fields, None)


def _list_rater_or_criterion_candidates(
    names: tuple[str, ...], mapping: ColumnMapping, file_source: ScoreSource | None
) -> list[Candidate]:
    """Return the two readings of columns of ratings, the likelier first: by rater, or by criterion."""
    listing = ", ".join(names)
    candidates = [Candidate(replace(mapping, raters=names), f"each of {listing} is a rater")]
    if not (mapping.judges or mapping.fields_by_role.keys() & OUTPUT_ROLES):
        author = mapping.default_author or file_source or "human"
        candidates.append(
            Candidate(replace(mapping, default_author=author), f"each of {listing} is a criterion")
        )
    is_criterion_likelier = any(_CRITERION_WORD_PATTERN.search(normalize_column_name(name)) for name in names)
    return candidates[::-1] if is_criterion_likelier else candidates


def _find_numbered_columns(columns: UnassignedColumns, names: list[str]) -> list[str]:
    """Return columns such as `winner1` and `winner2`: the same score word with a number, and few values."""
    return [
        name
        for name in names
        if name[-1].isdigit() and is_score_column(name.rstrip("0123456789")) and columns.has_categories(name)
    ]


def _guess_text_fields(columns: UnassignedColumns, names: list[str], schema: TableSchema) -> dict[str, str]:
    """Return fields for the messages, or for the input and output, by their names and then by their order."""
    for name in names:
        if all(_is_conversation(row[name]) for row in columns.sample_rows if row.get(name)):
            return {"messages": name}
    text_names = [
        name
        for name in names
        if all(isinstance(row.get(name) or "", str) for row in columns.sample_rows)
        and not columns.has_ratings(name)
        and not _EXCLUDED_WORD_PATTERN.search(_normalize_leaf_name(name).replace("model_", ""))
    ]
    prose_names = [
        name
        for name in text_names
        if fmean(len(cell.split()) for cell in columns.get_sample_cells(name)) >= _MIN_MEAN_WORD_COUNT
    ]
    outputs = _filter_by_words(text_names, _OUTPUT_WORD_PATTERN)
    inputs = [name for name in _filter_by_words(prose_names, _INPUT_WORD_PATTERN) if name not in outputs]
    other_names = [name for name in prose_names if name not in (*inputs, *outputs)]
    outputs.sort(key=lambda name: name not in prose_names)
    output = next(iter(outputs or other_names[-1:]), None)
    if output is None:
        return {}
    stem = output[:-1]
    sides = sorted(name for name in outputs if name[:-1] == stem and name[-1] in "012abAB")
    fields = {"output_a": sides[0], "output_b": sides[1]} if len(sides) == 2 else {"output": output}
    input_field = next((name for name in (*inputs, *other_names) if name not in fields.values()), None)
    return ({"input": input_field} if input_field and "input" not in schema.fields_by_role else {}) | fields


def _normalize_leaf_name(name: str) -> str:
    return normalize_column_name(name.rpartition(".")[2])


def _filter_by_words(names: list[str], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in names if pattern.search(normalize_column_name(f"_{name}"))]


def _guess_id_field(columns: UnassignedColumns, names: list[str], has_text: bool) -> str | None:
    """Return a field that is named like a key or, in a table without text, any field of distinct tokens."""
    token_names = [
        name
        for name in names
        if all(" " not in cell.strip() for cell in columns.get_sample_cells(name))
        and not _AUTHOR_WORD_PATTERN.search(_normalize_leaf_name(name))
    ]
    distinct_names = [
        name for name in token_names if len(set(cells := columns.get_sample_cells(name))) == len(cells)
    ]
    if has_text:
        return next(iter(_filter_by_words(distinct_names, _ID_WORD_PATTERN)), None)
    other_names = [name for name in (*distinct_names, *token_names) if not columns.has_ratings(name)]
    return next(iter(_filter_by_words(token_names, _ID_WORD_PATTERN) or other_names), None)


def _guess_author_field(columns: UnassignedColumns, names: list[str]) -> str | None:
    return next(
        (name for name in _filter_by_words(names, _AUTHOR_WORD_PATTERN) if not columns.has_ratings(name)),
        None,
    )
