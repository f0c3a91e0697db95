"""Parsers for message content blocks: text, thinking, tool calls, tool results and attachments."""

import re
from collections.abc import Iterator

from reviewer.core.hashing import hash_values
from reviewer.core.trace import Message, ToolCall
from reviewer.formats.json_access import JsonObject, as_dict, get_first_value, to_text

_TEXT_KINDS = {"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"}
_THINKING_KINDS = {"thinking", "reasoning", "redacted_thinking"}
_TOOL_CALL_KINDS = {"function", "function_call", "tool_call", "tool-call", "custom"}
_TOOL_RESULT_KINDS = {"tool_call_response", "server_tool_call_response", "tool-result", "function_response"}
_MODALITY_BY_KIND = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file", "image-url"), "image"),
    **dict.fromkeys(("audio", "input_audio", "output_audio", "audio_url", "audio-url"), "audio"),
    **dict.fromkeys(("video", "video_url", "video-url"), "video"),
    **dict.fromkeys(("file", "input_file", "blob", "uri", "binary", "media", "inline_data"), "file"),
    **dict.fromkeys(("document", "document-url"), "document"),
}
# In Gemini and Bedrock, a block's only key identifies its kind.
_KINDS_BY_KEY = {
    "function_call": "function_call", "functionCall": "function_call", "toolUse": "tool_use",
    "function_response": "function_response", "functionResponse": "function_response",
    "toolResult": "tool_result", "inline_data": "file", "inlineData": "file", "file_data": "file",
    "fileData": "file", "image": "image", "document": "document",
}  # fmt: skip
_ATTACHMENT_NAME_KEYS = (
    "filename",
    "title",
    "name",
    "path",
    "file_id",
    "url",
    "uri",
    "file_uri",
    "fileUri",
    "file_url",
)
_ATTACHMENT_SOURCE_KEYS = (
    "source",
    "image_url",
    "image",
    "audio",
    "input_audio",
    "video",
    "file",
    "document",
    "image_file",
)
_DATA_URI_PATTERN = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,[\w+/=]*")
_ENCRYPTED_FIELD_PATTERN = re.compile(r'("encrypted_\w+": )"[^"]*"')
_MAX_ATTACHMENT_NAME_LENGTH = 300


class MessageBuilder:
    """A builder of messages from one role's content blocks. Each tool result becomes a separate message."""

    def __init__(self, role: str, name: str = "") -> None:
        self._role, self._name = role, name
        self._messages: list[Message] = []
        self._texts: list[str] = []
        self._thinking_texts: list[str] = []
        self._tool_calls: list[ToolCall] = []
        self._follows_citation = False

    def add_block(self, raw_block: object) -> None:
        """Add one content block of any kind to the current message, or as a tool result message."""
        kind, block = _classify_block(raw_block)
        if kind in _THINKING_KINDS:
            self.add_thinking(_extract_thinking(block))
        elif kind in _TOOL_RESULT_KINDS or kind.endswith(("tool_result", "_call_output")):
            self._flush_message()
            self._messages.append(_parse_tool_result(block))
        elif kind in _TOOL_CALL_KINDS or kind.endswith(("tool_use", "_call")):
            self._add_tool_call(kind, block)
        elif block_text := _format_block(raw_block):
            self._add_text(block_text, has_citations=bool(block.get("citations")))

    def add_thinking(self, thinking: str) -> None:
        if thinking:
            self._thinking_texts.append(thinking)

    def build(self, extra_tool_calls: list[ToolCall]) -> list[Message]:
        """Return the messages, at least one, including the `extra_tool_calls` that no block contained."""
        # LangChain lists a tool call both as a content block and in `tool_calls`.
        known_call_keys = {call.id or call.name for call in self._tool_calls}
        self._tool_calls += [
            call for call in extra_tool_calls if (call.id or call.name) not in known_call_keys
        ]
        self._flush_message()
        return self._messages or [Message(self._role, name=self._name)]

    def _add_text(self, block_text: str, has_citations: bool) -> None:
        # A citation splits a sentence into several blocks, which are rejoined with no separator.
        if self._texts and (has_citations or self._follows_citation):
            self._texts[-1] += block_text
        else:
            self._texts.append(block_text)
        self._follows_citation = has_citations

    def _add_tool_call(self, kind: str, block: JsonObject) -> None:
        """Add a tool call, and also its result if the provider ran the tool and embedded one in `block`."""
        call = parse_tool_call(block, default_name=kind.removesuffix("_call"))
        self._tool_calls.append(call)
        if result := get_first_value(block, "result", "results", "output", "outputs", "error"):
            self._flush_message()
            result_text = "[image]" if kind == "image_generation_call" else format_content(result)
            self._messages.append(
                Message("tool", result_text, tool_call_id=call.id, is_error=bool(block.get("error")))
            )

    def _flush_message(self) -> None:
        if self._texts or self._thinking_texts or self._tool_calls:
            content, thinking = "\n\n".join(self._texts), "\n\n".join(self._thinking_texts)
            self._messages.append(
                Message(self._role, content, tuple(self._tool_calls), "", self._name, thinking)
            )
            self._texts, self._thinking_texts, self._tool_calls = [], [], []


