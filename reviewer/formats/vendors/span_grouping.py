"""Grouping of unordered spans into traces, with one trace in memory at a time."""

import base64
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.text import format_count
from reviewer.core.trace import Trace
from reviewer.formats.json_access import JsonObject, to_text
from reviewer.formats.messages.spans import SpanTree, TelemetrySpan
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InvalidRow,
    map_rows,
)
from reviewer.formats.vendors.normalization import build_metadata, format_iso_timestamp, sum_usage

type TraceFragment = tuple[str, JsonObject]  # (trace id, one unparsed span of that trace)
type SplitItem = TraceFragment | SpanScore | ImportRecord

MAX_SPOOL_MEMORY_BYTES = 8_000_000
_BASE64_ID_PATTERN = re.compile(r"[\w+/]{11}=|[\w+/]{22}==", re.ASCII)
_MISSING_CONTENT_REMEDY = (
    "Most instrumentation records text only if enabled: for OpenTelemetry, set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT and export logs as well as spans. "
    "From an API, request the input and output fields."
)


class SpanScore(Struct, frozen=True):
    """A score of the span `span_id`. An empty id stands for the whole trace."""

    span_id: str
    score: ImportedScore


def read_fragmented_traces(
    rows: Iterable[tuple[str, JsonObject]],
    split_row: Callable[[JsonObject], Iterable[SplitItem]],
    assemble_trace: Callable[[str, list[JsonObject]], ImportedTrace],
) -> Iterator[ImportRecord]:
    """Group the fragments that `split_row` yields by trace id, and build each trace with `assemble_trace`.

    A score is attached to the trace whose id it names. The remaining scores are yielded last.
    """
    with SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES) as file:
        spool = FragmentSpool(file)
        yield from map_rows(rows, lambda row, location: spool.add(split_row(row), location))

        def load_trace(trace_id: str, location: str) -> list[ImportRecord]:
            imported_trace = assemble_trace(trace_id, spool.read_fragments(trace_id))
            return [
                replace(
                    imported_trace,
                    location=location,
                    scores=(*imported_trace.scores, *spool.pop_scores(trace_id, imported_trace.aliases)),
                )
            ]

        located_ids = ((location, trace_id) for trace_id, location in spool.locations.items())
        yield from drop_empty_traces(map_rows(located_ids, load_trace))
        for target_id in list(spool.scores):
            yield from spool.pop_scores(target_id)


class FragmentSpool:
    """A store of fragments by trace id, backed by a file that moves to disk when it grows large."""

    def __init__(self, file: IO[bytes]) -> None:
        self.locations: dict[str, str] = {}
        self.scores: dict[str, list[SpanScore]] = {}
        self._file = file
        self._offsets: dict[str, list[int]] = {}

    def add(self, parsed_items: Iterable[SplitItem], location: str) -> Iterator[ImportRecord]:
        """Store one row's fragments and scores (none if the row is invalid), and yield its other records."""
        for item in list(parsed_items):
            if isinstance(item, tuple):
                trace_id, fragment = item
                self.locations.setdefault(trace_id, location)
                self._offsets.setdefault(trace_id, []).append(self._file.tell())
                pickle.dump(fragment, self._file)
            elif isinstance(item, ImportedScore | SpanScore):
                span_id, score = (item.span_id, item.score) if isinstance(item, SpanScore) else ("", item)
                self.scores.setdefault(score.trace, []).append(
                    SpanScore(span_id, replace(score, place=location))
                )
            else:
                yield item

    def read_fragments(self, trace_id: str) -> list[JsonObject]:
        fragments = []
        for offset in self._offsets[trace_id]:
            self._file.seek(offset)
            fragments.append(pickle.load(self._file))
        return fragments

    def pop_scores(self, trace_id: str, span_ids: Sequence[str] = ()) -> list[ImportedScore]:
        """Remove and return the scores of a trace and of its `span_ids`, of which the root is the last.

        A later score replaces an earlier one on import, so inner spans come first, each level oldest first.
        """
        entries = self.scores.pop(trace_id, []) + [
            SpanScore(span_id, entry.score) for span_id in span_ids for entry in self.scores.pop(span_id, [])
        ]
        outer_ids = {"", trace_id, *span_ids[-1:]}
        entries.sort(key=lambda entry: (entry.span_id in outer_ids, entry.score.at))
        return [entry.score for entry in entries]


