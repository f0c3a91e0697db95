"""Reader for Langfuse traces, observations and scores: downloads, API pages, table and blob exports."""

from collections.abc import Iterator, Sequence
from typing import Any

from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.messages.spans import TelemetrySpan
from reviewer.formats.records import ImportedScore, ImportedTrace, ImportNotice, ImportRecord, InputFile
from reviewer.formats.vendors.normalization import (
    build_scores,
    format_iso_timestamp,
    parse_timestamp,
    parse_usage,
)
from reviewer.formats.vendors.otel_attributes import (
    build_model_span,
    parse_error_status,
    parse_span_kind,
    strip_library_metadata,
)
from reviewer.formats.vendors.span_grouping import (
    SpanScore,
    SplitItem,
    build_trace_from_spans,
    read_fragmented_traces,
    require_text,
)

_RESERVED_LIST_COLUMNS = {
    "input", "output", "metadata", "tags", "tracetags", "comments", "scores", "observations", "corrections",
    "toolcalls", "toolcallnames", "tooldefinitions",
}  # fmt: skip
_UNKNOWN_SCORE_SOURCE_NOTICE = ImportNotice(
    "A table export does not record the source of its scores, so they count as judge verdicts. "
    "To distinguish raters from judges, import the export of the Scores table."
)
_ANONYMOUS_ANNOTATION_NOTICE = ImportNotice(
    "Annotations with no author may be a model's suggestions, and were not imported. "
    'The API returns authors with fields="details,subject,annotation".'
)
_CORRECTION_NOTICE = ImportNotice("Corrected outputs are not scores, and were not imported.")
_MISSING_VALUE_NOTICE = ImportNotice(
    "Some scores have no value, or a numeric placeholder with no `stringValue`. "
    "They give no label, or a failed verdict."
)


