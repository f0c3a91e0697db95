"""Reader for OTLP JSON spans and log records from an exporter, a collector, Tempo, Jaeger or Phoenix."""

from collections.abc import Iterator
from typing import Any

from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    to_text,
)
from reviewer.formats.messages.spans import TelemetrySpan
from reviewer.formats.records import ImportedTrace, ImportRecord, InputFile
from reviewer.formats.vendors.normalization import parse_timestamp
from reviewer.formats.vendors.otel_attributes import (
    SpanEvent,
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

_CONTAINER_KEYS = (
    "resourceSpans", "resource_spans", "resourceLogs", "resource_logs", "batches", "scopeSpans",
    "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs", "data", "spans",
)  # fmt: skip
_LOG_RECORD_KEYS = ("logRecords", "log_records")


def read_otlp(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per OTLP trace id, with its evaluation events as scores."""
    return read_fragmented_traces(input_file.rows, _iter_fragments, _assemble_trace)


def _iter_fragments(node: JsonObject) -> Iterator[TraceFragment]:
    node = _convert_jaeger_span(node) if "spanID" in node else node
    if "name" in node or get_first_value(node, "spanId", "span_id"):
        yield normalize_hex_id(require_text(get_first_value(node, "traceId", "trace_id"), "trace id")), node
        return
    for record in filter_dicts(get_first_value(node, *_LOG_RECORD_KEYS)):
        if trace_id := get_first_value(record, "traceId", "trace_id"):
            yield normalize_hex_id(trace_id), {"log": record}
    for key in _CONTAINER_KEYS:
        for child in filter_dicts(node.get(key)):
            yield from _iter_fragments(child)
    for wrapper_key in ("trace", "result"):  # Tempo's and Jaeger's APIs
        if wrapped_node := as_dict(node.get(wrapper_key)):
            yield from _iter_fragments(wrapped_node)


def _convert_jaeger_span(span: JsonObject) -> JsonObject:
    """Convert a span from Jaeger's download format (different keys, times in microseconds) to OTLP."""
    tags = _parse_attributes(span.get("tags"))
    return {
        "traceId": span.get("traceID"),
        "spanId": span["spanID"],
        "parentSpanId": next((parent.get("spanID") for parent in filter_dicts(span.get("references"))), None),
        "name": span.get("operationName"),
        "startTimeUnixNano": span["startTime"] * 1000,
        "endTimeUnixNano": (span["startTime"] + span["duration"]) * 1000,
        "status": {"code": tags.get("otel.status_code"), "message": tags.get("otel.status_description")},
        "attributes": tags,
    }


def _assemble_trace(trace_id: str, fragments: list[JsonObject]) -> ImportedTrace:
    raw_spans_by_id: dict[str, JsonObject] = {}
    events_by_span: dict[str, list[SpanEvent]] = {}
    for fragment in fragments:
        record = fragment.get("log", fragment)
        span_id = normalize_hex_id(get_first_value(record, "spanId", "span_id"))
        raw_events = [record] if "log" in fragment else filter_dicts(fragment.get("events"))
        events_by_span.setdefault(span_id, []).extend(map(_parse_event, raw_events))
        if "log" not in fragment or span_id not in raw_spans_by_id:
            raw_spans_by_id[span_id] = fragment if "log" not in fragment else _make_span_from_log(record)
    spans = [
        _parse_span(span_id, raw_span, events_by_span[span_id])
        for span_id, raw_span in raw_spans_by_id.items()
    ]
    all_events = [event for span_events in events_by_span.values() for event in span_events]
    return build_trace_from_spans(trace_id, spans, scores=parse_evaluation_events(all_events))


def _make_span_from_log(record: JsonObject) -> JsonObject:
    """Return a placeholder span for a log `record`, because logs are often exported without their spans."""
    return {
        "startTimeUnixNano": get_first_value(record, "timeUnixNano", "observedTimeUnixNano", "time_unix_nano")
    }


def _parse_span(span_id: str, raw_span: JsonObject, events: list[SpanEvent]) -> TelemetrySpan:
    status = as_dict(raw_span.get("status"))
    span = TelemetrySpan(
        span_id,
        normalize_hex_id(get_first_value(raw_span, "parentSpanId", "parent_span_id")),
        to_text(raw_span.get("name")),
        start_time=parse_timestamp(get_first_value(raw_span, "startTimeUnixNano", "start_time_unix_nano")),
        end_time=parse_timestamp(get_first_value(raw_span, "endTimeUnixNano", "end_time_unix_nano")),
        error=parse_error_status(status.get("code"), status.get("message")),
    )
    return apply_span_attributes(span, _parse_attributes(raw_span.get("attributes")), events)


def _parse_event(record: JsonObject) -> SpanEvent:
    attributes = _parse_attributes(record.get("attributes"))
    name = get_first_value(record, "eventName", "event_name", "name") or attributes.get("event.name")
    return to_text(name), attributes | as_dict(decode_nested_json(_unwrap_typed_value(record.get("body"))))


def _parse_attributes(pairs: object) -> JsonObject:
    return as_dict(pairs) or {
        to_text(pair.get("key")): _unwrap_typed_value(pair.get("value")) for pair in filter_dicts(pairs)
    }


def _unwrap_typed_value(typed_value: Any) -> Any:
    """Return the value in a wrapper such as `{"stringValue": …}`. Phoenix sets the other types to null."""
    for type_name, value in as_dict(typed_value).items():
        if value is None:
            continue
        if type_name.startswith("array"):
            return [_unwrap_typed_value(item) for item in as_list(as_dict(value).get("values"))]
        return _parse_attributes(as_dict(value).get("values")) if type_name.startswith("kvlist") else value
    return None if isinstance(typed_value, dict) else typed_value
