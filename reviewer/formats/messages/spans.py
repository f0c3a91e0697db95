"""Conversion of a tree of telemetry spans (model calls, tool runs and others) to one conversation."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.trace import Message, ToolCall
from reviewer.formats.json_access import JsonObject, as_dict, parse_cell, to_text
from reviewer.formats.messages.content_blocks import format_content
from reviewer.formats.messages.parser import (
    extract_answer,
    extract_conversation,
    extract_question,
    get_final_output,
    is_message,
    parse_messages,
    parse_response_messages,
)

type SpanKind = Literal["model", "tool", "evaluator", "guardrail", "other"]

# A tool span is matched against the calls in the latest response and this many earlier calls.
_MAX_EARLIER_TOOL_CALLS = 100


class TelemetrySpan(Struct, frozen=True):
    """A span in a vendor-independent form."""

    id: str
    parent_id: str = ""
    name: str = ""
    kind: SpanKind = "other"
    start_time: float | None = None  # Unix time in seconds
    end_time: float | None = None
    input: Any = None
    output: Any = None
    error: str = ""
    prompt: tuple[Message, ...] = ()  # prompt, response, tools and usage: model spans only
    response: tuple[Message, ...] = ()
    tools: Any = None
    usage: dict[str, float] = {}
    tool_call_id: str = ""  # tool spans only
    standard_metadata: JsonObject = {}  # with vendor-independent keys
    user_metadata: JsonObject = {}  # with user-defined keys


class SpanTree:
    """The spans of one trace, sorted by start time. Parent spans may be missing."""

    def __init__(self, spans: Iterable[TelemetrySpan], trace_span: TelemetrySpan | None = None) -> None:
        """Index `spans`. `trace_span` holds the vendor's trace-level record, if there is one."""
        spans_by_id = {span.id: span for span in spans}
        self.spans = sorted(spans_by_id.values(), key=lambda span: (span.start_time or 0, span.end_time or 0))
        self._classify_guardrails()
        self._spans_by_id = {span.id: span for span in self.spans}
        self._trace_spans = [trace_span] if trace_span else []
        self._excluded_ids = self._find_excluded_ids()
        self.model_calls = self._filter_innermost(
            [span for span in self._list_application_spans("model") if span.prompt or span.response]
        )

    @property
    def outer_spans(self) -> list[TelemetrySpan]:
        """The application spans that enclose the last model call, outermost first."""
        if self.model_calls:
            return [
                *self._trace_spans,
                *reversed(
                    [span for span in self._iter_ancestors(self.model_calls[-1]) if span.kind == "other"]
                ),
            ]
        roots = [
            span for span in self._list_application_spans("other") if span.parent_id not in self._spans_by_id
        ]
        return [*self._trace_spans, *roots, *self._list_application_spans("other")]

    @property
    def spans_with_usage(self) -> list[TelemetrySpan]:
        """The model spans with token counts. Where nested spans report the same call, the innermost."""
        evaluator_descendant_ids = self._find_descendant_ids(
            {span.id for span in self.spans if span.kind == "evaluator"}
        )
        return self._filter_innermost(
            [
                span
                for span in self.spans
                if span.kind == "model" and span.usage and span.id not in evaluator_descendant_ids
            ]
        )

    def build_conversation(self) -> tuple[tuple[Message, ...], str]:
        """Return the trace's messages and its final answer."""
        deduplicator = _MessageDeduplicator(self.model_calls[0].prompt if self.model_calls else ())
        step_ids = {span.id for span in (*self.model_calls, *self._list_application_spans("tool"))}
        for span in self.spans:
            if span.id in step_ids:
                deduplicator.add(span)
        application_input = next((span.input for span in self.outer_spans if _has_content(span.input)), None)
        application_output = next(
            (
                span.output
                for span in self.outer_spans
                if _has_content(span.output) or self._is_failed_root(span)
            ),
            None,
        )
        if not self.model_calls:
            return _build_conversation_without_model_calls(
                application_input, deduplicator.get_messages(), application_output
            )
        messages = _insert_user_question(deduplicator.get_messages(), application_input)
        answer = (
            extract_answer(application_output)
            or get_final_output(messages)
            or _format_structured_output(application_output)
        )
        return messages, answer

    def _classify_guardrails(self) -> None:
        """Reclassify guardrail spans as evaluators, or as "other" if they enclose every model call."""
        if guardrail_ids := {span.id for span in self.spans if span.kind == "guardrail"}:
            model_ids = {span.id for span in self.spans if span.kind == "model"}
            wraps_all_model_calls = model_ids <= self._find_descendant_ids(guardrail_ids)
            kind = "other" if wraps_all_model_calls else "evaluator"
            self.spans = [
                replace(span, kind=kind) if span.id in guardrail_ids else span for span in self.spans
            ]

    def _is_failed_root(self, span: TelemetrySpan) -> bool:
        """Return whether `span` is a failed root, which has no answer whatever its children returned."""
        return bool(span.error) and span.id in self._spans_by_id and span.parent_id not in self._spans_by_id

    def _list_application_spans(self, kind: SpanKind) -> list[TelemetrySpan]:
        return [span for span in self.spans if span.kind == kind and span.id not in self._excluded_ids]

    def _find_excluded_ids(self) -> set[str]:
        """Return the ids of the spans nested in a tool span or an evaluator span.

        A tool's result already represents its nested spans, and raters must not see a judge's model call.
        """
        tool_ids = {
            span.id for span in self.spans if span.kind == "tool" and span.parent_id in self._spans_by_id
        }
        return self._find_descendant_ids(
            tool_ids | {span.id for span in self.spans if span.kind == "evaluator"}
        )

    def _find_descendant_ids(self, root_ids: set[str]) -> set[str]:
        child_ids_by_parent: dict[str, list[str]] = {}
        for span in self.spans:
            child_ids_by_parent.setdefault(span.parent_id, []).append(span.id)
        descendant_ids: set[str] = set()
        pending_ids = list(root_ids)
        while pending_ids:
            child_ids = child_ids_by_parent.pop(pending_ids.pop(), [])
            descendant_ids.update(child_ids)
            pending_ids += child_ids
        return descendant_ids

    def _iter_ancestors(self, span: TelemetrySpan) -> Iterator[TelemetrySpan]:
        visited_ids = {span.id}
        while span.parent_id in self._spans_by_id and span.parent_id not in visited_ids:
            span = self._spans_by_id[span.parent_id]
            visited_ids.add(span.id)
            yield span

    def _filter_innermost(self, spans: list[TelemetrySpan]) -> list[TelemetrySpan]:
        """Return the `spans` that enclose no other of `spans`, except through a tool span."""
        wrapper_ids: set[str] = set()
        for span in spans:
            for ancestor in self._iter_ancestors(span):
                if ancestor.kind == "tool" or ancestor.id in wrapper_ids:
                    break
                wrapper_ids.add(ancestor.id)
        return [span for span in spans if span.id not in wrapper_ids]


