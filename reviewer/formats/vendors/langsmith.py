"""Readers for LangSmith runs, feedback, and experiment results (a dataframe or a download)."""

from collections.abc import Iterator

from msgspec.structs import replace

from reviewer.core.parsing import parse_number
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    filter_dicts,
    get_first_value,
    get_nested,
    parse_cell,
    to_text,
    unflatten_prefix,
)
from reviewer.formats.messages.spans import TelemetrySpan
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InputFile,
    map_rows,
)
from reviewer.formats.vendors.normalization import (
    RUN_ERROR_NOTICE,
    build_scores,
    convert_milliseconds_to_seconds,
    format_iso_timestamp,
    parse_fraction,
    parse_timestamp,
    parse_usage,
)
from reviewer.formats.vendors.otel_attributes import build_model_span, parse_span_kind, strip_library_metadata
from reviewer.formats.vendors.span_grouping import (
    SpanScore,
    SplitItem,
    build_trace_from_spans,
    read_fragmented_traces,
    require_text,
)

_FEEDBACK_STATS_NOTICE = ImportNotice(
    "The runs' feedback_stats are averages, not labels, and were not imported. "
    "Import the records of Client.list_feedback() to get each rater's and judge's score."
)
_DOWNLOAD_COLUMNS = {
    "id", "inputs", "reference_outputs", "outputs", "run", "status", "error", "latency", "tokens",
    "total_cost",
}  # fmt: skip
_UUID_LENGTH = 36


