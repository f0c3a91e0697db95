"""Readers for Inspect logs: `.json` files and `.eval` zip archives."""

import copy
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.core.trace import Trace
from reviewer.formats.containers import limits
from reviewer.formats.containers.json_stream import decode_json
from reviewer.formats.json_access import JsonObject, as_dict, filter_dicts, get_nested, to_text
from reviewer.formats.messages.parser import (
    get_final_output,
    parse_messages,
    parse_request_messages,
    parse_response_messages,
)
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InputFile,
    map_rows,
)
from reviewer.formats.vendors.normalization import (
    build_metadata,
    build_scores,
    format_iso_timestamp,
    mark_as_corrections,
    parse_usage,
    sum_usage,
)

_ZIP_ZSTD_METHOD = 93
_SAMPLE_PATH_PATTERN = re.compile(r"samples/(.*)_epoch_(\d{1,9})(\.json|/sample\.json)", re.DOTALL)
_ATTACHMENT_PREFIXES = ("attachment://", "tc://")
_SCORE_BY_GRADE = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_MISSING_GRADE_MESSAGE = "Grade not found in model output"  # older versions record this as grade "I"
_SCORER_FAILURE_REASONS = ("grader_failed", "scoring_failed")
_SCRIPTED_EDIT_REASONS = ("zeroed", "excluded", *_SCORER_FAILURE_REASONS)
_EXCLUDED_SAMPLE_NOTICE = ImportNotice(
    "Samples that were excluded or invalidated in Inspect have no verdict."
)
_SCRIPTED_EDIT_NOTICE = ImportNotice(
    "Scores that were zeroed, or edited with no author, are not labels. The scorer's value is the verdict."
)
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, zstd.ZstdError, EOFError, OSError, RuntimeError)


