"""Reader for ShareGPT conversations, and for preference data (a conversation with two answers)."""

from collections import Counter
from collections.abc import Iterator

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import JsonObject, as_dict, decode_nested_json, get_first_value, to_text
from reviewer.formats.messages.parser import (
    extract_tools,
    get_final_output,
    parse_messages,
    parse_request_messages,
    prepend_system_message,
)
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import build_metadata

_PREFERENCE_PAIR_NOTICE = ImportNotice(
    "Preference records became pairs: the chosen answer is a, and the rejected one is b."
)
_CONTENT_KEYS = {
    "id", "conversations", "messages", "prompt", "input", "system", "tools", "metadata", "chosen", "rejected",
    "preferred_output", "non_preferred_output",
}  # fmt: skip


def read_sharegpt(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per record. A preference record becomes a pairwise trace."""
    hash_counts: Counter[str] = Counter()
    return map_rows(
        input_file.rows,
        lambda row, location: _parse_record(row, location, _assign_trace_id(row, hash_counts)),
    )


def _assign_trace_id(row: JsonObject, hash_counts: Counter[str]) -> str:
    """Return the id of `row`, or else its content hash.

    Datasets contain duplicate records. Each is a separate trace, so a repeated hash gets a numeric suffix.
    """
    if explicit_id := to_text(row.get("id")):
        return explicit_id
    content_hash = hash_values(row)
    hash_counts[content_hash] += 1
    return content_hash if hash_counts[content_hash] == 1 else f"{content_hash}-{hash_counts[content_hash]}"


def _parse_record(row: JsonObject, location: str, trace_id: str) -> Iterator[ImportRecord]:
    extra_fields = {name: value for name, value in row.items() if name not in _CONTENT_KEYS}
    trace_fields = {
        "id": trace_id,
        "tools": extract_tools(row) or extract_tools(row.get("input")),
        "metadata": build_metadata(extra_fields | as_dict(decode_nested_json(row.get("metadata")))),
    }
    if chosen := get_first_value(row, "chosen", "preferred_output"):
        *history, chosen_message = _parse_answer_messages(chosen)
        rejected_text = _format_answer(
            _parse_answer_messages(get_first_value(row, "rejected", "non_preferred_output"))[-1]
        )
        messages = prepend_system_message(row.get("system"), tuple(history) or _parse_prompt_messages(row))
        yield _PREFERENCE_PAIR_NOTICE
        yield ImportedTrace(
            Trace(
                messages=messages,
                output_a=_format_answer(chosen_message),
                output_b=rejected_text,
                **trace_fields,
            ),
            location,
        )
    elif messages := prepend_system_message(row.get("system"), parse_messages(row.get("conversations"))):
        yield ImportedTrace(
            Trace(messages=messages, output=get_final_output(messages), **trace_fields), location
        )
    else:
        raise ReviewerError("This record has no `conversations`.", "Correct or remove it.")


def _parse_prompt_messages(row: JsonObject) -> tuple[Message, ...]:
    return parse_messages(row.get("conversations")) or parse_request_messages(
        get_first_value(row, "prompt", "input", "messages")
    )


def _parse_answer_messages(answer: object) -> tuple[Message, ...]:
    """Parse `answer`, which is text, a message, or a whole conversation that ends with the answer."""
    messages = (Message("assistant", answer),) if isinstance(answer, str) else parse_messages(answer)
    if not messages:
        raise ReviewerError("This preference record has only one answer.", "Correct or remove it.")
    return messages


def _format_answer(message: Message) -> str:
    """Format `message` as text, including its tool calls, because a pairwise output is text only."""
    calls = [f"{call.name}({call.arguments})" for call in message.tool_calls]
    return "\n\n".join(filter(None, [message.content, *calls]))
