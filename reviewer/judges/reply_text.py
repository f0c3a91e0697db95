"""Find the parts of a model's reply: the text after its reasoning, and the JSON objects in it."""

import json
import re
from collections.abc import Iterator
from typing import Any

_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>|\[(/?)THINK\]", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_MAX_INVALID_OBJECT_COUNT = 200  # each attempt may scan the rest of the text

REPEATED_KEY = object()
"""The value of a key that a JSON object repeats with different values."""


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        result[key] = value if result.get(key, value) is value or result[key] == value else REPEATED_KEY
    return result


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_build_object)


def strip_reasoning(text: str) -> str:
    """Return `text` without its reasoning blocks. A tag inside a JSON object is data.

    A closing tag alone ends a block that the chat template opened. A reply that starts with a block and never
    closes it has no answer.
    """
    tags = list(_REASONING_TAG.finditer(text))
    spans = [span for span, value in _scan_objects(text) if value is not None] if tags else []
    answer, offset, is_reasoning = "", 0, False
    for tag in tags:
        if any(tag.start() in span for span in spans):
            continue
        if tag[1] or tag[2]:
            answer, offset, is_reasoning = answer if is_reasoning else "", tag.end(), False
        elif not is_reasoning:
            answer, offset, is_reasoning = answer + text[offset : tag.start()], tag.start(), True
    return answer if is_reasoning and not answer.strip() else answer + text[offset:]


def list_json_objects(text: str) -> list[dict[str, Any]]:
    """List the top-level JSON objects in `text`, which may have prose or a code fence around them.

    The list is empty if one is malformed, since an object that it quotes would be mistaken for the answer.
    """
    values = [value for _, value in _scan_objects(text)]
    return [] if None in values else [value for value in values if value is not None]


def _scan_objects(text: str) -> Iterator[tuple[range, dict[str, Any] | None]]:
    """Yield the span and the value of each object. The value is None if the object is malformed."""
    offset = invalid_count = 0
    while invalid_count < _MAX_INVALID_OBJECT_COUNT and (match := _OBJECT_START.search(text, offset)):
        try:
            value, offset = _DECODER.raw_decode(text, match.start())
        except ValueError, RecursionError:
            value, offset, invalid_count = None, match.end(), invalid_count + 1
        yield range(match.start(), offset), value
