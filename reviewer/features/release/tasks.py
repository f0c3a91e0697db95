"""Read and write golden tasks, and create them from failures that raters confirmed.

The file is JSON Lines, with the `id`, `input`, `target` and `metadata` keys that Inspect reads.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.files import open_atomic, require_replaceable
from reviewer.core.hashing import hash_values
from reviewer.core.redaction import ExportRedactor, RedactionCounts
from reviewer.core.text import format_count
from reviewer.core.trace import Message, Trace
from reviewer.formats.containers.sources import read_input_file
from reviewer.formats.containers.streams import open_stream
from reviewer.formats.json_access import JsonObject, as_dict, get_first_value, parse_cell, to_text
from reviewer.formats.messages.parser import parse_messages, to_chat_message
lazy from reviewer.features.gold.labels import load_gold_labels
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.project.redaction import (
    EXPECTATION_KEYS,
    collect_rule_metadata_keys,
    create_redactor,
)
lazy from reviewer.features.release.models import Task
lazy from reviewer.store.database import acquire_lock
lazy from reviewer.store.labels import read_current_labels
lazy from reviewer.store.traces import read_traces

TASKS_FILE = "tasks.jsonl"
_TASK_KEYS = ("id", "task", "input", "messages", "target", "reference", "metadata")
_TASK_FORMAT_HINT = (
    'A task looks like {"id": "late-return", "input": "Can I still return it?", "target": "No."}.'
)
_PROMPT_ROLES = ("system", "user", "assistant")


def read_tasks(path: Path) -> list[Task]:
    """Parse the tasks file at `path`. Raise `ReviewerError` for an invalid row or a duplicate id."""
    tasks: dict[str, Task] = {}
    try:
        with open_stream(path) as stream:
            for location, row in read_input_file(stream, path, _TASK_KEYS.__contains__).rows:
                task = _parse_task_row(row, location or "line 1")
                if tasks.setdefault(task.id, task) is not task:
                    raise ReviewerError(f"{location}: duplicate task id {task.id!r}.", "Rename one.")
    except ReviewerError as error:
        raise error.prepend_location(str(path)) from None
    return list(tasks.values())


def append_tasks(path: Path, tasks: Sequence[Task]) -> None:
    """Append `tasks` to the file at `path` atomically, leaving its existing lines unchanged."""
    existing_content = path.read_bytes().rstrip() if path.is_file() else b""
    if existing_content and not existing_content.endswith(b"}"):
        raise ReviewerError(f"{path} is not JSON Lines, so no task can be added.", "Name a .jsonl file.")
    lines = [existing_content, *(msgspec.json.encode(_serialize_task_row(task)) for task in tasks)]
    with open_atomic(path, *_get_task_file_suffixes(path)) as file:
        file.writelines(line + b"\n" for line in lines if line)


def _get_task_file_suffixes(path: Path) -> tuple[str, ...]:
    """Return the allowed suffixes. A `.json` file is only appended to, if it holds JSON Lines already."""
    return (".jsonl", ".json") if path.is_file() and path.stat().st_size else (".jsonl",)


def hash_tasks(tasks: Sequence[Task]) -> str:
    return hash_values({task.id: task.hash for task in tasks})


def _parse_task_row(row: JsonObject, location: str) -> Task:
    prompt = get_first_value(row, "messages", "input")
    if prompt is None:
        raise ReviewerError(f"{location}: this task has no input.", _TASK_FORMAT_HINT)
    try:
        messages = parse_messages(prompt) if isinstance(prompt, list) else (Message("user", to_text(prompt)),)
    except ReviewerError as error:
        raise error.prepend_location(location) from None
    extra_fields = {key: value for key, value in row.items() if key not in _TASK_KEYS}
    metadata = extra_fields | as_dict(parse_cell(row.get("metadata")))
    reference = metadata.pop("reference", get_first_value(row, "reference", "target"))
    return Task(
        to_text(get_first_value(row, "id", "task")).strip() or hash_values(messages),
        messages,
        reference,
        metadata,
    )


def _serialize_task_row(task: Task) -> JsonObject:
    is_single_message = task.messages == (Message("user", task.input),)
    is_structured = not isinstance(task.reference, str | None)  # Inspect's target must be text
    return {
        "id": task.id,
        "input": task.input if is_single_message else [to_chat_message(message) for message in task.messages],
        "target": to_text(task.reference),
        "metadata": task.metadata
        | ({"reference": task.reference} if is_structured else {})
        | {"hash": task.hash},
    }


class ConfirmedFailure(Struct, frozen=True):
    """A trace whose gold label is the worst value on each of `criteria`."""

    key: int
    id: str
    criteria: tuple[str, ...]
    comment: str


class TaskExportResult(Struct, frozen=True):
    """The result of adding confirmed failures to a tasks file."""

    file: str
    tasks: int
    hash: str
    added: tuple[str, ...]
    without_expectations: tuple[str, ...]  # a subset of `added`
    without_input: tuple[str, ...]  # traces that could not become tasks
    redacted: RedactionCounts = RedactionCounts()

    @property
    def summary(self) -> str:
        if not (self.tasks or self.without_input):
            return "No failure is confirmed yet: no gold label has the worst value of its criterion."
        sentences = [
            f"Added {format_count(len(self.added), 'task')} to {self.file},"
            f" which has {self.tasks:,} (hash {self.hash})."
        ]
        if incomplete_count := len(self.without_expectations):
            sentences.append(f"Fill in a target or expectations for {incomplete_count:,} of them.")
        if skipped_count := len(self.without_input):
            sentences.append(f"Skipped {format_count(skipped_count, 'trace')} with no input.")
        return " ".join(filter(None, (*sentences, self.redacted.summary)))


def list_confirmed_failures(project: Project, criterion_name: str | None = None) -> list[ConfirmedFailure]:
    """Return the traces whose gold label is the worst value of an ordered scale. Ties are excluded."""
    criteria = (
        [project.rubric.get_criterion(criterion_name)] if criterion_name else project.rubric.criteria.values()
    )
    failed_criteria_by_trace: dict[tuple[int, str], list[str]] = {}
    for criterion in (criterion for criterion in criteria if criterion.is_ordered):
        for gold_label in load_gold_labels(project, criterion):
            if gold_label.value == criterion.values[0]:
                failed_criteria_by_trace.setdefault((gold_label.key, gold_label.id), []).append(
                    criterion.name
                )
    comments: dict[tuple[int, str], list[str]] = {}
    worst_values = {criterion.name: criterion.values[0] for criterion in criteria}
    labels = read_current_labels(project.db, purpose=None)
    # Only those who found the failure explain it: a skip's reason or a passing rater's comment does not.
    for label in sorted(labels, key=lambda label: label.purpose != "adjudication"):
        is_failure = label.value is not None and label.value == worst_values.get(label.criterion)
        if is_failure and label.comment and label.purpose in ("rating", "adjudication"):
            comments.setdefault((label.trace, label.criterion), []).append(label.comment)
    return [
        ConfirmedFailure(
            key,
            trace_id,
            tuple(names),
            " ".join(dict.fromkeys(comment for name in names for comment in comments.get((key, name), ()))),
        )
        for (key, trace_id), names in sorted(failed_criteria_by_trace.items())
    ]


def export_tasks(
    project: Project,
    path: Path,
    criterion_name: str | None = None,
    slice_key: str | None = None,
    *,
    redact: bool = True,
) -> TaskExportResult:
    """Append a task to `path` for each confirmed failure that it lacks.

    `slice_key` is the metadata key whose value becomes the task's slice.
    """
    require_replaceable(path, *_get_task_file_suffixes(path))
    return _append_failures_with_lock(
        project, list_confirmed_failures(project, criterion_name), path, slice_key, redact=redact
    )


def export_trace_as_task(project: Project, trace_key: int) -> TaskExportResult:
    """Append the confirmed failure `trace_key` to the project's default tasks file."""
    failures = [failure for failure in list_confirmed_failures(project) if failure.key == trace_key]
    if not failures:
        raise ReviewerError(
            "Raters have not confirmed this trace as a failure.",
            "Label it, or adjudicate it if raters disagree.",
        )
    return _append_failures_with_lock(project, failures, project.directory / TASKS_FILE, None)