def drop_empty_traces(records: Iterable[ImportRecord]) -> Iterator[ImportRecord]:
    """Yield `records` without the traces that have no text, keeping their scores and adding a notice.

    Raise `ReviewerError` if every trace is empty and no row is invalid.
    """
    empty_count = retained_count = 0
    for record in records:
        if isinstance(record, ImportedTrace) and not _has_text(record.trace):
            empty_count += 1
            yield from (
                replace(score, trace=record.trace.id, place=record.location) for score in record.scores
            )
        else:
            retained_count += isinstance(record, ImportedTrace | InvalidRow)
            yield record
    if empty_count and not retained_count:
        raise ReviewerError(
            f"The spans of {format_count(empty_count, 'trace')} have no message content.",
            _MISSING_CONTENT_REMEDY,
        )
    if empty_count:
        yield ImportNotice(
            f"Left out {format_count(empty_count, 'trace')} with no message content. "
            f"{_MISSING_CONTENT_REMEDY}"
        )


def build_trace_from_spans(
    trace_id: str,
    spans: Iterable[TelemetrySpan],
    trace_span: TelemetrySpan | None = None,
    scores: Sequence[ImportedScore] = (),
) -> ImportedTrace:
    """Build a trace from `spans`, with their ids as aliases and the root's last.

    `trace_span` is the trace-level record.
    """
    tree = SpanTree(spans, trace_span)
    messages, output = tree.build_conversation()
    tools = next((span.tools for span in reversed(tree.model_calls) if span.tools), None)
    trace = Trace(trace_id, messages, output, tools=tools, metadata=_build_trace_metadata(tree, trace_span))
    span_ids = {span.id for span in tree.spans}
    aliases = tuple(span.id for span in sorted(tree.spans, key=lambda span: span.parent_id not in span_ids))
    return ImportedTrace(trace, scores=tuple(scores), aliases=aliases)


def normalize_hex_id(value: object) -> str:
    """Return a span or trace id in hexadecimal, as vendors display it. Protobuf JSON uses base64."""
    id_text = to_text(value)
    if _BASE64_ID_PATTERN.fullmatch(id_text) and "_" not in id_text:
        return base64.b64decode(id_text).hex()
    return id_text.removeprefix("0x")


def require_text(value: object, field_name: str) -> str:
    """Return `value` as text. Raise `ReviewerError`, naming `field_name`, if it is empty."""
    if not to_text(value):
        raise ReviewerError(f"This record has no {field_name}.", "Export the file again with all its fields.")
    return to_text(value)


def _has_text(trace: Trace) -> bool:
    return bool(trace.output) or any(
        (message.content and not message.is_error) or any(call.arguments for call in message.tool_calls)
        for message in trace.messages
    )


def _build_trace_metadata(tree: SpanTree, trace_span: TelemetrySpan | None) -> JsonObject:
    all_spans = [*([trace_span] if trace_span else []), *tree.spans]
    start_times = [span.start_time for span in all_spans if span.start_time]
    end_times = [span.end_time for span in all_spans if span.end_time]
    metadata: JsonObject = {"time": format_iso_timestamp(min(start_times, default=None))}
    metadata["latency"] = max(end_times) - min(start_times) if start_times and end_times else None
    metadata |= sum_usage(span.usage for span in tree.spans_with_usage)
    for span in (*tree.spans, *tree.model_calls, *reversed(tree.outer_spans)):
        metadata |= {name: value for name, value in span.standard_metadata.items() if value not in (None, "")}
    outer_spans = tree.outer_spans or tree.model_calls[-1:]
    metadata["error"] = next((span.error for span in outer_spans[:1]), "")
    return build_metadata(
        {name: value for span in outer_spans[1::-1] for name, value in span.user_metadata.items()}, **metadata
    )
