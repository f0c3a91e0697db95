"""Traces, and the transcript that is built from a trace for both raters and judges."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.hashing import hash_values

IMPORT_PROBABILITY_KEY = "import_probability"
"""The metadata key under which `import --sample` records a trace's inclusion probability."""

PartKind = Literal[
    "context", "tools", "system", "user", "thinking", "assistant", "call", "result", "other",
    "answer", "answer_a", "answer_b", "reference",
]  # fmt: skip

EMPTY_ANSWER_PLACEHOLDER = "(the answer is empty)"
_PART_KIND_BY_ROLE: dict[str, PartKind] = {
    "system": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "result",
}


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """One tool call in an assistant message."""

    name: str
    arguments: str = ""  # as recorded, usually JSON
    id: str = ""


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    """One message of a conversation."""

    role: str  # system, user, assistant or tool; any other is shown under its own name
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    name: str = ""
    thinking: str = ""
    is_error: bool = False


class Trace(Struct, frozen=True, omit_defaults=True, gc=False):
    """A recorded conversation or agent run, or one prompt with two outputs.

    `output` is the answer, which may also be in `messages`. A pair has `output_a` and `output_b` instead.
    """

    id: str
    messages: tuple[Message, ...] = ()
    output: str = ""
    output_a: str | None = None
    output_b: str | None = None
    stated_input: str = ""  # an `input` given beside messages, where it is not their first user turn
    reference: Any = None
    tools: Any = None
    metadata: dict[str, Any] = {}

    @property
    def input(self) -> str:
        return self.stated_input or next(iter(self.user_turns), "")

    @property
    def user_turns(self) -> list[str]:
        return [message.content for message in self.messages if message.role == "user"]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @property
    def is_pair(self) -> bool:
        return self.output_a is not None

    @property
    def group_hash(self) -> str:
        """The hash of the user turns, shared by dependent traces. A trace without input is its own group."""
        turns = self.user_turns or [self.stated_input]
        return hash_values(turns) if any(turns) else hash_values(None, self.id)

    @property
    def answer_index(self) -> int | None:
        """The index of the last assistant message with content if it equals `output`, otherwise None."""
        for index in reversed(range(len(self.messages))):
            message = self.messages[index]
            if message.role == "assistant" and message.content:
                return index if message.content == self.output else None
        return None

    def with_output(self, output: str) -> Trace:
        """Return a copy with the answer replaced by `output`, in `messages` too."""
        messages = list(self.messages)
        if (index := self.answer_index) is not None:
            messages[index] = replace(messages[index], content=output)
        return replace(self, output=output, messages=tuple(messages))

    def swapped(self) -> Trace:
        """Return a copy with `output_a` and `output_b` swapped."""
        return replace(self, output_a=self.output_b, output_b=self.output_a)


class TraceSummary(Struct, frozen=True):
    """The fields of a stored trace that sampling and statistics need, without its text."""

    key: int
    id: str
    group: str  # hash shared by traces that are not independent
    is_pair: bool
    length: int  # characters in the answer; for a pair, a's minus b's
    metadata: dict[str, Any]


class TranscriptPart(Struct, frozen=True, omit_defaults=True):
    """One section of a transcript, such as a message, a tool call or the answer."""

    kind: PartKind
    text: str
    name: str = ""  # the tool, the metadata key, or an unusual role
    is_error: bool = False

    @property
    def title(self) -> str:
        heading = {"call": "tool call", "result": "tool result", "other": "role"}.get(self.kind, self.kind)
        words = (heading.replace("_", " ").upper(), self.name, "(error)" if self.is_error else "")
        return " ".join(word for word in words if word)

    @property
    def is_answer(self) -> bool:
        return self.kind.startswith("answer")

    @property
    def display_text(self) -> str:
        return EMPTY_ANSWER_PLACEHOLDER if self.is_answer and not self.text.strip() else self.text


