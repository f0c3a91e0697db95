"""The reader for formats that are declared as a `RecordMapping`: where a record holds its trace and scores.

A `Selector` is a function of the record, or a string of alternatives separated by `|`, of which the first
with a value is used. An alternative is a dotted path, or a literal in single quotes. A camel case key also
matches its snake case spelling.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.formats.json_access import JsonObject, as_dict, as_list, format_cell, parse_cell, to_text
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InputFile,
    ScoreSource,
    map_rows,
)
from reviewer.formats.tables.column_names import CONTEXT_COLUMN_NAMES, find_column_by_role
from reviewer.formats.vendors.named_fields import (
    InferredFieldRoles,
    apply_field_mapping,
    build_trace_from_fields,
    describe_inferred_roles,
    resolve_trace_id,
)
from reviewer.formats.vendors.normalization import build_scores, format_iso_timestamp, parse_fraction

type Selector = str | Callable[[JsonObject], Any]

_WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MAX_LISTED_FIELD_COUNT = 20


class ScoreMapping(Struct, frozen=True):
    """The location of one kind of score in a record.

    `each` is a path, with `*` for every item, to the entries that hold one score each. The selectors see the
    record's fields, the entry's fields, `$value` (the entry), `$key` (the last object key that `*` matched),
    `$number` (the last list position, from 1), `$file` (the file's stem) and `$by` (the `--by` option).
    """

    kind: ScoreSource
    value: Selector
    name: Selector = "'label'"
    each: str = ""
    by: Selector = ""
    when: Selector = "'always'"
    score: Selector = ""
    explanation: Selector = ""
    error: Selector = ""
    at: Selector = ""
    is_assisted: Selector = ""  # the rater saw a suggestion or other raters' answers
    is_targeted: Selector = ""  # the trace was chosen by a model's score or by a disagreement
    is_adjudication: bool = False


class RecordMapping(Struct, frozen=True):
    """A declaration of one format. Calling it reads a file.

    Record fields that no path names, and that are not in `consumed`, are stored as metadata.
    """

    scores: tuple[ScoreMapping, ...]
    records: tuple[str, ...] = ()  # paths of the record lists in a wrapper; otherwise each row is a record
    normalize: Callable[[JsonObject], JsonObject] | None = None  # converts a variant to the declared layout
    id: Selector = "id"
    fields: dict[str, Selector] = {}  # by trace role or metadata key
    user_fields: tuple[str, ...] = ()  # paths of objects with user-named fields, whose roles are inferred
    text_field: str = ""  # the field that is the output, if no field has an output's name
    consumed: tuple[str, ...] = ()  # fields that a function reads, and the tool's bookkeeping
    notices: dict[str, Selector] = {}  # a message, and the condition on which it is shown

    def __call__(self, input_file: InputFile) -> Iterator[ImportRecord]:
        """Yield one trace per record of `input_file`, then notices that account for the other fields."""
        reader = _MappedFileReader(self, input_file)
        yield from map_rows(_iter_records(input_file, self.records), reader.parse_record)
        yield from reader.iter_notices()


class _MappedFileReader:
    """A parser of one file's records, which tracks how their fields were used."""

    def __init__(self, mapping: RecordMapping, input_file: InputFile) -> None:
        self.mapping = mapping
        self.input_file = input_file
        self.consumed_keys = _list_consumed_keys(mapping)
        self.inferred_roles: InferredFieldRoles = {}
        self.metadata_keys: dict[str, None] = {}
        self.unread_keys: dict[str, None] = {}
        self.file_variables = {
            "$file": input_file.path.name.partition(".json")[0].removesuffix(".csv")
            if input_file.path
            else "",
            "$by": input_file.default_author,
        }

    def parse_record(self, record: Any, location: str) -> Iterator[ImportRecord]:
        if not isinstance(record, dict):
            raise ReviewerError("This record is not a JSON object.", "Correct it, or export the file again.")
        mapping = self.mapping
        record = mapping.normalize(record) if mapping.normalize else record
        fields = self._collect_fields(record)
        trace_id = resolve_trace_id(
            fields | record, self.input_file, format_cell(select_value(record, mapping.id))
        )
        trace = build_trace_from_fields(trace_id, fields, self.inferred_roles)
        for key in fields:  # only the fields without a trace role remain
            (self.metadata_keys if key in trace.metadata else self.unread_keys)[key] = None
        scores = [
            score
            for score_mapping in mapping.scores
            for entry in _iter_entries(record, score_mapping.each, record | self.file_variables)
            for score in _parse_scores(entry, score_mapping)
        ]
        yield ImportedTrace(trace, location, tuple(scores))
        yield from (
            ImportNotice(text)
            for text, condition in mapping.notices.items()
            if select_value(record, condition)
        )

    def _collect_fields(self, record: JsonObject) -> JsonObject:
        """Return the trace's fields by role or name: the declared, the user's, and the remaining ones."""
        mapping = self.mapping
        fields = {key: value for key, value in record.items() if key not in self.consumed_keys}
        for path in mapping.user_fields:
            fields |= as_dict(parse_cell(select_value(record, path)))
        fields |= {
            role: value
            for role, selector in mapping.fields.items()
            if (value := select_value(record, selector)) is not None
        }
        fields = apply_field_mapping(fields, self.input_file)
        if mapping.text_field in fields and not find_column_by_role(list(fields), "output", "messages"):
            role = "input" if find_column_by_role(list(fields), "output_a") else "output"
            fields[role] = fields.pop(mapping.text_field)
        return {
            key: value
            for key, value in fields.items()
            if value not in (None, "", [], {}) or (value == "" and key.startswith("output"))
        }

    def iter_notices(self) -> Iterator[ImportNotice]:
        yield from describe_inferred_roles(self.inferred_roles)
        for prefix, keys in (("Stored as metadata", self.metadata_keys), ("Not read", self.unread_keys)):
            if keys:
                names = [
                    *list(keys)[:_MAX_LISTED_FIELD_COUNT],
                    *["…"] * (len(keys) > _MAX_LISTED_FIELD_COUNT),
                ]
                yield ImportNotice(f"{prefix}: {', '.join(names)}.")
        for key in self.metadata_keys:
            if key in CONTEXT_COLUMN_NAMES:
                yield ImportNotice(f'Raters and judges see {key} only if rubric.toml has show = ["{key}"].')


def select_value(record: JsonObject, selector: Selector) -> Any:
    """Return the value of `selector` in `record`, or None. An empty string yields to later alternatives."""
    if not isinstance(selector, str):
        return selector(record)
    empty_value = None
    for path in _parse_selector(selector):
        value: Any = path
        if not isinstance(path, str):
            value = record
            for key in path:
                value = _get_child(value, key)
        if value == "":
            empty_value = value
        elif value is not None:
            return value
    return empty_value


@cache
def _parse_selector(selector: str) -> list[str | list[str]]:
    """Return each alternative of `selector` as a literal string or a list of keys."""
    return [
        alternative.strip("'") if alternative.startswith("'") else alternative.split(".")
        for alternative in selector.split("|")
        if alternative
    ]


@cache
def _to_snake_case(key: str) -> str:
    return _WORD_BOUNDARY_PATTERN.sub("_", key).lower()


def _get_child(node: Any, key: str) -> Any:
    node = parse_cell(node)
    if isinstance(node, dict):
        return node[key] if key in node else node.get(_to_snake_case(key))
    return node[int(key)] if key.isdecimal() and int(key) < len(as_list(node)) else None


def _list_consumed_keys(mapping: RecordMapping) -> set[str]:
    """Return the record keys that `mapping` uses or ignores, in both spellings."""
    selectors = [mapping.id, *mapping.fields.values(), *mapping.user_fields, *mapping.consumed]
    for score in mapping.scores:
        selectors += (
            [score.each] if score.each else [score.value, score.name, score.by, score.explanation, score.at]
        )
    keys = {
        path[0]
        for selector in selectors
        if isinstance(selector, str)
        for path in _parse_selector(selector)
        if not isinstance(path, str)
    }
    return keys | set(map(_to_snake_case, keys))


def _iter_records(input_file: InputFile, paths: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for location, row in input_file.rows:
        lists_by_path = {
            path: records for path in paths if isinstance(records := select_value(row, path), list)
        }
        if not lists_by_path:
            yield location, row
        for path, records in lists_by_path.items():
            for number, record in enumerate(records, 1):
                yield f"{location} {path}, item {number}".lstrip(), record


def _iter_entries(node: Any, path: str, scope: JsonObject) -> Iterator[JsonObject]:
    """Yield `scope`, extended as `ScoreMapping` describes, for each entry at `path` in `node`."""
    if not path:
        yield scope | as_dict(node) | {"$value": node}
        return
    key, _, remaining_path = path.partition(".")
    if key != "*":
        if (child := _get_child(node, key)) is not None:
            yield from _iter_entries(child, remaining_path, scope)
        return
    children = parse_cell(node)
    for name, child in as_dict(children).items():
        yield from _iter_entries(child, remaining_path, scope | {"$key": name})
    for number, child in enumerate(as_list(children), 1):
        yield from _iter_entries(child, remaining_path, scope | {"$number": number})


def _parse_scores(entry: JsonObject, mapping: ScoreMapping) -> list[ImportedScore]:
    if not select_value(entry, mapping.when):
        return []
    value = select_value(entry, mapping.value)
    if isinstance(value, list):
        value = value[0] if len(value) == 1 else value or None
    scores = build_scores(
        to_text(select_value(entry, mapping.name)),
        value,
        mapping.kind,
        by=format_cell(select_value(entry, mapping.by)),
        score=parse_fraction(select_value(entry, mapping.score)),
        explanation=to_text(select_value(entry, mapping.explanation)),
        error=to_text(select_value(entry, mapping.error) or None),
        at=format_iso_timestamp(select_value(entry, mapping.at)),
        blind=not select_value(entry, mapping.is_assisted),
        selection="targeted" if select_value(entry, mapping.is_targeted) else None,
    )
    return [replace(score, purpose="adjudication") for score in scores] if mapping.is_adjudication else scores
