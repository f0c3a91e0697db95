"""Tests for parsing messages and content blocks in each provider and framework format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Message, ToolCall
from reviewer.formats.messages.parser import get_final_output, parse_messages, to_chat_message

TOOL_CALL = {"name": "f", "args": {}, "id": "1"}

texts = st.sampled_from(["", " a ", '{"a": 1}', '"b"', "[]", "data:image/png;base64,AA"]) | st.text(
    max_size=4
)
tool_calls = st.lists(st.builds(ToolCall, texts, texts, texts), max_size=2).map(tuple)
roles = st.sampled_from(["system", "user", "assistant", "tool", "Critic"])


@given(st.lists(st.builds(Message, roles, texts, tool_calls, texts, texts, texts, st.booleans())).map(tuple))
def test_messages_round_trip_through_chat_format(messages):
    assert parse_messages([to_chat_message(message) for message in messages]) == messages


def format_user_blocks(*blocks):
    [message] = parse_messages([{"role": "user", "content": list(blocks)}])
    return message.content


@pytest.mark.parametrize(
    ("block", "expected_prefix"),
    [
        (
            {"type": "image_url", "image_url": {"url": "https://a.test/cat.png"}},
            "[image: https://a.test/cat.png]",
        ),
        ({"type": "input_image", "image_url": "data:image/png;base64,QUJD"}, "[image: image/png #"),
        (
            {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": "QUJD"}},
            "[image: image/gif #",
        ),
        ({"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}, "[audio: wav #"),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": "QUJD"}}, "[file: a.pdf]"),
        (
            {"type": "blob", "modality": "video", "mime_type": "video/mp4", "content": "QUJD"},
            "[video: video/mp4 #",
        ),
        ({"inline_data": {"mime_type": "image/png", "data": "QUJD"}}, "[file: image/png #"),
        (
            {"type": "document", "title": "Terms", "source": {"type": "text", "data": "No refunds."}},
            "[document: Terms]\nNo refunds.",
        ),
        ({"type": "hologram", "depth": 3}, '[hologram] {"type": "hologram", "depth": 3}'),
    ],
)
def test_attachments_and_unknown_blocks_get_placeholders(block, expected_prefix):
    assert format_user_blocks(block).startswith(expected_prefix)
    assert "QUJD" not in format_user_blocks(block)


def test_different_images_get_different_placeholders():
    first_image, second_image = (
        {"type": "input_image", "image_url": f"data:image/png;base64,{data}"} for data in "AB"
    )
    assert format_user_blocks(first_image) != format_user_blocks(second_image)


def test_citation_does_not_split_sentence():
    cited_block = {"type": "text", "text": "green", "citations": [{"url": "u"}]}
    assert (
        format_user_blocks({"type": "text", "text": "It is "}, cited_block, {"type": "text", "text": "."})
        == "It is green."
    )


def test_anthropic_tool_results_and_thinking_are_separated_from_text():
    thinking = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    tool_use = {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}
    tool_result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "text", "text": "No."}],
        "is_error": True,
    }
    assert parse_messages(
        [
            {"role": "assistant", "content": [*thinking, tool_use]},
            {"role": "user", "content": [tool_result, "Go on."]},
        ]
    ) == (
        Message("assistant", tool_calls=(ToolCall("f", '{"a": 1}', "1"),), thinking="Hm.\n\n[redacted]"),
        Message("tool", "No.", tool_call_id="1", is_error=True),
        Message("user", "Go on."),
    )


def test_responses_api_items_are_linked_by_call_id():
    assert parse_messages(
        [
            {"type": "reasoning", "summary": [], "encrypted_content": "x"},
            {"type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "7"},
            {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        ]
    ) == (
        Message("assistant", tool_calls=(ToolCall("f", "{}", "c"),)),
        Message("tool", "7", tool_call_id="c"),
        Message("assistant", tool_calls=(ToolCall("web_search", '{"action": {"query": "q"}}', "w"),)),
    )


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "ai", "content": "", "tool_calls": [TOOL_CALL]},
        {"type": "ai", "data": {"content": "", "tool_calls": [TOOL_CALL]}},
        {
            "lc": 1,
            "id": ["langchain", "AIMessageChunk"],
            "kwargs": {"content": "", "tool_calls": [TOOL_CALL]},
        },
        {
            "type": "ai",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
            "tool_calls": [TOOL_CALL],
        },
        {"role": "model", "parts": [{"functionCall": TOOL_CALL}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "f", "arguments": {}}]},
        {"from": "function_call", "value": '{"name": "f", "arguments": {}, "id": "1"}'},
    ],
)
def test_tool_call_is_parsed_in_every_framework_format(entry):
    assert parse_messages([entry]) == (Message("assistant", tool_calls=(ToolCall("f", "{}", "1"),)),)


def test_refusal_is_final_output():
    assert (
        get_final_output(parse_messages([{"role": "assistant", "content": None, "refusal": "No."}])) == "No."
    )


def test_conversation_ending_in_tool_call_has_no_output():
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
    assert get_final_output(parse_messages([{"role": "assistant", "content": "Hi."}, call])) == ""


@pytest.mark.parametrize("raw_messages", ["hello", 7, [{"content": "x"}], ["x"], [None]])
def test_non_conversation_value_is_rejected(raw_messages):
    with pytest.raises(ReviewerError, match="looks like"):
        parse_messages(raw_messages)