def parse_tool_call(raw_call: JsonObject, default_name: str = "") -> ToolCall:
    """Parse a tool call in any provider's format. `default_name` applies if it names no tool."""
    function = as_dict(raw_call.get("function")) or as_dict(raw_call.get("custom")) or raw_call
    name = (
        get_first_value(function, "name", "function", "function_name", "toolName", "tool_name")
        or default_name
    )
    arguments_key = next(
        (key for key in ("arguments", "args", "input", "parameters", "server_tool_call") if key in function),
        None,
    )
    builtin_tool_fields = {
        key: value
        for key, value in raw_call.items()
        if key in ("action", "queries", "code", "operation", "revised_prompt")
    }
    call_id = get_first_value(raw_call, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id")
    arguments = function[arguments_key] if arguments_key else builtin_tool_fields or None
    return ToolCall(to_text(name), to_text(arguments), to_text(call_id))


def format_content(content: object) -> str:
    """Format any message content as text. Data that contains no content blocks is formatted as JSON."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list) else [content]
    if any(
        _classify_block(block)[0] in _TEXT_KINDS or _classify_block(block)[0] in _MODALITY_BY_KIND
        for block in blocks
        if as_dict(block)
    ):
        return "\n\n".join(filter(None, map(_format_block, blocks)))
    return _format_redacted_json(content)


def is_content_block(raw_block: object) -> bool:
    return bool(_classify_block(raw_block)[0])


def is_assistant_content(content: object) -> bool:
    """Return whether `content` is assistant content, as opposed to other data with a `type` field."""
    kinds = [_classify_block(block)[0] for block in (content if isinstance(content, list) else [content])]
    return all(kinds) and any(
        kind in (*_TEXT_KINDS, *_THINKING_KINDS, *_TOOL_CALL_KINDS, "tool_use") for kind in kinds
    )


def _classify_block(raw_block: object) -> tuple[str, JsonObject]:
    """Return the kind of `raw_block` ("" if it is not a content block) and the object with its fields."""
    block = as_dict(raw_block)
    if isinstance(kind := block.get("type"), str):
        return kind, block
    if "toolName" in block:  # Vercel's AI SDK
        return "tool-call", block
    for key, value in block.items():
        if key in _KINDS_BY_KEY and isinstance(value, dict):
            return _KINDS_BY_KEY[key], value
    if isinstance(block.get("text"), str) and all(
        key == "text" or "thought" in key for key in _iter_non_null_keys(block)
    ):
        return "thinking" if block.get("thought") else "text", block
    return "", block


def _iter_non_null_keys(block: JsonObject) -> Iterator[str]:
    return (key for key, value in block.items() if value is not None)


def _format_block(raw_block: object) -> str:
    if isinstance(raw_block, str):
        return raw_block
    kind, block = _classify_block(raw_block)
    if kind in _TEXT_KINDS and (
        keys := [key for key in ("text", "content", "refusal", "value") if key in block]
    ):
        text_value = get_first_value(block, *keys)
        return to_text(as_dict(text_value).get("value", text_value))
    if kind in _MODALITY_BY_KIND and (placeholder := _format_attachment(kind, block)):
        return placeholder
    return f"[{kind}] {_format_redacted_json(block)}" if kind else _format_redacted_json(raw_block)


def _format_attachment(kind: str, block: JsonObject) -> str:
    """Return the placeholder for an attachment, or "" if `block` is not one.

    An unnamed attachment is identified by a hash, so that traces that differ only in it stay distinct.
    """
    source = get_first_value(block, *_ATTACHMENT_SOURCE_KEYS)
    fields = {**as_dict(source), **block}
    if as_dict(source).get("type") == "text":
        return f"[document: {to_text(fields.get('title')) or 'text'}]\n{to_text(fields.get('data'))}"
    if "content" in fields and kind not in ("blob", "binary"):
        return ""  # not an attachment: data with a field named `type`, or a text document
    name = to_text(
        get_first_value(fields, *_ATTACHMENT_NAME_KEYS) or (source if isinstance(source, str) else "")
    )
    if not name or name.startswith(("data:", "attachment://")) or len(name) > _MAX_ATTACHMENT_NAME_LENGTH:
        data_uri_match = _DATA_URI_PATTERN.match(name[:_MAX_ATTACHMENT_NAME_LENGTH])
        media_type = (
            data_uri_match[1]
            if data_uri_match
            else to_text(get_first_value(fields, "media_type", "mime_type", "mimeType", "format"))
        )
        name = f"{media_type} #{hash_values(ascii(block))[:8]}".lstrip()
    return f"[{to_text(block.get('modality')) or _MODALITY_BY_KIND[kind]}: {name}]"


def _extract_thinking(block: JsonObject) -> str:
    is_redacted = block.get("redacted") or block.get("type") == "redacted_thinking"
    keys = ("summary",) if is_redacted else ("thinking", "reasoning", "text", "content", "summary")
    thinking = next((block[key] for key in keys if block.get(key)), None)
    return format_content(thinking) or ("[redacted]" if is_redacted else "")


def _parse_tool_result(block: JsonObject) -> Message:
    result = get_first_value(block, "content", "output", "response", "result", "server_tool_call_response")
    has_error_status = (
        block.get("is_error") or block.get("isError") or block.get("status") in ("error", "failed")
    )
    return Message(
        "tool",
        format_content(result),
        tool_call_id=to_text(
            get_first_value(block, "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
        ),
        name=to_text(get_first_value(block, "name", "toolName")),
        is_error=bool(has_error_status) or to_text(as_dict(result).get("type")).endswith("_error"),
    )


def _format_redacted_json(value: object) -> str:
    """Format `value` as JSON, with placeholders for data URIs and encrypted fields."""
    return _ENCRYPTED_FIELD_PATTERN.sub(
        r'\1"[encrypted]"', _DATA_URI_PATTERN.sub(r"[file: \1]", to_text(value))
    )