class _MessageDeduplicator:
    """A message list that keeps one copy of each message.

    Each model call repeats the conversation history, and each tool span repeats its tool call.
    """

    def __init__(self, first_prompt: Sequence[Message]) -> None:
        self._messages: list[Message] = []
        self._identity_counts: Counter[tuple[str, str]] = Counter()
        self._unmatched_calls: list[ToolCall] = []
        # Tool results are buffered, because the next prompt may contain them as the model received them.
        self._pending_results: list[Message] = []
        if not any(message.tool_calls or message.role == "tool" for message in first_prompt):
            # The first prompt precedes any tools that the application ran to prepare it.
            for message in first_prompt:
                self._append(message)

    def add(self, span: TelemetrySpan) -> None:
        if span.kind == "tool":
            self._add_tool_span(span)
            return
        for message in self._filter_new_messages(span.prompt):
            self._append(self._merge_pending_result(message) if message.role == "tool" else message)
        for message in span.response:
            self._append(message)
        calls = [call for message in span.response for call in message.tool_calls]
        self._unmatched_calls = [*calls, *self._unmatched_calls][: len(calls) + _MAX_EARLIER_TOOL_CALLS]

    def get_messages(self) -> tuple[Message, ...]:
        return (*self._messages, *self._pending_results)

    def _filter_new_messages(self, prompt: Sequence[Message]) -> list[Message]:
        prompt_counts: Counter[tuple[str, str]] = Counter()
        new_messages = []
        for message in prompt:
            identity_keys = _get_identity_keys(message)
            for key in identity_keys:
                prompt_counts[key] += 1
            if any(prompt_counts[key] > self._identity_counts[key] for key in identity_keys):
                new_messages.append(message)
        return new_messages

    def _append(self, message: Message) -> None:
        new_messages = [message]
        if message.role != "tool":
            new_messages, self._pending_results = [*self._pending_results, message], []
        self._messages += new_messages
        self._identity_counts.update(
            key for new_message in new_messages for key in _get_identity_keys(new_message)
        )

    def _merge_pending_result(self, result: Message) -> Message:
        """Remove the pending tool result that `result` repeats, and return `result` with its error flag."""
        matches = [
            pending for pending in self._pending_results if pending.tool_call_id == result.tool_call_id
        ]
        if not matches and ("call", result.tool_call_id) not in self._identity_counts:
            matches = [pending for pending in self._pending_results if result.name in ("", pending.name)]
        if not matches:
            return result
        self._pending_results.remove(matches[0])
        return replace(result, is_error=result.is_error or matches[0].is_error)

    def _add_tool_span(self, span: TelemetrySpan) -> None:
        call = self._pop_matching_call(span)
        if call is None:
            call = ToolCall(
                span.name.removeprefix("execute_tool "), to_text(parse_cell(span.input)), span.tool_call_id
            )
            self._append(Message("assistant", tool_calls=(call,)))
        elif ("tool", call.id) in self._identity_counts and self._identity_counts["call", call.id] == 1:
            return
        if result := "\n\n".join(filter(None, (_format_tool_output(span.output), span.error))):
            self._pending_results.append(
                Message("tool", result, (), call.id, call.name, is_error=bool(span.error))
            )

    def _pop_matching_call(self, span: TelemetrySpan) -> ToolCall | None:
        """Remove and return the tool call that `span` executed, or return None if no call matches.

        Calls are matched by id, name or arguments, because frameworks decorate or replace the tool's name.
        """
        name_parts, arguments = re.split(r"[\s.:]+", span.name), parse_cell(span.input)

        def score_match(call: ToolCall) -> tuple[bool, bool, bool]:
            return (
                bool(call.id) and call.id == span.tool_call_id,
                call.name == span.name or call.name in name_parts,
                bool(arguments) and parse_cell(call.arguments) == arguments,
            )

        best_match = max(self._unmatched_calls, key=score_match, default=None)
        if best_match is None or not any(score_match(best_match)):
            return None
        self._unmatched_calls.remove(best_match)
        return best_match


