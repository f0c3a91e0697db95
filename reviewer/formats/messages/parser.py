"""The conversation parser for all provider and framework formats.

`parse_messages` parses a value that must be a message list. The other `parse_*` and `extract_*` functions
search for messages in arbitrary requests to, and responses from, a model or an application.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Message, ToolCall
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    parse_cell,
    to_text,
)
from reviewer.formats.messages.content_blocks import (
    MessageBuilder,
    format_content,
    is_assistant_content,
    is_content_block,
    parse_tool_call,
)

_ROLE_BY_ALIAS = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("bard", "bing", "function_call", "tool_call", "function-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response"), "tool"),
    **dict.fromkeys(("function_response", "function-response"), "tool"),
}
_TOOL_CALL_ROLES = ("function_call", "tool_call", "function-call")
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool", "function", "user", "assistant")
_MESSAGE_FORMAT_HINT = 'A message looks like {"role": "user", "content": "Hello"}.'

_HISTORY_KEYS = (
    "messages",
    "input",
    "contents",
    "prompt",
    "prompts",
    "message",
    "new_message",
    "kwargs",
    "args",
)
_RESPONSE_KEYS = ("message", "messages", "output", "content", "response", "kwargs")
_QUESTION_KEYS = ("question", "query", "input", "prompt", "user_input", "user_message", "message", "text")
_ANSWER_KEYS = ("answer", "output", "response", "reply", "completion", "result", "content", "text")
_RESPONSE_ITEM_SUFFIXES = ("_call", "_call_output", "reasoning")
_TOOL_CALL_KEYS = {"tool_calls", "function_call"}
_ENVELOPE_KEYS = {"model", "usage", "usage_metadata", "finish_reason", "stop_reason", "generation_info"}


def parse_messages(raw_messages: object) -> tuple[Message, ...]:
    """Parse a list of messages, a single message, or either one encoded as JSON text.

    Raise `ReviewerError` if `raw_messages` is none of these, or if a message has no role.
    """
    entries = parse_cell(raw_messages) if isinstance(raw_messages, str) else raw_messages
    if entries is None or entries == "":
        return ()
    if not isinstance(entries, list | dict):
        raise ReviewerError(
            f"Messages must be a list, got {to_text(raw_messages)[:60]!r}.", _MESSAGE_FORMAT_HINT
        )
    messages: list[Message] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if type(entry) is dict and len(entry) == 2:  # fast path for the most common message format
            role, content = entry.get("role"), entry.get("content")
            if type(content) is str and role in ("user", "assistant", "system"):
                messages.append(Message(role, content))
                continue
        messages += _parse_entry(entry)
    return tuple(messages)


def get_final_output(messages: Sequence[Message]) -> str:
    """Return the text of the last assistant message, which is empty if that message only calls a tool."""
    for message in reversed(messages):
        if message.role == "assistant":
            return message.content
    return ""


def to_chat_message(message: Message) -> JsonObject:
    """Convert `message` to OpenAI's chat format, extended with `thinking` and `is_error`.

    `parse_messages` is the inverse.
    """
    chat_message: JsonObject = {"role": message.role, "content": message.content}
    if message.tool_calls:
        chat_message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    for key in ("tool_call_id", "name", "thinking", "is_error"):
        if value := getattr(message, key):
            chat_message[key] = value
    return chat_message


def is_message(value: object) -> bool:
    """Return whether `value` is unambiguously a message, as opposed to other data in a span or a cell."""
    entry = _unwrap_langchain_message(value)
    content_keys = ("content", "parts", "value", "tool_calls", "function_call", "text")
    return bool(_get_raw_role(entry)) and any(key in entry for key in content_keys)


def parse_request_messages(payload: Any) -> tuple[Message, ...]:
    """Parse the messages in a model request. A `payload` with no conversation becomes one user message."""
    request = parse_cell(payload)
    history = _find_messages(request, _HISTORY_KEYS)
    if not history:
        content = get_first_value(as_dict(request), *_HISTORY_KEYS) or (
            request if request not in ({}, []) else None
        )
        content = as_list(content)[0] if len(as_list(content)) == 1 else content
        history = (Message("user", format_content(content)),) if content not in (None, "") else ()
    system = get_first_value(
        as_dict(request), "system", "instructions", "system_instruction", "systemInstruction"
    )
    return prepend_system_message(system or get_nested(request, "config", "system_instruction"), history)


def parse_prompt(prompt: Any) -> tuple[Message, ...]:
    """Parse `prompt` as a conversation, or else as one user message, kept verbatim even if it is JSON."""
    return extract_conversation(prompt) or ((Message("user", to_text(prompt)),) if prompt else ())


def prepend_system_message(system: Any, history: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return `history` with `system` as its first message, unless `system` is empty or already present."""
    system_text = format_content(as_dict(system).get("parts", system) or None)
    return (
        history
        if not system_text or Message("system", system_text) in history
        else (Message("system", system_text), *history)
    )


