"""Readers for the session logs of coding agents: Claude Code, Codex CLI and Gemini CLI.

A session is one trace, whose answer is the agent's last message.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.messages.content_blocks import format_content
from reviewer.formats.messages.parser import get_final_output, parse_messages
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import (
    build_metadata,
    compute_duration_seconds,
    format_iso_timestamp,
    parse_usage,
    sum_usage,
)

type SessionParser = Callable[[list[JsonObject]], Trace]

_CODEX_CONTEXT_PREFIXES = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_CODEX_CONTENT_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "item.completed")
_SUBAGENT_NOTICE = ImportNotice(
    "Subagents' steps and rewound turns are omitted. A subagent's report appears as a tool result."
)
_MISSING_PROMPT_NOTICE = ImportNotice(
    "This log does not record the prompt, so raters will not see it. The agent's session file has it."
)


def read_claude_code(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per session of a transcript, or of `--output-format stream-json`."""
    sessions: dict[str, tuple[str, list[JsonObject]]] = {}
    unread_types: Counter[str] = Counter()
    for location, entry in input_file.rows:
        if entry.get("uuid") or "message" in entry:
            session_id = to_text(get_first_value(entry, "sessionId", "session_id"))
            sessions.setdefault(session_id, (location, []))[1].append(entry)
        if "message" not in entry:
            unread_types[to_text(entry.get("type"))] += 1
    for location, entries in sessions.values():
        if any("message" in entry for entry in entries):
            visible_entries = _filter_visible_entries(entries)
            if len(visible_entries) < sum(
                "message" in entry and not entry.get("isMeta") for entry in entries
            ):
                yield _SUBAGENT_NOTICE
            yield from _parse_sessions([(location, visible_entries)], _parse_claude_session)
    yield from _describe_unread_types(unread_types)


