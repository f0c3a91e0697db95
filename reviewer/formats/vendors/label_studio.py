"""Readers for Label Studio exports: JSON (one task per row), JSON_MIN and CSV (one annotation per row)."""

from collections.abc import Iterator
from typing import Any

from reviewer.core.parsing import parse_number
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InputFile,
    ScoreSource,
    map_rows,
)
from reviewer.formats.tables.column_names import (
    COLUMN_NAMES_BY_ROLE,
    TRACE_ROLES,
    normalize_column_name,
)
from reviewer.formats.vendors.named_fields import (
    InferredFieldRoles,
    apply_field_mapping,
    build_trace_from_fields,
    describe_inferred_roles,
    resolve_trace_id,
)
from reviewer.formats.vendors.normalization import build_scores, format_iso_timestamp

_SKIPPED_ANNOTATIONS_NOTICE = ImportNotice(
    "Annotations that were skipped in Label Studio have no label and were not imported."
)
_RESERVED_COLUMNS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_CONTEXT_COLUMNS = {"model", "system", "task", "source", "dataset", "split", "text", "context"}
_MAX_CHOICE_LENGTH = 80
_PAIRWISE_VALUE_BY_SIDE = {"left": "a", "right": "b"}


def read_label_studio_tasks(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per task of a JSON export, with annotations as labels and predictions as verdicts."""
    inferred_roles: InferredFieldRoles = {}
    return map_rows(
        input_file.rows,
        lambda task, location: _parse_task(
            task | {"id": resolve_trace_id(task | task["data"], input_file, to_text(task.get("id")))},
            apply_field_mapping(task["data"], input_file),
            location,
            inferred_roles,
        ),
    )


def read_label_studio_rows(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per task of a JSON_MIN or CSV export, grouping its annotation rows by task id."""
    tasks: dict[str, tuple[str, list[JsonObject]]] = {}
    for location, row in input_file.rows:
        trace_id = resolve_trace_id(row, input_file, to_text(row.get("id")))
        tasks.setdefault(_normalize_id(row.get("id")), (location, []))[1].append(
            apply_field_mapping(row, input_file) | {"id": trace_id}
        )
    answer_columns = _find_answer_columns(
        [rows for _, rows in tasks.values()], is_csv=bool(input_file.header)
    )
    if answer_names := sorted(answer_columns.difference(_RESERVED_COLUMNS)):
        yield ImportNotice(f"These columns were read as the annotators' answers: {', '.join(answer_names)}.")
    inferred_roles: InferredFieldRoles = {}
    yield from map_rows(
        tasks.values(),
        lambda rows, location: _parse_task(
            *_convert_rows_to_task(rows, answer_columns), location, inferred_roles
        ),
    )


def _parse_task(
    task: JsonObject, data: JsonObject, location: str, inferred_roles: InferredFieldRoles
) -> Iterator[ImportRecord]:
    annotations = filter_dicts(get_first_value(task, "annotations", "completions"))
    scores: list[ImportedScore] = []
    for annotation in sorted(annotations, key=lambda annotation: to_text(annotation.get("updated_at"))):
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            yield _SKIPPED_ANNOTATIONS_NOTICE
        else:
            scores += _parse_annotation_labels(annotation)
    # `predictions` often contains only ids, but each annotation embeds the prediction its annotator saw.
    predictions = filter_dicts(
        [*as_list(task.get("predictions")), *(annotation.get("prediction") for annotation in annotations)]
    )
    predictions_by_model = {
        to_text(prediction.get("model_version")) or "prediction": prediction
        for prediction in predictions
        if prediction.get("result")
    }
    for model, prediction in predictions_by_model.items():
        scores += _parse_annotation_scores(prediction, "judge", by=model)
    # An annotator's chat with the model is stored in the annotation's results.
    first_results = filter_dicts(annotations[0].get("result") if annotations else None)
    if chat := list(filter(None, map(_extract_chat_message, first_results))):
        data["chat"] = as_list(data.get("chat")) + chat
    aliases = tuple(to_text(data[name]) for name in ("trace_id", "id") if name in data)
    yield ImportedTrace(
        build_trace_from_fields(_normalize_id(task.get("id")), data, inferred_roles),
        location,
        tuple(scores),
        aliases,
    )
    yield from describe_inferred_roles(inferred_roles)


def _extract_chat_message(result: JsonObject) -> JsonObject:
    return as_dict(get_nested(result, "value", "chatmessage"))


def _parse_annotation_labels(annotation: JsonObject) -> list[ImportedScore]:
    annotator = annotation.get("completed_by")
    origins = [to_text(result.get("origin")) for result in filter_dicts(annotation.get("result"))]
    return _parse_annotation_scores(
        annotation,
        "human",
        by=_normalize_id(get_first_value(as_dict(annotator), "email", "id") or annotator),
        seconds=parse_number(annotation.get("lead_time")),
        at=format_iso_timestamp(get_first_value(annotation, "updated_at", "created_at")),
        blind=not (
            annotation.get("parent_prediction") or any(origin.startswith("prediction") for origin in origins)
        ),
    )


def _parse_annotation_scores(
    annotation: JsonObject, kind: ScoreSource, **score_attributes: Any
) -> list[ImportedScore]:
    answers: dict[str, list[Any]] = {}
    comments = []
    for result in filter_dicts(annotation.get("result")):
        # A relation between two regions has no `from_name`.
        if "from_name" in result and not _extract_chat_message(result):
            answer = _parse_result_value(result.get("value"))
            answers.setdefault(to_text(result["from_name"]), []).extend(answer)
            comments += answer if result.get("type") == "textarea" else []
    comment = "\n".join(map(to_text, comments))
    return [
        score
        for name, values in answers.items()
        if values
        for score in build_scores(
            name, values[0] if len(values) == 1 else values, kind, explanation=comment, **score_attributes
        )
    ]


def _parse_result_value(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [choice for item in value for choice in _parse_result_value(item)]
    if not isinstance(value, dict):
        return [] if value in (None, "") else [value]
    if "selected" in value:
        return [_PAIRWISE_VALUE_BY_SIDE.get(to_text(value["selected"]), "tie")]
    if "taxonomy" in value:
        return [" / ".join(map(to_text, as_list(path))) for path in as_list(value["taxonomy"])]
    region_keys = [key for key in value if key.endswith("labels")]
    answer = get_first_value(value, "choices", "rating", "number", "datetime", *region_keys, "text")
    return [to_text(value)] if answer is None else _parse_result_value(answer)


def _normalize_id(value: object) -> str:
    """Return a task or annotator id as text, undoing a dataframe's conversion of 7 to 7.0."""
    return to_text(value).removesuffix(".0")


def _find_answer_columns(tasks: list[list[JsonObject]], is_csv: bool) -> set[str]:
    """Return the columns that hold annotators' answers, as opposed to task data."""
    rows = [row for task in tasks for row in task]
    if not is_csv and not any(next(iter(row), "") == "id" or list(row) == sorted(row) for row in rows):
        # JSON_MIN orders its keys as data fields, `id`, answer fields.
        return {name for row in rows if "id" in row for name in list(row)[list(row).index("id") :]}
    columns = {name for row in rows for name in row}
    return {
        name
        for name in columns
        if any(to_text(row.get(name)) != to_text(task[0].get(name)) for task in tasks for row in task)
        or not _is_data_column(name, [decode_nested_json(row.get(name)) for row in rows])
    }


def _is_data_column(column: str, values: list[Any]) -> bool:
    name = normalize_column_name(column)
    if (
        name in _CONTEXT_COLUMNS
        or name.endswith("_id")
        or any(name in COLUMN_NAMES_BY_ROLE[role] for role in TRACE_ROLES)
    ):
        return True
    entries = [entry for value in values for entry in filter_dicts(as_list(value) or [value])]
    if name in COLUMN_NAMES_BY_ROLE["explanation"] or any(
        entry.keys() & {"rating", "choices", "labels"} for entry in entries
    ):
        return False
    texts = [to_text(value) for value in values]
    is_prose = all(text.count(" ") > 2 for text in texts)
    return bool(entries) or is_prose or any(len(text) > _MAX_CHOICE_LENGTH for text in texts)


def _convert_rows_to_task(rows: list[JsonObject], answer_columns: set[str]) -> tuple[JsonObject, JsonObject]:
    """Convert one task's annotation `rows` to a task in the JSON export's format, and the task's data."""
    columns = [name for name in rows[0] if name not in _RESERVED_COLUMNS]
    annotations = [
        {
            "completed_by": decode_nested_json(row.get("annotator")),
            "result": [
                _convert_cell_to_result(name, row[name])
                for name in row
                if name in answer_columns.difference(_RESERVED_COLUMNS)
            ],
            **{name: row.get(name) for name in ("lead_time", "created_at", "updated_at")},
        }
        for row in rows
    ]
    data = {name: rows[0][name] for name in columns if name not in answer_columns}
    return {"id": rows[0].get("id"), "annotations": annotations}, data


def _convert_cell_to_result(name: str, cell_value: Any) -> JsonObject:
    is_comment = normalize_column_name(name) in COLUMN_NAMES_BY_ROLE["explanation"]
    return {
        "from_name": name,
        "value": decode_nested_json(cell_value),
        "type": "textarea" if is_comment else "",
    }
