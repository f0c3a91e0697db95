"""Fuzz tests: a corrupted vendor file yields serializable traces or a `ReviewerError`."""

import contextlib
import json
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Trace
from reviewer.formats import detection
from reviewer.formats.messages.parser import (
    extract_answer,
    extract_question,
    parse_messages,
    parse_request_messages,
    parse_response_messages,
)

KEYS = (
    "role",
    "type",
    "content",
    "parts",
    "text",
    "tool_calls",
    "function",
    "id",
    "kwargs",
    "message",
    "choices",
)
STRING_VALUES = (
    "user",
    "tool",
    "ai",
    "text",
    "image",
    "tool_use",
    "tool_result",
    "reasoning",
    "function_call",
    "{",
    "[1]",
)
INVALID_VALUES = (
    None,
    "",
    "x",
    "[",
    '{"a": [1]}',
    -1,
    0.5,
    10**30,
    True,
    [],
    {},
    [None],
    [[]],
    [{}],
    {"a": {"b": 1}},
)

json_values = st.recursive(
    st.sampled_from(STRING_VALUES + INVALID_VALUES),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYS), children, max_size=4)
    ),
    max_leaves=12,
)


def assert_well_typed(trace):
    assert msgspec.json.decode(msgspec.json.encode(trace), type=Trace).messages == trace.messages


@given(json_values)
def test_arbitrary_json_yields_messages_or_reviewer_error(value):
    for parse in (parse_messages, parse_request_messages, parse_response_messages):
        with contextlib.suppress(ReviewerError):
            assert_well_typed(
                Trace("", parse(value), extract_answer(value), stated_input=extract_question(value))
            )


def corrupt_value(value, rng):
    """Return `value` with about 1% of its nodes replaced or dropped, and lists truncated to 6 items."""
    if rng.random() < 0.01:
        return rng.choice(INVALID_VALUES)
    if isinstance(value, dict):
        return {key: corrupt_value(child, rng) for key, child in value.items() if rng.random() > 0.01}
    return [corrupt_value(child, rng) for child in value[:6]] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(4))
def test_corrupt_export_yields_traces_or_reviewer_error(shared, read, seed):
    rng = random.Random(seed)
    for path in sorted((shared / "formats").glob("*/*.json*")):
        text = path.read_text(encoding="utf-8")
        documents = text.strip().split("\n") if path.suffix == ".jsonl" else [text]
        with contextlib.suppress(ReviewerError):
            result = read(
                *(corrupt_value(json.loads(document), rng) for document in documents[:6]),
                name=f"a{path.suffix}",
            )
            for trace in result.traces:
                assert_well_typed(trace)
            for score in result.scores:
                assert msgspec.json.decode(msgspec.json.encode(score), type=type(score)).name == score.name


@pytest.mark.parametrize("name", ["bookshop_2epochs_zstd.eval", "popularity_2epochs_deflate.eval"])
def test_corrupt_archive_yields_traces_or_reviewer_error(shared, tmp_path, name):
    rng, original_bytes = random.Random(0), (shared / "formats/inspect" / name).read_bytes()
    error_count = 0
    for _ in range(30):
        data = bytearray(original_bytes)
        for _ in range(5):
            data[-rng.randrange(1, rng.choice([900, len(data)]))] = rng.randrange(256)
        (tmp_path / name).write_bytes(data)
        try:
            list(detection.read_log_archive(tmp_path / name))
        except ReviewerError:
            error_count += 1
    assert error_count
