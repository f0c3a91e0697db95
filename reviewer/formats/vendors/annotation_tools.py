"""Mappings for the exports of Prodigy, Argilla and doccano."""

from itertools import zip_longest
from typing import Any

from reviewer.formats.json_access import JsonObject, as_dict, as_list, filter_dicts, parse_cell, to_text
from reviewer.formats.vendors.record_mapping import RecordMapping, ScoreMapping, select_value

_PRODIGY_SPAN_FIELDS = "spans|relations|audio_spans"
_UNSUBMITTED_STATUSES = ("draft", "discarded")
_UNKNOWN_STATUS = "unknown"


def _get_prodigy_pair(task: JsonObject) -> dict[str, Any]:
    """Return the two answers of an A/B comparison by side, or `{}` for any other task."""
    texts = {
        to_text(option.get("id")).lower(): option.get("text") for option in filter_dicts(task.get("options"))
    }
    return texts if texts.keys() == {"a", "b"} else {}


def _get_prodigy_value(task: JsonObject) -> Any:
    """Return the chosen options, or `accept` or `reject`. An ignored task and a span task have no value."""
    answer = task.get("answer")
    if "options" not in task:
        return answer if answer in ("accept", "reject") and not _is_prodigy_span_task(task) else None
    if answer != "accept":
        return None
    # An integer id is a code for the option's text, unless the text starts with that number, as on a scale.
    texts_by_code = {
        option["id"]: option["text"]
        for option in filter_dicts(task["options"])
        if type(option.get("id")) is int
        and not to_text(option.get("text") or option["id"]).startswith(str(option["id"]))
    }
    return [texts_by_code.get(option_id, option_id) for option_id in as_list(task.get("accept"))]


def _is_prodigy_span_task(task: JsonObject) -> bool:
    """Return whether `task` marks spans, so that `accept` only means that it was submitted."""
    view = to_text(task.get("view_id") or task.get("_view_id"))
    return view.endswith(("_manual", "relations")) or ("tokens" in task and "label" not in task)


def _has_prodigy_model_score(task: JsonObject) -> bool:
    """Return whether active learning chose `task`, and showed the model's score with it."""
    return "priority" in task or ("score" in task and "score" in as_dict(task.get("meta")))


def _normalize_prodigy_task(task: JsonObject) -> JsonObject:
    """Add the raters' answers that a review lists, and separate a typed comment from the task's fields."""
    answers = [
        {"value": _get_prodigy_value(task | version), "session": session, "at": version.get("_timestamp")}
        for version in filter_dicts(task.get("versions"))
        for session in as_list(version.get("sessions"))
    ]
    # `user_input` is the default field of a text box, unless the task has no other prompt.
    has_comment = task.keys() & {"text", "input", "prompt", "question"}
    return {"$comment" if key == "user_input" and has_comment else key: task[key] for key in task} | {
        "$answers": answers
    }


PRODIGY = RecordMapping(
    normalize=_normalize_prodigy_task,
    id="id|_input_hash",
    fields={
        "output_a": lambda task: _get_prodigy_pair(task).get("a"),
        "output_b": lambda task: _get_prodigy_pair(task).get("b"),
        "input": "input.text|input",
    },
    user_fields=("meta",),
    text_field="text",
    scores=(
        ScoreMapping(
            "human",
            _get_prodigy_value,
            name="label|'label'",
            by="_annotator_id|_session_id",
            when=lambda task: not task.get("versions"),
            explanation="$comment",
            at="_timestamp",
            is_assisted=lambda task: "llm" in task or _has_prodigy_model_score(task),
            is_targeted=_has_prodigy_model_score,
        ),
        # The `review` recipe lists the raters' answers as versions, and its own answer settles them.
        ScoreMapping("human", "value", name="label|'label'", each="$answers.*", by="session", at="at"),
        ScoreMapping(
            "human",
            _get_prodigy_value,
            name="label|'label'",
            by="_annotator_id|_session_id|'review'",
            when=lambda task: task.get("versions") and not task.get("auto_accepted"),
            at="_timestamp",
            is_assisted="versions",
            is_adjudication=True,
        ),
    ),
    consumed=(
        "answer|accept|options|versions|sessions|tokens|config|llm|priority|view_id|auto_accepted",
        "_input_hash|_task_hash|_view_id|_is_binary",
        _PRODIGY_SPAN_FIELDS,
    ),
    notices={
        "Tasks that were ignored in Prodigy, or submitted with no choice, have no label.": (
            lambda task: not _get_prodigy_value(task) and not _is_prodigy_span_task(task)
        ),
        "Spans and relations are not labels of a whole trace, and were not imported.": _PRODIGY_SPAN_FIELDS,
    },
)