def read_inspect_json(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per sample and epoch of a `.json` log, with its scores."""
    for _, log in input_file.rows:
        samples = sorted(
            filter_dicts(log.get("samples")),
            key=lambda sample: _get_sample_sort_key(sample.get("id"), sample.get("epoch")),
        )
        _require_samples(samples)
        rows = (
            (f"sample {to_text(sample.get('id'))}, epoch {to_text(sample.get('epoch'))}", sample)
            for sample in samples
        )
        yield from map_rows(rows, partial(_parse_sample, eval_spec=as_dict(log.get("eval"))))


def read_inspect_archive(path: Path) -> Iterator[ImportRecord]:
    """Yield one trace per sample and epoch of the `.eval` archive at `path`, with its scores.

    Raise `ReviewerError` if the archive is corrupt, chunked, too large, has no samples or is not an Inspect
    log.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            yield from _read_archive_members(archive, path.stat().st_size)
    except _CORRUPTION_ERRORS as error:
        raise _make_corrupt_log_error(error) from None


def _read_archive_members(archive: zipfile.ZipFile, compressed_size: int) -> Iterator[ImportRecord]:
    members = {member.filename: member for member in archive.infolist()}  # the last duplicate is used
    header = members.get("header.json") or members.get("_journal/start.json")
    if header is None:
        raise ReviewerError(
            "This zip file is not an Inspect log or a workbook.", "Extract it, and import the directory."
        )
    sample_matches = sorted(
        filter(None, map(_SAMPLE_PATH_PATTERN.fullmatch, members)),
        key=lambda match: _get_sample_sort_key(match[1], match[2]),
    )
    if any(match[3] != ".json" for match in sample_matches):
        raise ReviewerError(
            "This Inspect log is in the chunked layout that `inspect log convert-chunked` writes.",
            "Import the log that it was converted from.",
        )
    _require_samples(sample_matches)
    limits.check_compression_ratio(compressed_size, sum(member.file_size for member in members.values()))
    eval_spec = as_dict(get_nested(_load_member(archive, header), "eval"))
    rows = ((match[0], members[match[0]]) for match in sample_matches)
    return map_rows(
        rows, lambda member, location: _parse_sample(_load_member(archive, member), location, eval_spec)
    )


def _load_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.file_size > limits.MAX_DOCUMENT_BYTES:
        raise limits.make_size_limit_error(member.filename, limits.MAX_DOCUMENT_BYTES)
    try:
        return decode_json(
            _decompress_zstd_member(archive, member)
            if member.compress_type == _ZIP_ZSTD_METHOD
            else archive.read(member)
        )
    except (*_CORRUPTION_ERRORS, ValueError) as error:
        raise _make_corrupt_log_error(error) from None


def _decompress_zstd_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Decompress every zstd frame of `member` and verify its checksum.

    A large member has several frames. `zipfile`, where it supports zstd, stops after the first.
    """
    stored_member = copy.copy(member)
    stored_member.compress_type, stored_member.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored_member.CRC
    with (
        archive.open(stored_member) as compressed_stream,
        zstd.ZstdFile(compressed_stream) as decompressed_stream,
    ):
        data: bytes = decompressed_stream.read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {member.filename}")
    return data


def _make_corrupt_log_error(error: Exception) -> ReviewerError:
    return ReviewerError(f"This Inspect log is corrupt: {error}.", "Copy it again once the run has ended.")


def _require_samples(samples: list[Any]) -> None:
    if not samples:
        raise ReviewerError("This Inspect log contains no samples.", "Run the task without --no-log-samples.")


def _get_sample_sort_key(sample_id: object, epoch: object) -> tuple[float, str]:
    name = to_text(sample_id)
    return parse_number(epoch) or 0, name.zfill(20) if name.isdecimal() else name


def _parse_sample(sample: JsonObject, location: str, eval_spec: JsonObject) -> Iterator[ImportRecord]:
    task_id, epoch = to_text(sample["id"]), sample.get("epoch", 1)
    attachments = as_dict(sample.get("attachments"))
    messages = parse_messages(_resolve_attachments(sample.get("messages"), attachments))
    messages = messages or parse_request_messages(_resolve_attachments(sample.get("input"), attachments))
    output = _resolve_attachments(as_dict(sample.get("output")), attachments)
    answer = output.get("completion") or get_final_output(parse_response_messages(_extract_choices(output)))
    model_calls = list(_iter_solver_model_calls(sample))
    trace = Trace(
        task_id
        if epoch == 1 and get_nested(eval_spec, "config", "epochs") in (None, 1)
        else f"{task_id}/{epoch}",
        messages,
        to_text(answer) or get_final_output(messages),
        reference=sample.get("target") or None,
        tools=_resolve_attachments(model_calls[-1].get("tools") or None, attachments)
        if model_calls
        else None,
        metadata=_build_sample_metadata(sample, eval_spec, model_calls),
    )
    raw_scores = as_dict(sample.get("scores")) or ({"score": sample["score"]} if sample.get("score") else {})
    scores: list[ImportedScore] = []
    for name in raw_scores:
        score = as_dict(raw_scores[name])
        if sample.get("invalidation") or score.get("reason") == "excluded":
            yield _EXCLUDED_SAMPLE_NOTICE
        else:
            scores += _parse_verdict(name, score)
        for edit in _iter_value_edits(score):
            if _is_human_edit(edit):
                scores += _parse_edit(name, edit)
            elif edit.get("reason") != "excluded":
                yield _SCRIPTED_EDIT_NOTICE
    yield ImportedTrace(trace, location, tuple(scores))


def _extract_choices(output: JsonObject) -> JsonObject:
    return {"choices": output["choices"]} if output.get("choices") else {}


def _build_sample_metadata(
    sample: JsonObject, eval_spec: JsonObject, model_calls: list[JsonObject]
) -> JsonObject:
    model = eval_spec.get("model")
    usages = [get_nested(call, "output", "usage") for call in model_calls] or [
        get_nested(sample, "model_usage", to_text(model))
    ]
    return build_metadata(
        sample.get("metadata"),
        model=model,
        system=model,
        task=to_text(sample["id"]),
        epoch=sample.get("epoch", 1),
        time=format_iso_timestamp(sample.get("started_at") or eval_spec.get("created")),
        latency=parse_number(sample.get("total_time")),
        error=sample.get("error"),
        **sum_usage(parse_usage(usage, get_nested(usage, "total_cost")) for usage in usages),
    )


def _iter_solver_model_calls(sample: JsonObject) -> Iterable[JsonObject]:
    """Yield the model calls made before scoring starts. Later calls are the judge's."""
    events = takewhile(
        lambda event: event.get("type") not in ("scorer", "scorers"), filter_dicts(sample.get("events"))
    )
    return (event for event in events if event.get("event") == "model")


def _resolve_attachments(value: Any, attachments: JsonObject) -> Any:
    """Return `value` with each attachment reference replaced by its content from `attachments`."""
    if isinstance(value, str):
        return (
            attachments.get(value.partition("//")[2], value)
            if value.startswith(_ATTACHMENT_PREFIXES)
            else value
        )
    if isinstance(value, dict):
        return {key: _resolve_attachments(child, attachments) for key, child in value.items()}
    return [_resolve_attachments(child, attachments) for child in value] if isinstance(value, list) else value


def _parse_verdict(name: str, score: JsonObject) -> list[ImportedScore]:
    """Return the scorer's verdict. An edit overwrites `score`, and moves the original to its history."""
    original = next(iter(filter_dicts(score.get("history"))), score)
    if original.get("provenance"):  # an edit added this score
        return []
    value, explanation = original.get("value"), to_text(original.get("explanation"))
    reasons = (original.get("reason"), score.get("reason"))
    error = next((reason for reason in reasons if reason in _SCORER_FAILURE_REASONS), "")
    if explanation.startswith(_MISSING_GRADE_MESSAGE):
        error = _MISSING_GRADE_MESSAGE
    numeric_score = _SCORE_BY_GRADE.get(value) if isinstance(value, str) else None
    return build_scores(name, value, "judge", score=numeric_score, explanation=explanation, error=error)


def _iter_value_edits(score: JsonObject) -> Iterator[JsonObject]:
    for index, edit in enumerate(filter_dicts(score.get("history"))):
        if (index or edit.get("provenance")) and edit.get("value") != "UNCHANGED":
            yield edit


def _is_human_edit(edit: JsonObject) -> bool:
    """Return whether `edit` is a named author's judgement, as opposed to a value that a script assigned."""
    return bool(get_nested(edit, "provenance", "author")) and edit.get("reason") not in _SCRIPTED_EDIT_REASONS


def _parse_edit(name: str, edit: JsonObject) -> list[ImportedScore]:
    provenance, explanation = edit["provenance"], to_text(edit.get("explanation"))
    labels = build_scores(
        name,
        edit.get("value"),
        "human",
        by=to_text(provenance["author"]),
        explanation=to_text(provenance.get("reason")) if explanation in ("", "UNCHANGED") else explanation,
        at=format_iso_timestamp(provenance.get("timestamp")),
    )
    return mark_as_corrections(labels)
