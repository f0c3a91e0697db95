"""Reader for Phoenix spans and annotations (REST API or dataframe), and the SDK's console exporter."""

from collections.abc import Iterator

from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    filter_dicts,
    flatten_json,
    get_first_value,
    get_nested,
    parse_cell,
    to_text,
)
from reviewer.formats.messages.spans import TelemetrySpan
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile
from reviewer.formats.vendors.normalization import (
    build_scores,
    format_iso_timestamp,
    parse_fraction,
    parse_timestamp,
)
from reviewer.formats.vendors.otel_attributes import (
    apply_span_attributes,
    parse_error_status,
    parse_evaluation_events,
)
from reviewer.formats.vendors.span_grouping import (
    TraceFragment,
    build_trace_from_spans,
    normalize_hex_id,
    read_fragmented_traces,
    require_text,
)

_TEXT_ATTRIBUTES = ("input.value", "output.value")


def read_phoenix(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per trace id, and a score per annotation."""
    return read_fragmented_traces(input_file.rows, _split_row, _assemble_trace)


def _split_row(row: JsonObject) -> Iterator[TraceFragment | ImportRecord]:
    page_entries = get_first_value(row, "data", "spans")
    for entry in filter_dicts(page_entries) if isinstance(page_entries, list) else [row]:
        if "annotator_kind" in entry:
            yield from _parse_annotation(entry)
        if "annotator_kind" not in entry or "start_time" in entry:
            yield (
                normalize_hex_id(require_text(_get_context_field(entry, "trace_id"), "context.trace_id")),
                entry,
            )


def _get_context_field(entry: JsonObject, name: str) -> object:
    return get_nested(parse_cell(entry.get("context")), name) or get_first_value(
        entry, f"context.{name}", name
    )


def _parse_annotation(annotation: JsonObject) -> list[ImportRecord]:
    result = flatten_json(parse_cell(annotation.get("result")), "result") | annotation
    score_value = get_first_value(result, "result.score", "score")
    value = get_first_value(result, "result.label", "label", "result.score", "score")
    name = require_text(get_first_value(annotation, "annotation_name", "name"), "name")
    if value is None and name == "note":
        return [ImportNotice("Phoenix notes have no label and were not imported.")]
    is_human = to_text(annotation["annotator_kind"]).upper() == "HUMAN"
    target_id = (
        _get_context_field(annotation, "span_id")
        or _get_context_field(annotation, "trace_id")
        or annotation.get("session_id")
    )
    scores = build_scores(
        name,
        value,
        "human" if is_human else "judge",
        trace_id=normalize_hex_id(require_text(target_id, "span_id")),
        by=to_text(
            get_first_value(annotation, "identifier", "user_id") if is_human else annotation.get("identifier")
        ),
        score=None if is_human else parse_fraction(score_value),
        explanation=to_text(get_first_value(result, "result.explanation", "explanation")),
        at=format_iso_timestamp(get_first_value(annotation, "updated_at", "created_at")),
    )
    return list(scores)


def _assemble_trace(trace_id: str, fragments: list[JsonObject]) -> ImportedTrace:
    spans, scores = [], []
    for raw_span in fragments:
        events = [
            (to_text(event.get("name")), as_dict(event.get("attributes")))
            for event in filter_dicts(parse_cell(raw_span.get("events")))
        ]
        spans.append(apply_span_attributes(_parse_span(raw_span), _flatten_attributes(raw_span), events))
        scores += parse_evaluation_events(events)
    return build_trace_from_spans(trace_id, spans, scores=scores)


def _parse_span(raw_span: JsonObject) -> TelemetrySpan:
    status = as_dict(raw_span.get("status"))
    return TelemetrySpan(
        normalize_hex_id(require_text(_get_context_field(raw_span, "span_id"), "context.span_id")),
        normalize_hex_id(raw_span.get("parent_id")),
        to_text(raw_span.get("name")),
        start_time=parse_timestamp(raw_span.get("start_time")),
        end_time=parse_timestamp(raw_span.get("end_time")),
        error=parse_error_status(
            raw_span.get("status_code", status.get("status_code")),
            raw_span.get("status_message", status.get("description")),
        ),
    )


def _flatten_attributes(raw_span: JsonObject) -> JsonObject:
    """Return the attributes under dotted keys, from nested or flat JSON or from dataframe columns."""
    attributes = flatten_json(as_dict(parse_cell(raw_span.get("attributes"))))
    for column, value in raw_span.items():
        if column.startswith("attributes.") and value not in (None, ""):
            name = column.removeprefix("attributes.")
            attributes |= {name: value} if name in _TEXT_ATTRIBUTES else flatten_json(parse_cell(value), name)
    if kind := raw_span.get("span_kind"):
        attributes |= {} if kind == "UNKNOWN" else {"openinference.span.kind": kind}
    return attributes
