"""Primitives for rule checks: results, trace field lookup, regular expressions and JSON schemas.

Patterns and schemas may be untrusted input, so they run under time and size limits.
"""

import json
import math
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct
lazy import regex
lazy from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from reviewer.core.trace import Trace

MATCH_TIMEOUT_SECONDS = 1.0
_MAX_REPEAT_COUNT = 100_000


class RuleResult(Struct, frozen=True):
    """The result of checking one rule."""

    reason: str  # describes the failure; used only if `score` is below 1
    score: float = 0.0
    is_hard_failure: bool = False  # fails the trace regardless of the other rules


class RuleEvaluationError(Exception):
    """A rule cannot be evaluated on this trace, which results in a failed verdict."""


class RuleTimeoutError(RuleEvaluationError):
    """A pattern or schema exceeded `MATCH_TIMEOUT_SECONDS`."""


def make_coverage_result(is_satisfied: bool, reason: str) -> RuleResult:
    """Return a result that scores 1 or 0. The mean of these scores is the coverage score."""
    return RuleResult(reason, float(is_satisfied))


def make_rule_violation(reason: str) -> RuleResult:
    return RuleResult(reason, is_hard_failure=True)


def get_trace_field(trace: Trace, path: str) -> Any:
    """Return the field at `path` (`reference`, `metadata.task.steps` or a bare metadata key), or None."""
    value: Any = {"reference": trace.reference, "input": trace.input, "output": trace.output}
    return get_nested_value(trace.metadata | value | {"metadata": trace.metadata}, path)


def get_nested_value(value: Any, path: str) -> Any:
    """Return the item at the dotted `path` of keys and list indexes, or None. A key may contain dots."""
    while path:
        value = try_parse_json(value)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, dict):
            return None
        key, _, path = (path, "", "") if path in value else path.partition(".")
        value = value.get(key)
    return value


def require_trace_field(trace: Trace, path: str) -> Any:
    """Return the field at `path`, with JSON text parsed. Raises RuleEvaluationError if it is empty."""
    if (value := get_trace_field(trace, path)) in (None, ""):
        raise RuleEvaluationError(f"the trace has no {path}")
    return try_parse_json(value)


def try_parse_json(value: Any) -> Any:
    """Parse `value` if it is JSON text, else return it. A spreadsheet cell can hold a list only as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


@lru_cache(maxsize=256)
def compile_pattern(pattern: str, case_sensitive: bool) -> regex.Pattern[str]:
    """Compile `pattern`. Raises RuleEvaluationError if it is invalid or its repeat counts are too large."""
    # Compilation expands counted repeats, before any timeout applies.
    repeats = regex.findall(r"(\)?)\s*\{\s*(\d{1,12})", pattern)
    group_repeat_count = math.prod(
        int(count) or 1 for closing_parenthesis, count in repeats if closing_parenthesis
    )
    if (
        group_repeat_count
        * max(
            (int(count) or 1 for closing_parenthesis, count in repeats if not closing_parenthesis), default=1
        )
        > _MAX_REPEAT_COUNT
    ):
        raise RuleEvaluationError(f"the pattern {pattern!r} repeats more than {_MAX_REPEAT_COUNT:,} times")
    try:
        return regex.compile(pattern, 0 if case_sensitive else regex.IGNORECASE)
    except (regex.error, RecursionError) as error:
        raise RuleEvaluationError(f"the pattern {pattern!r} is not valid: {error}") from None


def matches_pattern(pattern: str, text: str, case_sensitive: bool = True) -> bool:
    """Return whether `pattern` matches anywhere in `text`. Raises RuleTimeoutError on a timeout."""
    try:
        return (
            compile_pattern(pattern, case_sensitive).search(text, timeout=MATCH_TIMEOUT_SECONDS) is not None
        )
    except TimeoutError, MemoryError:
        raise RuleTimeoutError(
            f"the pattern {pattern!r} took more than {MATCH_TIMEOUT_SECONDS:g} s"
        ) from None


def list_schema_errors(schema: Any, value: Any) -> list[str]:
    """List the violations of `schema` by `value`. Raises RuleEvaluationError if it cannot be checked."""
    try:
        errors = get_schema_validator(json.dumps(try_parse_json(schema), default=str)).list_errors(value)
    except Unresolvable as error:
        raise RuleEvaluationError(f"json_schema refers to {error.ref!r}, which is not in it") from None
    except RecursionError:
        raise RuleEvaluationError("json_schema or the answer is nested too deeply") from None
    return errors


class SchemaValidator:
    """A JSON Schema validator with a CPU time limit and no network access."""

    def __init__(self, schema_json: str) -> None:
        schema = json.loads(schema_json)
        draft = Draft202012Validator
        if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
            draft = validators.validator_for(schema, default=draft)  # type: ignore[assignment]
        try:
            draft.check_schema(schema)
        except SchemaError as error:
            raise RuleEvaluationError(f"json_schema is not valid: {error.message}") from None
        keywords = {name: self._wrap_with_deadline(check) for name, check in draft.VALIDATORS.items()}
        validator_class = validators.extend(draft, keywords | {"pattern": _validate_pattern_keyword})  # type: ignore[no-untyped-call]
        # The registry is empty, so that a remote `$ref` is never fetched.
        self._validator = validator_class(
            json.loads(schema_json, object_hook=_sanitize_schema_object), registry=Registry()
        )
        self._deadline = 0.0

    def list_errors(self, value: Any) -> list[str]:
        self._deadline = time.thread_time() + MATCH_TIMEOUT_SECONDS
        return [f"{error.json_path}: {error.message:.200}" for error in self._validator.iter_errors(value)]

    def _wrap_with_deadline(self, check: Any) -> Any:
        def check_with_deadline(*arguments: Any) -> Any:
            if time.thread_time() > self._deadline:
                raise RuleTimeoutError(f"json_schema took more than {MATCH_TIMEOUT_SECONDS:g} s")
            return check(*arguments)

        return check_with_deadline


get_schema_validator = lru_cache(maxsize=64)(SchemaValidator)


def _sanitize_schema_object(schema_object: dict[str, Any]) -> dict[str, Any]:
    """Reject `patternProperties` and drop `$schema`: with either, jsonschema would bypass the time limit."""
    if "patternProperties" in schema_object:
        raise RuleEvaluationError(
            "json_schema may not use patternProperties; use propertyNames with a pattern"
        )
    return {
        key: value for key, value in schema_object.items() if key != "$schema" or not isinstance(value, str)
    }


def _validate_pattern_keyword(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    if isinstance(value, str) and not matches_pattern(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