def _get_identity_keys(message: Message) -> list[tuple[str, str]]:
    """Return the keys that identify `message` when a later prompt repeats it, possibly in another format."""
    if message.tool_calls:
        call_keys = [("call", call.id) for call in message.tool_calls if call.id]
        return call_keys or [("call to", call.name) for call in message.tool_calls]
    if message.role == "tool":
        return [("tool", message.tool_call_id or message.content)]
    text = message.content.strip() or message.thinking
    return [(message.role, text)] if text else []


def _format_tool_output(output: Any) -> str:
    value = parse_cell(output)
    if as_dict(value).keys() == {"output"}:
        value = output = value["output"]
    if is_message(value):
        return "\n\n".join(message.content for message in parse_messages(value))
    return format_content(value)


def _has_content(value: object) -> bool:
    return parse_cell(value) not in (None, "", {}, [])


def _format_structured_output(application_output: Any) -> str:
    """Format an answer that is structured data, such as an agent's typed result."""
    if extract_conversation(application_output) or any(
        message.tool_calls for message in parse_response_messages(application_output)
    ):
        return ""
    return to_text(parse_cell(application_output))


def _insert_user_question(messages: tuple[Message, ...], application_input: Any) -> tuple[Message, ...]:
    """Return `messages` with the user's question before any prompt that the application built from it."""
    question = extract_question(application_input).strip()
    if not question:
        return messages
    user_indices = [index for index, message in enumerate(messages) if message.role == "user"]
    containing_indices = [index for index in user_indices if question in messages[index].content]
    prefix_indices = [
        index for index in containing_indices if messages[index].content.lstrip().startswith(question)
    ]
    if not prefix_indices:
        insert_index = next(
            iter(containing_indices + user_indices), sum(message.role == "system" for message in messages[:1])
        )
        return (*messages[:insert_index], Message("user", question), *messages[insert_index:])
    preceding_messages = messages[: prefix_indices[0]]
    if any(message.role == "assistant" for message in preceding_messages):
        return messages
    input_messages = extract_conversation(application_input)
    relabelled_messages = [
        replace(message, role="system")
        if message.role == "user" and message not in input_messages
        else message
        for message in preceding_messages
    ]
    return (*relabelled_messages, *messages[prefix_indices[0] :])


def _build_conversation_without_model_calls(
    application_input: Any, tool_messages: tuple[Message, ...], application_output: Any
) -> tuple[tuple[Message, ...], str]:
    input_messages = extract_conversation(application_input)
    if not input_messages and application_input is not None:
        # An input with several fields is shown in full, because they may hold the question's context.
        has_several_fields = len(as_dict(parse_cell(application_input))) > 1
        question = "" if has_several_fields else extract_question(application_input)
        input_messages = (Message("user", question or to_text(parse_cell(application_input))),)
    output_messages = extract_conversation(application_output)
    answer = extract_answer(application_output) or _format_structured_output(application_output)
    if any(message.role == "user" for message in output_messages):
        return output_messages, answer
    if output_messages and (not tool_messages or any(message.tool_calls for message in output_messages)):
        return (*input_messages, *output_messages), answer
    return (*input_messages, *tool_messages, *([Message("assistant", answer)] if answer else [])), answer