def _normalize_argilla_record(record: JsonObject) -> JsonObject:
    """Convert the flattened layout of version 2, and the layouts of version 1, to the nested layout."""
    responses = dict(as_dict(parse_cell(record.get("responses"))))
    suggestions = dict(as_dict(parse_cell(record.get("suggestions"))))
    for response in filter_dicts(parse_cell(record.get("responses"))):
        for question, answer in as_dict(response.get("values")).items():
            responses.setdefault(question, []).append(response | as_dict(answer))
    suggestions |= {
        suggestion["question_name"]: suggestion
        for suggestion in filter_dicts(parse_cell(record.get("suggestions")))
    }
    other_fields = {}
    for key, cell in record.items():
        question, separator, suffix = key.replace("-suggestion", ".suggestion").partition(".responses")
        if separator and not suffix:
            columns = (_parse_list_cell(record.get(key + part)) for part in ("", ".users", ".status"))
            responses[question] = [
                {"value": value, "user_id": user_id, "status": status}
                for value, user_id, status in zip_longest(*columns)
            ]
        elif key.endswith((".suggestion", "-suggestion")):
            details = as_dict(parse_cell(record.get(f"{key}-metadata"))) or {
                "agent": record.get(f"{key}.agent")
            }
            suggestions[key[: -len(".suggestion")]] = details | {"value": cell}
        elif f"{key}-suggestion" in record:
            responses[key] = filter_dicts(parse_cell(cell))
        elif not separator and ".suggestion" not in question:
            other_fields[key] = cell
    if record.get("status") == "pending":  # then a response without a status may be a draft
        responses = {
            question: [
                response | {"status": response.get("status") or _UNKNOWN_STATUS}
                for response in filter_dicts(entries)
            ]
            for question, entries in responses.items()
        }
    return other_fields | {
        "responses": responses,
        "suggestions": {
            question: suggestion
            for question, suggestion in suggestions.items()
            if as_dict(suggestion).get("value") not in (None, "")
        },
    }


def _parse_list_cell(cell: Any) -> list[Any]:
    """Return the list in `cell`. A dataframe writes an array to CSV with spaces between its items."""
    if isinstance(cell, str) and "," not in cell:
        cell = cell.replace("\n", "").replace("' '", "', '") if "'" in cell else ",".join(cell.split())
    return as_list(parse_cell(cell))


def _list_responses(record: JsonObject) -> list[JsonObject]:
    return [response for responses in record["responses"].values() for response in responses]


def _is_submitted(response: JsonObject) -> bool:
    return response.get("status") not in (*_UNSUBMITTED_STATUSES, _UNKNOWN_STATUS)


ARGILLA = RecordMapping(
    normalize=_normalize_argilla_record,
    id="id|external_id",
    user_fields=("metadata", "fields"),
    text_field="text",
    scores=(
        ScoreMapping(
            "human",
            "$value.value",
            name="$key",
            each="responses.*.*",
            by=lambda response: "" if response.get("user_id") == "None" else response.get("user_id"),
            when=_is_submitted,
            is_assisted=lambda response: response["$key"] in response["suggestions"],
        ),
        ScoreMapping("judge", "$value.value", name="$key", each="suggestions.*", by="agent|'suggestion'"),
    ),
    consumed=("status|vectors|_server_id|inserted_at|updated_at",),
    notices={
        "Responses that are drafts or were discarded in Argilla have no label.": lambda record: any(
            response.get("status") in _UNSUBMITTED_STATUSES for response in _list_responses(record)
        ),
        "Responses to pending records may be drafts, and have no label. An export with flatten=True shows"
        " which were submitted.": lambda record: any(
            response.get("status") == _UNKNOWN_STATUS for response in _list_responses(record)
        ),
        "Argilla's suggestions are verdicts. A response given beside one is marked as not blind.": (
            "suggestions"
        ),
    },
)


def _list_doccano_labels(example: JsonObject) -> list[Any]:
    """Return the categories and spans of `example`. A CSV export joins categories with `#`."""
    labels = parse_cell(select_value(example, "label|cats"))
    return labels if isinstance(labels, list) else list(filter(None, to_text(labels).split("#")))


def _format_doccano_comments(example: JsonObject) -> str:
    comments = example.get("Comments")
    if not isinstance(comments, list):
        return to_text(comments)
    return "\n".join(to_text(as_dict(comment).get("comment", comment)) for comment in comments)


DOCCANO = RecordMapping(
    fields={"text": "text|data"},
    text_field="text",
    scores=(
        ScoreMapping(
            "human",
            lambda example: sorted(
                {label for label in _list_doccano_labels(example) if isinstance(label, str)}
            ),
            by="$by|$file",  # doccano writes one file for each annotator
            explanation=_format_doccano_comments,
        ),
    ),
    consumed=("label|cats|entities|relations|Comments",),
    notices={
        "Spans and relations are not labels of a whole trace, and were not imported.": lambda example: (
            example.get("entities")
            or not all(isinstance(label, str) for label in _list_doccano_labels(example))
        )
    },
)
