"""Reader for model API logs: OpenAI Chat Completions and Responses, Anthropic Messages, and batches."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import JsonObject, as_dict, get_first_value, get_nested, to_text
from reviewer.formats.messages.parser import (
    extract_tools,
    get_final_output,
    parse_messages,
    parse_model_output,
    parse_request_messages,
    parse_response_messages,
    prepend_system_message,
)
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import build_metadata, format_iso_timestamp, parse_usage
from reviewer.formats.vendors.span_grouping import MAX_SPOOL_MEMORY_BYTES, FragmentSpool, require_text

_WRAPPER_KEYS = (
    "request",
    "body",
    "params",
    "response",
    "result",
    "id",
    "custom_id",
    "metadata",
    "error",
    "headers",
    "method",
    "url",
)
_MISSING_REQUEST_NOTICE = ImportNotice(
    "Some responses were logged without their requests, so raters will not see those prompts."
)
_UNMATCHED_BATCH_ROW_NOTICE = ImportNotice(
    "Some batch lines have no counterpart with the same custom_id. "
    "Give a batch's input and output files in one command to join prompts and answers."
)


def read_api_log(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per logged request, response, or request and response pair."""
    return map_rows(input_file.rows, _parse_exchange)


def read_api_batch(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per result of a batch, joined to its request by `custom_id`."""
    with SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES) as file:
        spool = FragmentSpool(file)
        yield from map_rows(
            input_file.rows,
            lambda row, location: spool.add(
                [(require_text(row.get("custom_id"), "custom_id"), row)], location
            ),
        )
        yield from map_rows(
            ((location, custom_id) for custom_id, location in spool.locations.items()),
            lambda custom_id, location: _join_batch_rows(spool.read_fragments(custom_id), location),
        )


def _join_batch_rows(rows: list[JsonObject], location: str) -> Iterator[ImportRecord]:
    """Yield the traces of the batch `rows` that share one `custom_id`."""
    results = [row for row in rows if row.keys() & {"response", "result", "error"}]
    requests = [row for row in rows if row not in results]
    if results and any(request != requests[0] for request in requests):
        raise ReviewerError(
            f"Different requests have the custom_id {rows[0]['custom_id']!r}, so no result can be joined.",
            "Import one batch at a time: its input file and its output file.",
        )
    if not (requests and results):
        yield _UNMATCHED_BATCH_ROW_NOTICE
    for row in [requests[0] | result for result in results] if requests and results else rows:
        yield from _parse_exchange(row, location)


def _parse_exchange(row: JsonObject, location: str) -> Iterator[ImportRecord]:
    request = _unwrap_body(get_first_value(row, "request", "body", "params")) or row
    response = _unwrap_body(get_first_value(row, "response", "result")) or row
    prompt = prepend_system_message(response.get("instructions"), _parse_request(request))
    response_messages = _parse_response(row, response)
    error = row.get("error") or response.get("error")
    if response.get("type") in ("canceled", "expired"):  # a result of an Anthropic batch
        error = response["type"]
    if not (prompt or response_messages or error):
        raise ReviewerError(
            "This record has neither request messages nor a response.", "Correct or remove it."
        )
    if not prompt:
        yield _MISSING_REQUEST_NOTICE
    is_wrapper = request is not row and response is not row
    extra_fields = {name: row[name] for name in row if name not in _WRAPPER_KEYS} if is_wrapper else {}
    metadata = build_metadata(
        as_dict(request.get("metadata")) | as_dict(row.get("metadata")) | extra_fields,
        model=response.get("model") or request.get("model"),
        time=format_iso_timestamp(get_first_value(response, "created", "created_at")),
        error=error,
        **parse_usage(get_first_value(response, "usage", "usageMetadata")),
    )
    trace_id = to_text(get_first_value(row, "custom_id", "id") or response.get("id"))
    output = "" if error else get_final_output(prompt + response_messages)
    tools = extract_tools(request) or extract_tools(response)
    yield ImportedTrace(
        Trace(trace_id, prompt + response_messages, output, tools=tools, metadata=metadata), location
    )


def _unwrap_body(wrapper: object) -> JsonObject:
    """Return the request or response body, without the additional wrapper that batch files add."""
    return as_dict(get_nested(wrapper, "body") or as_dict(get_nested(wrapper, "message")) or wrapper)


def _parse_request(request: JsonObject) -> tuple[Message, ...]:
    if "messages" in request:
        return prepend_system_message(request.get("system"), parse_messages(request["messages"]))
    return parse_request_messages(request) if request.keys() & {"input", "contents", "prompt"} else ()


def _parse_response(row: JsonObject, response: JsonObject) -> tuple[Message, ...]:
    if isinstance(row.get("response"), str):
        return parse_model_output(row["response"])
    content_fields = {
        key: response[key] for key in ("choices", "candidates", "output", "content") if response.get(key)
    }
    return parse_response_messages(
        {"role": "assistant", **content_fields} if "content" in content_fields else content_fields
    )
