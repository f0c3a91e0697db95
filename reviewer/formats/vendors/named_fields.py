"""Build a trace from fields that the user named, as annotation tools store them."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import (
    JsonObject,
    decode_nested_json,
    filter_dicts,
    format_cell,
    get_nested,
    to_text,
)
from reviewer.formats.messages.parser import get_final_output, is_message, parse_messages
from reviewer.formats.records import (
    ImportNotice,
    InputFile,
)
from reviewer.formats.tables.column_mapping import KEY_SEPARATOR
from reviewer.formats.tables.column_names import (
    COLUMN_NAMES_BY_ROLE,
    find_column_by_role,
    normalize_column_name,
)
from reviewer.formats.vendors.normalization import build_metadata

type InferredFieldRoles = dict[str, str]  # role to inferred field name, reused for later tasks

_EVALUATION_FIELD_PATTERN = re.compile(
    "|".join(("judge", "verdict", "score", *COLUMN_NAMES_BY_ROLE["explanation"])), re.IGNORECASE
)


def apply_field_mapping(data: JsonObject, input_file: InputFile) -> JsonObject:
    """Return `data` with each content field given in `--map` renamed to its role."""
    fields_by_role = {
        role: field if field in data else field.removeprefix("data.")
        for role, field in input_file.fields_by_role.items()
        if field and role != "id"
    }
    for name in set(fields_by_role.values()) - data.keys():
        raise make_unknown_name_error("field", name, data)
    values_by_role = {role: data[name] for role, name in fields_by_role.items()}
    return values_by_role | {
        name: data[name] for name in data if name not in (*fields_by_role, *fields_by_role.values())
    }


def resolve_trace_id(fields: JsonObject, input_file: InputFile, default_id: str) -> str:
    """Return the id that `--map id=` names in `fields`, or `default_id` without that option."""
    key = input_file.fields_by_role.get("id")
    if key is None:
        return default_id
    names = [key] if key in fields else [name.strip() for name in key.split(KEY_SEPARATOR) if name]
    parts = []
    for name in names:
        value = fields[name] if name in fields else get_nested(fields, *name.split("."))
        if value is None:
            raise make_unknown_name_error(
                "field", name, [field for field in fields if not field.startswith("$")]
            )
        parts.append(format_cell(value).strip())
    return "/".join(parts)


def build_trace_from_fields(task_id: str, data: JsonObject, inferred_roles: InferredFieldRoles) -> Trace:
    """Build a trace from a task's `data`, whose field names are project-specific.

    The fields used for the trace's text are removed from `data`; the rest become metadata.
    """
    conversation, output_pair = _pop_messages(data), _pop_output_pair(data)
    fields_by_role = {
        role: find_column_by_role(list(data), role) for role in ("input", "output", "reference")
    }
    values_by_role = {role: data.pop(name) if name else None for role, name in fields_by_role.items()}
    roles_to_infer = () if conversation else ("input",) if output_pair else ("output", "input")
    for role in roles_to_infer:
        if values_by_role[role] is not None:
            continue
        name = inferred_roles[role] if inferred_roles.get(role) in data else _infer_field_for_role(data, role)
        if name:
            inferred_roles[role], values_by_role[role] = name, data.pop(name)
    input_text = to_text(values_by_role["input"])
    messages = conversation or ((Message("user", input_text),) if input_text else ())
    if not (messages or output_pair or to_text(values_by_role["output"])):
        raise ReviewerError(
            f"This task has no text. Its fields are: {', '.join(data)}.", "Name one with --map output=FIELD."
        )
    trace = Trace(task_id, messages, reference=values_by_role["reference"], metadata=build_metadata(data))
    trace = replace(trace, stated_input=input_text) if conversation and input_text != trace.input else trace
    if output_pair:
        return replace(trace, output_a=output_pair[0], output_b=output_pair[1])
    return replace(trace, output=to_text(values_by_role["output"]) or get_final_output(messages))


def describe_inferred_roles(inferred_roles: InferredFieldRoles) -> Iterator[ImportNotice]:
    for role, name in inferred_roles.items():
        yield ImportNotice(
            f"The task field {name!r} was used as the {role}. Override it with --map {role}=FIELD."
        )


def _infer_field_for_role(data: JsonObject, role: str) -> str | None:
    """Return the name of the field most likely to have `role`, or None if no field contains prose.

    A question is preferred for the input and a non-question for the output, then the longest text. Fields
    that evaluate the answer are excluded, because raters must not see them.
    """
    text_fields = {name: value for name, value in data.items() if isinstance(value, str) and " " in value}
    return max(
        (name for name in text_fields if not _EVALUATION_FIELD_PATTERN.search(name)),
        key=lambda name: (text_fields[name].endswith("?") == (role == "input"), len(text_fields[name])),
        default=None,
    )


def _pop_output_pair(data: JsonObject) -> list[str]:
    """Remove and return the two outputs of a pairwise task, or return an empty list."""
    fields_by_normalized_name = {normalize_column_name(name): name for name in data}
    candidate_names = (
        [*COLUMN_NAMES_BY_ROLE["output_a"], "text_1"],
        [*COLUMN_NAMES_BY_ROLE["output_b"], "text_2"],
    )
    matched_names = next(
        (
            pair
            for pair in zip(*candidate_names, strict=True)
            if fields_by_normalized_name.keys() >= set(pair)
        ),
        (),
    )
    return [to_text(data.pop(fields_by_normalized_name[pair_name])) for pair_name in matched_names]


def _pop_messages(data: JsonObject) -> tuple[Message, ...]:
    """Remove the message fields from `data` and return their messages.

    Either one field holds the whole conversation, or each turn has a field. The empty messages that templates
    add as padding are dropped.
    """
    messages_by_field = {}
    for name, value in data.items():
        entries = [
            {"role": entry.get("author"), **entry} for entry in filter_dicts(decode_nested_json(value))
        ]
        if entries and all(map(is_message, entries)):
            messages_by_field[name] = parse_messages(entries)
    conversations = [
        messages_by_field[name]
        for name in messages_by_field
        if normalize_column_name(name) in COLUMN_NAMES_BY_ROLE["messages"]
    ]
    for name in messages_by_field:
        del data[name]
    return tuple(
        message
        for turn in conversations[:1] or messages_by_field.values()
        for message in turn
        if message.content or message.tool_calls
    )
