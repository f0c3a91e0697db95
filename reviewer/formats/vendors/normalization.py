"""Vendor-independent normalization of metadata, token usage, timestamps and scores."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from reviewer.core.parsing import parse_datetime, parse_number
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    decode_nested_json,
    get_first_value,
    to_text,
)
from reviewer.formats.records import ImportedScore, ImportNotice, ScoreSource

RUN_ERROR_NOTICE = ImportNotice(
    "Some runs ended in an error. They have `error` in their metadata, and no verdict."
)

_EXCLUDED_KEY_PATTERN = re.compile(
    r"(api|public|secret|private|access)[_.-]?key|(secret|password|authorization|credentials?)$"
    r"|(access|auth|api|bearer|refresh)[_.-]?token$|^(.*[_. ])?(scores?|rewards?|verdicts?)$",
    re.IGNORECASE,
)
_INPUT_TOKEN_KEYS = (
    "input_tokens",
    "prompt_tokens",
    "promptTokens",
    "inputTokens",
    "promptTokenCount",
    "input",
    "prompt",
)
_OUTPUT_TOKEN_KEYS = (
    "output_tokens",
    "completion_tokens",
    "completionTokens",
    "outputTokens",
    "candidatesTokenCount",
)
# Anthropic, Inspect and Langfuse count cached tokens separately from other input tokens.
_CACHED_TOKEN_KEYS = (
    "cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens_cache_read",
    "input_tokens_cache_write", "input_cache_read", "input_cache_creation", "input_cached_tokens",
)  # fmt: skip
_MAX_TIMESTAMP_SECONDS = 32_503_680_000  # Windows cannot convert later timestamps
_MAX_ERROR_LENGTH = 500


def build_metadata(user_metadata: object = None, **standard_metadata: Any) -> JsonObject:
    """Merge the non-empty `standard_metadata` with `user_metadata`, omitting user scores and credentials.

    A user key whose value conflicts with the standard one gets the prefix `own_`, except for `system`.
    """
    metadata = {name: value for name, value in standard_metadata.items() if value is not None and value != ""}
    if "error" in metadata:
        metadata["error"] = to_text(as_dict(metadata["error"]).get("message", metadata["error"]))[
            :_MAX_ERROR_LENGTH
        ]
    if "latency" in metadata:
        metadata["latency"] = round(metadata["latency"], 6)
    for name, value in _remove_excluded_keys(as_dict(decode_nested_json(user_metadata))).items():
        # The user's name for the system under test overrides the vendor's.
        has_conflict = name != "system" and metadata.get(name, value) != value
        metadata[f"own_{name}" if has_conflict else name] = value
    return metadata


def parse_usage(token_counts: object, cost: object = None) -> dict[str, float]:
    """Return those of `input_tokens` (including cached tokens), `output_tokens` and `cost` that are known."""
    counts = as_dict(decode_nested_json(token_counts))
    input_tokens = parse_number(get_first_value(counts, *_INPUT_TOKEN_KEYS))
    output_tokens = parse_number(get_first_value(counts, *_OUTPUT_TOKEN_KEYS, "output", "completion"))
    usage: dict[str, float] = {}
    if input_tokens or output_tokens:
        cached_tokens = sum(parse_number(counts.get(name)) or 0 for name in _CACHED_TOKEN_KEYS)
        usage = {
            "input_tokens": int((input_tokens or 0) + cached_tokens),
            "output_tokens": int(output_tokens or 0),
        }
    return usage | ({"cost": parsed_cost} if (parsed_cost := parse_number(cost)) else {})


def sum_usage(usages: Iterable[dict[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for usage in usages:
        for name, count in usage.items():
            totals[name] = round(totals.get(name, 0) + count, 10)
    return totals


def parse_timestamp(value: object) -> float | None:
    """Return the date text or Unix time in `value` as seconds, or None if it is invalid or out of range."""
    timestamp = parse_datetime(value)
    seconds = timestamp.timestamp() if timestamp else 0
    return seconds if 0 < seconds < _MAX_TIMESTAMP_SECONDS else None


def format_iso_timestamp(value: object) -> str:
    """Format `value` as an ISO 8601 timestamp in UTC, or return "" if `parse_timestamp` rejects it."""
    seconds = parse_timestamp(value)
    return "" if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def compute_duration_seconds(start: object, end: object) -> float | None:
    start_seconds, end_seconds = parse_timestamp(start), parse_timestamp(end)
    return None if start_seconds is None or end_seconds is None else end_seconds - start_seconds


def convert_milliseconds_to_seconds(value: object) -> float | None:
    milliseconds = parse_number(value)
    return None if milliseconds is None else milliseconds / 1000


def build_scores(
    name: str, value: Any, kind: ScoreSource, trace_id: str = "", **score_attributes: Any
) -> list[ImportedScore]:
    """Return one score for `value`, or one per key if `value` is a dict.

    A missing value or an error yields a judge error for a judge, and no score for a human.
    """
    score = ImportedScore(trace_id, name, value, kind, **score_attributes)
    if score.error or value is None or value == "" or (isinstance(value, float) and not math.isfinite(value)):
        return (
            []
            if kind == "human"
            else [replace(score, value=None, score=None, error=score.error or "no value")]
        )
    if isinstance(value, dict):
        return [
            nested_score
            for key in value
            for nested_score in build_scores(f"{name}.{key}", value[key], kind, trace_id, **score_attributes)
        ]
    return [score]


def mark_as_corrections(scores: Iterable[ImportedScore]) -> list[ImportedScore]:
    """Mark labels that correct a verdict: the rater saw the verdict, and chose the trace because of it."""
    return [replace(score, blind=False, selection="targeted") for score in scores]


def parse_fraction(value: object) -> float | None:
    """Return `value` as a number in [0, 1], the range of a verdict's score, or else None."""
    number = parse_number(value)
    return number if number is not None and 0 <= number <= 1 else None


def _remove_excluded_keys(user_metadata: JsonObject) -> JsonObject:
    return {
        name: _remove_excluded_keys(value) if isinstance(value, dict) else value
        for name, value in user_metadata.items()
        if value is not None and not _EXCLUDED_KEY_PATTERN.search(name)
    }