def _append_failures_with_lock(
    project: Project,
    failures: Sequence[ConfirmedFailure],
    path: Path,
    slice_key: str | None,
    *,
    redact: bool = True,
) -> TaskExportResult:
    with acquire_lock(project.db, "promotion", timeout_seconds=project.db.busy_timeout_seconds):
        return _append_failures(
            project, failures, path, slice_key, create_redactor(project, is_enabled=redact)
        )


def _append_failures(
    project: Project,
    failures: Sequence[ConfirmedFailure],
    path: Path,
    slice_key: str | None,
    redactor: ExportRedactor,
) -> TaskExportResult:
    existing_tasks = read_tasks(path) if path.is_file() and path.stat().st_size else []
    traces = dict(read_traces(project.db, [failure.key for failure in failures]))
    metadata_keys = {key for trace in traces.values() for key in trace.metadata}
    if slice_key and traces and slice_key not in metadata_keys:
        raise make_unknown_name_error("metadata key", slice_key, sorted(metadata_keys))
    expectation_keys = collect_rule_metadata_keys(project.rubric) - {
        "end_state"
    }  # that is observed, not expected
    failure_tasks = [
        _build_task_from_trace(
            traces[failure.key], failure.comment, expectation_keys, project.rubric.show, slice_key
        )
        for failure in failures
    ]
    existing_ids = {task.metadata.get("source_trace") for task in existing_tasks}
    existing_ids |= {task.id for task in existing_tasks}
    new_tasks_by_id = {
        task.id: task
        for task in failure_tasks
        if task.input and not {task.id, task.metadata["source_trace"]} & existing_ids
    }
    traces_by_id = {trace.id: trace for trace in traces.values()}
    slice_keys = [slice_key] if slice_key else ["slice", *project.rubric.show]
    new_tasks = [
        _redact_task(
            task, traces_by_id[task.metadata["source_trace"]], redactor, expectation_keys, slice_keys
        )
        for task in new_tasks_by_id.values()
    ]
    if new_tasks:
        append_tasks(path, new_tasks)
    return TaskExportResult(
        file=path.name,
        tasks=len(existing_tasks) + len(new_tasks),
        hash=hash_tasks(existing_tasks + new_tasks),
        added=tuple(new_tasks_by_id),
        without_expectations=tuple(
            task.id
            for task in new_tasks
            if task.reference is None and all(task.metadata.get(key) is None for key in expectation_keys)
        ),
        without_input=tuple(task.id for task in failure_tasks if not task.input),
        redacted=redactor.counts,
    )


