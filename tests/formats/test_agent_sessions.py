"""Tests for the session logs of coding agents."""

TOOL_USE = {"type": "tool_use", "id": "t1", "name": "Count", "input": {"shelf": 2}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "7"}


def make_entry(uuid, parent_uuid, role, content, message_fields=None, **fields):
    message = {"role": role, "content": content} | (message_fields or {})
    return {
        "type": role,
        "sessionId": "s1",
        "uuid": uuid,
        "parentUuid": parent_uuid,
        "message": message,
    } | fields


def test_claude_code_session_is_one_trace_and_its_title_is_not_the_answer(read):
    reply = {"id": "m1", "model": "claude", "usage": {"input_tokens": 5, "output_tokens": 2}}
    result = read(
        {"type": "summary", "summary": "Count the jars", "leafUuid": "e"},
        make_entry("a", None, "user", "How many jars?"),
        make_entry("b", "a", "assistant", [{"type": "text", "text": "Counting. "}], reply),
        make_entry("c", "b", "assistant", [TOOL_USE], reply),
        make_entry("x", None, "assistant", "A subagent's step", isSidechain=True),
        make_entry("d", "c", "user", [TOOL_RESULT]),
        make_entry("e", "d", "assistant", "Seven jars.", reply | {"id": "m2"}),
        make_entry("f", "e", "user", "<command-name>/exit</command-name>"),
    )
    assert result.message_tuples[:4] == [
        ("user", "How many jars?"), ("assistant", 'Counting. Count({"shelf": 2})'), ("tool", "7"),
        ("assistant", "Seven jars."),
    ]  # fmt: skip
    assert (result.trace.id, result.trace.output) == ("s1", "Seven jars.")
    assert result.trace.metadata == {"model": "claude", "input_tokens": 10, "output_tokens": 4}
    assert "summary (1)" in result.notices


def test_claude_code_omits_a_rewound_turn_and_keeps_parallel_results(read):
    result = read(
        make_entry("a", None, "user", "Hi"),
        make_entry("b", "a", "assistant", [TOOL_USE]),
        make_entry("orphan", "b", "user", [TOOL_RESULT]),
        make_entry("c", "b", "assistant", "Hello"),
        make_entry("d", "c", "user", "Abandoned question"),
        make_entry("e", "d", "assistant", "Abandoned answer"),
        make_entry("f", "c", "user", "Bye"),
        make_entry("g", "f", "assistant", "Goodbye"),
    )
    assert [text for _, text in result.message_tuples][2:] == ["7", "Hello", "Bye", "Goodbye"]
    assert "rewound" in result.notices


def test_claude_code_api_error_is_not_the_answer(read):
    trace = read(
        make_entry("a", None, "user", "Hi"),
        make_entry(
            "b", "a", "assistant", [{"type": "text", "text": "API Error: 529"}], isApiErrorMessage=True
        ),
    ).trace
    assert (trace.output, trace.metadata["error"]) == ("", "API Error: 529")


def test_log_with_only_titles_has_no_trace(read):
    assert read({"type": "summary", "summary": "Count the jars", "leafUuid": "e"}).traces == []


def test_codex_rollout_has_each_message_once(read):
    def make_message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    items = [
        make_message("user", "<environment_context>cwd</environment_context>"),
        make_message("user", "How many jars?"),
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
        {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "c"},
        {"type": "function_call_output", "call_id": "c", "output": "7"},
        make_message("assistant", "Seven jars."),
        {"type": "ghost_snapshot"},
    ]
    usage = {"input_tokens": 9, "cached_input_tokens": 4, "output_tokens": 3}
    result = read(
        {"type": "session_meta", "payload": {"id": "s1"}},
        {"type": "turn_context", "payload": {"model": "gpt"}},
        *({"type": "response_item", "payload": item} for item in items),
        {"type": "event_msg", "payload": {"type": "agent_message", "message": "Seven jars."}},
        {"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": usage}}},
    )
    assert [role for role, _ in result.message_tuples] == ["system", "user", "assistant", "tool", "assistant"]
    assert (result.trace.id, result.trace.input, result.trace.output) == (
        "s1",
        "How many jars?",
        "Seven jars.",
    )
    assert result.trace.metadata == {"model": "gpt", "input_tokens": 9, "output_tokens": 3}


def test_codex_event_stream_names_its_missing_prompt(read):
    command = {"id": "i0", "type": "command_execution", "command": "ls", "aggregated_output": "jar"}
    result = read(
        {"type": "thread.started", "thread_id": "s1"},
        {"type": "item.started", "item": command},
        {"type": "item.completed", "item": command},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "One jar."}},
    )
    assert result.message_tuples == [
        ("assistant", 'command_execution({"command": "ls"})'), ("tool", "jar"), ("assistant", "One jar."),
    ]  # fmt: skip
    assert "does not record the prompt" in result.notices


def test_gemini_chat_is_the_same_as_an_object_and_as_lines(read):
    call = {
        "id": "c",
        "name": "ls",
        "args": {},
        "result": [{"functionResponse": {"response": {"output": "jar"}}}],
    }
    header = {"sessionId": "s1", "projectHash": "p"}
    messages = [
        {"id": "1", "type": "user", "content": [{"text": "Jars?"}]},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [call]},
        {"id": "3", "type": "gemini", "content": "One jar."},
        {"id": "4", "type": "info", "content": "Update available"},
    ]
    result = read(header | {"messages": messages}, name="chat.json")
    assert result.message_tuples == [
        ("user", "Jars?"), ("assistant", "ls({})"), ("tool", "jar"), ("assistant", "One jar."),
    ]  # fmt: skip
    rewound_turn = {"id": "5", "type": "user", "content": "Undo this"}, {"$rewindTo": "5"}
    assert read(header, *messages, *rewound_turn).trace == result.trace