def read_langsmith_runs(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per run tree, and a score per feedback record."""
    trace_ids_by_run: dict[str, str] = {}  # for patches and child runs that have no trace id
    return read_fragmented_traces(
        input_file.rows, lambda row: _split_row(row, trace_ids_by_run), _assemble_trace
    )


def read_langsmith_experiment(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per experiment row, with its feedback columns as judge scores."""
    return map_rows(input_file.rows, _parse_experiment_row)


def _split_row(row: JsonObject, trace_ids_by_run: dict[str, str], trace_id: str = "") -> Iterator[SplitItem]:
    if "key" in row and "run_type" not in row:
        yield from (SpanScore(to_text(row.get("run_id")), score) for score in _parse_feedback(row))
        return
    nested_runs = [
        run for key in ("items", "runs", "post", "patch", "child_runs") for run in filter_dicts(row.get(key))
    ]
    if get_first_value(row, "id", "run_id") or not nested_runs:
        run_id = require_text(get_first_value(row, "id", "run_id"), "id")
        root_run_id = to_text(row.get("dotted_order")).partition(".")[0][-_UUID_LENGTH:] or next(
            iter(_list_ancestor_ids(row)), ""
        )
        known_trace_id = trace_ids_by_run.get(run_id) or trace_ids_by_run.get(_get_parent_id(row))
        trace_id = trace_ids_by_run[run_id] = (
            to_text(row.get("trace_id")) or root_run_id or trace_id or known_trace_id or run_id
        )
        yield trace_id, {name: value for name, value in row.items() if name != "child_runs"} | {"id": run_id}
        if parse_cell(row.get("feedback_stats")):
            yield _FEEDBACK_STATS_NOTICE
    for run in nested_runs:
        yield from _split_row(run, trace_ids_by_run, trace_id)


def _list_ancestor_ids(run: JsonObject) -> list[str]:
    """Return the ids of the runs that enclose `run`, from the root to its parent."""
    return [to_text(run_id) for run_id in as_list(parse_cell(run.get("parent_run_ids")))]


def _get_parent_id(run: JsonObject) -> str:
    return to_text(run.get("parent_run_id")) or next(reversed(_list_ancestor_ids(run)), "")


def _parse_feedback(row: JsonObject) -> list[ImportedScore]:
    source = as_dict(parse_cell(row.get("feedback_source")))
    is_human = source.get("type") == "app"
    has_error = get_nested(parse_cell(row.get("extra")), "error")
    return build_scores(
        to_text(row["key"]),
        get_first_value(row, "value", "score"),
        "human" if is_human else "judge",
        trace_id=require_text(get_first_value(row, "trace_id", "run_id"), "run_id"),
        by=to_text(get_first_value(source, "user_name", "user_id")) if is_human else "",
        score=None if is_human else parse_fraction(row.get("score")),
        explanation=to_text(row.get("comment")),
        error=to_text(row.get("comment") or "error") if has_error else "",
        at=format_iso_timestamp(get_first_value(row, "modified_at", "created_at")),
    )


def _assemble_trace(trace_id: str, fragments: list[JsonObject]) -> ImportedTrace:
    runs_by_id: dict[str, JsonObject] = {}
    for fragment in sorted(fragments, key=lambda fragment: fragment.get("operation") == "patch"):
        runs_by_id.setdefault(fragment["id"], {}).update(
            {key: value for key, value in fragment.items() if value not in (None, "", {})}
        )
    return build_trace_from_spans(
        trace_id,
        map(_parse_span, sorted(runs_by_id.values(), key=lambda run: to_text(run.get("dotted_order")))),
    )


def _parse_span(run: JsonObject) -> TelemetrySpan:
    extra = as_dict(parse_cell(run.get("extra")))
    metadata = as_dict(extra.get("metadata")) or as_dict(
        parse_cell(get_first_value(run, "custom_metadata", "metadata"))
    )
    start_time = parse_timestamp(run.get("start_time"))
    duration_seconds = convert_milliseconds_to_seconds(run.get("duration_ms"))
    span = TelemetrySpan(
        run["id"],
        _get_parent_id(run),
        to_text(run.get("name")),
        parse_span_kind(run.get("run_type")),
        start_time,
        parse_timestamp(run.get("end_time"))
        or (start_time + duration_seconds if start_time and duration_seconds else None),
        parse_cell(run.get("inputs")),
        parse_cell(run.get("outputs")),
        to_text(run.get("error")),
        standard_metadata={
            "conversation": run.get("thread_id")
            or get_first_value(metadata, "thread_id", "session_id", "conversation_id"),
            "task": run.get("reference_example_id"),
            "system": run.get("session_name") if run.get("reference_example_id") else None,
        },
        user_metadata=strip_library_metadata(metadata),
    )
    if span.kind != "model":
        return span
    invocation_params = as_dict(extra.get("invocation_params"))
    model = (
        metadata.get("ls_model_name")
        or get_first_value(invocation_params, "model", "model_name")
        or get_nested(span.input, "model")
    )
    return build_model_span(span, model, _parse_run_usage(run, span.output), invocation_params.get("tools"))


def _parse_run_usage(run: JsonObject, output: object) -> dict[str, float]:
    reported_usage = get_first_value(as_dict(output), "usage_metadata", "usage") or get_nested(
        output, "llm_output", "token_usage"
    )
    cost = run.get("total_cost") or get_nested(run, "costs", "total_cost")
    return parse_usage(reported_usage or run.get("token_usage") or run, cost)


def _parse_experiment_row(row: JsonObject, location: str) -> Iterator[ImportRecord]:
    cells = {name: parse_cell(value) for name, value in row.items() if value not in (None, "")}
    error = to_text(cells.get("error"))
    metadata = {
        "task": cells.get("example_id"),
        "latency": parse_number(get_first_value(cells, "execution_time", "latency")),
    }
    output = unflatten_prefix(cells, "outputs")
    trace_span = TelemetrySpan(
        "",
        input=unflatten_prefix(cells, "inputs"),
        output=_unwrap_single_value(output),
        error=error,
        standard_metadata=metadata,
    )
    imported_trace = build_trace_from_spans(to_text(cells.get("id")), [], trace_span)
    if "run" in row:
        feedback = {name: cells[name] for name in cells if name not in _DOWNLOAD_COLUMNS}
    else:
        feedback = {name.partition(".")[2]: cells[name] for name in cells if name.startswith("feedback.")}
    if error and not output:
        feedback = {}
        yield RUN_ERROR_NOTICE
    reference = _unwrap_single_value(cells.get("reference_outputs") or unflatten_prefix(cells, "reference"))
    yield replace(
        imported_trace,
        trace=replace(imported_trace.trace, reference=reference),
        location=location,
        scores=tuple(score for name in feedback for score in build_scores(name, feedback[name], "judge")),
    )


def _unwrap_single_value(columns: object) -> object:
    values = list(as_dict(columns).values())
    return values[0] if len(values) == 1 else columns