def _redact_task(
    task: Task, source: Trace, redactor: ExportRedactor, expectation_keys: set[str], slice_keys: Sequence[str]
) -> Task:
    """Redact `task`, whose slice is the value of the first of `slice_keys` in the metadata of `source`."""
    slice_key = next((key for key in slice_keys if key in source.metadata), "slice")
    with redactor.track_field_secrets(source.metadata):
        slice_name = redactor.redact_field(slice_key, task.metadata["slice"])
        metadata = redactor.redact_metadata(
            task.metadata | {"slice": None, "source_trace": None}, {*expectation_keys, "comment"}
        )
        messages, reference = redactor.redact_content((task.messages, task.reference))
    return Task(task.id, messages, reference, metadata | {"slice": slice_name, "source_trace": source.id})


def _build_task_from_trace(
    trace: Trace,
    comment: str,
    expectation_keys: set[str],
    visible_metadata_keys: Sequence[str],
    slice_key: str | None,
) -> Task:
    metadata = trace.metadata
    slice_values = (
        metadata[key]
        for key in ([slice_key] if slice_key else ["slice", *visible_metadata_keys])
        if key in metadata
    )
    task_metadata = {
        "slice": next(slice_values, None),
        "critical": metadata.get("critical", False),
        "source_trace": trace.id,
        "comment": comment,
    }
    inherited_metadata = {
        key: value
        for key, value in metadata.items()
        if key in expectation_keys or key in visible_metadata_keys
    }
    return Task(
        to_text(metadata.get("task")) or trace.id,
        _extract_prompt_messages(trace),
        trace.reference,
        # An unknown expectation is null, so that the file shows which keys can be filled in.
        dict.fromkeys(EXPECTATION_KEYS) | inherited_metadata | task_metadata,
    )


def _extract_prompt_messages(trace: Trace) -> tuple[Message, ...]:
    """Return the messages up to the last user turn, without the failed run's tool calls and results."""
    messages = [
        Message(message.role, message.content)
        for message in trace.messages
        if message.role in _PROMPT_ROLES and message.content
    ]
    while messages and messages[-1].role != "user":
        messages.pop()
    return tuple(messages) or (Message("user", trace.input),)