def parse_response_messages(payload: Any) -> tuple[Message, ...]:
    """Parse the messages in a model API response. A `payload` with no message becomes assistant text."""
    response = parse_cell(payload)
    choice = _get_first_choice(response)
    if messages := _find_messages(choice, _RESPONSE_KEYS):
        return messages
    body = as_dict(as_dict(choice).get("message")) or as_dict(choice)
    keys = [key for key in ("content", "text", "completion", "output") if key in body]
    is_wrapper = len(body) == 1 or choice is not response or body.keys() & _ENVELOPE_KEYS
    if keys and is_wrapper and "tool_calls" not in body:
        return parse_model_output(body[keys[0]])
    if isinstance(choice, str) or body.keys() & _TOOL_CALL_KEYS:
        return parse_model_output(body or choice)
    return parse_model_output(payload) if choice not in ({}, []) else ()


def parse_model_output(output: Any) -> tuple[Message, ...]:
    """Parse `output` as tool calls or content blocks, or else as text, kept verbatim even if it is JSON."""
    value = decode_nested_json(output)
    if as_dict(value).keys() & _TOOL_CALL_KEYS:
        return parse_messages({**value, "role": "assistant"})
    if is_assistant_content(value):
        messages = parse_messages({"role": "assistant", "content": value})
        if value is output or any(message.tool_calls for message in messages):
            return messages
    return (Message("assistant", to_text(output)),) if to_text(output) else ()


def extract_conversation(value: Any) -> tuple[Message, ...]:
    """Return the conversation in an application's input or output, or an empty tuple if it has none."""
    return _find_messages(parse_cell(value), _HISTORY_KEYS)


def extract_question(payload: Any) -> str:
    """Return the last user question in an application's input, or "" if none is identifiable."""
    if messages := extract_conversation(payload):
        return next((message.content for message in reversed(messages) if message.role == "user"), "")
    return _extract_plain_text(parse_cell(payload), _QUESTION_KEYS)


def extract_answer(payload: Any) -> str:
    """Return the answer in an application's output, or "" if none is identifiable."""
    value = _get_first_choice(parse_cell(payload))
    if messages := _find_messages(value, _RESPONSE_KEYS):
        return get_final_output(messages)
    return _extract_plain_text(value, _ANSWER_KEYS)


def extract_tools(request: Any) -> Any:
    """Return the tool definitions in `request`, or None if it has none."""
    tools = decode_nested_json(get_first_value(as_dict(parse_cell(request)), "tools", "functions"))
    return tools or None


def is_conversation_entry(value: object) -> bool:
    """Return whether `value` is a message, or an item that the Responses API lists among messages."""
    return is_message(value) or to_text(get_nested(value, "type")).endswith(_RESPONSE_ITEM_SUFFIXES)


def is_api_response(body: JsonObject) -> bool:
    """Return whether `body` is a model API response."""
    return (
        any(choice.keys() & {"message", "finish_reason"} for choice in filter_dicts(body.get("choices")))
        or body.get("object") == "response"
        or body.keys() >= {"content", "stop_reason", "model"}
    )


def _parse_entry(raw_entry: object) -> list[Message]:
    entry = _unwrap_langchain_message(raw_entry)
    raw_role = _get_raw_role(entry)
    if raw_role:
        return _parse_entry_with_role(raw_role, entry)
    if not is_content_block(entry):
        raise ReviewerError(f"A message has no role: {to_text(raw_entry)[:60]!r}.", _MESSAGE_FORMAT_HINT)
    # The Responses API lists tool calls, tool results and reasoning as siblings of messages.
    builder = MessageBuilder("assistant")
    builder.add_block(entry)
    return [message for message in builder.build([]) if message != Message("assistant")]


def _unwrap_langchain_message(raw_entry: object) -> JsonObject:
    """Return the message fields inside any of LangChain's three serialization wrappers."""
    if (
        isinstance(raw_entry, list)
        and len(raw_entry) == 2
        and isinstance(raw_entry[0], str)
        and raw_entry[0] in _ROLE_BY_ALIAS
    ):
        return {"role": raw_entry[0], "content": raw_entry[1]}
    entry = as_dict(raw_entry)
    if "kwargs" in entry and (class_path := as_list(entry.get("id"))):
        return {"role": to_text(class_path[-1]).partition("Message")[0].lower(), **as_dict(entry["kwargs"])}
    if entry.get("type") in _LANGCHAIN_TYPES and "content" in as_dict(entry.get("data")):
        return {"type": entry["type"], **entry["data"]}
    return entry


def _get_raw_role(entry: JsonObject) -> str:
    role = get_first_value(entry, "role", "from", "speaker")
    if role is None and "content" in entry:
        message_type = to_text(entry.get("type")).partition("Message")[0].lower()
        return message_type if message_type in _LANGCHAIN_TYPES else ""
    return role if isinstance(role, str) else ""