class Transcript(Struct, frozen=True):
    """The content that a rater or a judge may read. It has no field for ids, scores or hidden metadata."""

    parts: tuple[TranscriptPart, ...]

    @property
    def is_pair(self) -> bool:
        return any(part.kind == "answer_a" for part in self.parts)

    @property
    def text(self) -> str:
        return "\n\n".join(f"{part.title}\n{part.display_text}" for part in self.parts)


def build_transcript(trace: Trace, visible_fields: Sequence[str] = ()) -> Transcript:
    """Build the transcript of `trace` in reading order.

    `visible_fields` lists the metadata keys to include, and `reference` to include the reference.
    """
    parts = [
        TranscriptPart("context", as_text(trace.metadata[key]), key)
        for key in visible_fields
        if key != "reference" and key in trace.metadata
    ]
    if trace.tools:
        parts.append(TranscriptPart("tools", as_text(trace.tools)))
    if trace.stated_input and not any(trace.stated_input in turn for turn in trace.user_turns):
        parts.append(TranscriptPart("user", trace.stated_input))
    parts.extend(_iter_message_parts(trace))
    if trace.is_pair:
        parts += [
            TranscriptPart("answer_a", trace.output_a or ""),
            TranscriptPart("answer_b", trace.output_b or ""),
        ]
    elif trace.answer_index is None:
        parts.append(TranscriptPart("answer", trace.output))
    if "reference" in visible_fields and trace.reference is not None:
        parts.append(TranscriptPart("reference", as_text(trace.reference)))
    return Transcript(tuple(parts))


def as_text(value: object) -> str:
    """Return `value` unchanged if it is a string, otherwise as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def match_tool_results(messages: Sequence[Message]) -> dict[tuple[int, int], int]:
    """Map the (message index, call index) of each answered tool call to the index of its result message.

    In real runs, call ids repeat or are absent, so a result is matched to the nearest earlier message that
    has a compatible unanswered call.
    """
    results: dict[tuple[int, int], int] = {}
    open_calls: dict[str, list[tuple[int, int]]] = {}
    latest_calls: list[tuple[int, int]] = []
    for index, message in enumerate(messages):
        if message.tool_calls:
            latest_calls = [(index, position) for position in reversed(range(len(message.tool_calls)))]
            for call_key in latest_calls:
                open_calls.setdefault(message.tool_calls[call_key[1]].id, []).append(call_key)
        elif message.role == "tool":
            candidates = open_calls.get(message.tool_call_id) if message.tool_call_id else None
            if candidates is None:
                candidates = [
                    (message_index, call_index)
                    for message_index, call_index in latest_calls
                    if _can_match_tool_call(message, messages[message_index].tool_calls[call_index])
                ]
            while candidates and candidates[-1] in results:
                candidates.pop()
            if candidates:
                results[candidates.pop()] = index
    return results


def _can_match_tool_call(result: Message, call: ToolCall) -> bool:
    return not (result.tool_call_id and call.id) and result.name in ("", call.name)


def _iter_message_parts(trace: Trace) -> Iterator[TranscriptPart]:
    results = match_tool_results(trace.messages)
    matched_result_indices = set(results.values())
    answer_index = trace.answer_index
    for index, message in enumerate(trace.messages):
        if index in matched_result_indices:
            continue
        if message.thinking:
            yield TranscriptPart("thinking", message.thinking)
        if index == answer_index:
            yield TranscriptPart("answer", message.content)
        elif message.content or not (message.tool_calls or message.thinking):
            yield _build_message_part(message)
        for position, call in enumerate(message.tool_calls):
            yield TranscriptPart("call", call.arguments, call.name)
            if (index, position) in results:
                result = trace.messages[results[index, position]]
                yield TranscriptPart("result", result.content, call.name, result.is_error)


def _build_message_part(message: Message) -> TranscriptPart:
    kind = _PART_KIND_BY_ROLE.get(message.role, "other")
    # The speaker's name is omitted because it often names the model.
    name = {"result": message.name, "other": message.role}.get(kind, "")
    return TranscriptPart(kind, message.content, name, message.is_error)