def read_codex(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per session of a rollout file, or of `codex exec --json`."""
    sessions: list[tuple[str, list[JsonObject]]] = []
    unread_types: Counter[str] = Counter()
    for location, line in input_file.rows:
        line_type = to_text(line.get("type"))
        if not sessions or (line_type in ("session_meta", "thread.started") and len(sessions[-1][1]) > 1):
            sessions.append((location, []))
        sessions[-1][1].append(line)
        if not line_type.startswith((*_CODEX_CONTENT_TYPES, "thread.", "turn.", "item.")):
            unread_types[line_type] += 1
    yield from _parse_sessions(sessions, _parse_codex_session)
    yield from _describe_unread_types(unread_types)


def read_gemini_cli(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per recorded chat: a JSON object, or its header followed by a message on each line."""
    sessions: list[tuple[str, list[JsonObject]]] = []
    for location, row in input_file.rows:
        if not sessions or "projectHash" in row:
            sessions.append((location, []))
        sessions[-1][1].append(row)
    return _parse_sessions(sessions, _parse_gemini_session)


def _parse_sessions(
    sessions: Iterable[tuple[str, list[JsonObject]]], parse_session: SessionParser
) -> Iterator[ImportRecord]:
    def build_records(entries: list[JsonObject], location: str) -> Iterator[ImportRecord]:
        trace = parse_session(entries)
        if not any(message.role != "system" for message in trace.messages):
            yield ImportNotice("Sessions with no messages were not imported.")
            return
        if not trace.user_turns:
            yield _MISSING_PROMPT_NOTICE
        yield ImportedTrace(trace, location)

    return map_rows(sessions, build_records)


def _describe_unread_types(line_counts: Counter[str]) -> Iterator[ImportNotice]:
    if line_counts:
        counts = ", ".join(
            f"{line_type or 'untyped'} ({count:,})" for line_type, count in line_counts.items()
        )
        yield ImportNotice(f"Lines of these types hold no message, and were not read: {counts}.")


def _build_session_trace(
    session_id: object, messages: Iterable[Message], entries: list[JsonObject], **metadata: Any
) -> Trace:
    """Return a session's trace. One that ended in an error, or with an unanswered prompt, has no answer."""
    conversation = tuple(messages)
    times = [entry["timestamp"] for entry in entries if entry.get("timestamp")] or [None]
    is_answered = not metadata.get("error") and bool(conversation) and conversation[-1].role != "user"
    return Trace(
        to_text(session_id),
        conversation,
        get_final_output(conversation) if is_answered else "",
        metadata=build_metadata(
            time=format_iso_timestamp(times[0]),
            latency=compute_duration_seconds(times[0], times[-1]),
            **metadata,
        ),
    )


def _is_prompt(entry: JsonObject) -> bool:
    blocks = filter_dicts(get_nested(entry, "message", "content"))
    return entry.get("type") == "user" and not any(block.get("type") == "tool_result" for block in blocks)


def _filter_visible_entries(entries: list[JsonObject]) -> list[JsonObject]:
    """Return the messages of the main conversation, without subagents' steps and rewound turns.

    A rewind starts a second prompt under one parent. Parallel tool calls also branch, but not at a prompt.
    """
    main_entries = [
        entry for entry in entries if not (entry.get("isSidechain") or entry.get("parent_tool_use_id"))
    ]
    if not any("message" in entry for entry in main_entries):  # a subagent's own file
        main_entries = entries
    parent_ids = {
        entry.get("uuid"): get_first_value(entry, "parentUuid", "logicalParentUuid") for entry in main_entries
    }
    current_ids: set[str] = set()
    entry_id = next(entry.get("uuid") for entry in reversed(main_entries) if "message" in entry)
    while entry_id and entry_id not in current_ids:
        current_ids.add(entry_id)
        entry_id = parent_ids.get(entry_id)
    rewound_ids: set[str] = set()
    visible_entries: dict[object, JsonObject] = {}  # a resumed session may repeat its entries
    for entry in main_entries:
        entry_id, parent_id = entry.get("uuid"), entry.get("parentUuid")
        is_abandoned = _is_prompt(entry) and parent_id in current_ids and entry_id not in current_ids
        if entry_id and (is_abandoned or parent_id in rewound_ids):
            rewound_ids.add(entry_id)
        elif "message" in entry and not entry.get("isMeta"):
            visible_entries[entry_id or len(visible_entries)] = entry
    return list(visible_entries.values())


def _parse_claude_session(entries: list[JsonObject]) -> Trace:
    messages: list[Message] = []
    replies: dict[object, JsonObject] = {}
    error = ""
    # Each content block of a reply is a separate entry with the same message id.
    for reply_id, group in groupby(entries, lambda entry: get_nested(entry, "message", "id") or id(entry)):
        first_entry, *_ = parts = list(group)
        bodies = [as_dict(entry["message"]) for entry in parts]
        blocks = [
            block
            for body in bodies
            for block in as_list(body.get("content")) or [body.get("content") or None]
        ]
        if first_entry.get("isApiErrorMessage"):
            error = format_content(blocks)
            continue
        role = bodies[0].get("role") or first_entry["type"]
        if role == "assistant":
            replies[reply_id], error = bodies[-1], ""
        elif first_entry.get("isCompactSummary") or _is_local_command(blocks):
            role = "system"
        messages += parse_messages({"role": role, "content": blocks})
    last_entry = entries[-1] if entries else {}
    session_id = get_first_value(last_entry, "sessionId", "session_id")
    return _build_session_trace(
        f"{session_id}/{last_entry['agentId']}" if last_entry.get("agentId") else session_id,
        messages,
        entries,
        model=next((reply.get("model") for reply in reversed(replies.values())), None),
        error=error,
        **sum_usage(parse_usage(reply.get("usage")) for reply in replies.values()),
    )


def _is_local_command(blocks: list[Any]) -> bool:
    """Return whether `blocks` record a command that the client handled, such as `/exit`."""
    return format_content(blocks[0]).startswith(("<command-name>", "<local-command-"))


def _parse_codex_session(lines: list[JsonObject]) -> Trace:
    messages: list[Message] = []
    session_id, model, error = None, None, None
    usage: dict[str, float] = {}
    for line in lines:
        payload = as_dict(line.get("payload"))
        match line.get("type"), payload.get("type"):
            case "session_meta" | "thread.started", _:
                session_id = session_id or payload.get("id") or line.get("thread_id")
            case "turn_context", _:
                model = payload.get("model")
            case "response_item", _:
                messages += _parse_codex_item(payload)
            case "item.completed", _:
                messages += _parse_codex_event_item(as_dict(line.get("item")))
            case "event_msg", "token_count":
                usage = parse_usage(get_nested(payload, "info", "total_token_usage")) or usage
            case "turn.completed", _:
                usage, error = sum_usage([usage, parse_usage(line.get("usage"))]), None
            case "turn.failed", _:
                error = line.get("error")
    return _build_session_trace(session_id, messages, lines, model=model, error=error, **usage)


def _parse_codex_item(item: JsonObject) -> tuple[Message, ...]:
    """Parse a Responses API item. Context that the client sends as the user becomes a system message."""
    if item.get("role") == "user" and format_content(item.get("content")).startswith(_CODEX_CONTEXT_PREFIXES):
        item = item | {"role": "system"}
    is_message_part = "role" in item or to_text(item.get("type")).endswith(
        ("_call", "_call_output", "reasoning")
    )
    return parse_messages(item) if is_message_part else ()


def _parse_codex_event_item(item: JsonObject) -> tuple[Message, ...]:
    item_type, item_id = item["type"], item.get("id")
    if item_type in ("agent_message", "reasoning"):
        text = to_text(item.get("text"))
        return (
            Message("assistant", thinking=text) if item_type == "reasoning" else Message("assistant", text),
        )
    if item_type in ("todo_list", "error"):  # status updates, which may follow the answer
        return ()
    result_keys = ("aggregated_output", "result", "error")
    arguments = {
        key: item[key] for key in item if key not in ("id", "type", "status", "exit_code", *result_keys)
    }
    result = get_first_value(item, *result_keys)
    return _build_tool_messages(item_id, item_type, arguments, result, item.get("status") == "failed")


def _build_tool_messages(
    call_id: object, name: object, arguments: object, result: object, is_error: bool
) -> tuple[Message, ...]:
    call = {"role": "assistant", "tool_calls": [{"id": call_id, "name": name, "arguments": arguments}]}
    response = {"role": "tool", "tool_call_id": call_id, "content": result, "is_error": is_error}
    return parse_messages([call, response] if result is not None or is_error else [call])


def _replay_gemini_rows(rows: list[JsonObject]) -> list[JsonObject]:
    """Return the user's and the model's messages, after the log's replacements, patches and rewinds."""
    records: dict[object, JsonObject] = {}
    for row in rows:
        if isinstance(history := row.get("messages", get_nested(row, "$set", "messages")), list):
            records = {record.get("id", index): record for index, record in enumerate(filter_dicts(history))}
        elif "$rewindTo" in row:
            kept_count = list(records).index(row["$rewindTo"]) if row["$rewindTo"] in records else 0
            records = dict(list(records.items())[:kept_count])
        elif patch := as_dict(row.get("$patch")):
            for update in (patch, *filter_dicts(patch.get("updates"))):
                if update.get("id") in records and "content" in update:
                    records[update["id"]] |= {"content": update["content"]}
            records = {key: records[key] for key in records if key not in as_list(patch.get("removeIds"))}
        elif "type" in row:  # a line with a known id replaces that message
            records[row.get("id", len(records))] = row
    return [record for record in records.values() if record.get("type") in ("user", "gemini")]


def _parse_gemini_session(rows: list[JsonObject]) -> Trace:
    records = _replay_gemini_rows(rows)
    messages: list[Message] = []
    for record in records:
        thinking = "\n\n".join(
            to_text(thought.get("description")) for thought in filter_dicts(record.get("thoughts"))
        )
        if (content := format_content(record.get("content"))) or thinking:
            messages.append(
                Message("user" if record["type"] == "user" else "assistant", content, thinking=thinking)
            )
        for call in filter_dicts(record.get("toolCalls")):
            responses = [
                get_nested(part, "functionResponse", "response") for part in as_list(call.get("result"))
            ]
            result = get_first_value(as_dict(next(iter(responses), None)), "output", "error") or call.get(
                "result"
            )
            messages += _build_tool_messages(
                call.get("id"), call.get("name"), call.get("args"), result, call.get("status") == "error"
            )
    return _build_session_trace(
        rows[0].get("sessionId"),
        messages,
        records,
        model=next((record["model"] for record in reversed(records) if record.get("model")), None),
        **sum_usage(parse_usage(record.get("tokens")) for record in records),
    )