def read_langfuse(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per Langfuse trace id, and the scores in the file."""
    return read_fragmented_traces(input_file.rows, _split_row, _assemble_trace)


def _normalize_row(raw_row: JsonObject) -> JsonObject:
    """Normalize key spelling and repeated JSON encoding, both of which differ between exports."""
    return {_normalize_key(name): decode_nested_json(value) for name, value in raw_row.items()}


def _normalize_key(name: str) -> str:
    return name.replace("_", "").lower()


def _split_row(raw_row: JsonObject, trace_id: str = "") -> Iterator[SplitItem]:
    """Yield the trace fragments and scores in `raw_row` and in its nested rows."""
    row = _normalize_row(raw_row)
    if "datatype" in row or ("source" in row and "value" in row):
        yield from _parse_score(row, trace_id)
        return
    if "id" in row:
        is_span = bool(get_first_value(row, "traceid", "starttime")) and "type" in row
        trace_id = require_text((row.get("traceid") or trace_id) if is_span else row["id"], "trace id")
        fields = {name: value for name, value in row.items() if name not in ("observations", "scores")}
        yield trace_id, {"span" if is_span else "trace": fields}
        yield from _parse_score_columns(raw_row, trace_id)
    elif not row.keys() & {"trace", "observations", "scores", "data"}:
        require_text(None, "id")
    trace_id = trace_id or to_text(get_nested(row, "trace", "id"))
    children = [child for key in ("data", "observations", "scores") for child in as_list(row.get(key))]
    for nested_row in filter_dicts([row.get("trace"), *children]):
        yield from _split_row(nested_row, trace_id)


def _parse_score(row: JsonObject, trace_id: str) -> Sequence[SplitItem]:
    if row.get("datatype") == "CORRECTION":
        return [_CORRECTION_NOTICE]
    # Code can write both API and ANNOTATION scores, so only an author shows that a person gave one.
    author = to_text(get_first_value(row, "authorusername", "authoruserid"))
    if row.get("source") == "ANNOTATION" and not author:
        return [_ANONYMOUS_ANNOTATION_NOTICE]
    is_human = bool(author) and row.get("source") != "EVAL"
    value = _parse_score_value(row)
    scores = build_scores(
        require_text(row.get("name"), "name"),
        value,
        "human" if is_human else "judge",
        trace_id=to_text(row.get("traceid")) or trace_id or _get_subject_id(row),
        by=author if is_human else "",
        explanation=to_text(row.get("comment")),
        at=format_iso_timestamp(row.get("timestamp")),
    )
    is_about_span = get_nested(row, "subject", "kind") == "observation"
    span_id = to_text(row["subject"].get("id") if is_about_span else row.get("observationid"))
    span_scores = [SpanScore(span_id, score) for score in scores]
    return span_scores if value is not None else [*span_scores, _MISSING_VALUE_NOTICE]


def _parse_score_value(row: JsonObject) -> Any:
    data_type, value = row.get("datatype"), get_first_value(row, "value")
    if data_type in ("NUMERIC", "BOOLEAN") and (number := parse_number(value)) is not None:
        return bool(number) if data_type == "BOOLEAN" else number
    # Before version 3, a category is in `stringValue`, and `value` is its code or the placeholder 0.
    if data_type in ("CATEGORICAL", "TEXT") and ("stringvalue" in row or not isinstance(value, str)):
        return get_first_value(row, "stringvalue", "longstringvalue")
    return get_first_value(row, "stringvalue", "longstringvalue", "value")


def _get_subject_id(row: JsonObject) -> str:
    """Return the id of the trace, observation, session or experiment that the score `row` is about."""
    subject = _normalize_row(as_dict(row.get("subject")))
    subject_id = get_first_value(subject, "traceid", "id") or get_first_value(
        row, "observationid", "sessionid", "datasetrunid"
    )
    if not subject_id:
        raise ReviewerError(
            "This score does not name its trace.",
            'Request the scores with fields="details,subject,annotation".',
        )
    return to_text(subject_id)


def _parse_score_columns(raw_row: JsonObject, trace_id: str) -> Iterator[ImportRecord]:
    """Yield the scores of a table export, which has one list-valued column per score name."""
    for name, cell in raw_row.items():
        values: list[Any] = (
            [] if _normalize_key(name) in _RESERVED_LIST_COLUMNS else as_list(decode_nested_json(cell))
        )
        for position, value in enumerate(values, 1):
            if isinstance(value, str | int | float):
                yield ImportedScore(
                    trace_id, name, value, "judge", name if position == 1 else f"{name}-{position}"
                )
                yield _UNKNOWN_SCORE_SOURCE_NOTICE


def _assemble_trace(trace_id: str, fragments: list[JsonObject]) -> ImportedTrace:
    trace_span = next((_parse_span(fragment["trace"]) for fragment in fragments if "trace" in fragment), None)
    return build_trace_from_spans(
        trace_id, [_parse_span(fragment["span"]) for fragment in fragments if "span" in fragment], trace_span
    )


def _parse_span(row: JsonObject) -> TelemetrySpan:
    metadata = {"conversation": row.get("sessionid"), "system": get_first_value(row, "release", "version")}
    if "type" not in row:
        metadata |= {"latency": parse_number(row.get("latency")), **parse_usage(None, row.get("totalcost"))}
    span = TelemetrySpan(
        to_text(row["id"]),
        to_text(row.get("parentobservationid")),
        to_text(row.get("name")),
        parse_span_kind(row.get("type")),
        parse_timestamp(get_first_value(row, "starttime", "timestamp")),
        _compute_end_time(row),
        row.get("input"),
        row.get("output"),
        parse_error_status(row.get("level"), row.get("statusmessage")),
        standard_metadata=metadata,
        user_metadata=strip_library_metadata(row.get("metadata")),
    )
    if span.kind != "model":
        return span
    cost = get_first_value(row, "totalcost", "calculatedtotalcost") or get_nested(row, "costdetails", "total")
    token_counts = as_dict(row.get("usagedetails")) or row.get("usage")
    return build_model_span(
        span, get_first_value(row, "model", "providedmodelname"), parse_usage(token_counts, cost)
    )


def _compute_end_time(row: JsonObject) -> float | None:
    start_time, latency_ms = parse_timestamp(row.get("starttime")), parse_number(row.get("latencyms"))
    return parse_timestamp(row.get("endtime")) or (
        start_time + latency_ms / 1000 if start_time and latency_ms else None
    )