def _parse_entry_with_role(raw_role: str, entry: JsonObject) -> list[Message]:
    role_alias = raw_role.strip().lower()
    role = _ROLE_BY_ALIAS.get(role_alias, raw_role)
    content = get_first_value(entry, "content", "parts", "contents", "value", "text", "message")
    tool_calls = _extract_tool_calls(entry)
    if role_alias in _TOOL_CALL_ROLES and (inline_calls := _parse_inline_tool_calls(content)):
        content, tool_calls = None, inline_calls
    if role == "tool" and not _has_tool_results(content):
        return [_build_tool_message(entry, content, tool_calls)]
    builder = MessageBuilder(role, to_text(entry.get("name")))
    builder.add_thinking(_extract_message_thinking(entry))
    for block in content if isinstance(content, list) else [content]:
        builder.add_block(block)
    builder.add_block(entry.get("refusal"))
    if audio := as_dict(entry.get("audio")):
        builder.add_block({"type": "audio", "name": audio.get("id")})
        builder.add_block(audio.get("transcript"))
    messages = builder.build(tool_calls)
    if entry.get("is_error") or entry.get("tool_call_id"):
        call_id = to_text(entry.get("tool_call_id")) or messages[-1].tool_call_id
        messages[-1] = replace(messages[-1], tool_call_id=call_id, is_error=bool(entry.get("is_error")))
    return messages


def _extract_message_thinking(entry: JsonObject) -> str:
    keys = ("thinking", "reasoning_content", "reasoning")
    return format_content(
        get_first_value(entry, *keys) or get_first_value(as_dict(entry.get("additional_kwargs")), *keys)
    )


def _extract_tool_calls(entry: JsonObject) -> list[ToolCall]:
    for source in (entry, as_dict(entry.get("additional_kwargs"))):
        tool_call_entries = filter_dicts(
            decode_nested_json(get_first_value(source, "tool_calls", "toolCalls"))
        )
        tool_call_entries += filter_dicts(source.get("invalid_tool_calls"))
        if raw_calls := tool_call_entries or filter_dicts([source.get("function_call")]):
            return [parse_tool_call(call) for call in raw_calls]
    return []


def _parse_inline_tool_calls(content: object) -> list[ToolCall]:
    """Parse one or more tool calls that ShareGPT stores as JSON in a message's text."""
    decoded = decode_nested_json(content)
    return [parse_tool_call(call) for call in filter_dicts(as_list(decoded) or [decoded]) if "name" in call]


def _has_tool_results(content: object) -> bool:
    kinds = ("tool_call_response", "tool-result", "tool_result")
    return any(
        block.get("type") in kinds or "function_response" in block or "functionResponse" in block
        for block in filter_dicts(content)
    )


def _build_tool_message(entry: JsonObject, content: Any, tool_calls: list[ToolCall]) -> Message:
    error = entry.get("error")
    error_message = "" if isinstance(error, bool) else to_text(as_dict(error).get("message", error))
    return Message(
        "tool",
        "\n\n".join(filter(None, (format_content(content), error_message))),
        tuple(tool_calls),
        to_text(get_first_value(entry, "tool_call_id", "toolCallId", "call_id", "id")),
        to_text(get_first_value(entry, "name", "function")),
        _extract_message_thinking(entry),
        bool(error or entry.get("is_error")) or entry.get("status") == "error",
    )


def _extract_plain_text(value: Any, known_keys: tuple[str, ...]) -> str:
    """Return `value` if it is text, or else the text under a known key, e.g. `answer`, `customer_reply`."""
    if not isinstance(value, dict):
        return value if isinstance(value, str) else ""
    exact_keys = [name for name in known_keys if name in value]
    suffixed_keys = [key for name in known_keys[:4] for key in value if key.endswith(f"_{name}")]
    return next(
        filter(None, (_extract_plain_text(value[key], known_keys) for key in exact_keys + suffixed_keys)), ""
    )


def _get_first_choice(response: Any) -> Any:
    choices = as_list(get_first_value(as_dict(response), "choices", "generations", "candidates"))
    while choices and isinstance(choices[0], list):
        choices = choices[0]
    return choices[0] if choices else response


def _find_messages(value: Any, keys: tuple[str, ...]) -> tuple[Message, ...]:
    """Return the first conversation in `value`, searching recursively under `keys`."""
    if is_message(value):
        return parse_messages(value)
    if isinstance(value, dict):
        return next(
            filter(
                None, (_find_messages(decode_nested_json(value[key]), keys) for key in keys if key in value)
            ),
            (),
        )
    entries = [entry for entry in as_list(value) if not _is_tool_definition(entry)]
    if any(map(is_conversation_entry, entries)):
        return parse_messages([_coerce_to_entry(entry) for entry in entries])
    return _find_messages(entries[0], keys) if len(entries) == 1 else ()


def _coerce_to_entry(entry: object) -> object:
    is_parsable = is_message(entry) or is_content_block(entry) or get_nested(entry, "role")
    return entry if is_parsable else {"role": "user", "content": entry}


def _is_tool_definition(entry: object) -> bool:
    """Detect a tool definition, which Langfuse's LangChain integration lists as a message."""
    if get_nested(entry, "role") != "tool" or get_nested(entry, "tool_call_id"):
        return False
    content = as_dict(get_nested(entry, "content"))
    return content.get("type") == "function" or "input_schema" in content
